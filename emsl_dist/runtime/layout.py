"""Share out the blocks among workers, and refuse a job that cannot fit."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil
from dask.utils import format_bytes

from emsl_dist.errors import InputError
from emsl_dist.kernels.simd import padded_width
from emsl_dist.store.graph_store import BlockSummary, GraphStore

# Dask pauses a worker at 80 % of its memory limit and restarts it at 95 %.
_USABLE_SHARE = 0.75
_COMPILER_BYTES = 100 * 2**20
_MOST_FEATURE_BYTES = 1024
_LIST_BYTES = 400
_FIELDS_PER_NODE = 6
_SHARED_FIELDS = 2  # in use at once
_TEMPORARIES_PER_NODE = 6
_VALUES_PER_PARTNER, _ALWAYS_USEFUL = 1600, 16
_WORTH_COUNTING = 0.1  # of the limit: a smaller bound on the halo saves reading all the lists


@dataclass(frozen=True)
class Seat:
    """One member's place in a team."""

    rank: int
    owners: tuple[int, ...]
    threads: int


def break_even_workers(n_rows: int, n_columns: int = 1) -> int:
    """Return the number of workers beyond which messages would cost more than they save.

    A worker's share of the work falls as 1 / workers, and its messages grow with the workers, so
    their sum is least at a multiple of the square root of the work.
    """
    n_values = n_rows * max(padded_width(n_columns), 16)
    return max(math.ceil(math.sqrt(n_values / _VALUES_PER_PARTNER)), _ALWAYS_USEFUL)


def useful_workers(blocks: Sequence[BlockSummary], n_columns: int) -> int:
    """Return how many workers a program on these blocks uses at the most."""
    return min(len(blocks), break_even_workers(sum(block.n_rows for block in blocks), n_columns))


def assign_blocks(
    blocks: Sequence[BlockSummary], threads: Sequence[int], n_columns: int = 1
) -> list[Seat]:
    """Give each worker a run of blocks in proportion to its threads. Spare workers get no seat.

    Neighbouring blocks have neighbouring numbers, so runs keep most halos within a worker.
    """
    work = np.array([block.n_entries + 8 * block.n_rows for block in blocks], float)
    threads = threads[: useful_workers(blocks, n_columns)]
    middles = (np.cumsum(work) - work / 2) / work.sum()
    workers = np.searchsorted(np.cumsum(threads) / sum(threads), middles)
    if len(np.unique(workers)) < len(threads):
        workers = np.arange(len(blocks)) * len(threads) // len(blocks)
    return [Seat(rank, tuple(workers.tolist()), count) for rank, count in enumerate(threads)]


def state_bytes(n_rows: int, n_entries: int, n_halo: int, n_columns: int) -> int:
    """What a block and a solver's arrays for it take."""
    row = 4 * padded_width(n_columns)
    n_edges = (n_entries + 2 * n_halo) // 2
    nodes = n_rows * (_FIELDS_PER_NODE * row + 48) + n_halo * 24
    return nodes + n_entries * 8 + n_edges * (8 + row // 2)


def working_bytes(n_rows: int, n_entries: int, n_halo: int, n_columns: int) -> int:
    """What a thread takes while it works on a block."""
    temporaries = n_rows * _TEMPORARIES_PER_NODE * 4 * n_columns + 24 * n_entries
    return state_bytes(n_rows, n_entries, n_halo, n_columns) + temporaries


def _feature_bytes(store: GraphStore) -> int:
    """The most that a row's reduced features and its long list of neighbours take."""
    if not store.has("features"):
        return 0
    return min(4 * store.manifest["model"]["offset"][0], _MOST_FEATURE_BYTES) + _LIST_BYTES


def count_foreign(store: GraphStore, seat: Seat) -> int:
    """How many rows of other members are neighbours of this one's, in W or in the longer lists."""
    is_foreign, is_read = np.asarray(seat.owners) != seat.rank, np.zeros(store.n_rows, bool)
    for kind in ("halo", "candidate") if store.has("candidate_rows") else ("halo",):
        for index in np.flatnonzero(~is_foreign).tolist():
            rows, blocks = store.read(f"{kind}_rows", index), store.read(f"{kind}_blocks", index)
            is_read[rows[(rows >= 0) & is_foreign[blocks]]] = True
    return int(is_read.sum())


def _shared_bytes(store: GraphStore, seat: Seat, n_columns: int, limit: int) -> int:
    """The tables that all of a member's blocks read, which cannot spill, and the messages."""
    blocks = _blocks_of(store, seat)
    n_own = sum(block.n_rows for block in blocks)
    others = 1 - n_own / store.n_rows  # of a halo, no more than this share is likely to be theirs
    n_foreign = min(others * sum(block.n_halo for block in blocks), store.n_rows - n_own)
    per_own = _SHARED_FIELDS * 4 * padded_width(n_columns) + 8
    per_foreign = per_own + 2 * 4 * n_columns
    if n_foreign * per_foreign > _WORTH_COUNTING * limit:
        n_foreign = min(n_foreign, count_foreign(store, seat))
    return int(n_own * per_own + n_foreign * per_foreign)


def _blocks_of(store: GraphStore, seat: Seat) -> list[BlockSummary]:
    return [b for b, owner in zip(store.blocks, seat.owners, strict=True) if owner == seat.rank]


def plan_memory(
    store: GraphStore, seat: Seat, n_columns: int, limit: int, folder: str | None
) -> tuple[Seat, int]:
    """The seat with as many threads as fit in memory, and the bytes that may stay resident."""
    blocks = _blocks_of(store, seat)
    per_thread = max(working_bytes(*block[:3], n_columns) for block in blocks)
    fixed = psutil.Process().memory_info().rss + _COMPILER_BYTES
    fixed += _shared_bytes(store, seat, n_columns, limit)
    room = int(limit * _USABLE_SHARE) - fixed
    if room < per_thread:
        raise InputError(
            f"With {n_columns} classes, a worker needs a memory limit of at least "
            f"{format_bytes(int((fixed + per_thread) / _USABLE_SHARE))} for this graph, and has "
            f"{format_bytes(limit)}. Raise the limit, add workers, or build the graph again "
            "with more blocks (--blocks)."
        )
    threads = min(seat.threads, len(blocks), room // per_thread)
    # Not every solver loads the features, so they alone never lead to a refusal for memory.
    extra = [block.n_rows * _feature_bytes(store) for block in blocks]
    budget = max(0, room - threads * (per_thread + max(extra)))
    spill = sum(state_bytes(*block[:3], n_columns) for block in blocks) + sum(extra) - budget
    folder = folder or tempfile.gettempdir()
    if spill > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"A worker needs {format_bytes(spill)} of disk in {folder} for the blocks that exceed "
            f"its memory, and has {format_bytes(free)}. Add workers or memory, or set "
            "DASK_TEMPORARY_DIRECTORY to a larger disk."
        )
    return Seat(seat.rank, seat.owners, threads), budget
