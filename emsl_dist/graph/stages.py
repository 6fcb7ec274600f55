"""The tasks that build a graph's blocks, in the order they run. Each holds one block.

All are deterministic and write whole files, so running one twice does no harm.
"""

from collections.abc import Mapping

import numpy as np

from emsl_dist.graph.assembly import ENTRY, assemble
from emsl_dist.graph.block_search import search_leaders, write_leaders
from emsl_dist.graph.copies import Scales, earlier_members, find_sets, lots
from emsl_dist.graph.plan import CHOICE, Arrivals, Plan, joined, key_of, records_of, row_and_block
from emsl_dist.graph.search import Neighbours
from emsl_dist.graph.weights import edge_weights, radii
from emsl_dist.kernels.nearest import positions_in, sorted_distinct, squared_distances
from emsl_dist.store.graph_store import BlockSummary
from emsl_dist.store.shuffle import Inbox
from emsl_dist.store.writer import StoreWriter


def settle_copies(
    block: int, nodes: np.ndarray, known: np.ndarray, scales: Scales, plan: Plan
) -> np.ndarray:
    """Note the sets among a block's nodes, and return the positions of the leaders not `known`."""
    rows = nodes["row"]
    features = nodes["features"]
    originals, leaders = find_sets(features, nodes["digest"], nodes["cell"], known, scales)
    fresh = np.arange(len(known), len(rows))
    followers = fresh[leaders[fresh] != fresh]
    members = earlier_members(leaders, followers, plan.n_candidates)
    (plan.scratch / f"copies/{block}").write_arrays(
        {
            "copies": rows[np.column_stack([followers, originals[followers], leaders[followers]])],
            "distances": _distances(features, followers, members),
            "keys": key_of(rows[members], block),
        }
    )
    return fresh[leaders[fresh] == fresh]


def _distances(features: np.ndarray, followers: np.ndarray, members: np.ndarray) -> np.ndarray:
    listed = sorted_distinct(members[members >= 0])
    places = positions_in(listed, members.ravel()).reshape(members.shape).astype(np.intp)
    return squared_distances(features[followers], features[listed], places)


def admit_block(
    block: int, arrivals: Arrivals, n_drawn: int, n_pieces: int, scales: Scales, plan: Plan
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Set the copies aside. Returns the leaders' cells, where each lies, and a draw of leaders."""
    plan.delete(("searched", "rest", "cells"), range(block, n_pieces, plan.n_blocks))
    nodes = arrivals.nodes.read(plan.node)
    leaders = settle_copies(block, nodes, np.empty(0, int), scales, plan)
    drawn = leaders[np.argsort(lots(nodes["digest"][leaders], plan.seed + 1))[:n_drawn]]
    return *write_leaders(block, nodes, leaders, plan), nodes[drawn]


def search_block(block: int, sampled: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Settle each node's list, and tell other blocks which of their rows are among the first k.

    Also returns those distances for the `sampled` rows, with ∞ for the rows of other blocks.
    """
    rows, found, radius = settle_lists(block, *search_leaders(block, plan), plan)
    (plan.settled / f"lists/{block}").write_arrays(found._asdict())
    (plan.settled / f"radii/{block}").write_arrays({"rows": rows, "radii": radius})
    chosen, blocks = row_and_block(found.keys[:, : plan.k])
    choices = choices_of(block, rows, found, radius, (chosen >= 0) & (blocks != block))
    places = positions_in(rows, sampled)
    distances = np.where(places[:, None] >= 0, found.distances[places, : plan.k], np.inf)
    return plan.send(f"{plan.attempt}/choices", block, *choices), distances


def settle_lists(
    block: int, owners: np.ndarray, lists: Neighbours, plan: Plan
) -> tuple[np.ndarray, Neighbours, np.ndarray]:
    """The sorted rows of the lists' owners and of the block's followers, their lists and radii."""
    sets = (plan.scratch / f"copies/{block}").read_arrays()
    rows = np.sort(np.concatenate([owners, sets["copies"][:, 0]]))
    found, places = Neighbours.none(len(rows), plan.n_candidates), positions_in(rows, owners)
    found.distances[places], found.keys[places] = lists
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
    counts, k = made.sum(axis=1), made.shape[1]
    chosen, blocks = row_and_block(found.keys[:, :k][made])
    distances = found.distances[:, :k][made]
    records = records_of(
        CHOICE, chosen, rows.repeat(counts), block, distances, radius.repeat(counts)
    )
    return records, blocks


def weigh_block(block: int, inbox: Inbox, plan: Plan) -> np.ndarray:
    """Weigh the choices of the block's rows that arrived, and send each entry to its block."""
    own = (plan.settled / f"radii/{block}").read_arrays()
    entries = _entries(block, inbox.read(CHOICE), own)
    return plan.send("entries", block, entries.ravel(), entries["other_block"][::-1].ravel())


def _entries(block: int, choices: np.ndarray, own: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return (2, choices) entries: half of each weight for both ends, which makes (W + Wᵀ) / 2."""
    radius = own["radii"][positions_in(own["rows"], choices["row"])]
    entries = np.empty((2, len(choices)), ENTRY)
    entries["row"] = entries["other"][::-1] = choices["row"], choices["other"]
    entries["other_block"][0], entries["other_block"][1] = choices["other_block"], block
    entries["weight"] = edge_weights(choices["distance"], radius, choices["radius"]) / 2
    return entries


def arrived_columns(arrivals: Arrivals, plan: Plan) -> dict[str, np.ndarray]:
    """Return the stored arrays that the arrivals bring with them, in the order of their rows."""
    nodes = arrivals.nodes.read(plan.node)  # chunks come in order, so the rows are sorted
    features = nodes["features"]
    if plan.n_kept > plan.n_searched:
        features = np.hstack([features, arrivals.rests.read(plan.rest)["features"]])
    return {
        "rows": nodes["row"].copy(),
        "features": features,
        "digests": nodes["digest"],
        "cells": nodes["cell"],
    }


def write_block(
    block: int, arrivals: Arrivals, entries: Inbox, plan: Plan, writer: StoreWriter
) -> BlockSummary:
    plan.delete(("leaders", f"{plan.attempt}/choices"), [block])
    found = Neighbours(**(plan.settled / f"lists/{block}").read_arrays())
    own = (plan.settled / f"radii/{block}").read_arrays()
    candidates, blocks = row_and_block(found.keys)
    columns = arrived_columns(arrivals, plan) | {
        "radii": own["radii"],
        "candidate_rows": candidates,
        "candidate_distances": found.distances,
        "candidate_blocks": blocks,
    }
    # Most edges lie within the block, and need not go through files.
    inner = choices_of(block, own["rows"], found, own["radii"], blocks[:, : plan.k] == block)[0]
    edges = joined([_entries(block, inner, own).ravel(), entries.read(ENTRY)])
    adjacency, order = assemble(columns.pop("rows"), edges, block)
    return writer.write_block(
        block,
        adjacency,
        copies=(plan.scratch / f"copies/{block}").read_arrays()["copies"],
        **{name: values[order] for name, values in columns.items()},
    )
