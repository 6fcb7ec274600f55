"""Ridge regression of all findings at once, from sums over the labelled rows.

The columns of W have the prior covariance B / λ, so a rare finding borrows from those that go
with it. The posterior mean solves  XᵀX W + λ W B⁻¹ = XᵀY,  which the eigenvectors of XᵀX and of B
make diagonal. The borrowing fades as labels grow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class Prior(NamedTuple):
    penalty: float  # λ, for features of total variance 1
    shared: bool  # False makes B the identity


# An earlier one is kept unless a later one is clearly better on held-out rows.
PRIORS = tuple(Prior(penalty, shared) for shared in (True, False) for penalty in (8, 2, 0.5, 0.125))
_COMMON_SHARE = 0.2  # of B: a direction, "something is there", that all findings have in common
_CLEAR_GAIN = 0.5  # in standard errors of a correlation


class Moments(NamedTuple):
    """Weighted sums of products of the columns [1, x, r]: features, and standardised residuals."""

    products: np.ndarray
    n_features: int

    def centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean of x, and XᵀX, XᵀR and RᵀR about the means."""
        d, sums = self.n_features, self.products[0, 1:]
        mean = sums / (self.products[0, 0] or 1)
        scatter = self.products[1:, 1:] - np.outer(mean, sums)
        return mean[:d], scatter[:d, :d], scatter[:d, d:], scatter[d:, d:]


@dataclass(frozen=True)
class LinearModel:
    mean: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def fit(cls, moments: Moments, coverage: np.ndarray, priors: Sequence[Prior]) -> list[Self]:
        """Return one model for each prior.

        `coverage` is the share of rows where each finding is known.

        A finding's own XᵀX is taken to be that share of the whole, which keeps the closed form.
        """
        mean, xx, xr, rr = moments.centred()
        weight = moments.products[0, 0] or 1
        spectrum, axes = np.linalg.eigh(xx)
        variance = max(spectrum.sum() / weight, 1e-9 * mean @ mean) or 1
        spectrum = spectrum.clip(0)[:, None]
        root = np.sqrt(np.maximum(coverage, 1e-6))
        projected = axes.T @ xr / root

        def posterior_mean(covariance: np.ndarray) -> np.ndarray:
            strength, mixes = np.linalg.eigh(covariance * np.outer(root, root))
            strength = strength.clip(0)
            return (projected @ mixes * strength / (spectrum * strength + 1)) @ mixes.T / root

        correlation = rr / weight
        np.fill_diagonal(correlation, 1)
        together = (1 - _COMMON_SHARE) * correlation + _COMMON_SHARE

        def coefficients(prior: Prior) -> np.ndarray:
            scale = 1 / (prior.penalty * variance)
            if not prior.shared:
                return posterior_mean(scale * np.eye(len(together)))
            first = posterior_mean(scale * together)
            # Findings that look alike in the features are alike too, even if never seen together.
            alike = first.T @ (spectrum * first)
            alike *= len(alike) / (np.trace(alike) or 1)
            return posterior_mean(scale * (together + alike) / 2)

        return [cls(mean, axes @ coefficients(prior)) for prior in priors]

    def predict(self, features: np.ndarray) -> np.ndarray:
        coefficients = self.coefficients.astype(np.float32)
        return features @ coefficients - (self.mean @ self.coefficients).astype(np.float32)


def choose_prior(folds: Sequence[Moments], coverage: np.ndarray) -> Prior:
    """Return the prior whose out-of-fold predictions correlate best with the labels."""
    whole = folds[0]._replace(products=np.sum([fold.products for fold in folds], axis=0))
    agreement, spread = np.zeros((2, len(PRIORS)))
    for fold in folds:
        rest = whole._replace(products=whole.products - fold.products)
        _, xx, xr, _ = fold.centred()
        for at, model in enumerate(LinearModel.fit(rest, coverage, PRIORS)):
            agreement[at] += np.vdot(model.coefficients, xr)
            spread[at] += np.vdot(model.coefficients * coverage, xx @ model.coefficients)
    # Correlation and not squared error: the scale is fitted later, and only the ranking counts.
    correlation = agreement.clip(0) / np.sqrt(np.maximum(spread, 1e-30))
    return PRIORS[int(np.argmax(correlation + _CLEAR_GAIN >= correlation.max()))]


def tamed(change: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return a change of probability as a change of log-odds, with large ones damped by asinh.

    A small change of s standard deviations is s / deviation in log-odds.
    """
    return np.arcsinh(change / deviation)
