"""Ridge regression on sparse rows of length 1, which have more columns than there are rows."""

import numpy as np
import scipy.sparse as sp


def dual_ridge(rows: sp.csr_array, targets: np.ndarray, penalty: float, n_steps: int) -> np.ndarray:
    """Return A, of the shape of `targets`, such that the coefficients are rowsᵀ A.

    It takes `n_steps` conjugate gradients on (rows rowsᵀ + penalty I) A = targets.
    """
    used, indices = np.unique(rows.indices, return_inverse=True)
    rows = sp.csr_array((rows.data, indices, rows.indptr), (rows.shape[0], max(len(used), 1)))
    residual = targets.astype(np.float32)
    dual, direction = np.zeros_like(residual), residual.copy()
    size = _products(residual, residual)
    for _ in range(n_steps):
        image = rows @ (rows.T @ direction) + np.float32(penalty) * direction
        step = size / _products(direction, image)
        dual += step * direction
        residual -= step * image
        size, earlier = _products(residual, residual), size
        direction = residual + size / earlier * direction
    return dual


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the product of each pair of columns, kept above 0."""
    return np.maximum(np.einsum("ij,ij->j", first, second), np.float32(1e-20))
