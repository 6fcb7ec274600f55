"""Logistic regression of a fit's probabilities, for one label a row or for findings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit


def chances(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    """Return each finding's sigmoid, or the softmax over the classes."""
    if multilabel:
        return expit(logits)
    table = logits - logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(table, -60, out=table), out=table)
    table /= table.sum(axis=1, keepdims=True)
    return table


def log_loss(logits: np.ndarray, targets: np.ndarray, multilabel: bool) -> tuple[float, Any]:
    """Return the summed cross-entropy, and its gradient by the logits."""
    found = chances(logits, multilabel)
    if multilabel:
        losses = np.logaddexp(0, logits) - targets * logits
    else:
        lead = logits - logits.max(axis=1, keepdims=True)
        losses = -(targets * lead).sum(axis=1) - np.log(found.max(axis=1))
    return float(losses.sum(dtype=float)), found - targets


def regress(
    tables: Sequence[Any],
    targets: np.ndarray,
    multilabel: bool,
    inverse_penalty: float,
    n_steps: int,
) -> list[np.ndarray]:
    """Return (columns, classes) coefficients for each dense or sparse table, then the intercept."""
    n_rows, n_classes = targets.shape
    tables = [*tables, np.ones((n_rows, 1), np.float32)]
    squares = [(table * table).sum(axis=0) for table in tables]
    bounds = np.cumsum(list(map(len, squares)))
    penalty = np.append(np.ones(bounds[-2]), 0.01)[:, None] / inverse_penalty
    # L-BFGS needs a fraction of the steps once each parameter's curvature is near 1.
    unit = (
        np.concatenate(squares)[:, None] / (8 if multilabel else 4 * n_classes) + penalty
    ) ** -0.5

    def split(flat: np.ndarray) -> list[np.ndarray]:
        return np.split((flat.reshape(-1, n_classes) * unit).astype(np.float32), bounds[:-1])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parts = split(flat)
        logits = np.sum([table @ part for table, part in zip(tables, parts, strict=True)], axis=0)
        loss, errors = log_loss(logits, targets, multilabel)
        parameters, slope = np.vstack(parts), np.vstack([table.T @ errors for table in tables])
        pull = penalty * parameters
        return loss + (pull * parameters).sum() / 2, ((slope + pull) * unit).ravel()

    start, options = np.zeros(bounds[-1] * n_classes), {"ftol": 1e-6, "maxiter": n_steps}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options | {"maxcor": 5})
    *coefficients, intercept = split(best.x)
    return [*coefficients, intercept[0]]


def weigh(
    logits: np.ndarray, targets: np.ndarray, multilabel: bool, bounds: Sequence[tuple[float, float]]
) -> tuple[np.ndarray, float]:
    """Return the weights of (rows, classes, heads) logits that best fit `targets`, and the loss."""

    def objective(trust: np.ndarray) -> tuple[float, np.ndarray]:
        loss, errors = log_loss(logits @ trust.astype(np.float32), targets, multilabel)
        return loss, np.einsum("ij,ijk->k", errors, logits, dtype=float)

    best = minimize(objective, np.ones(len(bounds)), jac=True, bounds=bounds)
    return best.x.astype(np.float32), float(best.fun)
