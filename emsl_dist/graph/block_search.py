"""Find the neighbours of one block's leaders.

Each block writes its leaders cell by cell. A search fetches the cells that its rows probe, from one
block at a time, so every row has a single list, and no task holds more than two blocks' features.
"""

from collections.abc import Iterator

import numpy as np

from emsl_dist.graph.descent import descend
from emsl_dist.graph.plan import Plan, key_of, read_cells, row_and_block
from emsl_dist.graph.recall import EVERY_CELL
from emsl_dist.graph.search import ByCell, Neighbours, Search
from emsl_dist.kernels.nearest import copy_rows, squared_distances
from emsl_dist.store.shuffle import Inbox, send_sorted, sorted_slots

_PROBES_AT_ONCE = 2**23
_FIRST_PROBES = 8
_LEAST_ROWS_PER_CANDIDATE = 4  # for NN-descent
_Fetched = tuple[np.ndarray, np.ndarray, ByCell]


def write_leaders(
    block: int, nodes: np.ndarray, leaders: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Write the nodes at `leaders`. Returns their cells, and the file's piece that holds each."""
    cells, places = np.unique(nodes["cell"][leaders], return_inverse=True)
    keys = key_of(nodes["row"][leaders], block)
    records, slots = np.empty(len(leaders), plan.leader), sorted_slots(places, len(cells))
    copy_rows(nodes["features"], leaders, records["features"], slots)
    records["key"][slots] = keys
    return cells, send_sorted(plan.scratch / "leaders", block, records, np.bincount(places))


def search_sample(cells: np.ndarray, pieces: np.ndarray, plan: Plan) -> Neighbours:
    """Compare the drawn rows with all of a block's leaders. A key holds a row and its cell."""
    drawn = (plan.scratch / "copies.arrays").read_arrays()
    points, keys, members = _fetch(pieces, plan)
    search = Search(drawn["features"], plan.k, key_of(drawn["rows"], drawn["homes"]))
    search.offer(points, key_of(row_and_block(keys)[0], cells.repeat(members.sizes)))
    return search.found()


def search_leaders(block: int, plan: Plan) -> tuple[np.ndarray, Neighbours]:
    """The rows of the block's leaders, and their lists."""
    index = (plan.scratch / "copies.arrays").read_arrays()
    cells, pieces = index["cells"], index["pieces"]
    is_own = pieces[:, 0] == block
    points, keys, members = _fetch(pieces[is_own], plan)
    features = points[:, : plan.n_searched]
    descends = plan.descends and len(keys) > _LEAST_ROWS_PER_CANDIDATE * plan.n_candidates
    # The block's own cells go first, to set tight limits for the rest.
    order = np.flatnonzero(~is_own) if descends else np.argsort(~is_own, kind="stable")
    cells, pieces, homes = cells[order], pieces[order], cells[is_own].repeat(members.sizes)

    if plan.n_probes == EVERY_CELL:
        search = Search(features, plan.n_candidates, keys)
        for _, fetched in _fetch_by_block(pieces, plan):
            search.offer(*fetched[:2])
        found = search.found()
    else:
        all_cells, slabs = read_cells(plan.scratch), []
        for start in range(0, len(keys), _PROBES_AT_ONCE // plan.n_probes):
            slab = slice(start, start + _PROBES_AT_ONCE // plan.n_probes)
            search = Search(features[slab], plan.n_candidates, keys[slab])
            probes = all_cells.probes(features[slab], plan.n_probes)
            if not descends:
                at_home = ByCell.of(homes[slab], len(all_cells))
                search.offer_by_cell(points, keys, members, at_home, index["cells"][is_own])
                probes[probes == homes[slab, None]] = -1
                search.prepare_for_many_cells()
                # The nearest few cells hold most neighbours, and set tight limits for the others.
                nearest = probes[:, :_FIRST_PROBES]
                askers = ByCell.of(nearest, len(all_cells))
                search.offer_by_cell(points, keys, members, askers, index["cells"][is_own])
                nearest[np.isin(nearest, index["cells"][is_own], kind="table")] = -1
            askers = ByCell.of(probes, len(all_cells))
            wanted = np.flatnonzero(askers.sizes[cells])
            for some, fetched in _fetch_by_block(pieces[wanted], plan):
                search.offer_by_cell(*fetched, askers, cells[wanted[some]])
            slabs.append(search.found())
        found = Neighbours.joined(slabs)

    if descends:
        everyone, features = np.arange(len(keys)), features.copy()
        near = descend(features, plan.n_candidates + 1, plan.seed)
        near[near == everyone[:, None]] = -1
        found.merge(everyone, squared_distances(features, features, near), keys[near])
    return row_and_block(keys)[0], found


def _fetch_by_block(pieces: np.ndarray, plan: Plan) -> Iterator[tuple[np.ndarray, _Fetched]]:
    """The positions of each block's pieces, and their content, which holds until the next."""
    sizes = np.bincount(pieces[:, 0], pieces[:, 2] - pieces[:, 1])
    room = np.empty(int(sizes.max(initial=0)), np.uint8)
    for some in np.split(np.arange(len(pieces)), np.flatnonzero(np.diff(pieces[:, 0])) + 1):
        if len(some):
            yield some, _fetch(pieces[some], plan, room)


def _fetch(pieces: np.ndarray, plan: Plan, room: np.ndarray | None = None) -> _Fetched:
    """Some cells' features and keys. The features keep two more columns, to spare a copy."""
    leaders = Inbox(plan.scratch / "leaders", pieces).read(plan.leader, room)
    points = leaders.view(np.float32).reshape(len(leaders), plan.n_searched + 2)
    sizes = (pieces[:, 2] - pieces[:, 1]) // plan.leader.itemsize
    return points, leaders["key"].copy(), ByCell.in_runs(sizes)
