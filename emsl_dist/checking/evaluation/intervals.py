"""95 % intervals in closed form, which stay wide where there are few rows or few positives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

_Z = 1.959964
_DOUBT = 2.0  # groups of the worst kind that `effective_size` adds to those it has seen


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95 % interval. None stands for undefined or not computed."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        interval = "" if self.low is None else f" ({self.low:.4f} to {self.high:.4f})"
        return f"{self.value:.4f}{interval}"


def share_bounds(share: ArrayLike, size: ArrayLike) -> np.ndarray:
    """Return Clopper and Pearson's low and high bounds for a share of `size` trials."""
    hits = np.multiply(share, size)
    misses = size - hits
    low = np.where(hits > 0, betaincinv(hits, misses + 1, 0.025), 0)
    return np.stack([low, np.where(misses > 0, betaincinv(hits + 1, misses, 0.975), 1)])


def share_interval(hits: np.ndarray, groups: np.ndarray | None = None) -> Estimate:
    """Return the share of true values in a random sample of rows, or of whole `groups`."""
    if not len(hits):
        return Estimate(None)
    share = float(np.mean(hits))
    return Estimate(share, *share_bounds(share, effective_size(hits, groups)).tolist())


def effective_size(hits: np.ndarray, groups: np.ndarray | None) -> float:
    """Return the effective sample size of grouped rows, for estimating a share.

    It is the rows over the design effect, the ratio of the variance between groups to the
    binomial one. A sample with few misses cannot show whether misses come together, so it is
    credited with a few more groups, in which they do.
    """
    if groups is None or not len(hits):
        return len(hits)
    codes = np.unique(groups, return_inverse=True)[1]
    sizes, share = np.bincount(codes), np.mean(hits)
    seen = np.square(np.bincount(codes, hits) - share * sizes).sum()
    together = sizes @ sizes / len(hits)  # the design effect if a group's rows always agree
    binomial = len(hits) * share * (1 - share)
    effect = (seen + _DOUBT * together**2) / (binomial + _DOUBT * together)
    return float(len(hits) / np.clip(effect, 1, sizes.max()))


def auc_bounds(auc: np.ndarray, n_positive: np.ndarray, n_negative: np.ndarray) -> np.ndarray:
    """Return the low and high bounds of a 95 % score interval for each AUC.

    The variance is Hanley and McNeil's, with both counts in its bracket replaced by their mean.
    """
    pairs, half = np.maximum(n_positive * n_negative, 1), (n_positive + n_negative) / 2
    inside, outside = np.stack([auc, auc]), np.stack([np.zeros_like(auc), np.ones_like(auc)])
    for _ in range(30):
        middle = (inside + outside) / 2
        shape = (1 - middle) / (2 - middle) + middle / (1 + middle)
        variance = middle * (1 - middle) * (1 + (half - 1) * shape) / pairs
        is_near = (middle - auc) ** 2 <= _Z**2 * variance
        inside, outside = np.where(is_near, middle, inside), np.where(is_near, outside, middle)
    return inside


def mean_bounds(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return bounds for the mean of independent figures, from the stacked bounds of each."""
    reach = np.linalg.norm(bounds - values, axis=1) / len(values)
    return np.mean(values) + reach * [-1, 1]
