"""Turn a block's edges into its stored form."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee

from emsl_dist.store.graph_store import Adjacency

# One entry of W: `row` lies in the receiving block, and `other` in `other_block`.
ENTRY = np.dtype([("row", "i4"), ("other", "i4"), ("other_block", "i4"), ("weight", "f4")])


def assemble(rows: np.ndarray, entries: np.ndarray, block: int) -> tuple[Adjacency, np.ndarray]:
    """The adjacency of the sorted `rows`, and the order that it puts them in. Repeats add up.

    Boundary nodes come first, so that they can be sent while the rest are worked on. Within each
    group, neighbours lie close together, which keeps the kernels in cache.
    """
    n_rows = len(rows)
    tails = np.searchsorted(rows, entries["row"])
    is_cut = entries["other_block"] != block
    halo_rows, first, halo_heads = np.unique(
        entries["other"][is_cut], return_index=True, return_inverse=True
    )
    heads = np.searchsorted(rows, entries["other"])
    heads[is_cut] = n_rows + halo_heads
    matrix = sp.csr_array(
        (entries["weight"], (tails, heads)), shape=(n_rows, n_rows + len(halo_rows))
    )

    order = reverse_cuthill_mckee(matrix[:, :n_rows], symmetric_mode=True)
    is_interior = np.bincount(tails[is_cut], minlength=n_rows) == 0
    order = order[np.argsort(is_interior[order], kind="stable")]
    matrix = matrix[order]
    # The halo is numbered as it is first met.
    met = np.unique(matrix.indices[matrix.indices >= n_rows], return_index=True)[1]
    halo_order = np.argsort(met)
    numbers = np.concatenate([np.argsort(order), n_rows + np.argsort(halo_order)])
    matrix = sp.csr_array((matrix.data, numbers[matrix.indices], matrix.indptr), matrix.shape)
    matrix.sort_indices()
    halo_blocks = entries["other_block"][is_cut][first]
    adjacency = Adjacency(
        rows[order],
        matrix.indptr,
        matrix.indices,
        matrix.data,
        halo_rows[halo_order],
        halo_blocks[halo_order],
    )
    return adjacency, order
