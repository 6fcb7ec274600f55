"""Turn a block's edges into its stored form."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from emsl_dist.kernels.nearest import positions_in, sorted_distinct
from emsl_dist.store.graph_store import Adjacency

# One entry of W: `row` lies in the receiving block, and `other` in `other_block`.
ENTRY = np.dtype([("row", "i4"), ("other", "i4"), ("other_block", "i4"), ("weight", "f4")])
_NONE = np.zeros(0, np.int32)
_NO_NODES = Adjacency(_NONE, np.zeros(1, np.int32), _NONE, np.zeros(0, np.float32), _NONE, _NONE)


def assemble(
    rows: np.ndarray, entries: np.ndarray, block: int, old: Adjacency = _NO_NODES
) -> tuple[Adjacency, np.ndarray]:
    """The adjacency of `old`'s nodes and then `rows`, and the order that it puts them in.

    Repeated entries add up, and old edges of weight 0 are dropped.
    """
    n_old, rows = len(old.rows), np.concatenate([old.rows, rows])
    outside = sorted_distinct(entries["other"][entries["other_block"] != block])
    is_new = positions_in(old.halo_rows, outside) < 0
    halo_rows = np.concatenate([old.halo_rows, outside[is_new]])

    columns = np.concatenate([rows, halo_rows])
    tails, heads = positions_in(rows, entries["row"]), positions_in(columns, entries["other"])
    blocks = np.pad(old.halo_blocks, (len(rows), len(halo_rows) - len(old.halo_rows)))
    blocks[heads] = entries["other_block"]
    matrix = sp.csr_array((entries["weight"], (tails, heads)), shape=(len(rows), len(columns)))
    if n_old:
        indices = old.indices + (old.indices >= n_old) * np.int32(len(rows) - n_old)
        indptr = np.pad(old.indptr, (0, len(rows) - n_old), "edge")
        matrix += sp.csr_array((old.weights, indices, indptr), matrix.shape)
    return _arranged(matrix, rows, halo_rows, blocks[len(rows) :])


def _arranged(
    matrix: sp.csr_array, rows: np.ndarray, halo_rows: np.ndarray, halo_blocks: np.ndarray
) -> tuple[Adjacency, np.ndarray]:
    """Boundary nodes come first, so that they can be sent while the rest are worked on.

    Within each group, neighbours lie close together, which keeps the kernels in cache.
    """
    n_rows = len(rows)
    inner = matrix[:, :n_rows]
    order = reverse_cuthill_mckee(inner, symmetric_mode=True)
    is_interior = np.diff(inner.indptr) == np.diff(matrix.indptr)
    order = order[np.argsort(is_interior[order], kind="stable")]
    matrix = matrix[order]
    # The halo is numbered as it is first met.
    met, numbers = matrix.indices[matrix.indices >= n_rows], np.zeros(matrix.shape[1], np.int32)
    turns = np.arange(len(met), dtype=np.int32)
    first_turns = np.full(matrix.shape[1], len(met), np.int32)
    np.minimum.at(first_turns, met, turns)
    halo = met[first_turns[met] == turns]
    numbers[np.concatenate([order, halo])] = np.arange(n_rows + len(halo))
    matrix = sp.csr_array((matrix.data, numbers[matrix.indices], matrix.indptr), matrix.shape)
    matrix.sort_indices()
    adjacency = Adjacency(
        rows[order],
        matrix.indptr,
        matrix.indices,
        matrix.data,
        halo_rows[halo - n_rows],
        halo_blocks[halo - n_rows],
    )
    return adjacency, order
