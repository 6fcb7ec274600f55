"""The likelihood of one label a row: a softmax of the weighted log-probabilities."""

import numpy as np
from scipy.special import log_softmax

from emsl_dist.solvers.distributions import log_evidence, softmax
from emsl_dist.solvers.stacking.folds import Folds, LeftOut
from emsl_dist.solvers.stacking.trust import Blend, fit_trust

_TRUST_STIFFNESS, _OFFSET_STIFFNESS = 4.0, 10.0
_TABLE_TRUST = 0.4, 0.6  # of the linear model and of the trees, given many labels
_HALFWAY_LABELS, _ADDED_STIFFNESS = 12, 40.0
_CLEAR_LEAD = 2.0  # in log-likelihood, about what a looser prior gains by chance


class ClassLikelihood:
    stiffness = _TRUST_STIFFNESS  # of the prior on each source's trust

    def __init__(self, labels: Folds) -> None:
        self.labels = labels

    def log_odds(self, table: np.ndarray) -> np.ndarray:
        return log_evidence(table)

    def probabilities(self, odds: np.ndarray) -> np.ndarray:
        return softmax(odds)

    def judged(self, left_out: LeftOut) -> np.ndarray:
        return ~self.labels.taught(left_out)

    def doubt(self, chances: np.ndarray, values: np.ndarray) -> np.ndarray:
        return 1 - chances[np.arange(len(values)), values]

    def weigh(
        self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray, prior_trust: np.ndarray
    ) -> Blend:
        own = np.arange(len(values)), values
        weights = weights * can_weigh(values, weights > 0)

        def loss(odds: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(odds, axis=1)
            errors = np.exp(logs)
            errors[own] -= 1
            return -weights @ logs[own], errors * weights[:, None]

        offset = np.zeros(self.labels.seeds.n_classes)
        stiffness = Blend(np.full_like(prior_trust, self.stiffness), offset + _OFFSET_STIFFNESS)
        return fit_trust(evidence, loss, Blend(prior_trust, offset), stiffness)


class TableLikelihood(ClassLikelihood):
    """For a table, where a second prior competes: one that trusts the trees and the linear model.

    Distance is all there is while labels are few, but in most tables it is a poor guide. So the
    second prior moves away from the usual one, and stiffens, as each class gains labels.
    """

    def __init__(self, labels: Folds, linear_at: int, trees_at: int) -> None:
        super().__init__(labels)
        self._favoured = [linear_at, trees_at]
        further = max(len(labels.rows) / labels.seeds.n_classes - 1, 0)
        self._share = further**2 / (further**2 + _HALFWAY_LABELS**2)
        self._stiffer = ClassLikelihood(labels)
        self._stiffer.stiffness += _ADDED_STIFFNESS * self._share**2

    def weigh(
        self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray, prior_trust: np.ndarray
    ) -> Blend:
        """Return the blend under the second prior, unless the labels clearly prefer the usual."""
        table_prior = (1 - self._share) * prior_trust
        table_prior[self._favoured] += self._share * np.array(_TABLE_TRUST)
        usual = super().weigh(evidence, values, weights, prior_trust)
        tabular = self._stiffer.weigh(evidence, values, weights, table_prior)

        def cost(blend: Blend, prior: np.ndarray, stiffness: float) -> float:
            logs = log_softmax(evidence @ blend.trust + blend.offset, axis=1)
            pull = stiffness * np.sum((blend.trust - prior) ** 2) / 2
            return pull - weights @ logs[np.arange(len(values)), values]

        lead = cost(tabular, table_prior, self._stiffer.stiffness)
        lead -= cost(usual, prior_trust, self.stiffness)
        return usual if lead > _CLEAR_LEAD * self._share else tabular


def can_weigh(classes: np.ndarray, judged: np.ndarray) -> bool:
    """Return whether the held-out labels have more than one class.

    Labels of one class would reward whichever source gives that class to every row.
    """
    return len(np.unique(classes[judged])) > 1
