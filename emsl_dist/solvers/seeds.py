"""The labels that a solver is given."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from emsl_dist.runtime.block import Block

UNLABELLED = -1


@dataclass(frozen=True)
class Seeds:
    """Only the labelled rows, so it is small enough to go to every worker."""

    rows: np.ndarray
    values: np.ndarray  # class codes or, if multi-label, a row of 1, 0 and -1 (unknown) for each
    n_classes: int
    groups: np.ndarray | None = None  # a code for every row of the graph, such as its patient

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
        """Labels, or positives, of each class."""
        if self.multilabel:
            return (self.values == 1).sum(axis=0)
        return np.bincount(self.values, minlength=self.n_classes)

    def within(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The block's labelled nodes and their values."""
        found, nodes = block.locate(self.rows)
        return nodes, self.values[found]
