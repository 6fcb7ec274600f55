"""Turn a fit's results into parts of the output, on the workers that hold them.

In each round every member collects one range of the user's rows from all blocks, writes its scores
to the store, and encodes its part of the table. The driver only appends the parts to the file.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.output import Part, encode_part
from emsl_dist.io.predictions import Layout, prediction_columns
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.outcome import confidence
from emsl_dist.store.commit import ConflictError
from emsl_dist.store.parts import Receipt
from emsl_dist.store.solution import Solution


@dataclass(frozen=True)
class Order:
    """The path and layout of the output to encode."""

    output: str
    classes: list[str]
    multilabel: bool
    layout: Layout
    part_rows: int


class Made(NamedTuple):
    """One part of the output, and the receipts of its scores in the store."""

    part: Part
    fingerprint: Fingerprint
    kept: tuple[Receipt, ...] | ConflictError | OSError  # an error must not end the session


def shortlist_length(team: Team) -> int | None:
    """Return how many classes each row has scores for, or None if it has scores for all."""
    return team.results["classes"][team.blocks[0]].shape[1] if "classes" in team.results else None


def per_row_results(team: Team) -> dict[str, np.ndarray]:
    """Return an empty example of each result that a solution keeps beside the scores."""
    examples = {name: array[team.blocks[0]][:0] for name, array in team.results.items()}
    names = ["label"] * (examples["label"].ndim == 2) + ["novelty"] * ("novelty" in examples)
    return {name: examples[name] for name in names}


def make_parts(team: Team, first: int, order: Order, solution: Solution | None) -> Made | None:
    """Return part `first` + r of the output on the member of rank r, or None past the end."""
    names: list[str] = [
        name for name in ("label", "scores", "classes", "novelty") if name in team.results
    ]
    starts = [(first + rank) * order.part_rows for rank in range(len(team.peers) + 1)]

    def cut(block: Block) -> list[list[np.ndarray]]:
        arrays = block.rows, *(team.results[name][block] for name in names)
        ranges = (block.between(start, start + order.part_rows) for start in starts)
        return [[array[nodes] for array in arrays] for nodes in ranges]

    by_member = list(zip(*team.each(cut), strict=True))
    arrived = team.post.trade({peer: by_member[peer] for peer in team.peers})
    start = starts[team.rank]
    if start >= team.n_rows:
        return None
    pieces = (piece for member in (by_member[team.rank], *arrived.values()) for piece in member)
    rows, *arrays = map(np.concatenate, zip(*pieces, strict=True))
    places = np.empty(len(rows), int)
    places[rows - start] = np.arange(len(rows))
    results = {name: array.take(places, axis=0) for name, array in zip(names, arrays, strict=True)}
    codes, scores, classes = results["label"], results["scores"], results.get("classes")
    per_row = {name: results[name] for name in per_row_results(team)}

    kept: tuple[Receipt, ...] | ConflictError | OSError
    try:
        kept = solution.write(first + team.rank, scores, classes, per_row) if solution else ()
    except (ConflictError, OSError) as error:
        kept = error
    columns = prediction_columns(
        order.classes,
        team.store.read_ids(start, start + len(rows)),
        codes,
        confidence(scores, order.multilabel, codes),
        scores if classes is None else (classes, scores),
        order.layout,
    )
    fingerprint = Fingerprint.of(columns["id"], columns["label"], columns["confidence"])
    return Made(encode_part(order.output, columns, is_first=start == 0), fingerprint, kept)
