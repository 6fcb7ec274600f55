"""Scores for a sample outside the graph.

Its neighbours' scores hold what the graph knows, and the linear models' view of those neighbours.
That view is taken out, and the models' view of the sample itself is put in its place.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from emsl_dist.solvers.distributions import log_evidence, softmax
from emsl_dist.solvers.linear import Linear, Space
from emsl_dist.solvers.ridge import tamed


@dataclass(frozen=True)
class ClassCarrier:
    model: Mapping[str, np.ndarray]

    def view(self, features: np.ndarray) -> np.ndarray:
        rows = Space.from_arrays(self.model).transform(features)
        parts = (self.model[name] for name in ("trust", *Linear._fields))
        return np.sum(
            [
                trust * log_evidence(softmax(Linear(*model).logits(rows)))
                for trust, *model in zip(*parts, strict=True)
            ],
            axis=0,
        )

    def combine(
        self, own_view: np.ndarray, weights: np.ndarray, scores: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        mean = np.einsum("ik,ikc->ic", weights, scores)
        shift = own_view - np.einsum("ik,ikc->ic", weights, views)
        is_blank = np.ptp(mean, axis=1, keepdims=True) == 0  # no neighbour has a label
        return np.where(is_blank, mean, softmax(np.log(mean + 1e-12) + shift))


@dataclass(frozen=True)
class FindingCarrier:
    model: Mapping[str, np.ndarray]

    def view(self, features: np.ndarray) -> np.ndarray:
        change = Linear(self.model["coefficients"], self.model["intercept"]).logits(features)
        return self.model["offset"] + self.model["trust"] * tamed(change, self.model["deviation"])

    def combine(
        self, own_view: np.ndarray, weights: np.ndarray, scores: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        # A given label's 0 or 1 is no chance, and has already had its say in the other scores.
        is_chance = (scores > 0) & (scores < 1)
        weights = weights[:, :, None] * is_chance
        rest = (weights * (logit(np.where(is_chance, scores, 0.5)) - views)).sum(axis=1)
        return expit(own_view + rest / np.maximum(weights.sum(axis=1), 1e-30))


def carrier_for(
    model: Mapping[str, np.ndarray] | None, multilabel: bool
) -> ClassCarrier | FindingCarrier | None:
    """None for a fit that has no linear model: the neighbours' mean is then all there is."""
    if not model or "coefficients" not in model:
        return None
    return FindingCarrier(model) if multilabel else ClassCarrier(model)
