"""The tasks that add rows to a graph, in the order they run. Most hold one block.

A new row is compared with the rows of the cells that it probes, and each may gain the other. A row
is *dirty* if it is new or its first k candidates change. Only their edges are weighed again.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from emsl_dist.graph.assembly import ENTRY, arranged
from emsl_dist.graph.compatibility import Unseen, check_directions, check_lengths
from emsl_dist.graph.copies import Scales, row_digests
from emsl_dist.graph.patching import extended_patch, patched_summary
from emsl_dist.graph.plan import (
    CHOICE,
    Arrivals,
    Plan,
    joined,
    key_of,
    read_cells,
    records_of,
    row_and_block,
)
from emsl_dist.graph.recall import EVERY_CELL
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import ByCell, Neighbours, Search
from emsl_dist.graph.source import finite_rows
from emsl_dist.graph.stages import arrived_columns, choices_of, settle_copies, settle_lists
from emsl_dist.kernels.nearest import marked_entries, positions_in, sorted_distinct
from emsl_dist.store.graph_store import BlockSummary, Candidates, GraphStore
from emsl_dist.store.patch import Patch
from emsl_dist.store.shuffle import Inbox
from emsl_dist.store.writer import StoreWriter

_GUEST_BYTES_AT_ONCE = 2**24


def check_chunk(
    chunk: Any, first_row: int, name: str, reduction: Reduction, n_built: int
) -> tuple[int, np.ndarray]:
    """Check a chunk of new rows. Returns its checksum and its `Unseen.counts`."""
    rows = finite_rows(chunk, first_row, name)
    check_lengths(rows, reduction, name)
    if first_row == 0:
        check_directions(rows, reduction, name)
    return zlib.crc32(row_digests(rows).data), Unseen.among(rows, reduction, n_built).counts()


def invite_piece(
    index: int, first_row: int, block_of_cell: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Write a piece's rows as guests, with the cells that they probe, by their own block.

    Returns each block's part of the file, and a table that marks the blocks that its guests visit.
    """
    features = (plan.scratch / f"searched/{index}").read_arrays()["features"]
    cells = (plan.scratch / f"cells/{index}").read_arrays()["cells"]
    homes, guests = block_of_cell[cells], np.zeros(len(cells), plan.guest)
    guests["key"], guests["features"] = key_of(first_row + np.arange(len(cells)), homes), features
    visits = np.zeros((plan.n_blocks, plan.n_blocks), bool)
    if plan.n_probes == EVERY_CELL:
        visits[homes] = True
    else:
        guests["probes"] = probes = read_cells(plan.scratch).probes(features, plan.n_probes)
        visits[homes[:, None], block_of_cell[np.where(probes < 0, cells[:, None], probes)]] = True
        visits[homes, homes] = True
    return plan.send("guests", index, guests, homes), visits


class Searched(NamedTuple):
    sent: np.ndarray  # the pieces of the block's shortlists
    dirty: np.ndarray  # its old rows whose first k candidates change
    followers: np.ndarray  # its new rows that are copies
    gained: np.ndarray  # the new rows that enter its old rows' lists


def search_block(
    block: int,
    arrivals: Arrivals,
    pieces: np.ndarray,
    followers: np.ndarray,
    scales: Scales,
    store: GraphStore,
    plan: Plan,
) -> Searched:
    """Find the copies among the block's new rows, and compare its leaders with its guests.

    Doing both in one task reads the features once. But other blocks find their copies meanwhile,
    so the task must be run again, with those `followers`, if one of them was `gained`.
    """
    sender = block + plan.n_blocks * bool(len(followers))  # a second run keeps the first's file
    nothing = np.empty(0, np.int32)
    if not len(pieces):
        settle_copies(block, np.empty(0, plan.node), nothing, scales, plan)
        sent = plan.send("shortlists", sender, np.empty(0, plan.shortlist), nothing)
        return Searched(sent, nothing, nothing, nothing)
    rows, cells, copies = (store.read(name, block) for name in ("rows", "cells", "copies"))
    features = np.ascontiguousarray(store.read("features", block)[:, : plan.n_searched])
    stored = rows, store.read("digests", block), cells, features
    arrived = arrivals.nodes.read(plan.node)
    leaders = arrived[_admit(block, arrived, stored, copies, scales, plan)]
    own_followers = np.setdiff1d(arrived["row"], leaders["row"], assume_unique=True)
    followers, n_cells = np.concatenate([followers, own_followers]), len(scales.pools)

    if plan.n_probes == EVERY_CELL:
        cells[:], leaders["cell"], n_cells = 0, 0, 1
    cells[positions_in(rows, copies[:, 0])] = -1
    kth, last = store.read("candidate_distances", block)[:, [plan.k - 1, -1]].T.copy()
    gaining, hosts = Search(features, plan.n_candidates, limits=last), ByCell.of(cells, n_cells)
    new_hosts = ByCell.of(leaders["cell"], n_cells)
    is_held = np.append(hosts.sizes + new_hosts.sizes > 0, False)  # the last place takes the gaps

    shortlists, homes = [], []
    turns = np.cumsum(pieces[:, 2] - pieces[:, 1]) // _GUEST_BYTES_AT_ONCE
    for some in np.split(pieces, np.flatnonzero(np.diff(turns)) + 1):
        guests = Inbox(plan.scratch / "guests", some).read(plan.guest)
        is_leader = positions_in(followers, guests["key"] >> 32) < 0
        guests = guests.take(np.flatnonzero(is_leader & is_held[guests["probes"]].any(axis=1)))
        points, keys = guests["features"].copy(), guests["key"].copy()
        search = Search(points, plan.n_candidates, keys)
        visits = ByCell.of(guests["probes"], n_cells)
        search.offer_by_cell(features, key_of(rows, block), hosts, visits)
        search.offer_by_cell(leaders["features"], key_of(leaders["row"], block), new_hosts, visits)
        gaining.offer_by_cell(points, keys, visits, hosts)
        answered = search.answered()
        owners, blocks = row_and_block(keys[answered])
        shortlists.append(records_of(plan.shortlist, owners, *search.found(answered)))
        homes.append(blocks)
    answered = gaining.answered()
    gains = gaining.found(answered)
    shortlists.append(records_of(plan.shortlist, rows[answered], *gains))
    homes.append(np.full(len(answered), block))
    return Searched(
        plan.send("shortlists", sender, joined(shortlists), np.concatenate(homes)),
        rows[answered[gains.distances[:, 0] < kth[answered]]],
        own_followers,
        sorted_distinct(gains.keys[gains.keys >= 0] >> 32),
    )


def _admit(
    block: int,
    new: np.ndarray,
    stored: tuple[np.ndarray, ...],
    copies: np.ndarray,
    scales: Scales,
    plan: Plan,
) -> np.ndarray:
    """Note which new nodes are copies, and return the positions of the others.

    `stored` has the fields of `plan.node` for the block's old nodes.
    """
    rows, _, cells, _ = stored
    leaders = np.arange(len(rows))
    if len(copies):
        leaders[positions_in(rows, copies[:, 0])] = positions_in(rows, copies[:, 2])
    is_near = np.zeros(len(rows), bool)
    is_near[leaders[np.isin(scales.pools, scales.pools[new["cell"]])[cells]]] = True
    near = np.flatnonzero(is_near[leaders])
    near = near[np.argsort(rows[near])]
    old = records_of(plan.node, *(values[near] for values in stored))
    known = np.searchsorted(rows[near], rows[leaders[near]])
    return settle_copies(block, joined([old, new]), known, scales, plan) - len(old)


def merge_block(block: int, inbox: Inbox, store: GraphStore, plan: Plan) -> np.ndarray:
    """Settle the lists that change, and announce each choice that has a dirty end."""
    rows, radius = store.read("rows", block), store.read("radii", block)
    copies = (plan.scratch / f"copies/{block}").read_arrays()["copies"]
    shortlists, is_dirty = inbox.read(plan.shortlist), _dirty(store, plan)
    shortlists = shortlists[positions_in(copies[:, 0], shortlists["row"]) < 0]
    if len(shortlists) or len(copies) or is_dirty[store.read("halo_rows", block)].any():
        stored = store.read_candidates(block)
    else:
        stored = Candidates(*(np.empty((0, plan.n_candidates), t) for t in ("i4", "f4", "i4")))

    owners = sorted_distinct(np.concatenate([shortlists["row"], copies[:, 2]]))
    nodes, merged = positions_in(rows, owners), Neighbours.none(len(owners), plan.n_candidates)
    old = nodes[nodes >= 0]  # which come first, as the rows are sorted
    merged.distances[: len(old)] = stored.distances[old]
    merged.keys[: len(old)] = key_of(stored.rows[old], stored.blocks[old])
    places = positions_in(owners, shortlists["row"]).astype(np.intp)
    merged.merge(places, shortlists["distances"], shortlists["keys"])
    changed, found, new_radius = settle_lists(block, owners, merged, plan)
    lists = {"rows": changed, "radii": new_radius, **found._asdict()}
    (plan.settled / f"lists/{block}").write_arrays(lists)

    is_same = np.ones(len(rows), bool)
    is_same[old] = False
    everyone = np.concatenate([rows[is_same], changed])
    radii = np.concatenate([radius[is_same], new_radius])
    (plan.settled / f"radii/{block}").write_arrays({"rows": everyone, "radii": radii})

    made = is_dirty[changed, None] | is_dirty[found.keys[:, : plan.k] >> 32]
    made &= found.keys[:, : plan.k] >= 0
    ours, blocks = choices_of(block, changed, found, new_radius, made)
    entries = marked_entries(stored.rows, plan.k, is_dirty)
    entries = entries[is_same[entries // plan.n_candidates]]
    who = entries // plan.n_candidates
    chosen, distances, homes = (table.take(entries) for table in stored)
    theirs = records_of(CHOICE, chosen, rows[who], block, distances, radius[who])
    return plan.send("choices", block, joined([ours, theirs]), np.concatenate([blocks, homes]))


def patch_block(
    block: int,
    arrivals: Arrivals,
    entries: Inbox,
    store: GraphStore,
    plan: Plan,
    writer: StoreWriter,
    most_bytes: int,
) -> BlockSummary | None:
    """Write the block's changes, if it has any. Returns None if they take over `most_bytes`."""
    if entries.n_bytes > 2 * most_bytes:  # an edge arrives at most twice
        return None
    patch = _patch(block, arrivals, entries, store, plan)
    if patch is None:
        return store.blocks[block]
    content = patch.to_bytes()
    if len(content) > most_bytes:
        return None
    return patched_summary(store, block, patch, writer.write_patch(block, content))


def write_block(
    block: int,
    arrivals: Arrivals,
    entries: Inbox,
    store: GraphStore,
    plan: Plan,
    writer: StoreWriter,
) -> BlockSummary:
    """Write the block anew, with its changes in it and its nodes in a new order."""
    patch = _patch(block, arrivals, entries, store, plan)
    assert patch is not None  # or `patch_block` would have kept the block

    def read(name: str) -> np.ndarray:
        return patch.apply(name, store.read_unpatched(name, block))

    rows, halo_rows, halo_blocks = map(read, ("rows", "halo_rows", "halo_blocks"))
    stored = store.read_unpatched_matrix(block)
    indptr, indices, weights = patch.apply_to_matrix(stored, len(halo_rows))
    matrix = sp.csr_array((weights, indices, indptr), (len(rows), len(rows) + len(halo_rows)))
    adjacency, order = arranged(matrix, rows, halo_rows, halo_blocks)
    columns = {name: read(name).take(order, axis=0) for name in plan.stored.names or ()}
    return writer.write_block(block, adjacency, copies=read("copies"), **columns)


def _patch(
    block: int, arrivals: Arrivals, entries: Inbox, store: GraphStore, plan: Plan
) -> Patch | None:
    """Return the block's patch with this append's changes, or None if it has none."""
    lists = (plan.settled / f"lists/{block}").read_arrays()
    added = arrived_columns(arrivals, plan)
    added["copies"] = (plan.scratch / f"copies/{block}").read_arrays()["copies"]
    return extended_patch(store, block, added, lists, entries.read(ENTRY), _dirty(store, plan))


def _dirty(store: GraphStore, plan: Plan) -> np.ndarray:
    """A flag for each row, old or new, and a last one, never set, for the gaps in lists."""
    searched = (plan.scratch / "search.arrays").read_arrays()
    flags = np.zeros(int(searched["n_rows"]) + 1, bool)
    flags[searched["dirty"]] = flags[store.n_rows : -1] = True
    return flags
