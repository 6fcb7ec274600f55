"""How unlike the project's samples a row is.

The score adds two signs, each in units of its own spread: the distance to the nearest prototype,
and how low the best logit is. Held-out rows show what the project's own kind of data scores.
"""

from typing import NamedTuple, Self

import numpy as np

from emsl_dist.portable.prototypes import find_prototypes, squared_gaps, squared_lengths

# The shares of held-out rows that are novel, and very novel.
FALSE_SHARES = np.array([0.06, 0.015])
_COLUMNS = 128
_PROTOTYPES_PER_CLASS, _FEWEST_PROTOTYPES, _MOST_PROTOTYPES = 12, 96, 1024
_LOWEST_SIGN = -2  # a far outlier has a high logit too, which must not hide it


class Novelty(NamedTuple):
    prototypes: np.ndarray
    on_sphere: np.ndarray
    middles: np.ndarray  # of the two signs
    weights: np.ndarray
    thresholds: np.ndarray  # one for each of FALSE_SHARES

    @classmethod
    def fit(cls, rows: np.ndarray, classes: np.ndarray, on_sphere: bool) -> Self:
        """Find the prototypes of distinct rows. No row is novel until it is `calibrated`."""
        budget = _PROTOTYPES_PER_CLASS * len(np.unique(classes))
        budget = int(np.clip(budget, _FEWEST_PROTOTYPES, _MOST_PROTOTYPES))
        means = find_prototypes(_placed(rows, on_sphere), classes, budget)
        never = np.full(len(FALSE_SHARES), np.inf)
        return cls(_placed(means, on_sphere), np.array(on_sphere), np.zeros(2), np.ones(2), never)

    def signs(self, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Return the two signs of each row."""
        gaps = squared_gaps(_placed(rows, bool(self.on_sphere)), self.prototypes)
        return np.column_stack([gaps, -logits.max(axis=1)])

    def calibrated(self, signs: np.ndarray, multilabel: bool) -> Self:
        """Return it with the scales and the thresholds that held-out rows' signs give."""
        low, middles, high = np.quantile(signs, [0.16, 0.5, 0.84], axis=0)
        weights = 1 / np.maximum((high - low) / 2, 0.1 * signs.std(axis=0) + 1e-6)
        # Among findings, a low best logit only says that the row has none.
        scaled = self._replace(middles=middles, weights=weights * [1, not multilabel])
        scores = np.sort(scaled.scores(signs))
        ranks = np.ceil((len(scores) + 1) * (1 - FALSE_SHARES)).astype(int) - 1
        # Too few rows cannot show so small a share, so go a step past the highest of them.
        steps_past = np.maximum(ranks - (len(scores) - 1), 0)
        return scaled._replace(thresholds=scores[ranks - steps_past] + steps_past + 1e-3)

    def scores(self, signs: np.ndarray) -> np.ndarray:
        return np.maximum((signs - self.middles) * self.weights, _LOWEST_SIGN).sum(axis=1)

    def grades(self, signs: np.ndarray) -> np.ndarray:
        """Return 0 for a usual row, 1 for a novel one and 2 for a very novel one."""
        return np.searchsorted(self.thresholds, self.scores(signs)).astype(np.int8)


def _placed(rows: np.ndarray, on_sphere: bool) -> np.ndarray:
    if not on_sphere:  # a table's columns are in no order of importance
        return rows
    leading = rows[:, :_COLUMNS]
    return leading / np.sqrt(np.maximum(squared_lengths(leading), 1e-30))[:, None]
