"""Cut the graph into blocks with small halos, before it exists.

Samples fall into k-means cells. Cells that share many samples' nearest centres will share many
edges, so cutting the small graph of cells cuts the large one well.
"""

from typing import NamedTuple

import numpy as np
import pymetis
import scipy.sparse as sp
from dask.utils import format_bytes
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph.cells import ROWS_PER_CELL
from emsl_dist.limits import MAX_BLOCKS
from emsl_dist.runtime.cluster import local_threads
from emsl_dist.runtime.internals import MEMORY_LIMIT
from emsl_dist.runtime.layout import break_even_workers, working_bytes
from emsl_dist.runtime.roster import Roster

LINKED_CELLS = 5
_LINKING_ROWS, _LINKING_ROWS_PER_CELL = 2**17, 12
_LEAST_CELLS_PER_BLOCK = 16
_CACHE_FRIENDLY_ROWS = 36_000
_LEAST_USEFUL_ROWS = 800
_USUAL_MOST_BLOCKS = 256
_IDLE_PROCESS_BYTES = 350 * 2**20
_PLANNED_CLASSES = 32


class Assignment(NamedTuple):
    """How a piece's rows fell into the cells."""

    links: np.ndarray  # from `cell_links`
    sizes: np.ndarray
    reach: float  # the squared distance from their centres within which 95 % of the rows lie
    n_beyond: int  # rows beyond the reach that was given


class Capacity(NamedTuple):
    threads: int
    limit: int  # the memory of the worker with the least to a thread
    threads_there: int

    @classmethod
    def of(cls, client: Client | None) -> "Capacity":
        if client is None:
            return cls(local_threads(), MEMORY_LIMIT, local_threads())
        workers = [
            (worker["memory_limit"] or MEMORY_LIMIT, worker["nthreads"])
            for worker in Roster(client).wait_for_any().values()
        ]
        tightest = min(workers, key=lambda worker: worker[0] / worker[1])
        return cls(sum(threads for _, threads in workers), *tightest)


def choose_n_blocks(n_rows: int, k: int, row_bytes: int, capacity: Capacity) -> int:
    """Return a multiple of the useful threads, whose blocks fit the cache and the memory."""
    # Building holds a few copies of a block's features; solving, the state of the classes.
    per_row = max(6 * row_bytes + 120 * k, working_bytes(1, 2 * k, 1, _PLANNED_CLASSES))
    room = (0.75 * capacity.limit - _IDLE_PROCESS_BYTES) / capacity.threads_there
    least = min(n_rows, max(_LEAST_USEFUL_ROWS, n_rows // MAX_BLOCKS))
    if room < least * per_row:
        needed = (least * per_row * capacity.threads_there + _IDLE_PROCESS_BYTES) / 0.75
        raise InputError(
            f"This job needs a memory limit of at least {format_bytes(int(needed))} a worker, "
            f"and one has {format_bytes(capacity.limit)}. Raise the limit or use fewer threads."
        )
    for_cache = min(n_rows / _CACHE_FRIENDLY_ROWS, _USUAL_MOST_BLOCKS)
    n_blocks = int(np.ceil(max(for_cache, n_rows * per_row / room, 1)))
    threads = min(capacity.threads, break_even_workers(n_rows) * capacity.threads_there)
    rounded_up = -(-n_blocks // threads) * threads
    return max(n_blocks, min(rounded_up, n_rows // _LEAST_USEFUL_ROWS))


def choose_n_cells(n_rows: int, n_blocks: int) -> int:
    return min(n_rows, max(n_rows // ROWS_PER_CELL, _LEAST_CELLS_PER_BLOCK * n_blocks))


def linking_share(n_rows: int, n_cells: int) -> float:
    """The share of the rows that link their cells. More would only enlarge the driver's graph."""
    return max(_LINKING_ROWS, _LINKING_ROWS_PER_CELL * n_cells) / n_rows


def cell_links(cells: np.ndarray, n_cells: int) -> np.ndarray:
    """Return three rows: samples' nearest cells, their next nearest, and each pair's count.

    A nearer cell counts more.
    """
    homes, others = np.broadcast_arrays(cells[:, :1], cells[:, 1:])
    closeness = np.broadcast_to(np.arange(others.shape[1], 0, -1) ** 2, others.shape)
    known = others >= 0
    ends = homes[known], others[known]
    links = sp.csr_array((closeness[known], ends), (n_cells, n_cells)).tocoo()
    return np.array([links.row, links.col, links.data], np.int32)


def cut(links: sp.csr_array, sizes: np.ndarray, n_blocks: int, seed: int) -> np.ndarray:
    """A block for each vertex, with sizes even and few links cut. No block is empty."""
    occupied = np.flatnonzero(sizes)
    n_blocks = min(n_blocks, len(occupied))
    blocks = np.zeros(len(sizes), np.int32)
    if n_blocks == 1:
        return blocks
    links = sp.csr_array(links + links.T)[occupied][:, occupied]
    parts = np.asarray(
        pymetis.part_graph(
            n_blocks,
            pymetis.CSRAdjacency(links.indptr.astype(np.int64), links.indices.astype(np.int64)),
            vweights=sizes[occupied].astype(np.int64),
            eweights=links.data.astype(np.int64) if links.nnz else None,
            recursive=True,  # which gives neighbouring blocks neighbouring numbers
            options=pymetis.Options(
                seed=seed % 2**31, ufactor=20, ncuts=4 if len(sizes) < 2e4 else 1
            ),
        ).vertex_part
    )
    if len(np.unique(parts)) < n_blocks:
        parts[np.argsort(parts, kind="stable")] = np.arange(len(parts)) * n_blocks // len(parts)
    blocks[occupied] = parts
    return blocks
