"""The tasks that add rows to a graph, in the order they run. Most hold one block.

A new row is compared with the rows of the cells that it probes, and each may gain the other. A row
is *dirty* if it is new or its first k candidates change. Only their edges are weighed again.
"""

import zlib
from typing import Any

import numpy as np

from emsl_dist.graph.assembly import ENTRY, assemble
from emsl_dist.graph.compatibility import Unseen, check_directions, check_lengths
from emsl_dist.graph.copies import Scales, row_digests
from emsl_dist.graph.plan import Arrivals, Plan, key_of, read_cells, records_of, row_and_block
from emsl_dist.graph.recall import EVERY_CELL
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import ByCell, Neighbours, Search
from emsl_dist.graph.source import finite_rows
from emsl_dist.graph.stages import choices_of, settle_copies, settle_lists, stored_columns
from emsl_dist.kernels.nearest import positions_in
from emsl_dist.store.graph_store import BlockSummary, GraphStore, StoreWriter
from emsl_dist.store.shuffle import Inbox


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
) -> np.ndarray:
    """Find the copies among the new rows. Marks the cells that the new leaders probe."""
    new = arrivals.nodes.read(plan.node)
    old, known = new[:0], np.empty(0, int)
    if len(new):
        rows, copies = store.read("rows", block), store.read("copies", block)
        leaders, cells = rows.copy(), store.read("cells", block)
        leaders[positions_in(rows, copies[:, 0])] = copies[:, 2]
        is_near = np.isin(scales.pools[cells], scales.pools[new["cell"]])
        near = np.flatnonzero(np.isin(leaders, leaders[is_near]))
        near = near[np.argsort(rows[near])]
        features = store.read("features", block)[near, : plan.n_searched]
        digests = store.read("digests", block)[near]
        old = records_of(plan.node, rows[near], digests, cells[near], features)
        known = np.searchsorted(rows[near], leaders[near])
    new = settle_copies(block, np.concatenate([old, new]), known, scales, plan)
    probes, marks = np.empty((len(new), 0), np.int32), np.zeros(len(scales.pools) + 1, bool)
    if plan.n_probes == EVERY_CELL:
        marks[:] = len(new) > 0
    elif len(new):
        probes = read_cells(plan.scratch).probes(new["features"], plan.n_probes)
        marks[probes] = True  # the last place takes the gaps
    (plan.scratch / f"leaders/{block}").write_arrays({"nodes": new, "probes": probes})
    return marks[:-1]


def search_block(
    block: int, senders: list[int], n_cells: int, store: GraphStore, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the block's leaders with the senders' new ones. Also returns its dirty old rows."""
    if not senders:
        nothing = np.empty(0, np.int32)
        return plan.send("shortlists", block, np.empty(0, plan.shortlist), nothing), nothing
    rows, cells = store.read("rows", block), store.read("cells", block)
    if is_exact := plan.n_probes == EVERY_CELL:
        cells[:], n_cells = 0, 1
    cells[np.isin(rows, store.read("copies", block)[:, 0])] = -1
    features = np.ascontiguousarray(store.read("features", block)[:, : plan.n_searched])
    kth, last = store.read("candidate_distances", block)[:, [plan.k - 1, -1]].T.copy()
    gaining, hosts = Search(features, plan.n_candidates, limits=last), ByCell.of(cells, n_cells)
    own = (plan.scratch / f"leaders/{block}").read_arrays()["nodes"]
    own_cells = np.zeros(len(own), int) if is_exact else own["cell"]
    old = features, key_of(rows, block), hosts
    new = own["features"].copy(), key_of(own["row"], block), ByCell.of(own_cells, n_cells)
    is_held = np.append(hosts.sizes + new[2].sizes > 0, False)

    shortlists, homes = [], []
    for sender in senders:
        arrays = (plan.scratch / f"leaders/{sender}").read_arrays()
        probes = np.zeros((len(arrays["nodes"]), 1), int) if is_exact else arrays["probes"]
        coming = np.flatnonzero(is_held[probes].any(axis=1))
        guests, visits = arrays["nodes"].take(coming), ByCell.of(probes[coming], n_cells)
        points, keys = guests["features"].copy(), key_of(guests["row"], sender)
        search = Search(points, plan.n_candidates, keys)
        search.offer_by_cell(*old, visits)
        search.offer_by_cell(*new, visits)
        gaining.offer_by_cell(points, keys, visits, hosts)
        shortlists.append(_shortlists(guests["row"], search.found(), plan))
        homes.append(np.full(len(shortlists[-1]), sender))
    gains = gaining.found()
    shortlists.append(_shortlists(rows, gains, plan))
    homes.append(np.full(len(shortlists[-1]), block))
    sent = plan.send("shortlists", block, np.concatenate(shortlists), np.concatenate(homes))
    return sent, rows[gains.distances[:, 0] < kth]


def merge_block(block: int, inbox: Inbox, store: GraphStore, plan: Plan) -> np.ndarray:
    """Settle the lists that change, and announce each choice that has a dirty end."""
    rows, radius = store.read("rows", block), store.read("radii", block)
    stored, shortlists = store.read_candidates(block), inbox.read(plan.shortlist)
    leaders = (plan.scratch / f"copies/{block}").read_arrays()["copies"][:, 2]
    old = np.flatnonzero(np.isin(rows, np.concatenate([shortlists["row"], leaders])))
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
    order = np.argsort(everyone)
    radii = np.concatenate([radius[is_same], new_radius])[order]
    (plan.settled / f"radii/{block}").write_arrays({"rows": everyone[order], "radii": radii})

    is_dirty = _dirty(store, plan)
    made = is_dirty[changed, None] | is_dirty[found.keys[:, : plan.k] >> 32]
    ours = choices_of(block, changed, found, new_radius, made & (found.keys[:, : plan.k] >= 0))
    made = is_dirty[stored.rows[:, : plan.k]] & is_same[:, None]
    who = np.flatnonzero(made.any(axis=1))
    same = Neighbours(stored.distances[who], key_of(stored.rows[who], stored.blocks[who]))
    theirs = choices_of(block, rows[who], same, radius[who], made[who])
    return plan.send("choices", block, *map(np.concatenate, zip(ours, theirs, strict=True)))


def write_block(
    block: int,
    arrivals: Arrivals,
    entries: Inbox,
    store: GraphStore,
    plan: Plan,
    writer: StoreWriter,
) -> BlockSummary:
    """Write the block anew, unless nothing in it has changed."""
    lists, is_dirty = (plan.settled / f"lists/{block}").read_arrays(), _dirty(store, plan)
    is_touched = len(lists["rows"]) or entries.count(ENTRY)
    if not (is_touched or is_dirty[store.read("halo_rows", block)].any()):
        return store.blocks[block]

    old = store.read_adjacency(block)
    is_stale = is_dirty[np.concatenate([old.rows, old.halo_rows])]
    old.weights[is_stale[old.indices] | is_stale[: len(old.rows)].repeat(np.diff(old.indptr))] = 0
    split = np.searchsorted(lists["rows"], store.n_rows)
    found = Neighbours(lists["distances"][split:], lists["keys"][split:])
    added = stored_columns(arrivals, found, lists["radii"][split:], plan)
    adjacency, order = assemble(added.pop("rows"), entries.read(ENTRY), block, old)

    candidates, blocks = row_and_block(lists["keys"][:split])
    updates = {
        "radii": lists["radii"][:split],
        "candidate_rows": candidates,
        "candidate_distances": lists["distances"][:split],
        "candidate_blocks": blocks,
    }
    changed, columns = positions_in(old.rows, lists["rows"][:split]), {}
    for name, more in added.items():
        values = np.concatenate([store.read(name, block), more])
        if name in updates:
            values[changed] = updates[name]
        columns[name] = values.take(order, axis=0)
    copies = store.read("copies", block), (plan.scratch / f"copies/{block}").read_arrays()["copies"]
    return writer.write_block(block, adjacency, copies=np.concatenate(copies), **columns)


def _shortlists(rows: np.ndarray, found: Neighbours, plan: Plan) -> np.ndarray:
    some = np.flatnonzero(found.keys[:, 0] >= 0)
    return records_of(plan.shortlist, rows[some], found.distances[some], found.keys[some])


def _dirty(store: GraphStore, plan: Plan) -> np.ndarray:
    """A flag for each row, old or new, and a last one, never set, for the gaps in lists."""
    searched = (plan.scratch / "search.npz").read_arrays()
    flags = np.zeros(int(searched["n_rows"]) + 1, bool)
    flags[searched["dirty"]] = flags[store.n_rows : -1] = True
    return flags
