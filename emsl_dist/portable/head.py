"""From reduced features to logits: a linear model, and Gaussian bumps at any prototypes."""

from typing import NamedTuple

import numpy as np

from emsl_dist.portable.prototypes import squared_gaps


class Head(NamedTuple):
    coefficients: np.ndarray  # (columns of the rows, classes)
    intercept: np.ndarray
    prototypes: np.ndarray  # (prototypes, searched columns); there may be none
    weights: np.ndarray  # (prototypes, classes)
    width: np.ndarray  # of a bump, as a squared distance

    def logits(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return (samples, classes). `rows` are the `features` in the linear model's space."""
        logits = rows @ self.coefficients
        logits += self.intercept
        if len(self.prototypes):
            logits += bumps(features, self.prototypes, float(self.width)) @ self.weights
        return logits


def bumps(features: np.ndarray, prototypes: np.ndarray, width: float) -> np.ndarray:
    """Return exp(−|x − p|² / width), with distances measured as the graph's were."""
    table = squared_gaps(features[:, : prototypes.shape[1]], prototypes, -1 / width)
    # Denormal numbers would slow the product that follows.
    return np.exp(np.clip(table, -30, 0, out=table), out=table)
