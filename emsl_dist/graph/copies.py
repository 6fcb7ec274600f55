"""Sets of rows that are equal, or nearly so.

Only a set's first row, its *leader*, is searched or can be another row's neighbour, so copies cost
no neighbours and no time. Each *follower* lists some earlier members of its set, and fills its list
from the leader's. Later members list only members, so that even a huge set makes no hub.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from emsl_dist.graph.cells import Cells
from emsl_dist.kernels.near_copies import digest_rows, lead_groups
from emsl_dist.kernels.nearest import sorted_distinct

_VALUES_IN_CACHE = 2**15
_SKETCH_LENGTH = 1024
_WIDEST_SHARE = 1 / 4  # of the usual distance between neighbouring centres
_MOST_CELLS_A_SET = 64
_MOST_IN_LOOSE_SET, _LEAST_LOOSE_SHARE = 32, 1 / 3


def row_digests(rows: Any) -> np.ndarray:
    """64 bits for each row's values, whatever their type, and whether or not they are sparse."""
    if sp.issparse(rows):
        totals = np.cumsum(_scrambled(rows.data, _salts(rows.indices)), dtype=np.uint64)
        return np.diff(np.concatenate([np.zeros(1, np.uint64), totals])[rows.indptr])
    salts, step = _salts(np.arange(rows.shape[1])), max(1, _VALUES_IN_CACHE // rows.shape[1])
    digests = np.empty(len(rows), np.uint64)
    for start in range(0, len(rows), step):
        some = np.array(rows[start : start + step], np.float64, order="C")
        digests[start : start + step] = digest_rows(some, salts)
    return digests


def _salts(columns: np.ndarray) -> np.ndarray:
    salts = columns.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        salts *= np.uint64(0x9E3779B97F4A7C15)
        salts ^= salts >> np.uint64(31)
    return salts | np.uint64(1)


def _scrambled(values: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """One to one in each column, and 0 for both zeros."""
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
    bits ^= bits >> np.uint64(32)
    bits *= salts
    bits ^= bits >> np.uint64(29)
    return bits


def first_equal(values: np.ndarray) -> np.ndarray:
    """For each value, the position where it first occurs."""
    _, first, which = np.unique(values, return_index=True, return_inverse=True)
    return first[which]


def distinct(digests: np.ndarray) -> np.ndarray:
    """The positions of the rows that are not copies."""
    return np.sort(np.unique(digests, return_index=True)[1])


def lots(digests: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each row, to sample by. Copies agree, in whichever chunks they lie."""
    mixed = _salts(digests + np.uint64(seed))
    return (mixed >> np.uint64(11)) / 2.0**53


def sum_of_rows(digests: np.ndarray, first_row: int) -> int:
    """Return a checksum of some consecutive rows that depends on their places. Add it mod 2⁶⁴."""
    return int(_salts(digests ^ _salts(first_row + np.arange(len(digests)))).sum(dtype=np.uint64))


def sketch(digests: np.ndarray) -> np.ndarray:
    """The smallest digests, from which `count_distinct` works. Sketches can be joined."""
    return sorted_distinct(digests)[:_SKETCH_LENGTH]


def count_distinct(sketches: list[np.ndarray]) -> int:
    """Within a few per cent: the more digests there are, the closer the smallest lie to 0."""
    smallest = sketch(np.concatenate(sketches))
    if len(smallest) < _SKETCH_LENGTH:
        return len(smallest)
    return int(_SKETCH_LENGTH * 2.0**64 / float(smallest[-1]))


class Scales(NamedTuple):
    """What counts as near, judged by the cells' centres. Distances are squared."""

    widest: float
    pools: np.ndarray  # one number for all the cells among which a large set is split
    horizons: np.ndarray  # from each centre to halfway to the nearest one of another pool

    @classmethod
    def of(cls, all_cells: Cells) -> Self:
        cells = np.arange(len(all_cells))
        if len(cells) < 2:
            return cls(0.0, cells, np.zeros(1, np.float32))
        gaps = all_cells.nearest(all_cells.centres, 2).distances[:, 1]
        widest = float(np.median(gaps)) * _WIDEST_SHARE**2
        crowded, pools = np.flatnonzero(gaps <= widest), cells.copy()
        if len(crowded):
            n_near = min(len(cells), _MOST_CELLS_A_SET + 1)
            distances, near = all_cells.nearest(all_cells.centres[crowded], n_near)
            inside = distances <= widest
            inside[inside[:, -1]] = False
            pools[crowded] = np.minimum(crowded, np.where(inside, near, len(cells)).min(axis=1))
            gaps[crowded] = distances[np.arange(len(crowded)), np.maximum(inside.sum(axis=1), 1)]
        return cls(widest, _roots(pools), gaps / 4)


def find_sets(
    features: np.ndarray, digests: np.ndarray, cells: np.ndarray, known: np.ndarray, scales: Scales
) -> tuple[np.ndarray, np.ndarray]:
    """For rows in order: the position of each one's first exact copy, and of its leader.

    The first rows keep the leaders that are `known`.
    """
    positions, n_known = np.arange(len(features)), len(known)
    originals = first_equal(digests)
    pools = scales.pools[cells]
    is_wanted = np.isin(pools, pools[n_known:])
    # Rows that differ can still be reduced to one point, such as texts with no known word.
    leaders = positions.copy()
    wanted = np.flatnonzero(is_wanted)
    searched = features if is_wanted.all() else features[wanted]
    leaders[wanted] = wanted[first_equal(row_digests(searched))]
    leaders = leaders[originals]
    leaders[:n_known] = known
    leaders = _roots(leaders)

    counts = np.bincount(leaders[originals == positions], minlength=len(leaders))
    free = np.flatnonzero(is_wanted & (leaders == positions))
    free = free[np.argsort(pools[free], kind="stable")]
    groups = np.split(free, np.flatnonzero(np.diff(pools[free])) + 1) if len(free) else []

    def lead(group: np.ndarray, most_loose: int) -> bool:
        first_open, horizon = np.searchsorted(group, n_known), scales.horizons[cells[group[0]]]
        limits = scales.widest, float(horizon), most_loose
        leaders[group] = group[lead_groups(features[group], counts[group], first_open, *limits)]
        return bool(np.any(leaders[group] != group))

    # Loose sets count only where they are the rule. Here and there, they may be rare classes.
    groups = [group for group in groups if lead(group, _MOST_IN_LOOSE_SET)]
    if np.sum(leaders[free] != free) < _LEAST_LOOSE_SHARE * np.sum(free >= n_known):
        for group in groups:
            lead(group, 0)
    return originals, _roots(leaders)


def earlier_members(leaders: np.ndarray, followers: np.ndarray, length: int) -> np.ndarray:
    """The members that each follower lists, with -1 for none.

    Member j lists member j / 2 and those just before it. So none is listed often, and the way to
    the leader is short.
    """
    members = np.argsort(leaders, kind="stable")
    slots = np.argsort(members)
    starts = slots[leaders[followers]]
    ranks = ((slots[followers] - starts) // 2)[:, None] - np.arange(length)
    return np.where(ranks >= 0, members[starts[:, None] + np.maximum(ranks, 0)], -1)


def members_of(wanted: np.ndarray, sets: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return which of the `wanted` values are in `sets`, and a row of their positions for each.

    A large set gives `most` positions, evenly spread. A gap is -1.
    """
    order = np.argsort(sets, kind="stable")
    starts, stops = (np.searchsorted(sets[order], wanted, side) for side in ("left", "right"))
    found = np.flatnonzero(stops > starts)
    starts, sizes = starts[found, None], (stops - starts)[found, None]
    ranks = np.arange(min(sizes.max(initial=1), most))
    slots = starts + np.where(sizes > most, ranks * sizes // most, np.minimum(ranks, sizes - 1))
    return found, np.where(ranks < sizes, order[slots], -1)


def _roots(parents: np.ndarray) -> np.ndarray:
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    return parents
