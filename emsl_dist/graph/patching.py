"""Turn what an append has found for a block into the block's patch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from emsl_dist.graph.plan import records_of, row_and_block
from emsl_dist.kernels.nearest import positions_in, sorted_distinct
from emsl_dist.store.graph_store import BlockSummary, GraphStore
from emsl_dist.store.patch import EDGE, GAIN, RADIUS, Patch


def extended_patch(
    store: GraphStore,
    block: int,
    added: dict[str, np.ndarray],
    lists: Mapping[str, np.ndarray],
    entries: np.ndarray,
    is_dirty: np.ndarray,
) -> Patch | None:
    """Return the block's patch with an append's changes in it, or None if nothing has changed.

    `added` has the new nodes' arrays, and `lists` the "rows" whose lists are new, with their
    "radii", "keys" and "distances". `entries` are all the block's edges that have a dirty end.
    """
    rows = np.concatenate([store.read("rows", block), added["rows"]])
    halo_rows = store.read("halo_rows", block)
    if not (len(lists["rows"]) or len(entries) or is_dirty[halo_rows].any()):
        return None
    foreign = entries[entries["other_block"] != block]
    foreign = foreign[positions_in(halo_rows, foreign["other"]) < 0]
    new_halo = sorted_distinct(foreign["other"])
    homes = foreign["other_block"][positions_in(foreign["other"], new_halo)]
    added = added | {"halo_rows": new_halo, "halo_blocks": homes}

    # With the halo last and in reverse, a patch's negative columns index this table.
    columns = np.concatenate([rows, new_halo[::-1], halo_rows[::-1]])
    numbers = np.arange(len(columns), dtype=np.int32)
    numbers[len(rows) :] -= len(columns)
    wanted = np.concatenate([entries["row"], entries["other"], lists["rows"]])
    found = numbers[positions_in(columns, wanted)]
    tails, heads, nodes = np.split(found, [len(entries), 2 * len(entries)])

    old = store.read_patch(block) or Patch.none(store.n_rows)
    is_stale, is_changed = is_dirty[columns], np.zeros(len(rows), bool)
    is_changed[nodes] = True
    kept_edges = old.edges[~(is_stale[old.edges["node"]] | is_stale[old.edges["column"]])]
    is_stale[old.stale] = True
    return Patch(
        old.first_row,
        {name: _joined(old.added.get(name), values) for name, values in added.items()},
        _joined(
            old.radii[~is_changed[old.radii["node"]]], records_of(RADIUS, nodes, lists["radii"])
        ),
        _joined(old.gains[~is_changed[old.gains["node"]]], _gains(nodes, lists, old.first_row)),
        numbers[is_stale],
        _joined(kept_edges, _summed(tails, heads, entries["weight"])),
    )


def patched_summary(
    store: GraphStore, block: int, patch: Patch, place: Mapping[str, Any]
) -> BlockSummary:
    """Return the block's entry in the manifest, once `patch` has been written to `place`."""
    summary, copies = store.blocks[block], patch.added["copies"]
    n_halo = summary.receipts["halo_rows"][0] + len(patch.added["halo_rows"])
    indptr, indices, weights = store.read_unpatched_matrix(block)
    void = np.flatnonzero(patch.void_entries(indptr, indices, n_halo))
    weights[void] = 0
    earlier = store.read_patch(block)
    new_copies = copies[len(earlier.added["copies"]) if earlier else 0 :]
    return summary._replace(
        n_rows=len(indptr) - 1 + len(patch.added["rows"]),
        n_entries=len(indices) - len(void) + len(patch.edges),
        n_halo=n_halo,
        volume=float(weights.sum(dtype=np.float64) + patch.edges["weight"].sum(dtype=np.float64)),
        n_copies=summary.n_copies + int(np.count_nonzero(new_copies[:, 0] != new_copies[:, 1])),
        patch={**place, "n_followers": len(copies)},
    )


def _gains(nodes: np.ndarray, lists: Mapping[str, np.ndarray], first_row: int) -> np.ndarray:
    """Return the entries of the lists that the shards lack: those with an end from `first_row`."""
    rows, blocks = row_and_block(lists["keys"])
    is_new = (rows >= first_row) | (lists["rows"] >= first_row)[:, None]
    gained = np.nonzero(is_new & (rows >= 0))
    values = rows[gained], lists["distances"][gained], blocks[gained]
    return records_of(GAIN, nodes[gained[0]], gained[1], *values)


def _summed(tails: np.ndarray, heads: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each edge once. If both its ends chose it, it has arrived in two halves."""
    pairs = tails.astype(np.int64) << 32 | heads.view(np.uint32)
    order = np.argsort(pairs)
    starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    totals = np.add.reduceat(weights[order], starts)
    return records_of(EDGE, tails[order[starts]], heads[order[starts]], totals)


def _joined(earlier: np.ndarray | None, later: np.ndarray) -> np.ndarray:
    return later if earlier is None else np.concatenate([earlier, later])
