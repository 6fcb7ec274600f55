"""Linear models of the stored features. All of it is plain arithmetic on small tables."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

MOST_FEATURES = 256
_INVERSE_PENALTY = 30.0  # scikit-learn's C, for rows of length 1
_LONGEST_ROW = 4.0
_INDICATOR_SIZE = 0.25  # its greatest variance, where that of a standardised column is 1


class Space(NamedTuple):
    """From stored features to centred rows of about length 1."""

    offset: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (features, MOST_FEATURES), or empty if there are no more than that
    shortest: np.ndarray  # a number: shorter rows keep their length, and longer ones are cut to it

    @classmethod
    def fit(cls, sample: np.ndarray, gains: np.ndarray | None) -> Self:
        """Return the space of a sample of stored features.

        Principal components lose the `gains` that the search gave them, and rows get length 1.
        A table's own columns are standardised, but for its indicators, and only its outliers are
        shortened.
        """
        sample = sample.astype(np.float64)
        if gains is None:
            bulk = np.clip(sample, *np.quantile(sample, [0.001, 0.999], axis=0))
            offset, spread = bulk.mean(axis=0), bulk.std(axis=0)
            spread = np.where(spread > 0, spread, sample.std(axis=0))
            # Standardised, a rare category would be as good as free of the penalty.
            low, high = sample.min(axis=0), sample.max(axis=0)
            is_indicator = ((sample == low) | (sample == high)).all(axis=0)
            unit = np.where(is_indicator, high - low, spread)
            size = np.where(is_indicator, _INDICATOR_SIZE, 1)[unit > 0].sum()
            gains, shortest = unit * np.sqrt(size), _LONGEST_ROW
        else:
            offset, shortest = np.zeros(len(gains)), 0.0
        scale = np.divide(1, gains, out=np.zeros(len(gains)), where=gains > 0)
        axes = np.empty((0, 0))
        if len(scale) > MOST_FEATURES:
            from sklearn.utils.extmath import randomized_svd  # a second to import

            axes = randomized_svd((sample - offset) * scale, MOST_FEATURES, random_state=0)[2].T
        return cls(*(np.asarray(part, np.float32) for part in (offset, scale, axes, shortest)))

    def transform(self, features: np.ndarray) -> np.ndarray:
        rows = features - self.offset
        rows *= self.scale
        if self.axes.size:
            rows = rows @ self.axes
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        lengths = np.maximum(lengths / self.shortest, 1) if self.shortest else lengths
        rows /= np.where(lengths > 0, lengths, 1)[:, None]
        return rows

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(*(arrays[name] for name in cls._fields))


class Linear(NamedTuple):
    coefficients: np.ndarray  # (features, classes)
    intercept: np.ndarray

    def logits(self, rows: np.ndarray) -> np.ndarray:
        logits = rows @ self.coefficients
        logits += self.intercept
        return logits


def fit_logistic(
    rows: np.ndarray, classes: np.ndarray, weights: np.ndarray, n_classes: int
) -> Linear:
    """Minimise Σ weight · log loss + ‖coefficients‖² / (2 C), with a tenth of it on intercepts."""
    table = np.column_stack([rows, np.ones(len(rows), np.float32)])
    penalty = np.append(np.ones(rows.shape[1]), 0.1)[:, None] / _INVERSE_PENALTY
    own, weights = (np.arange(len(rows)), classes), weights.astype(np.float32)
    # L-BFGS needs a fraction of the steps once each parameter's curvature is near 1.
    unit = (weights @ np.square(table) / n_classes + penalty[:, 0])[:, None] ** -0.5

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat.reshape(-1, n_classes) * unit
        logs = log_softmax(table @ parameters.astype(np.float32), axis=1)
        errors, pull = np.exp(logs), penalty * parameters
        errors[own] -= 1
        errors *= weights[:, None]
        value = (pull * parameters).sum() / 2 - (weights * logs[own]).sum(dtype=np.float64)
        return value, ((table.T @ errors + pull) * unit).ravel()

    start, options = np.zeros(table.shape[1] * n_classes), {"ftol": 1e-4, "maxiter": 200}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    parameters = (best.reshape(-1, n_classes) * unit).astype(np.float32)
    return Linear(parameters[:-1], parameters[-1])


def fit_discriminant(
    products: np.ndarray, sums: np.ndarray, counts: np.ndarray, shrinkage: float
) -> Linear:
    """Fisher's discriminant with equal priors, from XᵀX and each class's sum of rows and size.

    The covariance within classes is shrunk towards a sphere, the more so if rows are few.
    """
    n_rows, n_features = counts.sum(), len(products)
    means = sums / np.maximum(counts, 1)[:, None]
    within = (products - means.T @ sums) / n_rows
    sphere = max(np.trace(within), 1e-4 * np.trace(products) / n_rows, 1e-12) / n_features
    shrinkage += n_features / max(n_rows - len(counts), 1)
    coefficients = np.linalg.solve(within + shrinkage * sphere * np.eye(n_features), means.T)
    intercept = -np.einsum("ij,ji->i", means, coefficients) / 2
    return Linear(coefficients.astype(np.float32), intercept.astype(np.float32))
