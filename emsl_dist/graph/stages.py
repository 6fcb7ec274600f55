"""The tasks that build a graph, in the order they run. Each holds one chunk or one block.

All are deterministic and write whole files, so running one twice does no harm.
"""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emsl_dist.graph.assembly import ENTRY, assemble
from emsl_dist.graph.copies import Scales, earlier_members, find_sets, row_digests, sketch
from emsl_dist.graph.partition import OVERLAP, Assignment, cell_links
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import EXACT_LIMIT, Neighbours, nearest
from emsl_dist.graph.source import finite_rows, table_of
from emsl_dist.graph.weights import edge_weights, radii
from emsl_dist.kernels.nearest import squared_distances
from emsl_dist.store.graph_store import BlockSummary, StoreWriter
from emsl_dist.store.location import Location
from emsl_dist.store.shuffle import Inbox, send

# `other` chose `row` as a neighbour. The weight needs both radii, so it is worked out at `row`.
CHOICE = np.dtype(
    [("row", "i4"), ("other", "i4"), ("other_block", "i4"), ("distance", "f4"), ("radius", "f4")]
)


class Arrivals(NamedTuple):
    """A block's rows, in order: what is searched of them, and their other features."""

    nodes: Inbox
    rests: Inbox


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
        features = "features", "f4", (self.n_searched,)
        return np.dtype([("row", "i4"), ("digest", "u8"), ("cells", "i4", (OVERLAP,)), features])

    @property
    def rest(self) -> np.dtype:
        return np.dtype([("row", "i4"), ("features", "f4", (self.n_kept - self.n_searched,))])

    @property
    def stored(self) -> np.dtype:
        """What the store holds for each node, beside its edges."""
        return np.dtype(
            [
                ("features", "f4", (self.n_kept,)),
                ("radii", "f4"),
                ("digests", "u8"),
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


def records_of(dtype: np.dtype, *columns: Any) -> np.ndarray:
    records = np.empty(len(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records


def key_of(rows: np.ndarray, blocks: np.ndarray | int) -> np.ndarray:
    """A row and its block in one integer, so that no task needs a table of all rows' blocks."""
    return rows.astype(np.int64) << 32 | blocks


def row_and_block(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, keys.astype(np.int32)


def sample_chunk(
    chunk: Any, first_row: int, picks: np.ndarray, name: str, checksum: bool
) -> tuple[Any, int]:
    rows = finite_rows(chunk, first_row, name)
    return rows[picks], zlib.crc32(row_digests(rows).data) if checksum else 0


def reduce_chunk(
    chunk: Any,
    first_row: int,
    index: int,
    picks: np.ndarray,
    reduction: Reduction,
    scratch: Location,
) -> tuple[np.ndarray, ...]:
    """Returns the picked rows and their digests, a sketch of all digests, and the wild rows."""
    rows = table_of(chunk)
    searched, rest = np.hsplit(reduction.transform(rows), [reduction.n_searched])
    digests = row_digests(rows)
    (scratch / f"searched/{index}").write_arrays({"features": searched, "digests": digests})
    (scratch / f"rest/{index}").write_arrays({"features": rest})
    return searched[picks], digests[picks], sketch(digests), first_row + reduction.wild_rows(rows)


def assign_chunk(index: int, centres: np.ndarray, reach: float, scratch: Location) -> Assignment:
    reduced = (scratch / f"searched/{index}").read_arrays()
    features = reduced["features"]
    cells = nearest(features, centres, OVERLAP)
    (scratch / f"cells/{index}").write_arrays({"cells": cells.astype(np.int32)})
    distances = squared_distances(np.ascontiguousarray(features), centres, cells[:, :1].copy())
    return Assignment(
        cell_links(cells, len(centres)),
        np.bincount(cells[:, 0], minlength=len(centres)),
        float(np.quantile(distances, 0.95)),
        len(np.unique(reduced["digests"][distances[:, 0] > reach])),
    )


def route_chunk(
    index: int, first_row: int, block_of_cell: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Send each sample to its own block."""
    reduced = (plan.scratch / f"searched/{index}").read_arrays()
    rest = (plan.scratch / f"rest/{index}").read_arrays()["features"]
    cells = (plan.scratch / f"cells/{index}").read_arrays()["cells"]
    rows, homes = first_row + np.arange(len(cells)), block_of_cell[cells[:, 0]]
    nodes = records_of(plan.node, rows, reduced["digests"], cells, reduced["features"])
    rests = records_of(plan.rest, rows, rest)
    return plan.send("nodes", index, nodes, homes), plan.send("rests", index, rests, homes)


def settle_copies(
    block: int, nodes: np.ndarray, known: np.ndarray, scales: Scales, plan: Plan
) -> np.ndarray:
    """Note the sets among a block's nodes, and return the leaders among those not `known`."""
    rows, features = nodes["row"], nodes["features"].copy()
    originals, leaders = find_sets(features, nodes["digest"], nodes["cells"][:, 0], known, scales)
    fresh = np.arange(len(known), len(rows))
    followers = fresh[leaders[fresh] != fresh]
    members = earlier_members(leaders, followers, plan.n_candidates)
    (plan.scratch / f"copies/{block}").write_arrays(
        {
            "copies": rows[np.column_stack([followers, originals[followers], leaders[followers]])],
            "distances": squared_distances(features[followers], features, members),
            "keys": key_of(rows[members], block),
        }
    )
    return nodes[fresh[leaders[fresh] == fresh]]


def send_leaders(
    block: int, arrivals: Arrivals, block_of_cell: np.ndarray, scales: Scales, plan: Plan
) -> np.ndarray:
    """Send each sample that is no copy to each block that will search it."""
    nodes = settle_copies(block, arrivals.nodes.read(plan.node), np.empty(0, int), scales, plan)
    cells = nodes["cells"]
    blocks = np.where(cells >= 0, block_of_cell[cells], -1)
    is_new = ~np.tril(blocks[:, :, None] == blocks[:, None, :], -1).any(axis=2) & (blocks >= 0)
    if plan.knn == "exact":
        is_new[:, 1:] = False
    who, slot = np.nonzero(is_new)
    hosts = blocks[who, slot]
    cells_there = np.where(blocks[who] == hosts[:, None], cells[who], -1)
    keys = key_of(nodes["row"][who], block)
    members = records_of(plan.member, keys, cells_there, nodes["features"][who])
    return plan.send("members", block, members, hosts)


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
    rows, homes = row_and_block(keys)
    return plan.send("shortlists", block, records_of(plan.shortlist, rows, *found), homes)


def settle_lists(
    block: int, shortlists: np.ndarray, plan: Plan
) -> tuple[np.ndarray, Neighbours, np.ndarray]:
    """The sorted rows of the shortlists and of the block's followers, their lists and radii."""
    sets = (plan.scratch / f"copies/{block}").read_arrays()
    rows = np.union1d(shortlists["row"], sets["copies"][:, 0])
    found = Neighbours.none(len(rows), plan.n_candidates)
    owners = np.searchsorted(rows, shortlists["row"])
    found.merge(owners, shortlists["distances"], shortlists["keys"])
    radius = radii(found.distances[:, : plan.k])
    followers, _, leaders = np.searchsorted(rows, sets["copies"].T).copy()
    found.merge(followers, sets["distances"], sets["keys"])
    found.merge(followers, found.distances[leaders], found.keys[leaders])
    radius[followers] = radius[leaders]
    return rows, found, radius


def choices_of(
    block: int, rows: np.ndarray, found: Neighbours, radius: np.ndarray, made: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A record for each place in the lists that `made` marks, and the block that it is for."""
    who, slot = np.nonzero(made)
    chosen, blocks = row_and_block(found.keys[who, slot])
    distances = found.distances[who, slot]
    return records_of(CHOICE, chosen, rows[who], block, distances, radius[who]), blocks


def merge_block(block: int, inbox: Inbox, plan: Plan) -> np.ndarray:
    """Settle each node's list, and tell the first k on it that they were chosen."""
    rows, found, radius = settle_lists(block, inbox.read(plan.shortlist), plan)
    (plan.scratch / f"lists/{block}").write_arrays(found._asdict())
    (plan.scratch / f"radii/{block}").write_arrays({"rows": rows, "radii": radius})
    made = found.keys[:, : plan.k] >= 0
    return plan.send("choices", block, *choices_of(block, rows, found, radius, made))


def weigh_block(block: int, inbox: Inbox, plan: Plan) -> np.ndarray:
    """Give half of each choice's weight to both its ends, which makes (W + Wᵀ) / 2."""
    choices = inbox.read(CHOICE)
    own = (plan.scratch / f"radii/{block}").read_arrays()
    radius = own["radii"][np.searchsorted(own["rows"], choices["row"])]
    half = edge_weights(choices["distance"], radius, choices["radius"]) / 2
    here = records_of(ENTRY, choices["row"], choices["other"], choices["other_block"], half)
    there = records_of(ENTRY, choices["other"], choices["row"], block, half)
    blocks = np.concatenate([np.full(len(here), block), choices["other_block"]])
    return plan.send("entries", block, np.concatenate([here, there]), blocks)


def stored_columns(
    arrivals: Arrivals, found: Neighbours, radius: np.ndarray, plan: Plan
) -> dict[str, np.ndarray]:
    """The arrays of `plan.stored` for the arrivals, and their `rows`."""
    nodes = arrivals.nodes.read(plan.node)  # chunks come in order, so the rows are sorted
    candidates, blocks = row_and_block(found.keys)
    return {
        "rows": nodes["row"].copy(),
        "features": np.hstack([nodes["features"], arrivals.rests.read(plan.rest)["features"]]),
        "radii": radius,
        "digests": nodes["digest"],
        "cells": nodes["cells"][:, 0],
        "other_cells": nodes["cells"][:, 1:],
        "candidate_rows": candidates.astype(np.int32),
        "candidate_distances": found.distances,
        "candidate_blocks": blocks,
    }


def write_block(
    block: int, arrivals: Arrivals, entries: Inbox, plan: Plan, writer: StoreWriter
) -> BlockSummary:
    found = Neighbours(**(plan.scratch / f"lists/{block}").read_arrays())
    radius = (plan.scratch / f"radii/{block}").read_arrays()["radii"]
    columns = stored_columns(arrivals, found, radius, plan)
    adjacency, order = assemble(columns.pop("rows"), entries.read(ENTRY), block)
    return writer.write_block(
        block,
        adjacency,
        copies=(plan.scratch / f"copies/{block}").read_arrays()["copies"],
        **{name: values.take(order, axis=0) for name, values in columns.items()},
    )
