"""Edge weights from distances."""

import numpy as np


def radii(squared_distances: np.ndarray) -> np.ndarray:
    """Each row's distance to its farthest listed neighbour. Missing neighbours are infinite."""
    return np.sqrt(np.where(np.isfinite(squared_distances), squared_distances, 0).max(axis=1))


def edge_weights(
    squared_distances: np.ndarray, radius: np.ndarray, other_radius: np.ndarray
) -> np.ndarray:
    """exp(−5 d² / (r_i r_j)), with the ratio held between 0.5 and 1.5.

    The upper end keeps an outlier attached. The lower end keeps near copies from outweighing all
    their other edges, which in high dimensions would cut them off from the graph.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        exponent = np.where(squared_distances > 0, squared_distances / (radius * other_radius), 0)
    return np.exp(-5 * np.clip(exponent, 0.5, 1.5)).astype(np.float32)
