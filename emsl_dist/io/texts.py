"""The samples' texts, from any table."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from emsl_dist.io.files import PathLike
from emsl_dist.io.parquet_folders import UNNAMED_INDEX
from emsl_dist.io.tables import ID_NAMES, TEXT_NAMES, Header, Table, open_table


def stream_texts(
    path: PathLike, text_column: str | None = None, id_column: str | None = None
) -> Iterator[pd.DataFrame]:
    """Frames of `id` and `text`, both as text, in the file's order. An empty text is kept.

    In a table without ids, they are the rows' numbers from 0.
    """
    table = open_table(path)
    header, id_at, text_at = _find_columns(table, text_column, id_column)
    start = 0
    for frame in table.samples(header, sorted({text_at, text_at if id_at is None else id_at})):
        ids = np.arange(start, start + len(frame)).astype(str) if id_at is None else frame[id_at]
        start += len(frame)
        yield pd.DataFrame({"id": ids, "text": frame[text_at]}, dtype="string[pyarrow]")


def read_texts(
    path: PathLike,
    ids: Iterable[object] | None = None,
    text_column: str | None = None,
    id_column: str | None = None,
) -> pd.Series:
    """The texts, indexed by id: of all samples, or of those among `ids` that the table has."""
    wanted = None if ids is None else pd.array([str(name) for name in ids], "string[pyarrow]")
    parts = [pd.DataFrame(columns=["id", "text"], dtype="string[pyarrow]")]
    for frame in stream_texts(path, text_column, id_column):
        parts.append(frame if wanted is None else frame[frame["id"].isin(wanted)])
    return pd.concat(parts).drop_duplicates("id").set_index("id")["text"]


def _find_columns(
    table: Table, text_column: str | None, id_column: str | None
) -> tuple[Header, int | None, int]:
    for header in table.headers():
        id_at = header.find_chosen(id_column) if id_column else header.find(*ID_NAMES)
        text_at = header.find(*([text_column] if text_column else TEXT_NAMES))
        others = [at for at, name in enumerate(header.names) if name and at != id_at]
        if text_at is None and not text_column and id_at is not None and len(others) == 1:
            text_at = others[0]
        if text_at is not None and (id_at is not None or not id_column):
            # Parts that pandas saved may each count their rows from 0.
            is_saved = id_at is None and UNNAMED_INDEX not in header.names
            return header, table.find_index(header) if is_saved else id_at, text_at
    names = " and ".join(repr(name) for name in (id_column, text_column or "text") if name)
    raise table.missing_columns(names, "Name the column of texts with --text-column.")
