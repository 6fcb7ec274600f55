"""What all the tasks of a build or an append agree on: its sizes, and the records they exchange."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from emsl_dist.graph.cells import Cells
from emsl_dist.graph.recall import EVERY_CELL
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
    n_searched: int
    n_kept: int
    n_blocks: int
    seed: int
    n_probes: int = EVERY_CELL
    descends: bool = False  # whether NN-descent finds the neighbours within each block

    @property
    def attempt(self) -> str:
        """A build may search twice, and keeps the two results apart."""
        return "descent" if self.descends else "search"

    @property
    def settled(self) -> Location:
        """The folder of the lists, radii and choices that the search led to."""
        return self.scratch / self.attempt

    @property
    def node(self) -> np.dtype:
        features = "features", "f4", (self.n_searched,)
        return np.dtype([("row", "i4"), ("digest", "u8"), ("cell", "i4"), features])

    @property
    def rest(self) -> np.dtype:
        return np.dtype([("row", "i4"), ("features", "f4", (self.n_kept - self.n_searched,))])

    @property
    def leader(self) -> np.dtype:
        return np.dtype([("features", "f4", (self.n_searched,)), ("key", "i8")])

    @property
    def guest(self) -> np.dtype:
        """A new row, with the cells that it probes. An exact search has one cell, 0."""
        probes = "probes", "i4", (max(self.n_probes, 1),)
        return np.dtype([("key", "i8"), probes, self.leader.descr[0]])

    @property
    def shortlist(self) -> np.dtype:
        length = (self.n_candidates,)
        return np.dtype([("row", "i4"), ("distances", "f4", length), ("keys", "i8", length)])

    @property
    def stored(self) -> np.dtype:
        """What the store holds for each node, beside its edges."""
        return np.dtype(
            [
                ("features", "f4", (self.n_kept,)),
                ("radii", "f4"),
                ("digests", "u8"),
                ("cells", "i4"),
                ("candidate_rows", "i4", (self.n_candidates,)),
                ("candidate_distances", "f4", (self.n_candidates,)),
                ("candidate_blocks", "i4", (self.n_candidates,)),
            ]
        )

    def send(self, topic: str, sender: int, records: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        return send(self.scratch / topic, sender, records, blocks, self.n_blocks)

    def delete(self, topics: Iterable[str], senders: Iterable[int]) -> None:
        """Delete scratch files that only finished stages read. The driver would take long."""
        for topic, sender in product(topics, senders):
            (self.scratch / f"{topic}/{sender}").remove()


def read_cells(scratch: Location) -> Cells:
    """Tasks read these, which grow with the graph, rather than take them through the scheduler."""
    return Cells.of((scratch / "cells.arrays").read_arrays())


def records_of(dtype: np.dtype, *columns: Any) -> np.ndarray:
    records = np.empty(len(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records


def joined(records: list[np.ndarray]) -> np.ndarray:
    """NumPy joins records field by field, which is slower than joining their bytes."""
    return np.concatenate([some.view(np.uint8) for some in records]).view(records[0].dtype)


def key_of(rows: np.ndarray, blocks: np.ndarray | int) -> np.ndarray:
    """A row and its block in one integer, so that no task needs a table of all rows' blocks."""
    return rows.astype(np.int64) << 32 | blocks


def row_and_block(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (keys >> 32).astype(np.int32), keys.astype(np.int32)
