"""Correct a new sample's mean of its neighbours by its own features.

The neighbours' scores hold what the graph knows, and a linear model's logits of their features.
Those logits are taken out, and the sample's own are put in their place. A carrier's `view` gives
the logits, and `combine` makes the exchange.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logit

from emsl_dist.solvers.distributions import log_evidence, softmax
from emsl_dist.solvers.linear import Linear, Space
from emsl_dist.solvers.novelty.signs import distances_of
from emsl_dist.solvers.ridge import tamed


@dataclass(frozen=True)
class ClassCarrier:
    """The linear models of a fit with one label a row."""

    model: Mapping[str, np.ndarray]

    def view(self, features: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Return the models' log-odds, of shape (rows, classes)."""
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
        self, weights: sp.csr_array, scores: np.ndarray, own_view: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        """Return the samples' scores. `weights` is (samples, rows of `scores` and `views`)."""
        mean, shift = weights @ scores, own_view - weights @ views
        is_blank = np.ptp(mean, axis=1, keepdims=True) == 0  # no neighbour has a label
        return np.where(is_blank, mean, softmax(np.log(mean + 1e-12) + shift))


@dataclass(frozen=True)
class FindingCarrier:
    """The linear model of a multi-label fit. Its methods are as in `ClassCarrier`."""

    model: Mapping[str, np.ndarray]

    def view(self, features: np.ndarray, radii: np.ndarray) -> np.ndarray:
        change = Linear(self.model["coefficients"], self.model["intercept"]).logits(features)
        return self.model["offset"] + self.model["trust"] * tamed(change, self.model["deviation"])

    def combine(
        self, weights: sp.csr_array, scores: np.ndarray, own_view: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        # A given label's 0 or 1 is no chance, and has already had its say in the other scores.
        is_chance = (scores > 0) & (scores < 1)
        rest = weights @ (is_chance * (logit(np.where(is_chance, scores, 0.5)) - views))
        return expit(own_view + rest / np.maximum(weights @ is_chance, 1e-30))


@dataclass(frozen=True)
class NoveltyCarrier:
    """The signs of novelty that a sample's own features give. Its remoteness is its neighbours'."""

    model: Mapping[str, np.ndarray]
    on_sphere: bool

    def view(self, features: np.ndarray, radii: np.ndarray) -> np.ndarray:
        distances = distances_of(features, radii, self.model["novelty_centres"], self.on_sphere)
        return distances @ self.model["novelty_weights"]

    def combine(
        self, weights: sp.csr_array, scores: np.ndarray, own_view: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        return own_view + weights @ (scores - views)
