"""A table's cells as tidy text."""

import json
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@\t\r]"


def all_cells(frame: pd.DataFrame) -> pa.ChunkedArray:
    """Return a frame's cells as one array, column after column, to process them in one call."""
    columns = (pa.array(cells.array, pa.large_string()) for _, cells in frame.items())
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array(chunks, pa.large_string())


def tidy(cells: pa.Array, escaped: bool = True) -> pa.Array:
    """Return the cells without surrounding space.

    If they are `escaped`, as in text files, this also removes the apostrophe that guards against
    formulas, and empties a database's `\\N`.
    """
    cells = _stripped(cells)
    if escaped and pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, f"^'({FORMULA_START})", r"\1")
    if escaped:
        is_null = pc.equal(cells, r"\N")
        if pc.any(is_null).as_py():
            cells = pc.if_else(is_null, "", cells)
    return cells


def value_text(value: object) -> str:
    """Return a value as text, with lists and dicts as JSON, and lone surrogates as U+FFFD."""
    if isinstance(value, list | dict):
        text = json.dumps(value, ensure_ascii=False, default=str)
    else:
        text = "" if value is None else str(value)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_text(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Return Arrow values of any type as stripped text, empty where they are missing."""
    kind = getattr(values.type, "storage_type", values.type)
    values = values.cast(kind) if kind != values.type else values
    if kind == pa.binary(16):
        values = pa.array([raw and str(uuid.UUID(bytes=raw)) for raw in values.to_pylist()])
    elif pa.types.is_nested(kind):
        values = pa.array(map(value_text, values.to_pylist()), pa.large_string())
    elif pa.types.is_floating(kind):
        values = pc.if_else(pc.is_nan(values), None, values)
    text = _stripped(values.cast(pa.large_string()))
    return pd.Series(pd.arrays.ArrowStringArray(text))


def _stripped(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the cells without surrounding space, NUL or byte-order marks.

    Fixed-width exports pad with NUL, and files joined end to end keep their byte-order marks.
    """
    return pc.utf8_trim_whitespace(pc.utf8_trim(cells.fill_null(""), "\0\ufeff"))
