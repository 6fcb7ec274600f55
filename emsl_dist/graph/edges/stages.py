"""The tasks that turn chunks of edges into blocks, in the order they run.

Edges first go to ranges of consecutive rows, where repeats and the two directions meet. Once the
blocks are chosen, they go there. Every task is deterministic and writes whole files.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.graph.assembly import ENTRY, assemble
from emsl_dist.graph.plan import records_of
from emsl_dist.store.graph_store import BlockSummary, GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.shuffle import Inbox, send
from emsl_dist.store.writer import StoreWriter

# An edge as one of its ends sees it. The weight is negated at the target.
END = np.dtype([("row", "i4"), ("other", "i4"), ("weight", "f4")])


class Range(NamedTuple):
    """Some consecutive rows of W, which lie in scratch files."""

    scratch: Location
    number: int
    first: int
    stop: int

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the `indptr` and the `indices` of the rows."""
        saved = (self.scratch / f"neighbours/{self.number}").read_arrays()
        return saved["indptr"], saved["indices"]

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the column of each entry."""
        indptr, indices = self.read()
        return np.arange(self.first, self.stop, dtype=np.int32).repeat(np.diff(indptr)), indices


def send_ends(index: int, bounds: np.ndarray, scratch: Location) -> tuple[np.ndarray, int, int]:
    """Send a chunk's edges to both their ends. Also returns its self-loops and its zero weights."""
    chunk = (scratch / f"listed/{index}").read_arrays()
    row_of = (scratch / "rows.arrays").read_arrays()["rows"]
    sources, targets, weights = row_of[chunk["sources"]], row_of[chunk["targets"]], chunk["weights"]
    is_zero = weights == 0
    is_loop = (sources == targets) & ~is_zero
    is_kept = ~is_zero & ~is_loop
    ends = np.empty((2, np.count_nonzero(is_kept)), END)
    ends["row"] = ends["other"][::-1] = sources[is_kept], targets[is_kept]
    ends["weight"] = weights[is_kept], -weights[is_kept]
    range_of = np.arange(len(bounds) - 1, dtype=np.int32).repeat(np.diff(bounds))
    sent = send(
        scratch / "ends", index, ends.ravel(), range_of[ends["row"].ravel()], len(bounds) - 1
    )
    return sent, int(is_loop.sum()), int(is_zero.sum())


def merge_range(own: Range, inbox: Inbox, n_rows: int) -> tuple[np.ndarray, int, int]:
    """Write the range's rows of (W + Wᵀ) / 2, in which repeated edges add up.

    Returns each row's number of neighbours, and the counts of repeated and of one-way edges.
    """
    ends = inbox.read(END)
    is_outgoing = ends["weight"] > 0
    # With W in the real part and Wᵀ in the imaginary part, one sort serves both.
    both = np.where(is_outgoing, ends["weight"], -1j * ends["weight"]).astype(np.complex128)
    places = ends["row"] - own.first, ends["other"]
    matrix = sp.csr_array((both, places), (own.stop - own.first, n_rows))
    forward, backward = matrix.data.real, matrix.data.imag
    n_repeated = np.count_nonzero(is_outgoing) - np.count_nonzero(forward)
    weights, limits = (forward + backward) / 2, np.finfo(np.float32)
    if weights.max(initial=0) > limits.max:
        raise InputError("The weights of a repeated edge add up to more than float32 holds.")
    weights = np.maximum(weights, limits.smallest_subnormal).astype(np.float32)
    (own.scratch / f"weights/{own.number}").write_arrays({"weights": weights})
    (own.scratch / f"neighbours/{own.number}").write_arrays(
        {"indptr": matrix.indptr.astype(np.int64), "indices": matrix.indices.astype(np.int32)}
    )
    return np.diff(matrix.indptr), int(n_repeated), int(np.count_nonzero(backward == 0))


def send_entries(own: Range, n_blocks: int) -> np.ndarray:
    block_of = _read_blocks(own.scratch)
    rows, others = own.entries()
    weights = (own.scratch / f"weights/{own.number}").read_arrays()["weights"]
    entries = records_of(ENTRY, rows, others, block_of[others], weights)
    return send(own.scratch / "entries", own.number, entries, block_of[rows], n_blocks)


def send_nodes(
    block: int, store: GraphStore, node: np.dtype, n_blocks: int, scratch: Location
) -> np.ndarray:
    """Send what a block of the features' own store holds for its nodes to their new blocks."""
    nodes = records_of(node, *(store.read(name, block) for name in node.names or ()))
    return send(scratch / "nodes", block, nodes, _read_blocks(scratch)[nodes["rows"]], n_blocks)


def write_block(
    block: int,
    entries: Inbox,
    nodes: Inbox | None,
    node: np.dtype,
    scratch: Location,
    writer: StoreWriter,
) -> BlockSummary:
    rows = np.flatnonzero(_read_blocks(scratch) == block).astype(np.int32)
    adjacency, order = assemble(rows, entries.read(ENTRY), block)
    if nodes is None:
        return writer.write_block(block, adjacency)
    arrived = nodes.read(node)
    order = np.argsort(arrived["rows"])[order]
    columns = {name: arrived[name][order] for name in node.names or () if name != "rows"}
    # Nodes with equal features may have different edges, so none counts as another's copy.
    return writer.write_block(block, adjacency, copies=np.empty((0, 3), np.int32), **columns)


def _read_blocks(scratch: Location) -> np.ndarray:
    return (scratch / "blocks.arrays").read_arrays()["blocks"]
