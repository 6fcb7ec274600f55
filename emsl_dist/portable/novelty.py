"""How unlike the project's samples a row is.

The score adds three signs, each in units of its own spread: the distance to the nearest prototype,
and how low the best logit and the best probability are. Distances from a loose prototype count for
less than those from a tight one. Held-out rows show what the project's own kind of data scores.
"""

from typing import NamedTuple, Self

import numpy as np

from emsl_dist.portable.prototypes import find_prototypes, squared_gaps, squared_lengths

# The shares of held-out rows that are novel, and very novel.
FALSE_SHARES = np.array([0.06, 0.015])
_COLUMNS = 128
_PROTOTYPES_PER_CLASS, _FEWEST_PROTOTYPES, _MOST_PROTOTYPES = 14, 96, 1024
_WEIGHTS = np.array([1, 0.3, 0.3])  # chosen on Banking77 and CLINC150
_SHRINKAGE = 2  # times the usual spread is added to each prototype's own, which few rows give
_LOWEST_SIGN = -1.5  # a far outlier has a high logit too, which must not hide it


class Novelty(NamedTuple):
    prototypes: np.ndarray
    scales: np.ndarray  # of the squared distances from each
    on_sphere: np.ndarray
    middles: np.ndarray  # of the signs
    weights: np.ndarray
    thresholds: np.ndarray  # one for each of FALSE_SHARES

    @classmethod
    def fit(cls, rows: np.ndarray, classes: np.ndarray, on_sphere: bool) -> Self:
        """Find the prototypes of distinct rows. No row is novel until it is `calibrated`."""
        budget = _PROTOTYPES_PER_CLASS * len(np.unique(classes))
        budget = int(np.clip(budget, _FEWEST_PROTOTYPES, _MOST_PROTOTYPES))
        means, spreads = find_prototypes(_placed(rows, on_sphere), classes, budget)
        scales = 1 / (spreads + _SHRINKAGE * np.median(spreads) + np.float32(1e-6))
        never = np.full(len(FALSE_SHARES), np.inf)
        return cls(means, scales, np.array(on_sphere), 0 * _WEIGHTS, _WEIGHTS, never)

    def signs(self, rows: np.ndarray, logits: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Return the three signs of each row."""
        gaps = squared_gaps(_placed(rows, bool(self.on_sphere)), self.prototypes, self.scales)
        doubt = -np.log(chances.max(axis=1) + 1e-30)
        return np.column_stack([gaps.min(axis=1), -logits.max(axis=1), doubt])

    def calibrated(self, signs: np.ndarray, multilabel: bool) -> Self:
        """Return a copy whose scales and thresholds are set by held-out rows' (rows, 3) signs."""
        low, middles, high = np.quantile(signs, [0.16, 0.5, 0.84], axis=0)
        # Outliers must not set the unit of the distances, and most rows have no doubt at all.
        units = np.maximum((high - low) / 2, signs.std(axis=0) * [0.1, 1, 1] + [1e-6, 1e-6, 0.05])
        # Among findings, a low best logit only says that the row has none.
        weights = _WEIGHTS / units * [1, not multilabel, not multilabel]
        scaled = self._replace(middles=middles, weights=weights)
        scores = np.sort(scaled.scores(signs))
        ranks = np.ceil((len(scores) + 1) * (1 - FALSE_SHARES)).astype(int) - 1
        # Too few rows cannot show so small a share, so go a step past the highest of them.
        steps_past = np.maximum(ranks - (len(scores) - 1), 0)
        return scaled._replace(thresholds=scores[ranks - steps_past] + steps_past + 1e-3)

    def scores(self, signs: np.ndarray) -> np.ndarray:
        """Return each row's novelty, from its three signs."""
        return np.maximum((signs - self.middles) * self.weights, _LOWEST_SIGN * _WEIGHTS).sum(1)

    def grades(self, signs: np.ndarray) -> np.ndarray:
        """Return 0 for a usual row, 1 for a novel one and 2 for a very novel one."""
        return np.searchsorted(self.thresholds, self.scores(signs)).astype(np.int8)


def _placed(rows: np.ndarray, on_sphere: bool) -> np.ndarray:
    if not on_sphere:  # a table's columns are in no order of importance
        return rows
    leading = rows[:, :_COLUMNS]
    return leading / np.sqrt(np.maximum(squared_lengths(leading), 1e-30))[:, None]
