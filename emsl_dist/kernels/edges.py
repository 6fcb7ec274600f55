"""The edge list that the kernels walk."""

from typing import NamedTuple

import numpy as np


class Edges(NamedTuple):
    """Each edge once, in CSR form, filed under its end with the lower local number.

    A block numbers its own nodes first and its halo after them, so it lists all its cut edges.
    The indices are unsigned, which spares numba its test for negative ones.
    """

    indptr: np.ndarray
    heads: np.ndarray
    weights: np.ndarray


def forward_edges(indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray) -> Edges:
    """Keep the entries of a CSR adjacency that lie above the diagonal."""
    tails = np.repeat(np.arange(len(indptr) - 1, dtype=np.int32), np.diff(indptr))
    forward = indices > tails
    counts = np.bincount(tails[forward], minlength=len(indptr) - 1)
    return Edges(
        np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32),
        indices[forward].astype(np.uint32),
        weights[forward].astype(np.float32),
    )
