"""The tasks that bring chunks of rows to their blocks, in the order they run.

All are deterministic and write whole files, so running one twice does no harm.
"""

from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from emsl_dist.graph.cells import SAMPLES_PER_CELL, fit_centres
from emsl_dist.graph.copies import distinct, lots, row_digests, sketch, sum_of_rows
from emsl_dist.graph.partition import LINKED_CELLS, Assignment, cell_links
from emsl_dist.graph.plan import Plan, read_cells, records_of
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import nearest
from emsl_dist.graph.source import finite_rows, table_of
from emsl_dist.store.location import Location
from emsl_dist.store.shuffle import Inbox, send, send_sorted, sorted_slots


def sample_chunk(
    chunk: Any, first_row: int, picks: np.ndarray, name: str, checksum: bool
) -> tuple[Any, int]:
    """Check a chunk. Returns the picked rows, and a checksum that adds up over any chunks."""
    rows = finite_rows(chunk, first_row, name)
    return rows[picks], sum_of_rows(row_digests(rows), first_row) if checksum else 0


def reduce_chunk(
    chunk: Any,
    first_row: int,
    first_piece: int,
    cuts: Sequence[int],
    picks: np.ndarray,
    reduction: Reduction,
    scratch: Location,
) -> tuple[np.ndarray, ...]:
    """Write the reduced rows, in pieces that end at the rows `cuts`.

    Returns the picked rows and their digests, a sketch of all digests, and the wild rows.
    """
    rows = table_of(chunk)
    searched, rest = np.hsplit(reduction.transform(rows), [reduction.n_searched])
    digests = row_digests(rows)
    ends = [0, *(cut - first_row for cut in cuts), len(digests)]
    for index, some in enumerate(starmap(slice, pairwise(ends)), first_piece):
        piece = {"features": searched[some], "digests": digests[some]}
        (scratch / f"searched/{index}").write_arrays(piece)
        (scratch / f"rest/{index}").write_arrays({"features": rest[some]})
    return searched[picks], digests[picks], sketch(digests), first_row + reduction.wild_rows(rows)


def send_samples(
    index: int, share: float, groups: np.ndarray, n_tasks: int, seed: int, scratch: Location
) -> np.ndarray:
    """Send a share of the distinct rows to the task that fits the cells of their group."""
    reduced = (scratch / f"searched/{index}").read_arrays()
    picks = np.flatnonzero(lots(reduced["digests"], seed) < share)
    picks = picks[distinct(reduced["digests"][picks])]
    features = reduced["features"][picks]
    homes = nearest(features, groups, 1).keys[:, 0]
    samples = records_of(_sample(groups.shape[1]), homes, reduced["digests"][picks], features)
    return send(scratch / "samples", index, samples, homes * n_tasks // len(groups), n_tasks)


def fit_groups(inbox: Inbox, n_searched: int, seed: int) -> list[np.ndarray]:
    """The centres of the cells of each group that has samples."""
    samples = inbox.read(_sample(n_searched))
    samples = samples[distinct(samples["digest"])]
    groups = (samples["features"][samples["group"] == g] for g in np.unique(samples["group"]))
    return [fit_centres(rows, max(1, round(len(rows) / SAMPLES_PER_CELL)), seed) for rows in groups]


def assign_piece(index: int, linked: float, reach: float, scratch: Location) -> Assignment:
    """Find each row's cell. A share of the rows also link theirs with the next nearest."""
    reduced, cells = (scratch / f"searched/{index}").read_arrays(), read_cells(scratch)
    distances, homes = cells.nearest(reduced["features"], 1)
    (scratch / f"cells/{index}").write_arrays({"cells": homes[:, 0].astype(np.int32)})
    linking = reduced["features"][lots(reduced["digests"], 0) < linked]
    return Assignment(
        cell_links(cells.probes(linking, LINKED_CELLS), len(cells)),
        np.bincount(homes[:, 0], minlength=len(cells)),
        float(np.quantile(distances, 0.95)),
        len(np.unique(reduced["digests"][distances[:, 0] > reach])),
    )


def route_pieces(
    pieces: Sequence[int], first_row: int, block_of_cell: np.ndarray, plan: Plan
) -> tuple[np.ndarray, np.ndarray]:
    """Send each row of some consecutive pieces to its block."""
    cells = [(plan.scratch / f"cells/{index}").read_arrays()["cells"] for index in pieces]
    homes = block_of_cell[np.concatenate(cells)]
    all_slots, done = sorted_slots(homes, plan.n_blocks), 0
    nodes, rests = np.empty(len(homes), plan.node), np.empty(len(homes), plan.rest)
    nodes["row"][all_slots] = rests["row"][all_slots] = first_row + np.arange(len(homes))
    for index, own in zip(pieces, cells, strict=True):
        slots, done = all_slots[done : done + len(own)], done + len(own)
        reduced = (plan.scratch / f"searched/{index}").read_arrays()
        nodes["digest"][slots], nodes["cell"][slots] = reduced["digests"], own
        nodes["features"][slots] = reduced["features"]
        rests["features"][slots] = (plan.scratch / f"rest/{index}").read_arrays()["features"]
    counts = np.bincount(homes, minlength=plan.n_blocks)
    return (
        send_sorted(plan.scratch / "nodes", pieces[0], nodes, counts),
        send_sorted(plan.scratch / "rests", pieces[0], rests, counts),
    )


def _sample(n_searched: int) -> np.dtype:
    return np.dtype([("group", "i4"), ("digest", "u8"), ("features", "f4", (n_searched,))])
