"""Calibrate shortlisted scores as `solvers.sizes` does, with a scale and a shift for each class."""

from typing import NamedTuple

import numpy as np

from emsl_dist.solvers.distributions import softmax
from emsl_dist.solvers.sizes import MAX_SHIFT, margin_of_doubt, pool_sizes, variance_of_sizes

_CONTENDERS = 4  # a row's best buckets, which alone can win it after a shift
_SHARPNESS, _ROUNDS = 20.0, 20


class ListedCalibration(NamedTuple):
    level: np.ndarray  # of each bucket, far from its labels
    scale: np.ndarray  # of each class, and 0 at the end for class -1
    shift: np.ndarray
    shares: np.ndarray

    def apply(self, potentials: np.ndarray, shortlist: np.ndarray) -> np.ndarray:
        """Return scores near 1 in a row's class and near 0 in the others. Each row sums to 1."""
        scores = (potentials - self.level) * self.scale[shortlist] + self.shift[shortlist]
        scores += (1 - scores.sum(axis=1, keepdims=True)) / len(self.level)
        return scores


def sample_size(n_classes: int) -> int:
    return int(np.clip(60 * n_classes, 20_000, 500_000))


def calibrate_listed(
    potentials: np.ndarray,
    shortlist: np.ndarray,
    label_counts: np.ndarray,
    shares: np.ndarray | None,
) -> ListedCalibration:
    """Return the calibration that a sample of rows gives.

    If `shares` is None, the class sizes are estimated from the sample and the label counts.
    """
    n_classes = len(label_counts)
    shortlist = np.where(shortlist < 0, n_classes, shortlist)

    def totals(classes: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(classes.ravel(), amounts.ravel(), n_classes + 1)[:-1]

    level = np.median(potentials[:: len(potentials) // 4096 + 1], axis=0)
    heights = potentials - level
    spread = np.sqrt(totals(shortlist, np.square(np.maximum(heights, 0))))
    # A class that the sample missed must not be scaled up without limit.
    spread = np.maximum(spread, 0.1 * np.median(spread) + 1e-20)
    scale = np.append(1 / spread, 0).astype(np.float32)
    scores = heights * scale[shortlist]
    lead = max(np.mean(scores.max(axis=1) - scores.mean(axis=1)), 1e-20)

    best = np.argsort(-scores, axis=1)[:, :_CONTENDERS]
    classes = np.take_along_axis(shortlist, best, axis=1)
    scores = np.take_along_axis(scores, best, axis=1) / lead
    if shares is None:
        margins = scores - scores[:, :1]
        margins[:, 0] = -margins[:, 1]
        doubt = np.append(margin_of_doubt(label_counts), 0)[classes]
        most, sizes, fewest = (
            np.maximum(totals(classes, margins > by), 1) for by in (-doubt, 0, doubt)
        )
        unscaled = np.take_along_axis(shortlist, heights.argmax(axis=1)[:, None], axis=1)
        first_sizes = np.maximum(totals(unscaled, np.ones(len(unscaled))), 1)
        variance = variance_of_sizes(most / fewest, sizes / first_sizes, label_counts)
        shares = pool_sizes(sizes, variance, label_counts)

    shift = np.zeros(n_classes + 1, np.float32)
    for _ in range(_ROUNDS):  # Sinkhorn's iteration
        sizes = totals(classes, softmax(_SHARPNESS * (scores + shift[classes])))
        shift[:-1] += np.log(shares * len(scores) / np.maximum(sizes, 1e-3)) / _SHARPNESS
        shift.clip(-MAX_SHIFT, MAX_SHIFT, out=shift)
    return ListedCalibration(level, scale / np.float32(lead), shift, shares)
