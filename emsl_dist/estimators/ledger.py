"""The labels that an active learner has been taught."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emsl_dist.active.model import Known, entries_of, table_shape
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
    """A learner's labels. Samples from outside the graph are numbered on from its last row."""

    n_rows: int
    classes: np.ndarray
    rows: np.ndarray
    values: np.ndarray  # as in Seeds
    outside: Attachment | None = None

    @classmethod
    def of(cls, y: Any, n_rows: int) -> Self:
        """Return the ledger of the labels in `y`, which may be None."""
        classes, codes = encode(np.full(n_rows, UNLABELLED) if y is None else y, n_rows)
        check_class_count(len(classes), multilabel=codes.ndim == 2)
        seeds = Seeds.from_codes(codes, len(classes))
        return cls(n_rows, classes, seeds.rows, seeds.values)

    @property
    def seeds(self) -> Seeds:
        inside = self.rows < self.n_rows
        return Seeds(self.rows[inside], self.values[inside], len(self.classes))

    @property
    def n_samples(self) -> int:
        return self.n_rows + (len(self.outside.rows) if self.outside else 0)

    def joined(self, samples: Attachment) -> Self:
        """Return the ledger with more samples from outside, which have no labels yet."""
        if self.outside:
            samples = Attachment(*map(np.concatenate, zip(self.outside, samples, strict=True)))
        return replace(self, outside=samples)

    def grown(self, n_rows: int) -> Self:
        """Return the ledger for a graph that now has `n_rows`. Outside samples follow those."""
        rows = np.where(self.rows < self.n_rows, self.rows, self.rows + n_rows - self.n_rows)
        return replace(self, n_rows=n_rows, rows=rows)

    def taught(self, rows: np.ndarray, labels: Any) -> Self:
        """Return the ledger with these rows' labels replaced. -1 withdraws one."""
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

    @property
    def known(self) -> Known:
        """The matrix Y. A sample from outside enters at its neighbours."""
        rows, columns = entries_of(self.rows, self.values)
        inside = rows < self.n_rows
        parts = [(rows[inside], columns[inside], np.ones(inside.sum()))]
        if self.outside:
            neighbours, weights = (array[rows[~inside] - self.n_rows] for array in self.outside)
            repeated = np.repeat(columns[~inside], neighbours.shape[1])
            parts.append((neighbours.ravel(), repeated, weights.ravel()))
        rows, columns, weights = map(np.concatenate, zip(*parts, strict=True))
        n_columns = int(np.prod(table_shape(self.seeds)))
        return Known(Impulses(rows, columns, weights, n_columns), self.values.ndim == 2)

    def seeds_for_fit(self) -> Seeds:
        """Return the seeds in the order of their rows, as a classifier makes them from y.

        A classifier takes only rows of the graph, so a sample from outside gives its label to its
        nearest neighbour that has none.
        """
        rows = self.rows.copy()
        for at in np.flatnonzero(rows >= self.n_rows):
            assert self.outside
            neighbours, weights = (array[rows[at] - self.n_rows] for array in self.outside)
            weights = weights * ~np.isin(neighbours, rows)
            if weights.any():
                rows[at] = neighbours[weights.argmax()]
        order = np.argsort(rows)[: np.count_nonzero(rows < self.n_rows)]
        return Seeds(rows[order], self.values[order], len(self.classes))
