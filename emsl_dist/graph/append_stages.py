"""The tasks that add rows to a graph, in the order they run. Each holds one block.

A new row is compared with the rows that share one of its cells, as in a build. A row is *dirty* if
it is new or its first k candidates change. Only the edges at dirty rows are weighed again.
"""

import numpy as np

from emsl_dist.graph.assembly import ENTRY, assemble
from emsl_dist.graph.copies import Scales
from emsl_dist.graph.search import Neighbours
from emsl_dist.graph.stages import (
    Arrivals,
    Plan,
    choices_of,
    key_of,
    records_of,
    row_and_block,
    settle_copies,
    settle_lists,
    stored_columns,
)
from emsl_dist.kernels.nearest import meet_in_cells
from emsl_dist.store.graph_store import BlockSummary, GraphStore, StoreWriter
from emsl_dist.store.shuffle import Inbox


def admit_block(
    block: int, arrivals: Arrivals, store: GraphStore, scales: Scales, plan: Plan
) -> np.ndarray:
    """Find the copies among the new rows. Marks the cells of all nodes, and of the new leaders."""
    new, cells = arrivals.nodes.read(plan.node), _cells(store, block)
    old, known = new[:0], np.empty(0, int)
    if len(new):
        rows, copies = store.read("rows", block), store.read("copies", block)
        leaders = rows.copy()
        leaders[_positions(rows, copies[:, 0])] = copies[:, 2]
        is_near = np.isin(scales.pools[cells[:, 0]], scales.pools[new["cells"][:, 0]])
        near = np.flatnonzero(np.isin(leaders, leaders[is_near]))
        near = near[np.argsort(rows[near])]
        features = store.read("features", block)[near, : plan.n_searched]
        digests = store.read("digests", block)[near]
        old = records_of(plan.node, rows[near], digests, cells[near], features)
        known = np.searchsorted(rows[near], leaders[near])
    new = settle_copies(block, np.concatenate([old, new]), known, scales, plan)
    (plan.scratch / f"leaders/{block}").write_arrays({"nodes": new})
    marks = np.zeros((2, len(scales.pools) + 1), bool)  # the last place takes the gaps
    marks[0, cells] = marks[:, new["cells"]] = True
    return marks[:, :-1]


def search_block(
    block: int, senders: list[int], store: GraphStore, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Compare the block's leaders with the senders' new ones. Also returns its dirty old rows."""
    if not senders:
        nothing = np.empty(0, np.int32)
        return plan.send("shortlists", block, np.empty(0, plan.shortlist), nothing), nothing
    rows, cells = store.read("rows", block), _cells(store, block, plan.knn == "exact")
    cells[np.isin(rows, store.read("copies", block)[:, 0])] = -1
    features = np.ascontiguousarray(store.read("features", block)[:, : plan.n_searched])
    kth, last = store.read("candidate_distances", block)[:, [plan.k - 1, -1]].T.copy()
    gains = Neighbours.none(len(rows), plan.n_candidates)
    own = _new_leaders(block, plan)
    unused = Neighbours.none(len(own[0]), 1)  # each new row's list is filled as a guest's

    shortlists, homes = [], []
    for sender in senders:
        keys, their_cells, points = _new_leaders(sender, plan)
        order = np.argsort(their_cells, axis=None)
        starts = np.searchsorted(their_cells.ravel()[order], np.arange(their_cells.max() + 2))
        guests = keys, starts, order // their_cells.shape[1], points
        found = Neighbours.none(len(keys), plan.n_candidates)
        meet_in_cells(key_of(rows, block), cells, features, last, *gains, *guests, *found)
        meet_in_cells(*own, np.full(len(own[0]), -1, np.float32), *unused, *guests, *found)
        shortlists.append(_shortlists(row_and_block(keys)[0], found, plan))
        homes.append(np.full(len(shortlists[-1]), sender))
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
    changed, found, new_radius = settle_lists(block, np.concatenate([before, shortlists]), plan)
    lists = {"rows": changed, "radii": new_radius, **found._asdict()}
    (plan.scratch / f"lists/{block}").write_arrays(lists)

    is_same = np.ones(len(rows), bool)
    is_same[old] = False
    everyone = np.concatenate([rows[is_same], changed])
    order = np.argsort(everyone)
    radii = np.concatenate([radius[is_same], new_radius])[order]
    (plan.scratch / f"radii/{block}").write_arrays({"rows": everyone[order], "radii": radii})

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
    lists, is_dirty = (plan.scratch / f"lists/{block}").read_arrays(), _dirty(store, plan)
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
    changed, columns = _positions(old.rows, lists["rows"][:split]), {}
    for name, more in added.items():
        values = np.concatenate([store.read(name, block), more])
        if name in updates:
            values[changed] = updates[name]
        columns[name] = values.take(order, axis=0)
    copies = store.read("copies", block), (plan.scratch / f"copies/{block}").read_arrays()["copies"]
    return writer.write_block(block, adjacency, copies=np.concatenate(copies), **columns)


def _cells(store: GraphStore, block: int, is_exact: bool = False) -> np.ndarray:
    """All the cells of each node. In an exact search, there is one cell for everyone."""
    if is_exact:
        return np.zeros((store.blocks[block].n_rows, 1), np.int32)
    return np.column_stack([store.read("cells", block), store.read("other_cells", block)])


def _new_leaders(block: int, plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their keys, cells and features."""
    nodes = (plan.scratch / f"leaders/{block}").read_arrays()["nodes"]
    cells = np.zeros((len(nodes), 1), np.int32) if plan.knn == "exact" else nodes["cells"].copy()
    return key_of(nodes["row"], block), cells, nodes["features"].copy()


def _shortlists(rows: np.ndarray, found: Neighbours, plan: Plan) -> np.ndarray:
    some = np.flatnonzero(found.keys[:, 0] >= 0)
    return records_of(plan.shortlist, rows[some], found.distances[some], found.keys[some])


def _dirty(store: GraphStore, plan: Plan) -> np.ndarray:
    """A flag for each row, old or new, and a last one, never set, for the gaps in lists."""
    searched = (plan.scratch / "search.npz").read_arrays()
    flags = np.zeros(int(searched["n_rows"]) + 1, bool)
    flags[searched["dirty"]] = flags[store.n_rows : -1] = True
    return flags


def _positions(rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    order = np.argsort(rows)
    return order[np.searchsorted(rows, wanted, sorter=order)]
