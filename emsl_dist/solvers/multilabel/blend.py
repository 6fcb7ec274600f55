"""How far to trust each source of evidence: logistic regression on labels that it has not seen."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

_LEAST_TRUST = 0.02  # so that scores still rank when no source has proved itself
_TRUST_STIFFNESS = 2.0


class Blend(NamedTuple):
    """log-odds = offset + Σ trust · evidence."""

    trust: np.ndarray  # for each source, shared by all findings
    offset: np.ndarray  # for each finding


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
    n_sources = len(prior_trust)
    prior = np.concatenate([prior_trust, logit(prevalence)])
    stiffness = np.concatenate([np.full(n_sources, _TRUST_STIFFNESS), np.ones(len(prevalence))])
    evidence = evidence.astype(np.float64)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        odds = evidence @ parameters[:n_sources] + parameters[n_sources:]
        errors, pull = weights * (expit(odds) - present), stiffness * (parameters - prior)
        value = np.vdot(weights, np.logaddexp(0, odds) - present * odds)
        slope = np.concatenate([np.tensordot(errors, evidence, 2), errors.sum(axis=0)])
        return value + pull @ (parameters - prior) / 2, slope + pull

    bounds = [(_LEAST_TRUST, np.inf)] * n_sources + [(-np.inf, np.inf)] * len(prevalence)
    best = minimize(loss, prior, jac=True, bounds=bounds, options={"ftol": 1e-12}).x
    return Blend(best[:n_sources], best[n_sources:])
