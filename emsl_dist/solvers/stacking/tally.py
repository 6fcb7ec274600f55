"""A multi-label job's labels, counted by finding."""

from typing import NamedTuple

import numpy as np

from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.stacking.folds import Folds, LeftOut


class Tally(NamedTuple):
    """For each finding, the weight of the rows where it is known and where it is present."""

    known: np.ndarray
    present: np.ndarray

    @property
    def prevalence(self) -> np.ndarray:
        """Each finding's prevalence by Jeffreys' estimate, which is never 0 or 1."""
        return (self.present + 0.5) / (self.known + 1)


def tally(labels: Folds, left_out: LeftOut = ()) -> Tally:
    weights = labels.weights * labels.taught(left_out)
    masks = labels.values != UNLABELLED, labels.values == 1
    return Tally(*(np.einsum("i,ij->j", weights, mask, dtype=np.float64) for mask in masks))


def residuals(values: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
    """Return the labels less the prevalence, and 0 where a finding is unknown."""
    return np.where(values == UNLABELLED, 0, values - prevalence).astype(np.float32)
