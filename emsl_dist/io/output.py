"""Write tables in the format that their extension asks for, whole or not at all."""

import gzip
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emsl_dist.errors import InputError
from emsl_dist.io.cells import FORMULA_START
from emsl_dist.io.files import PathLike, atomic_output
from emsl_dist.io.parquet_folders import PARQUET_SUFFIXES
from emsl_dist.io.tables import FRAME_CELLS

MAX_SHEET_ROWS = 1_048_576
Part: TypeAlias = bytes | pa.Table  # some rows, as ready for their file as they can be made apart


def write_table(path: PathLike, columns: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
    """Write named columns, or a stream of such batches of rows. None is an empty cell.

    The format is Parquet, Excel or TSV by extension, and else CSV; `.gz` compresses text.
    """
    batches = [columns] if isinstance(columns, Mapping) else columns
    write_parts(path, (encode_part(path, batch, not at) for at, batch in enumerate(batches)))


def encode_part(path: PathLike, columns: Mapping[str, Any], is_first: bool) -> Part:
    table = pa.table({name: _to_arrow(values) for name, values in columns.items()})
    if (name := os.fspath(path).lower()).endswith((*PARQUET_SUFFIXES, ".xlsx")):
        return table
    header = [pa.table({column: [column] for column in columns})] if is_first else []
    text = b"".join(_text([*header, table], "\t" if name.endswith((".tsv", ".tsv.gz")) else ","))
    return gzip.compress(text, 1, mtime=0) if name.endswith(".gz") else text


def write_parts(path: PathLike, parts: Iterator[Part]) -> None:
    first = next(parts)
    parts = itertools.chain([first], parts)
    with atomic_output(path) as file:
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


def _text(tables: Iterable[pa.Table], delimiter: str) -> Iterator[pa.Buffer]:
    # Arrow's own CSV writer quotes either every string or none.
    for table in tables:
        for batch in table.to_batches(max(1, FRAME_CELLS // table.num_columns)):
            lines = pc.binary_join_element_wise(*map(_text_cells, batch.columns), delimiter)
            lines = pc.binary_join_element_wise(lines, "", "\n")
            yield pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[
                0
            ].as_buffer()


def _text_cells(values: pa.Array) -> pa.Array:
    cells = values.cast(pa.string()).fill_null("")
    if not pa.types.is_string(values.type):
        return cells
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, f"^{FORMULA_START}"),
        pc.match_substring_regex(cells, r"^-[0-9]+(\.[0-9]+)?$"),
    )
    cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
    # A spreadsheet may split at any of these, whichever delimiter the file uses.
    needs_quotes = pc.match_substring_regex(cells, '[",;\t\r\n]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, cells)


def _write_sheet(
    file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.Table], path: PathLike
) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils.exceptions import IllegalCharacterError

    tables, n_rows = [], 1
    for batch in batches:
        tables.append(batch)
        if (n_rows := n_rows + len(batch)) > MAX_SHEET_ROWS:
            raise InputError(f"{path}: a sheet holds {MAX_SHEET_ROWS:,} rows. Write CSV instead.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def to_cell(value: object) -> object:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        try:
            cell = WriteOnlyCell(sheet, value)
        except IllegalCharacterError as error:
            raise InputError(f"{path}: Excel cannot hold {value!r}. Write CSV instead.") from error
        cell.data_type = "s"
        return cell

    sheet.append(list(map(to_cell, schema.names)))
    for table in tables:
        for row in table.to_pylist():
            sheet.append(list(map(to_cell, row.values())))
    book.save(file)
