"""The likelihood of findings: each is present or absent by its own log-odds."""

import numpy as np
from scipy.special import expit, logit

from emsl_dist.solvers.stacking.trust import Blend, fit_trust

_LEAST_TRUST = 0.02  # so that scores still rank when no source has proved itself
_TRUST_STIFFNESS = 2.0


def fit_blend(
    evidence: np.ndarray,
    present: np.ndarray,
    weights: np.ndarray,
    prior_trust: np.ndarray,
    prevalence: np.ndarray,
) -> Blend:
    """`evidence` is (rows, findings, sources); `present` and `weights` are (rows, findings).

    Where the weights are 0, the answer is the prior trust and the prevalence.
    """

    def loss(odds: np.ndarray) -> tuple[float, np.ndarray]:
        value = np.vdot(weights, np.logaddexp(0, odds) - present * odds)
        return value, weights * (expit(odds) - present)

    stiffness = Blend(np.full(len(prior_trust), _TRUST_STIFFNESS), np.ones(len(prevalence)))
    return fit_trust(evidence, loss, Blend(prior_trust, logit(prevalence)), stiffness, _LEAST_TRUST)
