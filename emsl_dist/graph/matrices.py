"""Graphs from and to SciPy matrices, which fit in memory by nature."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.store.graph_store import GraphStore


def matrix_entries(matrix: Any) -> sp.coo_array:
    """Return the entries of a square matrix of similarities, or refuse it."""
    matrix = matrix if sp.issparse(matrix) else np.asarray(matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] < 2:
        raise InputError(f"W must be square, with at least 2 rows; got shape {matrix.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"W must hold real numbers; got {matrix.dtype}.")
    entries = sp.csr_array(matrix.astype(np.float64)).tocoo()
    for fault, bad in {
        "is not finite in float32": ~(np.abs(entries.data) <= np.finfo(np.float32).max),
        "is negative": entries.data < 0,
    }.items():
        if bad.any():
            at = bad.argmax()
            raise InputError(
                f"W[{entries.row[at]}, {entries.col[at]}] = {entries.data[at]} {fault}. "
                "Weights are similarities: finite, and 0 or more."
            )
    return entries


def read_matrix(store: GraphStore) -> sp.csr_array:
    rows, columns, weights = [], [], []
    for index in range(len(store.blocks)):
        block = store.read_adjacency(index)
        rows.append(np.repeat(block.rows, np.diff(block.indptr)))
        columns.append(np.concatenate([block.rows, block.halo_rows])[block.indices])
        weights.append(block.weights)
    return sp.csr_array(
        (
            np.concatenate(weights, dtype=np.float64),
            (np.concatenate(rows), np.concatenate(columns)),
        ),
        shape=(store.n_rows, store.n_rows),
    )
