"""Write tables in the format that their extension asks for, whole or not at all."""

import gzip
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from emsl_dist.errors import InputError
from emsl_dist.io.cells import FORMULA_START
from emsl_dist.io.files import PathLike, atomic_output
from emsl_dist.io.parquet_folders import PARQUET_SUFFIXES

MAX_SHEET_ROWS = 1_048_576
MAX_CELL_LENGTH = 32_767
_MAX_SHEET_INTEGER = 10**15  # Excel keeps 15 digits
Part: TypeAlias = bytes | pa.Table  # some rows, encoded as far as is possible without the rest


def write_table(
    path: PathLike,
    columns: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    holds_answers: bool = False,
    supersedes: str | None = None,
) -> None:
    """Write named columns, or a stream of such batches of rows. None is an empty cell.

    The format is Parquet, Excel or TSV by extension, and else CSV; `.gz` compresses text. The last
    two arguments are those of `atomic_output`.
    """
    batches = [columns] if isinstance(columns, Mapping) else columns
    parts = (encode_part(path, batch, not at) for at, batch in enumerate(batches))
    write_parts(path, parts, holds_answers, supersedes)


def encode_part(path: PathLike, columns: Mapping[str, Any], is_first: bool) -> Part:
    """Return some rows in the form that `write_parts` takes for this file."""
    table = pa.table({name: _to_arrow(values) for name, values in columns.items()})
    name = os.fspath(path).lower()
    if name.endswith((*PARQUET_SUFFIXES, ".xlsx")):
        return table
    header = [pa.table({column: [column] for column in columns})] if is_first else []
    delimiter = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
    text = b"".join(_delimited(rows, delimiter) for rows in [*header, table])
    return gzip.compress(text, 1, mtime=0) if name.endswith(".gz") else text


def write_parts(
    path: PathLike,
    parts: Iterator[Part],
    holds_answers: bool = False,
    supersedes: str | None = None,
) -> None:
    """Join the results of `encode_part`, of which there is at least one, into the file."""
    first = next(parts)
    parts = itertools.chain([first], parts)
    with atomic_output(path, holds_answers, supersedes) as file:
        if isinstance(first, bytes):
            file.writelines(parts)
            return
        tables = (cast(pa.Table, part).cast(first.schema) for part in parts)
        if os.fspath(path).lower().endswith(".xlsx"):
            _write_sheet(file, first.schema, tables, path)
            return
        with pq.ParquetWriter(file, first.schema) as writer:
            for table in tables:
                writer.write_table(table)


def _to_arrow(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray) and values.dtype.kind == "T":
        values = values.astype(object)
    array = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    is_text = pa.types.is_null(array.type) or pa.types.is_large_string(array.type)
    return array.cast(pa.string()) if is_text else array


def _delimited(table: pa.Table, delimiter: str) -> pa.Buffer:
    columns = [values if _is_number(values.type) else _as_cells(values) for values in table.columns]
    # Arrow quotes all text or none. A spreadsheet may split at any of these, whatever the file's.
    needs_quotes = any(
        pc.any(pc.match_substring_regex(values, '[",;\t\r\n]')).as_py()
        for values in columns
        if pa.types.is_string(values.type)
    )
    options = pyarrow.csv.WriteOptions(
        include_header=False,
        delimiter=delimiter,
        quoting_style="needed" if needs_quotes else "none",
    )
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, table.column_names), text, options)
    return text.getvalue()


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_()))


def _as_cells(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the values as text, escaped so that a spreadsheet runs none as a formula."""
    cells = _as_text(values)
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, f"^{FORMULA_START}"),
        pc.match_substring_regex(cells, r"^-[0-9]+(\.[0-9]+)?([eE][+\-]?[0-9]+)?$"),
    )
    if not pc.any(is_formula).as_py():
        return cells
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def _as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return values of any type as text: lists and records as JSON, and bytes in hexadecimal."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    is_temporal = pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)
    if kind in (pa.string(), pa.large_string()) or _is_number(kind) or is_temporal:
        return values.cast(pa.string())
    return pa.chunked_array([list(map(_value_text, values.to_pylist()))], pa.string())


def _value_text(value: object) -> str | None:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_value_text)
    if isinstance(value, bytes):
        return value.hex()
    return None if value is None else str(value)


def _for_sheet(values: pa.ChunkedArray) -> list[object]:
    """Return cells that Excel holds without loss: numbers and dates as such, the rest as text."""
    kind = values.type
    is_naive = pa.types.is_timestamp(kind) and kind.tz is None
    if not (_is_number(kind) or pa.types.is_date(kind) or is_naive):
        return list(_as_text(values).to_pylist())
    cells = values.to_pylist()
    if pa.types.is_integer(kind):
        return [str(cell) if abs(cell or 0) >= _MAX_SHEET_INTEGER else cell for cell in cells]
    return [str(cell) if cell in (np.inf, -np.inf) else cell for cell in cells]


def _write_sheet(
    file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.Table], path: PathLike
) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    tables, n_rows = [], 1
    for batch in batches:
        tables.append(batch)
        n_rows += len(batch)
        if n_rows > MAX_SHEET_ROWS:
            raise InputError(f"{path}: a sheet holds {MAX_SHEET_ROWS:,} rows. Write CSV instead.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def to_cell(value: object) -> object:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        if len(value) > MAX_CELL_LENGTH:
            raise InputError(
                f"{path}: Excel cannot hold the {len(value):,} characters of {value[:40]!r}... in "
                "a cell. Write CSV instead."
            )
        try:
            cell = WriteOnlyCell(sheet, value)
        except IllegalCharacterError as error:
            raise InputError(f"{path}: Excel cannot hold {value!r}. Write CSV instead.") from error
        cell.data_type = "s"
        return cell

    sheet.append(list(map(to_cell, schema.names)))
    for table in tables:
        for row in zip(*map(_for_sheet, table.columns), strict=True):
            sheet.append(list(map(to_cell, row)))
    book.save(file)
