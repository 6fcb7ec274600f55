"""A multi-label job's labels, weighted and dealt into folds."""

from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.solvers.seeds import UNLABELLED, Seeds

N_FOLDS = 5


class Tally(NamedTuple):
    """For each finding, the weight of the rows where it is known and where it is present."""

    known: np.ndarray
    present: np.ndarray

    @property
    def prevalence(self) -> np.ndarray:
        """Jeffreys' estimate, which is never 0 or 1."""
        return (self.present + 0.5) / (self.known + 1)


class FoldedLabels:
    """The rows of a group share a fold, and weigh less the more of them are labelled."""

    def __init__(self, seeds: Seeds) -> None:
        self.rows, self.values, self.groups = seeds.rows, seeds.values, seeds.groups
        self.n_findings = seeds.n_classes
        self._units, unit, sizes = np.unique(
            self._unit_of(self.rows), return_inverse=True, return_counts=True
        )
        self._unit_folds = np.random.default_rng(0).permutation(len(self._units)) % N_FOLDS
        self.folds = self._unit_folds[unit]
        # Halfway between counting rows and counting groups: a group's rows are alike, not equal.
        self.weights = (sizes[unit] ** -0.5).astype(np.float32)

    def tally(self, without_fold: int | None = None) -> Tally:
        weights = self.weights * (self.folds != without_fold)
        masks = self.values != UNLABELLED, self.values == 1
        return Tally(*(np.einsum("i,ij->j", weights, mask, dtype=np.float64) for mask in masks))

    def residuals(self, which: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
        """y − p for some labelled rows. An unknown finding says nothing, so it gives 0."""
        values = self.values[which]
        return np.where(values == UNLABELLED, 0, values - prevalence).astype(np.float32)

    def folds_in(self, block: Block) -> np.ndarray:
        """Each node's fold, that of its group; arbitrary for groups with no label."""
        slots = np.searchsorted(self._units, self._unit_of(block.rows))
        return self._unit_folds[np.minimum(slots, len(self._units) - 1)]

    def _unit_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.groups is None else self.groups[rows]
