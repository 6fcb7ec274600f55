"""Tables with a distribution over the classes in each row."""

import numpy as np

from emsl_dist.runtime.backend import divide_by_sums, subtract_maxima


def normalise(table: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
    """Scale the columns and make each row sum to 1, in place. A row of zeros becomes uniform."""
    if factors is not None:
        table *= factors
    divide_by_sums(table)
    return table


def softmax(logits: np.ndarray) -> np.ndarray:
    chances = np.array(logits, np.float32, order="C")
    subtract_maxima(chances)
    return normalise(np.exp(chances, out=chances))


def log_evidence(chances: np.ndarray) -> np.ndarray:
    """Return the log after adding 1 % of a uniform distribution, so that no class is ruled out."""
    return np.log(chances + np.float32(0.01 / chances.shape[1]))


def factors_for(chances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return column factors that make the renormalised rows' sums proportional to `sizes`."""
    chances, factors = chances + np.float32(1e-20), np.ones(len(sizes), np.float32)
    for _ in range(20):  # Sinkhorn's iteration
        factors = sizes / ((1 / (chances @ factors)) @ chances)
        factors = np.maximum(factors / factors.max(), 1e-12).astype(np.float32)
    return factors


def sharpness_for(lead: float, n_classes: int) -> float:
    """Return the factor that gives odds of 90 to 1 to a best score that leads by `lead`."""
    return float(np.log(90 * (n_classes - 1)) * (1 - 1 / n_classes) / max(lead, 1e-12))
