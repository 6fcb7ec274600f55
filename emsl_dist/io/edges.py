"""Read a table of edges, `source,target` and perhaps `weight`, a bounded number at a time."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.cells import all_cells
from emsl_dist.io.numbers import to_numbers
from emsl_dist.io.samples import Layout
from emsl_dist.io.tables import Header, NamedTable, Table, open_table, some

END_NAMES = (
    *(("source", "target"), ("source id", "target id"), ("source", "destination")),
    *(("src", "dst"), ("src", "dest"), ("from", "to"), ("from id", "to id")),
    *(("from node", "to node"), ("from node id", "to node id"), ("node 1", "node 2")),
    *(("node a", "node b"), ("id 1", "id 2"), ("citing", "cited"), ("head", "tail")),
)
_WEIGHT_NAMES = ("weight", "weights", "edge weight")
logger = logging.getLogger("emsl_dist")


class EdgeRows(NamedTuple):
    """Some rows of the table. The ids are text, as they were written."""

    sources: pa.ChunkedArray
    targets: pa.ChunkedArray
    weights: np.ndarray


def read_edges(table: Table) -> Iterator[EdgeRows]:
    """Yield the table's edges in order. Without a column of weights, each weighs 1."""
    header, ends, weight_at = _find_columns(table)
    used = ends if weight_at is None else [*ends, weight_at]
    if weight_at is None and (others := [at for at in header.named() if at not in ends]):
        logger.info(
            "%s: every edge weighs 1, as no column is named weight (found %s).",
            *(table.path, some(header.names[at] for at in others)),
        )
    for frame in Layout(table, header, ends[0]).frames(used):
        has_gap = (frame[ends] == "").any(axis=1)
        if has_gap.any():
            is_blank = (frame == "").all(axis=1)
            if len(lines := frame.index[has_gap & ~is_blank]):
                raise InputError(
                    f"{table.place(lines[0])}: an edge needs both a source and a target. Fill "
                    "in the missing id, or remove the row."
                )
            frame = frame[~is_blank]
        if weight_at is None:
            weights = np.ones(len(frame), np.float32)
        else:
            weights = _weights(table, header, frame[[weight_at]])
        yield EdgeRows(all_cells(frame[ends[:1]]), all_cells(frame[ends[1:]]), weights)


def open_edges(source: Any) -> Table:
    """Open a file or a data frame of edges. A wrong header is refused here, before any work."""
    table = open_table(source, "the edges", may_be_spaced=True)
    _find_columns(table)
    return table


def _find_columns(table: Table) -> tuple[Header, list[int], int | None]:
    """Return the header, the columns of the sources and the targets, and that of the weights."""
    for header in table.headers():
        for names in END_NAMES:
            source_at, target_at = map(header.find, names)
            if source_at is None or target_at is None:
                continue
            for name in (*names, *_WEIGHT_NAMES):
                if len(header.find_all(name)) > 1:
                    raise InputError(f"{table.path}: two columns are named {name!r}. Remove one.")
            return header, [source_at, target_at], header.find(*_WEIGHT_NAMES)
    if isinstance(table, NamedTable):
        if table.names in (["0", "1"], ["0", "1", "2"]):  # pandas' names for an array's columns
            return next(table.headers()), [0, 1], 2 if len(table.names) == 3 else None
    else:
        # With ids that are whole numbers, the first line is plainly an edge and not a header.
        rows = table.head[~table.head[0].str.startswith("#")]
        used = np.flatnonzero((rows != "").any()).tolist()
        if len(used) in (2, 3) and all(rows[at].str.isdecimal().all() for at in used[:2]):
            header = Header(rows.index[0] - 1, [""] * (used[-1] + 1))
            return header, used[:2], used[2] if len(used) == 3 else None
    raise table.missing_columns(
        "the columns 'source' and 'target'",
        "Start the table of edges with the line source,target or source,target,weight.",
    )


def _weights(table: Table, header: Header, column: pd.DataFrame) -> np.ndarray:
    weights = to_numbers(table, header, column)[:, 0]
    is_wrong = (weights < 0) | (weights > np.finfo(np.float32).max)
    if is_wrong.any():
        at = int(is_wrong.argmax())
        raise InputError(
            f"{table.place(column.index[at])}: the weight {column.iat[at, 0]} is "
            f"{'negative' if weights[at] < 0 else 'too large for float32'}. Weights are "
            "similarities: finite, and 0 or more."
        )
    return weights.astype(np.float32)
