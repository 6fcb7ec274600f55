"""The labels that an active learner has been taught, as the matrix Y and its changes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emsl_dist.active.model import table_shape
from emsl_dist.active.propagator import Impulses
from emsl_dist.errors import InputError
from emsl_dist.estimators.targets import (
    distinct_classes,
    encode,
    encode_matrix,
    is_unlabelled,
    with_gaps,
)
from emsl_dist.graph.induction import Attachment
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.steps.solve import check_class_count


@dataclass(frozen=True)
class Ledger:
    """Samples from outside the graph are numbered on from its last row."""

    n_rows: int
    classes: np.ndarray
    rows: np.ndarray
    values: np.ndarray  # as in Seeds
    outside: Attachment | None = None

    @classmethod
    def of(cls, y: Any, n_rows: int) -> Self:
        if isinstance(y, Seeds):
            return cls._of_seeds(y, n_rows)
        classes, codes = encode(np.full(n_rows, UNLABELLED) if y is None else y, n_rows)
        check_class_count(len(classes), multilabel=codes.ndim == 2)
        seeds = Seeds.from_codes(codes, len(classes))
        return cls(n_rows, classes, seeds.rows, seeds.values)

    @classmethod
    def _of_seeds(cls, seeds: Seeds, n_rows: int) -> Self:
        """Unlike a matrix y, seeds can have one finding. With none, all rows are of one class."""
        if seeds.multilabel and seeds.n_classes:
            return cls(n_rows, np.arange(seeds.n_classes), seeds.rows, seeds.values)
        codes = np.zeros(len(seeds.rows), np.int32) if seeds.multilabel else seeds.values
        classes, values = distinct_classes(codes)
        return cls(n_rows, classes, seeds.rows, values)

    @property
    def seeds(self) -> Seeds:
        inside = self.rows < self.n_rows
        return Seeds(self.rows[inside], self.values[inside], len(self.classes))

    @property
    def shape(self) -> tuple[int, int]:
        return table_shape(self.seeds)

    @property
    def n_samples(self) -> int:
        return self.n_rows + (len(self.outside.rows) if self.outside else 0)

    def joined(self, samples: Attachment) -> Self:
        if self.outside:
            samples = Attachment(*map(np.concatenate, zip(self.outside, samples, strict=True)))
        return replace(self, outside=samples)

    def taught(self, rows: np.ndarray, labels: Any) -> Self:
        """The ledger with these rows' labels replaced. -1 withdraws one."""
        kept = ~np.isin(self.rows, rows)
        labels = np.atleast_1d(np.asarray(with_gaps(labels), dtype=object))
        if self.values.ndim == 2:
            labels = np.atleast_2d(labels)
        if labels.shape != (len(rows), *self.values.shape[1:]):
            raise InputError(
                f"labels must have shape {(len(rows), *self.values.shape[1:])} to match the rows; "
                f"got {labels.shape}."
            )
        if self.values.ndim == 2:
            matrix = encode_matrix(labels)
            known = (matrix != UNLABELLED).any(axis=1)
            classes, values = self.classes, np.concatenate([self.values[kept], matrix[known]])
        else:
            known = ~is_unlabelled(labels)
            earlier = self.classes.astype(object)[self.values[kept]]
            classes, values = distinct_classes(np.concatenate([earlier, labels[known]]))
            check_class_count(len(classes))
        rows = np.concatenate([self.rows[kept], rows[known]])
        return replace(self, classes=classes, rows=rows, values=values)

    def sources(self, among: np.ndarray | None = None) -> Impulses:
        """Y, or some samples' part of it. A sample from outside enters at its neighbours."""
        chosen = slice(None) if among is None else np.isin(self.rows, among)
        rows, values = self.rows[chosen], self.values[chosen]
        columns = values
        if values.ndim == 2:
            who, finding = np.nonzero(values != UNLABELLED)
            rows, columns = rows[who], 2 * finding + values[who, finding]
        inside = rows < self.n_rows
        parts = [(rows[inside], columns[inside], np.ones(inside.sum()))]
        if self.outside:
            neighbours, weights = (array[rows[~inside] - self.n_rows] for array in self.outside)
            repeated = np.repeat(columns[~inside], neighbours.shape[1])
            parts.append((neighbours.ravel(), repeated, weights.ravel()))
        rows, columns, weights = map(np.concatenate, zip(*parts, strict=True))
        return Impulses(rows, columns, weights, int(np.prod(self.shape)))

    def change_from(self, earlier: Self, rows: np.ndarray) -> tuple[np.ndarray, Impulses]:
        """Each column's earlier number, or -1, and ΔY, given the rows whose labels differ."""
        kept = np.arange(np.prod(self.shape))
        if self.values.ndim == 1:
            numbers = {name: column for column, name in enumerate(earlier.classes.tolist())}
            kept[:] = -1
            kept[: len(self.classes)] = [numbers.get(name, -1) for name in self.classes.tolist()]
        # The column of a class that lost its last label is dropped whole.
        renumbered = np.full(np.prod(earlier.shape), -1)
        renumbered[kept[kept >= 0]] = np.flatnonzero(kept >= 0)
        added, removed = self.sources(rows), earlier.sources(rows)
        columns = renumbered[removed.columns]
        stays = columns >= 0
        return kept, Impulses(
            np.concatenate([added.rows, removed.rows[stays]]),
            np.concatenate([added.columns, columns[stays]]),
            np.concatenate([added.weights, -removed.weights[stays]]),
            added.n_columns,
        )
