"""Weights for neighbours that another library found."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.graph.weights import edge_weights
from emsl_dist.limits import MAX_ROWS, check_count

_ROUNDING = 1e-4  # how far below 0, beside the largest distance, rounding may have put one


def weigh_lists(
    indices: Any, distances: Any, squared: bool, n_neighbors: int | None
) -> sp.csr_array:
    """The directed weight of each choice."""
    if n_neighbors is not None:
        check_count("n_neighbors", n_neighbors, most=MAX_ROWS)
    n_rows, rows, others, lengths = _choices(indices, distances)
    if np.isnan(lengths).any() or lengths.min(initial=0) < -_ROUNDING * lengths.max(initial=0):
        raise InputError("distances must be numbers of 0 or more.")
    order = np.lexsort((lengths, rows))
    pairs = rows[order] * n_rows + others[order]
    order = order[np.sort(np.unique(pairs, return_index=True)[1])]
    ranks = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
    order = order[ranks < (n_neighbors or n_rows)]

    rows, others, lengths = rows[order], others[order], np.maximum(lengths[order], 0)
    squares = lengths if squared else lengths**2
    radius = np.zeros(n_rows)
    np.maximum.at(radius, rows, np.sqrt(squares))
    weights = edge_weights(squares, radius[rows], radius[others])
    return sp.csr_array((weights, (rows, others)), shape=(n_rows, n_rows))


def _choices(indices: Any, distances: Any) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """The number of rows, and each choice's row, neighbour and distance."""
    if sp.issparse(indices) and distances is None:
        matrix = sp.coo_array(indices)  # a stored 0 is a neighbour at distance 0
        if matrix.shape[0] != matrix.shape[1]:
            raise InputError(f"A matrix of distances must be square; got shape {matrix.shape}.")
        n_rows, rows, others, lengths = matrix.shape[0], matrix.row, matrix.col, matrix.data
    else:
        indices, distances = np.asarray(indices), np.asarray(distances)
        _check_tables(indices, distances)
        n_rows, others, lengths = len(indices), indices.ravel(), distances.ravel()
        rows = np.repeat(np.arange(n_rows), indices.shape[1])
    # SciPy's trees mark a gap by n at an infinite distance.
    real = (others >= 0) & (others != rows) & ~np.isposinf(lengths)
    if others[real].max(initial=0) >= n_rows:
        raise InputError(
            f"indices must be row numbers from 0 to {n_rows - 1:,}; got {others[real].max():,}. "
            "Search the rows among themselves, and count from 0."
        )
    rows, others = rows[real].astype(np.int64), others[real].astype(np.int64)
    return n_rows, rows, others, lengths[real].astype(np.float64)


def _check_tables(indices: np.ndarray, distances: np.ndarray) -> None:
    if indices.ndim != 2 or indices.shape != distances.shape:
        raise InputError(
            "Give indices and distances of one shape (rows, neighbours), or one sparse matrix of "
            f"distances; got shapes {indices.shape} and {distances.shape}."
        )
    if indices.dtype.kind not in "iu" or distances.dtype.kind not in "iuf":
        raise InputError(
            f"indices must be integers and distances numbers; got {indices.dtype} and "
            f"{distances.dtype}. FAISS and scikit-learn return the distances first: swap them."
        )
    both = (indices[:, 1:] >= 0) & (indices[:, :-1] >= 0)
    before, after = distances[:, :-1][both], distances[:, 1:][both]
    if (after < before).any() and not (after > before).any():
        raise InputError(
            "The distances fall along each row, so they seem to be similarities. For inner "
            "products of rows of length 1, pass 2 - 2 * D with squared=True."
        )
