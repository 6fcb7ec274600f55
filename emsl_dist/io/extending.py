"""Copy a table of predictions with further columns, a batch of rows at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from emsl_dist.io.files import PathLike
from emsl_dist.io.numbers import to_numbers
from emsl_dist.io.output import write_table
from emsl_dist.io.predictions import SCORE_PREFIX, TOP_SCORE
from emsl_dist.io.tables import ID_NAMES, open_table


def extend_predictions(source: PathLike, output: PathLike, columns: Mapping[str, Any]) -> None:
    """`columns` have a value for each row, and replace any of the same name."""

    def batches() -> Iterator[dict[str, Any]]:
        start = 0
        for batch in _batches(source):
            stop = start + len(next(iter(batch.values())))
            yield batch | {name: values[start:stop] for name, values in columns.items()}
            start = stop

    write_table(output, batches())


def _batches(path: PathLike) -> Iterator[dict[str, Any]]:
    table = open_table(path)
    header = next(h for h in table.headers() if None not in (h.find(*ID_NAMES), h.find("label")))
    names = {column: name for column, name in enumerate(header.names) if name}
    ranked = {TOP_SCORE.format(rank) for rank in range(len(names))}
    numeric = [
        column
        for column, name in names.items()
        if name.lower().startswith(SCORE_PREFIX) or name.lower() in ("confidence", *ranked)
    ]
    for frame in table.frames(header, list(names)):
        # As in `read_predictions`, a note in a further column does not make a row.
        frame = frame[frame[header.find(*ID_NAMES)] != ""]
        numbers = to_numbers(table, header, frame[numeric]).astype(np.float32)
        cells = dict(zip(numeric, numbers.T, strict=True))
        yield {
            name: cells[column] if column in cells else frame[column].mask(frame[column] == "")
            for column, name in names.items()
        }
