"""How far to trust each source: the weights that make held-out labels likeliest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

# From log-odds (labels, classes): the weighted log loss, and its slope in each.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Blend(NamedTuple):
    """log-odds = offset + Σ trust · evidence."""

    trust: np.ndarray  # for each source, shared by all classes
    offset: np.ndarray  # for each class


def fit_trust(
    evidence: np.ndarray, loss: Loss, prior: Blend, stiffness: Blend, least_trust: float = 0.0
) -> Blend:
    """Minimise loss + ½ Σ stiffness (parameter − prior)². `evidence` is (labels, classes, sources).

    With no labels the answer is the prior, and with many the prior no longer counts.
    """
    n_sources, start, springs = len(prior.trust), np.concatenate(prior), np.concatenate(stiffness)
    evidence = evidence.astype(np.float64)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, errors = loss(evidence @ parameters[:n_sources] + parameters[n_sources:])
        slope = np.concatenate([np.tensordot(errors, evidence, 2), errors.sum(axis=0)])
        pull = springs * (parameters - start)
        return value + pull @ (parameters - start) / 2, slope + pull

    bounds = [(least_trust, np.inf)] * n_sources + [(-np.inf, np.inf)] * len(prior.offset)
    best = minimize(objective, start, jac=True, bounds=bounds, options={"ftol": 1e-10}).x
    return Blend(best[:n_sources], best[n_sources:])
