"""The samples' texts, from any table."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.numbers import LIKE_A_NUMBER
from emsl_dist.io.parquet_folders import UNNAMED_INDEX
from emsl_dist.io.samples import Layout, ids_in_doubt, may_hold_ids, wants_row_numbers
from emsl_dist.io.tables import (
    HEAD_ROWS,
    ID_NAMES,
    ROW_NUMBERS,
    TEXT_NAMES,
    Column,
    Header,
    NamedTable,
    Table,
    open_table,
)
from emsl_dist.io.tables.arrow import ParquetTable
from emsl_dist.io.tables.grids import GridTable


def stream_texts(
    source: Any,
    text_column: str | Sequence[str] | None = None,
    id_column: str | None = None,
    *,
    likely_id: str | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield frames of `id` and `text`, both as text, in the order of a file or a data frame.

    An empty text is kept. Several columns of texts are joined by line ends. In a table without
    ids, they are the rows' numbers from 0. `likely_id` names the ids if the table has that column.
    """
    return _texts(text_layout(open_table(source), text_column, id_column, likely_id))


def read_texts(
    source: Any,
    ids: Iterable[object] | None = None,
    text_column: str | Sequence[str] | None = None,
    id_column: str | None = None,
    *,
    likely_id: str | None = None,
) -> pd.Series:
    """Return the texts, indexed by id: all of them, or those of `ids` that the table has."""
    wanted = None if ids is None else pd.array([str(name) for name in ids], "string[pyarrow]")
    parts = []
    for frame in stream_texts(source, text_column, id_column, likely_id=likely_id):
        parts.append(frame if wanted is None else frame[frame["id"].isin(wanted)])
    return pd.concat(parts).drop_duplicates("id").set_index("id")["text"]


def text_layout(
    table: Table,
    text_column: str | Sequence[str] | None,
    id_column: str | None,
    likely_id: str | None = None,
) -> Layout:
    """Return the header, and the columns of ids and of texts."""
    names = (
        [text_column] if isinstance(text_column, str) else list(dict.fromkeys(text_column or ()))
    )
    wanted: Sequence[str | None] = names if names else (_only_other(table),)
    texts = [Column(TEXT_NAMES, name, "--text-column") for name in wanted]
    chosen = None if id_column == ROW_NUMBERS else id_column
    ids = Column([*filter(None, [likely_id]), *ID_NAMES], chosen, "--id-column", required=False)
    header, (id_at, *text_at) = table.find_columns(ids, *texts)
    if wants_row_numbers(header, id_column):
        id_at = None
    elif id_at is None or id_at in text_at:
        id_at = _other_ids(table, header, text_at)
    layout = Layout(table, header, id_at, text_at)
    _check_for_units(layout)
    return layout


def _texts(layout: Layout) -> Iterator[pd.DataFrame]:
    id_at, start = layout.id_at, 0
    for frame in layout.frames(sorted({*layout.text_at, *([] if id_at is None else [id_at])})):
        ids = np.arange(start, start + len(frame)).astype(str) if id_at is None else frame[id_at]
        start += len(frame)
        texts = frame[layout.text_at[0]]
        for column in layout.text_at[1:]:
            texts = (texts + "\n" + frame[column]).str.strip("\n")
        yield pd.DataFrame({"id": ids, "text": texts}, dtype="string[pyarrow]")
    if not start:
        yield pd.DataFrame(columns=["id", "text"], dtype="string[pyarrow]")


def _only_other(table: Table) -> str | None:
    """Return the name of the only column beside the ids, which then holds the texts, or None."""
    for header in table.headers():
        if header.find(*TEXT_NAMES) is not None:
            break
        if (id_at := header.find(*ID_NAMES)) is not None:
            others = [header.names[at] for at in header.named() if at != id_at]
            return others[0] if len(others) == 1 else None
    return None


def _other_ids(table: Table, header: Header, text_at: list[int]) -> int | None:
    """Return the column of ids in a table with none named id, or None to use row numbers."""
    index_at = table.find_index(header)
    others = [at for at in header.named() if at not in text_at]
    if not others:
        return index_at
    if isinstance(table, NamedTable):
        first = next(table.samples(header, others), pd.DataFrame(columns=others)).head(HEAD_ROWS)
    else:
        assert isinstance(table, GridTable)
        first = table.head.loc[table.head.index > table.last_heading(header)]
    # Parts that pandas saved may each count their rows from 0.
    is_unnamed = index_at is not None and header.names[index_at] == UNNAMED_INDEX
    if isinstance(table, ParquetTable) and index_at is not None:
        is_count = is_unnamed and first[index_at].str.isdecimal().all()
        if is_count or header.names[index_at] in table.counters:
            others, index_at = [at for at in others if at != index_at], None
    if index_at is not None:
        return index_at
    for at in others:
        ids = may_hold_ids(header.names[at], first[at], at == 0)
        if ids == "row numbers":
            return at
        if ids:
            raise ids_in_doubt(table.path, header.names[at], "--id-column")
    return None


def _check_for_units(layout: Layout) -> None:
    """Refuse a row of units, which would be a sample with no text and shift all row numbers."""
    if not isinstance(layout.table, GridTable):
        return
    head = layout.table.head
    if len(below := head[head.index > layout.table.last_heading(layout.header)]) < 4:
        return
    first, rest = below.iloc[0], below.iloc[1:-1]
    others = [at for at in layout.header.named() if at not in layout.text_at]
    numeric = [at for at in others if rest[at].str.match(LIKE_A_NUMBER).all()]
    has_units = first[numeric].ne("").any() and not first[numeric].str.match(r"-?\d").any()
    if has_units and first[list(layout.text_at)].str.fullmatch(r"\W*").all():
        raise InputError(
            f"{layout.table.place(below.index[0])}: looks like a row of units or a second header, "
            "and is no sample. Remove it."
        )
