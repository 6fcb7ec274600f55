"""The labels that a solver is given."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.solvers.hints import Hints
from emsl_dist.solvers.views import View

UNLABELLED = -1
N_BUCKETS = 32


@dataclass(frozen=True)
class Seeds:
    """A job's labels, and what else it knows. It goes to every worker, so it holds no features."""

    rows: np.ndarray
    values: np.ndarray  # class codes or, if multi-label, a row of 1, 0 and -1 (unknown) for each
    n_classes: int
    groups: np.ndarray | None = None  # a code for every row of the graph, such as its patient
    # After `in_buckets`, a bucket stands in for a class in `values` and `n_classes`.
    buckets: np.ndarray | None = None  # of each class
    classes: np.ndarray | None = None  # of each label
    hints: Hints | None = None  # with these there may be no labels, and classes that have none
    views: tuple[View, ...] = ()  # of the rows, beside the graph's features
    measures_views: bool = True  # whether the report says what each adds, as a review needs

    @classmethod
    def from_codes(cls, y: np.ndarray, n_classes: int, groups: np.ndarray | None = None) -> Self:
        known = y != UNLABELLED
        rows = np.flatnonzero(known if y.ndim == 1 else known.any(axis=1))
        return cls(rows, y[rows].astype(np.int32 if y.ndim == 1 else np.int8), n_classes, groups)

    @property
    def multilabel(self) -> bool:
        return self.values.ndim == 2

    @property
    def counts(self) -> np.ndarray:
        """The number of labels of each class, or of positives of each finding."""
        if self.multilabel:
            return (self.values == 1).sum(axis=0)
        return np.bincount(self.values, minlength=self.n_classes)

    @property
    def prevalence(self) -> np.ndarray:
        """The share of positives among the rows where each finding is known."""
        return self.counts / np.maximum((self.values != UNLABELLED).sum(axis=0), 1)

    @property
    def own_classes(self) -> np.ndarray:
        """Each label's class, even if `values` holds buckets."""
        return self.values if self.classes is None else self.classes

    @property
    def n_own_classes(self) -> int:
        return self.n_classes if self.buckets is None else len(self.buckets)

    def balancing_weights(self) -> np.ndarray:
        """Return a weight of about 1 for each label, which gives every class the same total."""
        counts = np.bincount(self.own_classes, minlength=self.n_own_classes)
        return counts.mean() / counts[self.own_classes]

    def in_buckets(self, buckets: np.ndarray) -> Self:
        """Return the seeds with each class replaced by its bucket, for a fit with shortlists."""
        folded = replace(self, values=buckets[self.values], n_classes=N_BUCKETS, hints=None)
        return replace(folded, buckets=buckets, classes=self.values)

    def unfolded(self) -> Self:
        """Undo `in_buckets`."""
        own = replace(self, values=self.own_classes, n_classes=self.n_own_classes, hints=None)
        return replace(own, buckets=None, classes=None)

    def subset(self, chosen: np.ndarray) -> Self:
        """Return the seeds with only the labels at these positions, or in this mask."""
        classes = None if self.classes is None else self.classes[chosen]
        return replace(self, rows=self.rows[chosen], values=self.values[chosen], classes=classes)

    def within(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the block's labelled nodes and their values."""
        found, nodes = block.locate(self.rows)
        return nodes, self.values[found]
