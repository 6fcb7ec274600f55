"""The likelihood of findings: each is present or absent by its own log-odds."""

import numpy as np
from scipy.special import expit, logit

from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.stacking.folds import Folds, LeftOut
from emsl_dist.solvers.stacking.tally import tally
from emsl_dist.solvers.stacking.trust import Blend, fit_trust

_LEAST_TRUST = 0.02  # so that scores still rank when no source has proved itself
_TRUST_STIFFNESS = 2.0
_FEWEST_OF_EACH = 2  # positives and negatives outside a fold, for its evidence to be judged


class FindingLikelihood:
    def __init__(self, labels: Folds) -> None:
        self.labels = labels

    def log_odds(self, table: np.ndarray) -> np.ndarray:
        return table

    def probabilities(self, odds: np.ndarray) -> np.ndarray:
        return expit(odds)

    def judged(self, left_out: LeftOut) -> np.ndarray:
        known, present = tally(self.labels, left_out)
        is_learnt = np.minimum(present, known - present) >= _FEWEST_OF_EACH
        is_unseen = ~self.labels.taught(left_out)[:, None]
        return (self.labels.values != UNLABELLED) & is_unseen & is_learnt

    def doubt(self, chances: np.ndarray, values: np.ndarray) -> np.ndarray:
        return (np.abs(values - chances) * (values != UNLABELLED)).max(axis=1)

    def weigh(
        self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray, prior_trust: np.ndarray
    ) -> Blend:
        return fit_blend(evidence, values == 1, weights, prior_trust, tally(self.labels).prevalence)


def fit_blend(
    evidence: np.ndarray,
    present: np.ndarray,
    weights: np.ndarray,
    prior_trust: np.ndarray,
    prevalence: np.ndarray,
) -> Blend:
    """Return the stacking weights and offsets that make the findings likeliest.

    `evidence` is (rows, findings, sources), and `present` and `weights` are (rows, findings).

    Where the weights are 0, the answer is the prior trust and the prevalence.
    """

    def loss(odds: np.ndarray) -> tuple[float, np.ndarray]:
        value = np.vdot(weights, np.logaddexp(0, odds) - present * odds)
        return value, weights * (expit(odds) - present)

    stiffness = Blend(np.full(len(prior_trust), _TRUST_STIFFNESS), np.ones(len(prevalence)))
    return fit_trust(evidence, loss, Blend(prior_trust, logit(prevalence)), stiffness, _LEAST_TRUST)
