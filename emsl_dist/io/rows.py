"""A data table's own columns, row for row with the texts or the features that came from it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.io.features import Request
from emsl_dist.io.features.columns import Content, find_ids
from emsl_dist.io.features.layout import survey
from emsl_dist.io.features.vectors import describe_vectors, is_text, number_type
from emsl_dist.io.files import file_name, is_folder, is_zarr
from emsl_dist.io.ids import IMAGE_SUFFIX
from emsl_dist.io.parquet_folders import UNNAMED_INDEX, files_below, parquet_among
from emsl_dist.io.samples import Layout, is_key_name, may_hold_ids
from emsl_dist.io.tables import HEAD_ROWS, TEXT_NAMES, open_table, some
from emsl_dist.io.tables.arrow import ArrowTable, is_frame, to_pandas
from emsl_dist.io.texts import text_layout

_NO_TABLES = (".npy", ".npz", ".zarr", ".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SHORT_LIST = 64


@dataclass(frozen=True)
class Columns:
    """A table's columns, under names that are all different.

    `names` are those that `read_rows` gives, which leaves out `vector_columns`, pictures and other
    binary cells. Without an `id_column`, the samples go by row number.
    """

    names: list[str]
    id_column: str | None
    text_columns: list[str]
    number_columns: list[str]
    vector_columns: list[str]


def is_table(source: Any) -> bool:
    """Return whether `source` is a frame, or a path that does not name an array or pictures."""
    if not isinstance(source, str | os.PathLike):
        return is_frame(source) or to_pandas(source) is not source
    if is_folder(source):
        return not is_zarr(source) and bool(parquet_among(files_below(source)))
    name = file_name(source)
    return not (name.endswith(_NO_TABLES) or re.search(IMAGE_SUFFIX, name))


def describe_table(
    source: Any, id_column: str | None = None, text_columns: Sequence[str] = ()
) -> Columns:
    """Return the columns of a file or a data frame, judged by its first rows.

    If no `text_columns` are named, the result has the usual one, where there is one.
    """
    layout, names, types, contents = _open(source, id_column, text_columns)
    usual = layout.header.find(*TEXT_NAMES)
    is_usual = usual in types and not contents.get(usual)
    text_at = layout.text_at or ([usual] if usual is not None and is_usual else [])
    held = {at: content for at, content in contents.items() if content and at != layout.id_at}
    return Columns(
        [names[at] for at in types],
        None if layout.id_at is None else names[layout.id_at],
        [names[at] for at in text_at],
        [names[at] for at, content in held.items() if not content.is_vector],
        [names[at] for at, content in held.items() if content.is_vector],
    )


def read_rows(
    source: Any,
    id_column: str | None = None,
    text_columns: Sequence[str] = (),
    columns: Sequence[str] | None = None,
) -> Iterator[pa.Table]:
    """Yield the samples' own cells, a bounded number of rows at a time, all with one schema.

    The rows are those of `stream_texts` if `text_columns` are named, and else those of
    `read_features`. `columns` picks among the names that `describe_table` gives. Cells of text
    files, sheets and JSON stay text, and empty ones are null.
    """
    layout, names, types, _ = _open(source, id_column, text_columns)
    places = {names[at]: at for at in types}
    wanted = list(places if columns is None else columns)
    if missing := [name for name in wanted if name not in places]:
        raise InputError(f"{layout.table.path}: has no column {some(missing)}.")
    schema = pa.schema([(name, types[places[name]]) for name in wanted])
    return _tables(layout, [places[name] for name in wanted], schema)


def _tables(layout: Layout, columns: list[int], schema: pa.Schema) -> Iterator[pa.Table]:
    read = columns or [0]  # to count the rows by
    if isinstance(layout.table, ArrowTable):
        batches = layout.table.batches(read)
    else:
        batches = (_text_cells(frame) for frame in layout.frames(read))
    for batch in batches:
        if not columns:
            yield pa.table({"": batch[0]}).select([])
            continue
        cells = [_cast(*pair, layout) for pair in zip(batch, schema, strict=True)]
        yield pa.Table.from_arrays(cells, schema=schema)


def _text_cells(frame: pd.DataFrame) -> list[pa.Array]:
    columns = [pa.array(cells.array) for _, cells in frame.items()]
    return [pc.if_else(pc.equal(cells, ""), None, cells) for cells in columns]


def _cast(cells: pa.Array, field: pa.Field, layout: Layout) -> pa.Array:
    if field.type == pa.string() and not is_text(cells.type):
        cells = _text_cells(as_text(cells).to_frame())[0]
    try:
        return cells.cast(field.type)
    except pa.ArrowException as error:
        raise InputError(
            f"{layout.table.path}: the column {field.name!r} holds both {field.type} and "
            f"{cells.type}. Give it one type."
        ) from error


def _open(
    source: Any, id_column: str | None, text_columns: Sequence[str]
) -> tuple[Layout, list[str], dict[int, pa.DataType], dict[int, Content | None]]:
    """Return the layout, all column names, the carried types, and each column's content."""
    table = open_table(source, may_be_spaced=not text_columns)
    layout = text_layout(table, text_columns, id_column) if text_columns else None
    request = Request(id_column)
    contents: dict[int, Content | None]
    if isinstance(table, ArrowTable):
        header = next(table.headers())
        first = next(table.batches(range(len(header.names)), HEAD_ROWS), [])
        contents = {at: _content(header.names[at], cells) for at, cells in enumerate(first)}
        types = {at: _carried_type(cells) for at, cells in enumerate(first)}
        index_at = table.find_index(header)
        hidden = [at for at, name in enumerate(header.names) if name in table.counters]
        index_at = None if index_at in hidden else index_at
        contents = {at: held for at, held in contents.items() if at not in hidden}
    else:
        header, contents, index_at = survey(table, request, layout.header if layout else None)
        types, hidden = dict.fromkeys(contents, pa.string()), []
    if layout is None:
        layout = Layout(
            table, header, find_ids(table.path, header, contents, request, index_at, "--id-column")
        )
    vectors = [at for at, held in contents.items() if held and held.is_vector]
    dropped = {*vectors, *hidden} - {layout.id_at, *layout.text_at}
    carried = {at: kind for at, kind in types.items() if kind is not None and at not in dropped}
    return layout, _distinct(header.names), carried, contents


def _content(name: str, cells: pa.Array) -> Content | None:
    if is_text(cells.type) or pa.types.is_nested(getattr(cells.type, "storage_type", cells.type)):
        return describe_vectors(cells)
    if number_type(cells.type) is None:
        return None
    return Content(ids=may_hold_ids(name, cells.to_pandas()) if is_key_name(name) else None)


def _carried_type(cells: pa.Array) -> pa.DataType | None:
    """Return the type in which a column is carried, or None for pictures, records and the like."""
    kind = getattr(cells.type, "storage_type", cells.type)
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if is_text(kind) or kind in (pa.null(), pa.binary(16)):
        return pa.string()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        is_short = (pc.max(pc.list_value_length(cells)).as_py() or 0) <= _SHORT_LIST
        return pa.list_(pa.string()) if is_text(kind.value_type) and is_short else None
    return None if pa.types.is_nested(kind) or "binary" in str(kind) else kind


def _distinct(names: Sequence[str]) -> list[str]:
    """Return unique column names.

    As in pandas, a repeated name gains `.1`. An empty one becomes `column 3`.
    """
    taken, distinct = set(names), dict[str, None]()
    for at, own in enumerate(names):
        name = base = "index" if own == UNNAMED_INDEX else own or f"column {at + 1}"
        repeat = 0
        while name in distinct or (name != own and name in taken):
            repeat += 1
            name = f"{base}.{repeat}"
        distinct[name] = None
    return list(distinct)
