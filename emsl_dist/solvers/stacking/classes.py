"""The likelihood of one label a row: a softmax of the weighted log-probabilities."""

import numpy as np
from scipy.special import log_softmax

from emsl_dist.solvers.distributions import log_evidence, softmax
from emsl_dist.solvers.stacking.folds import Folds, LeftOut
from emsl_dist.solvers.stacking.trust import Blend, fit_trust

_TRUST_STIFFNESS, _OFFSET_STIFFNESS = 4.0, 10.0


class ClassLikelihood:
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
        stiffness = Blend(np.full_like(prior_trust, _TRUST_STIFFNESS), offset + _OFFSET_STIFFNESS)
        return fit_trust(evidence, loss, Blend(prior_trust, offset), stiffness)


def can_weigh(classes: np.ndarray, judged: np.ndarray) -> bool:
    """Held-out labels of one class would reward whichever source gives that class to every row."""
    return len(np.unique(classes[judged])) > 1
