"""Cut a graph of any size into even blocks with few edges between them.

METIS needs its graph in memory. So the workers first cluster a large graph by label propagation
with a limit on the clusters' size, and METIS cuts the small graph of the clusters. The same
propagation then tidies the blocks' borders. The driver holds a few numbers for each node.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.graph.edges.stages import Range
from emsl_dist.graph.partition import cut
from emsl_dist.kernels.majority import join_majority
from emsl_dist.store.location import Location

METIS_ENTRIES = 2**21  # the most that METIS is given, unless there are very many clusters
_ENTRIES_PER_CLUSTER = 8
_CLUSTERING_ROUNDS, _REFINING_ROUNDS = 5, 3
_CLUSTERS_PER_BLOCK = 16
_SLACK = 1.06  # a block may be this much larger than the mean
_NODE_WORK = 8  # a node costs a solver about as much as this many entries

Map = Callable[[str, Callable[..., Any], list[tuple[Any, ...]]], Iterator[Any]]


def choose_blocks(
    ranges: list[Range], degrees: np.ndarray, n_blocks: int, seed: int, run: Map
) -> np.ndarray:
    """Return the block of each row. No block is empty."""
    groups, work = np.arange(len(degrees), dtype=np.int32), degrees.astype(np.int64) + _NODE_WORK
    if n_blocks == 1:
        return np.zeros_like(groups)
    block_work, is_large = work.sum() / n_blocks, degrees.sum() > METIS_ENTRIES
    cluster_work = block_work / _CLUSTERS_PER_BLOCK
    # Nodes with no edges can go anywhere, and METIS is slow to place them one by one.
    alone = np.flatnonzero(degrees == 0)
    run_length = max(1, int(cluster_work / _NODE_WORK))
    groups[alone] = alone[np.arange(len(alone)) // run_length * run_length]
    for turn in range(_CLUSTERING_ROUNDS if is_large else 0):
        _propagate(ranges, groups, work, cluster_work, turn, run)

    groups = _renumbered(groups)
    sizes, file = np.bincount(groups, work), ranges[0].scratch / "clusters.arrays"
    file.write_arrays({"groups": groups})
    share = max(METIS_ENTRIES, _ENTRIES_PER_CLUSTER * len(sizes)) / max(degrees.sum(), 1)
    pairs = np.hstack(list(run("Partitioning", _links, [(own, file, share) for own in ranges])))
    links = sp.csr_array((np.ones(pairs.shape[1], np.int64), tuple(pairs)), (len(sizes),) * 2)
    blocks = cut(links, sizes, n_blocks, seed)[groups]
    for turn in range(_REFINING_ROUNDS if is_large else 0):
        _propagate(ranges, blocks, work, _SLACK * block_work, _CLUSTERING_ROUNDS + turn, run)
    return _renumbered(blocks)


def _propagate(
    ranges: list[Range], groups: np.ndarray, work: np.ndarray, most: float, turn: int, run: Map
) -> None:
    """Let each node move to its neighbours' group, in place, while that holds under `most` work."""
    room, file = most - np.bincount(groups, work), ranges[0].scratch / f"groups/{turn}"
    file.write_arrays({"groups": groups, "is_full": room < work.mean()})
    wishes = np.concatenate(list(run("Partitioning", _wish, [(own, file, turn) for own in ranges])))
    movers = np.flatnonzero(wishes != groups)
    is_crowded = (np.bincount(wishes[movers], work[movers], len(room)) > room)[wishes[movers]]
    # The tasks do not see one another's moves, so a group takes the first that it has room for.
    queue = movers[is_crowded]
    queue = queue[np.argsort(wishes[queue], kind="stable")]
    wanted, before = wishes[queue], np.cumsum(work[queue]) - work[queue]
    ahead = before - before[np.searchsorted(wanted, wanted)]
    moved = np.concatenate([movers[~is_crowded], queue[ahead + work[queue] <= room[wanted]]])
    groups[moved] = wishes[moved]


def _wish(own: Range, file: Location, turn: int) -> np.ndarray:
    """Return the group that each of the range's nodes would join."""
    saved = file.read_arrays()
    groups, salt = saved["groups"].copy(), int(np.random.default_rng(turn).integers(2**31))
    join_majority(*own.read(), own.first, groups, saved["is_full"], salt)
    return groups[own.first : own.stop].copy()


def _links(own: Range, file: Location, share: float) -> np.ndarray:
    """Return the groups at the two ends of a `share` of the entries, where they differ."""
    rows, others = own.entries()
    is_drawn = np.random.default_rng(own.number).random(len(rows), np.float32) < share
    pairs = file.read_arrays()["groups"][np.stack([rows[is_drawn], others[is_drawn]])]
    return pairs[:, pairs[0] != pairs[1]]


def _renumbered(groups: np.ndarray) -> np.ndarray:
    """Return the groups, numbered from 0 with no gaps."""
    return (np.cumsum(np.bincount(groups) > 0, dtype=np.int32) - 1)[groups]
