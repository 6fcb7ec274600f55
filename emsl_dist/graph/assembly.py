"""Turn a block's edges into its stored form."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from emsl_dist.kernels.nearest import positions_in, sorted_distinct
from emsl_dist.store.graph_store import Adjacency

# One entry of W: `row` lies in the receiving block, and `other` in `other_block`.
ENTRY = np.dtype([("row", "i4"), ("other", "i4"), ("other_block", "i4"), ("weight", "f4")])


def assemble(rows: np.ndarray, entries: np.ndarray, block: int) -> tuple[Adjacency, np.ndarray]:
    """Return the adjacency of `rows`, and the order that it puts them in.

    Repeated entries add up.
    """
    halo_rows = sorted_distinct(entries["other"][entries["other_block"] != block])
    columns = np.concatenate([rows, halo_rows])
    tails, heads = positions_in(rows, entries["row"]), positions_in(columns, entries["other"])
    blocks = np.zeros(len(columns), np.int32)
    blocks[heads] = entries["other_block"]
    matrix = sp.csr_array((entries["weight"], (tails, heads)), shape=(len(rows), len(columns)))
    return arranged(matrix, rows, halo_rows, blocks[len(rows) :])


def arranged(
    matrix: sp.csr_array, rows: np.ndarray, halo_rows: np.ndarray, halo_blocks: np.ndarray
) -> tuple[Adjacency, np.ndarray]:
    """Return a block's matrix in its stored form, and the order that this puts its nodes in.

    Boundary nodes come first, so that they can be sent while the rest are worked on. Within each
    group, neighbours lie close together, which keeps the kernels in cache.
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
