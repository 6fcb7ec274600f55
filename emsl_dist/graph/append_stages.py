"""The tasks that add rows to a graph, in the order they run. Most hold one block.

A new row is compared with the rows of the cells that it probes, and each may gain the other. A row
is *dirty* if it is new or its first k candidates change. Only their edges are weighed again.
"""

import zlib
from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.graph.assembly import ENTRY, arranged
from emsl_dist.graph.compatibility import Unseen, check_directions, check_lengths
from emsl_dist.graph.copies import Scales, row_digests
from emsl_dist.graph.patching import extended_patch, patched_summary
from emsl_dist.graph.plan import Arrivals, Plan, key_of, read_cells, records_of, row_and_block
from emsl_dist.graph.recall import EVERY_CELL
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import ByCell, Neighbours, Search
from emsl_dist.graph.source import finite_rows
from emsl_dist.graph.stages import arrived_columns, choices_of, settle_copies, settle_lists
from emsl_dist.kernels.nearest import positions_in, sorted_distinct
from emsl_dist.store.graph_store import BlockSummary, GraphStore, StoreWriter
from emsl_dist.store.patch import Patch
from emsl_dist.store.shuffle import Inbox, send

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


def admit_block(
    block: int, arrivals: Arrivals, store: GraphStore, scales: Scales, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Find the copies among the new rows, and write the new leaders as guests.

    Returns the piece of the file that holds them, and a flag for each cell that they probe.
    """
    new = arrivals.nodes.read(plan.node)
    old, known = _rows_near(new["cell"], block, store, scales, plan)
    # NumPy joins records field by field, which is slower than joining their bytes.
    nodes = np.concatenate([old.view(np.uint8), new.view(np.uint8)]).view(plan.node)
    new = nodes[settle_copies(block, nodes, known, scales, plan)]
    guests, is_probed = np.zeros(len(new), plan.guest), np.zeros(len(scales.pools) + 1, bool)
    guests["key"], guests["features"] = key_of(new["row"], block), new["features"]
    if plan.n_probes == EVERY_CELL:
        is_probed[:] = len(new) > 0
    elif len(new):
        guests["cell"] = new["cell"]
        guests["probes"] = read_cells(plan.scratch).probes(new["features"], plan.n_probes)
        is_probed[guests["probes"]] = True  # the last place takes the gaps
    piece = send(plan.scratch / "guests", block, guests, np.zeros(len(guests), int), 1)[0]
    return piece, is_probed[:-1]


def _rows_near(
    wanted: np.ndarray, block: int, store: GraphStore, scales: Scales, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Return the old nodes that a row of the `wanted` cells may copy, and each one's leader."""
    if not len(wanted):
        return np.empty(0, plan.node), np.empty(0, int)
    rows, copies, cells = (store.read(name, block) for name in ("rows", "copies", "cells"))
    leaders = np.arange(len(rows))
    if len(copies):
        leaders[positions_in(rows, copies[:, 0])] = positions_in(rows, copies[:, 2])
    is_near = np.zeros(len(rows), bool)
    is_near[leaders[np.isin(scales.pools, scales.pools[wanted])[cells]]] = True
    near = np.flatnonzero(is_near[leaders])
    near = near[np.argsort(rows[near])]
    features = store.read("features", block)[near, : plan.n_searched]
    old = records_of(
        plan.node, rows[near], store.read("digests", block)[near], cells[near], features
    )
    return old, np.searchsorted(rows[near], rows[leaders[near]])


def search_block(
    block: int, pieces: np.ndarray, n_cells: int, store: GraphStore, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the block's leaders with the guests in some pieces of the guests' files.

    Returns the pieces of the shortlists that it sends, and the block's dirty old rows.
    """
    if not len(pieces):
        nothing = np.empty(0, np.int32)
        return plan.send("shortlists", block, np.empty(0, plan.shortlist), nothing), nothing
    rows, cells = store.read("rows", block), store.read("cells", block)
    if plan.n_probes == EVERY_CELL:
        cells[:], n_cells = 0, 1
    cells[np.isin(rows, store.read("copies", block)[:, 0])] = -1
    features = np.ascontiguousarray(store.read("features", block)[:, : plan.n_searched])
    kth, last = store.read("candidate_distances", block)[:, [plan.k - 1, -1]].T.copy()
    gaining, hosts = Search(features, plan.n_candidates, limits=last), ByCell.of(cells, n_cells)
    own = Inbox(plan.scratch / "guests", pieces[pieces[:, 0] == block]).read(plan.guest)
    old = features, key_of(rows, block), hosts
    new = own["features"].copy(), own["key"].copy(), ByCell.of(own["cell"], n_cells)
    is_held = np.append(hosts.sizes + new[2].sizes > 0, False)

    shortlists, homes = [], []
    turns = np.cumsum(pieces[:, 2]) // _GUEST_BYTES_AT_ONCE
    for some in np.split(pieces, np.flatnonzero(np.diff(turns)) + 1):
        guests = Inbox(plan.scratch / "guests", some).read(plan.guest)
        guests = guests.take(np.flatnonzero(is_held[guests["probes"]].any(axis=1)))
        points, keys = guests["features"].copy(), guests["key"].copy()
        search, visits = (
            Search(points, plan.n_candidates, keys),
            ByCell.of(guests["probes"], n_cells),
        )
        search.offer_by_cell(*old, visits)
        search.offer_by_cell(*new, visits)
        gaining.offer_by_cell(points, keys, visits, hosts)
        answered = search.answered()
        owners, blocks = row_and_block(keys[answered])
        shortlists.append(records_of(plan.shortlist, owners, *search.found(answered)))
        homes.append(blocks)
    answered = gaining.answered()
    gains = gaining.found(answered)
    shortlists.append(records_of(plan.shortlist, rows[answered], *gains))
    homes.append(np.full(len(answered), block))
    sent = plan.send("shortlists", block, np.concatenate(shortlists), np.concatenate(homes))
    return sent, rows[answered[gains.distances[:, 0] < kth[answered]]]


def merge_block(block: int, inbox: Inbox, store: GraphStore, plan: Plan) -> np.ndarray:
    """Settle the lists that change, and announce each choice that has a dirty end."""
    rows, radius = store.read("rows", block), store.read("radii", block)
    stored, shortlists = store.read_candidates(block), inbox.read(plan.shortlist)
    leaders = (plan.scratch / f"copies/{block}").read_arrays()["copies"][:, 2]
    old = np.flatnonzero(positions_in(np.concatenate([shortlists["row"], leaders]), rows) >= 0)
    keys = key_of(stored.rows[old], stored.blocks[old])
    before = records_of(plan.shortlist, rows[old], stored.distances[old], keys)
    offers = np.concatenate([before, shortlists])
    owners, places = np.unique(offers["row"], return_inverse=True)
    merged = Neighbours.none(len(owners), plan.n_candidates)
    merged.merge(places, offers["distances"], offers["keys"])
    changed, found, new_radius = settle_lists(block, owners, merged, plan)
    lists = {"rows": changed, "radii": new_radius, **found._asdict()}
    (plan.settled / f"lists/{block}").write_arrays(lists)

    is_same = np.ones(len(rows), bool)
    is_same[old] = False
    everyone = np.concatenate([rows[is_same], changed])
    radii = np.concatenate([radius[is_same], new_radius])
    (plan.settled / f"radii/{block}").write_arrays({"rows": everyone, "radii": radii})

    is_dirty = _dirty(store, plan)
    made = is_dirty[changed, None] | is_dirty[found.keys[:, : plan.k] >> 32]
    ours = choices_of(block, changed, found, new_radius, made & (found.keys[:, : plan.k] >= 0))
    made = is_dirty.take(stored.rows[:, : plan.k])
    who = sorted_distinct(np.flatnonzero(made) // plan.k)
    who = who[is_same[who]]
    same = Neighbours(stored.distances[who], key_of(stored.rows[who], stored.blocks[who]))
    theirs = choices_of(block, rows[who], same, radius[who], made[who])
    return plan.send("choices", block, *map(np.concatenate, zip(ours, theirs, strict=True)))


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

    def read(name: str) -> np.ndarray:
        return patch.apply(name, store.read_unpatched(name, block))

    patch = _patch(block, arrivals, entries, store, plan)
    assert patch is not None  # or `patch_block` would have kept the block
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
