"""The tasks that build a graph, in the order they run. Each holds one chunk or one block.

All are deterministic and write whole files, so running one twice does no harm.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.graph.assembly import ENTRY, assemble
from emsl_dist.graph.partition import OVERLAP, cell_links
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import EXACT_LIMIT, Neighbours, nearest
from emsl_dist.graph.source import dense_rows, finite_rows
from emsl_dist.graph.weights import edge_weights, radii
from emsl_dist.store.graph_store import BlockSummary, StoreWriter
from emsl_dist.store.location import Location
from emsl_dist.store.shuffle import Inbox, send

# `other` chose `row` as a neighbour. The weight needs both radii, so it is worked out at `row`.
CHOICE = np.dtype(
    [("row", "i4"), ("other", "i4"), ("other_block", "i4"), ("distance", "f4"), ("radius", "f4")]
)


@dataclass(frozen=True)
class Plan:
    scratch: Location
    k: int
    n_candidates: int
    knn: str
    n_searched: int
    n_kept: int
    n_blocks: int
    seed: int

    @property
    def node(self) -> np.dtype:
        return np.dtype(
            [("row", "i4"), ("cells", "i4", (OVERLAP,)), ("features", "f4", (self.n_kept,))]
        )

    @property
    def stored(self) -> np.dtype:
        """What the store holds for each node, beside its edges."""
        return np.dtype(
            [
                ("features", "f4", (self.n_kept,)),
                ("radii", "f4"),
                ("cells", "i4"),
                ("other_cells", "i4", (OVERLAP - 1,)),
                ("candidate_rows", "i4", (self.n_candidates,)),
                ("candidate_distances", "f4", (self.n_candidates,)),
                ("candidate_blocks", "i4", (self.n_candidates,)),
            ]
        )

    @property
    def member(self) -> np.dtype:
        """A sample as a block searches it, with those of its cells that the block holds."""
        return np.dtype(
            [("key", "i8"), ("cells", "i4", (OVERLAP,)), ("features", "f4", (self.n_searched,))]
        )

    @property
    def shortlist(self) -> np.dtype:
        length = (self.n_candidates,)
        return np.dtype([("row", "i4"), ("distances", "f4", length), ("keys", "i8", length)])

    def send(self, topic: str, sender: int, records: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        return send(self.scratch / topic, sender, records, blocks, self.n_blocks)


def _records(dtype: np.dtype, *columns: Any) -> np.ndarray:
    records = np.empty(len(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records


def _key(rows: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """A row and its block in one integer, so that no task needs a table of all rows' blocks."""
    return rows.astype(np.int64) << 32 | blocks


def _row_and_block(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, keys.astype(np.int32)


def sample_chunk(chunk: Any, first_row: int, picks: np.ndarray, name: str) -> np.ndarray:
    return finite_rows(chunk, first_row, name)[picks]


def reduce_chunk(
    chunk: Any, index: int, picks: np.ndarray, reduction: Reduction, scratch: Location
) -> np.ndarray:
    reduced = reduction.transform(dense_rows(chunk))
    searched, rest = np.hsplit(reduced, [reduction.n_searched])
    (scratch / f"searched/{index}").write_arrays({"features": searched})
    (scratch / f"rest/{index}").write_arrays({"features": rest})
    return searched[picks]


def assign_chunk(
    index: int, centres: np.ndarray, scratch: Location
) -> tuple[sp.csr_array, np.ndarray]:
    features = (scratch / f"searched/{index}").read_arrays()["features"]
    cells = nearest(features, centres, OVERLAP).astype(np.int32)
    (scratch / f"cells/{index}").write_arrays({"cells": cells})
    return cell_links(cells, len(centres)), np.bincount(cells[:, 0], minlength=len(centres))


def route_chunk(
    index: int, first_row: int, block_of_cell: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Send each sample to its own block, and to each block that will search it."""
    features = (plan.scratch / f"searched/{index}").read_arrays()["features"]
    rest = (plan.scratch / f"rest/{index}").read_arrays()["features"]
    cells = (plan.scratch / f"cells/{index}").read_arrays()["cells"]
    rows = first_row + np.arange(len(cells))
    blocks = np.where(cells >= 0, block_of_cell[cells], -1)
    homes = blocks[:, 0]
    nodes = _records(plan.node, rows, cells, np.hstack([features, rest]))

    is_new = ~np.tril(blocks[:, :, None] == blocks[:, None, :], -1).any(axis=2) & (blocks >= 0)
    if plan.knn == "exact":
        is_new[:, 1:] = False
    who, slot = np.nonzero(is_new)
    hosts = blocks[who, slot]
    cells_there = np.where(blocks[who] == hosts[:, None], cells[who], -1)
    members = _records(plan.member, _key(rows, homes)[who], cells_there, features[who])
    return plan.send("nodes", index, nodes, homes), plan.send("members", index, members, hosts)


def search_block(block: int, inboxes: list[Inbox], plan: Plan) -> np.ndarray:
    """Find neighbours among a block's members: `inboxes[0]`, and in an exact search the rest."""
    members = inboxes[0].read(plan.member)
    keys, features = members["key"].copy(), members["features"].copy()
    everyone = np.arange(len(members))
    found = Neighbours.none(len(members), plan.n_candidates)
    if plan.knn == "exact":
        for inbox in inboxes:
            others = inbox.read(plan.member)
            found.consider(everyone, features, others["features"].copy(), others["key"], keys)
    elif plan.knn == "nndescent":
        found.consider(everyone, features, features, keys, keys, plan.seed)
    else:
        who, slot = np.nonzero(members["cells"] >= 0)
        cells = members["cells"][who, slot]
        order = np.argsort(cells, kind="stable")
        for group in np.split(who[order], np.flatnonzero(np.diff(cells[order])) + 1):
            seed = plan.seed if len(group) > EXACT_LIMIT else None
            points = features[group]
            found.consider(group, points, points, keys[group], keys[group], seed)
    rows, homes = _row_and_block(keys)
    return plan.send("shortlists", block, _records(plan.shortlist, rows, *found), homes)


def merge_block(block: int, inbox: Inbox, plan: Plan) -> np.ndarray:
    """Settle each node's k neighbours, and tell each of them that it was chosen."""
    shortlists = inbox.read(plan.shortlist)
    rows, owners = np.unique(shortlists["row"], return_inverse=True)
    found = Neighbours.none(len(rows), plan.n_candidates)
    found.merge(owners, shortlists["distances"], shortlists["keys"])
    radius = radii(found.distances[:, : plan.k])
    (plan.scratch / f"lists/{block}").write_arrays(found._asdict())
    (plan.scratch / f"radii/{block}").write_arrays({"rows": rows, "radii": radius})
    who, slot = np.nonzero(found.keys[:, : plan.k] >= 0)
    chosen, blocks = _row_and_block(found.keys[who, slot])
    choices = _records(CHOICE, chosen, rows[who], block, found.distances[who, slot], radius[who])
    return plan.send("choices", block, choices, blocks)


def weigh_block(block: int, inbox: Inbox, plan: Plan) -> np.ndarray:
    """Give half of each choice's weight to both its ends, which makes (W + Wᵀ) / 2."""
    choices = inbox.read(CHOICE)
    own = (plan.scratch / f"radii/{block}").read_arrays()
    radius = own["radii"][np.searchsorted(own["rows"], choices["row"])]
    half = edge_weights(choices["distance"], radius, choices["radius"]) / 2
    here = _records(ENTRY, choices["row"], choices["other"], choices["other_block"], half)
    there = _records(ENTRY, choices["other"], choices["row"], block, half)
    blocks = np.concatenate([np.full(len(here), block), choices["other_block"]])
    return plan.send("entries", block, np.concatenate([here, there]), blocks)


def write_block(
    block: int, node_inbox: Inbox, entry_inbox: Inbox, plan: Plan, writer: StoreWriter
) -> BlockSummary:
    nodes = node_inbox.read(plan.node)  # chunks come in order, so the rows are sorted
    adjacency, order = assemble(nodes["row"].copy(), entry_inbox.read(ENTRY), block)
    radius = (plan.scratch / f"radii/{block}").read_arrays()["radii"]
    lists = (plan.scratch / f"lists/{block}").read_arrays()
    candidates, their_blocks = _row_and_block(lists["keys"][order])
    return writer.write_block(
        block,
        adjacency,
        features=nodes["features"][order],
        cells=nodes["cells"][order, 0],
        other_cells=nodes["cells"][order, 1:],
        candidate_rows=candidates,
        candidate_distances=lists["distances"][order],
        candidate_blocks=their_blocks,
        radii=radius[order],
    )
