"""AUC and average precision under many weightings of the patients, with one sort."""

import numpy as np
from scipy import sparse


class Ranking:
    """One class's scores, reduced to counts per group at and between the positives' scores."""

    def __init__(
        self, is_positive: np.ndarray, scores: np.ndarray, groups: np.ndarray, n_groups: int
    ) -> None:
        thresholds = np.unique(-scores[is_positive])
        self.n_levels = len(thresholds)
        level = np.searchsorted(thresholds, -scores)
        is_tied = np.append(thresholds, np.nan)[level] == -scores
        # Three bins a level, from the top: negatives above it, negatives at it, positives at it.
        bins = 3 * level + is_tied + is_positive
        self._counts = sparse.csc_array(
            (np.ones(len(bins), np.float32), (bins, groups)), (3 * self.n_levels + 1, n_groups)
        )

    def areas(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return AUC and average precision for each column of `weights`, or NaN if undefined."""
        counts = (self._counts @ weights).astype(np.float64)
        above, tied, positives = (counts[offset:-1:3] for offset in range(3))
        true_positives = np.cumsum(positives, axis=0)
        false_positives = np.cumsum(above + tied, axis=0)
        n_positive = positives.sum(axis=0)
        n_negative = counts.sum(axis=0) - n_positive
        misordered = (positives * (false_positives - tied / 2)).sum(axis=0)
        precision = true_positives / np.maximum(true_positives + false_positives, 1)
        with np.errstate(invalid="ignore"):
            auc = 1 - misordered / (n_positive * n_negative)
            average_precision = (positives * precision).sum(axis=0) / n_positive
        return auc, np.where(np.isnan(auc), np.nan, average_precision)
