"""A table's cells as tidy text."""

import itertools
import json
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@\t\r]"


def all_cells(frame: pd.DataFrame) -> pa.ChunkedArray:
    """A frame's text, column after column, so that one call works on all of a wide table."""
    columns = (pa.array(cells.array, pa.large_string()) for _, cells in frame.items())
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array(chunks, pa.large_string())


def padded(rows: dict[int, list[str]]) -> pd.DataFrame:
    columns = itertools.zip_longest(*rows.values(), fillvalue="")
    return pd.DataFrame(dict(enumerate(columns)), index=list(rows))


def tidy(frame: pd.DataFrame, escaped: bool = True) -> pd.DataFrame:
    """Strip the cells, undo the guard against formulas, and drop the blank rows."""
    cells = _stripped(all_cells(frame))
    if escaped and pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, f"^'({FORMULA_START})", r"\1")
    is_filled = pc.not_equal(cells, "").to_numpy().reshape(frame.shape, order="F").any(axis=1)
    columns = {
        column: pd.arrays.ArrowStringArray(cells.slice(at * len(frame), len(frame)))
        for at, column in enumerate(frame)
    }
    result = pd.DataFrame(columns, index=frame.index, copy=False)
    return result if is_filled.all() else result[is_filled]


def value_text(value: object) -> str:
    """A list or a record is written as JSON."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def as_text(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Arrow values of any type as stripped text, empty where they are missing."""
    kind = getattr(values.type, "storage_type", values.type)
    values = values.cast(kind)
    if kind == pa.binary(16):
        values = pa.array([raw and str(uuid.UUID(bytes=raw)) for raw in values.to_pylist()])
    elif pa.types.is_nested(kind):
        values = pa.array(map(value_text, values.to_pylist()), pa.large_string())
    elif pa.types.is_floating(kind):
        values = pc.if_else(pc.is_nan(values), None, values)
    text = _stripped(values.cast(pa.large_string()))
    return pd.Series(pd.arrays.ArrowStringArray(text))


def _stripped(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Fixed-width exports pad with NUL, which numpy's text would drop only later."""
    return pc.utf8_trim_whitespace(pc.utf8_rtrim(cells.fill_null(""), "\0"))
