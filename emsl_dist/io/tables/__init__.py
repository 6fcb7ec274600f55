"""The one table reader: delimited text, workbooks, Parquet, JSON and frames, as rows of text."""

import os
from typing import Any

from emsl_dist.errors import InputError
from emsl_dist.io.files import file_name, is_folder
from emsl_dist.io.parquet_folders import PARQUET_SUFFIXES
from emsl_dist.io.tables.arrow import FrameTable, ParquetTable
from emsl_dist.io.tables.base import FRAME_CELLS, HEAD_ROWS, NamedTable, Table, reading
from emsl_dist.io.tables.delimited import TextTable
from emsl_dist.io.tables.header import (
    GROUP_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    NIH_LABELS,
    ROW_NUMBERS,
    TEXT_NAMES,
    TOTAL_NAMES,
    Column,
    Header,
    some,
)
from emsl_dist.io.tables.json_records import JsonTable, is_json
from emsl_dist.io.tables.sheets import WORKBOOK_SUFFIXES, SheetTable
from emsl_dist.io.tables.text_file import TableFormat, TextFile

__all__ = [
    "FRAME_CELLS",
    "GROUP_NAMES",
    "HEAD_ROWS",
    "ID_NAMES",
    "LABEL_NAMES",
    "NIH_LABELS",
    "ROW_NUMBERS",
    "TEXT_NAMES",
    "TOTAL_NAMES",
    "Column",
    "Header",
    "JsonTable",
    "NamedTable",
    "Table",
    "TableFormat",
    "TextTable",
    "open_table",
    "reading",
    "some",
]


def open_table(source: Any, name: str = "the frame", may_be_spaced: bool = False) -> Table:
    """Open a file by its extension, or a data frame, which messages call `name`.

    A file with any unknown extension is taken for text. If it `may_be_spaced`, spaces separate
    numbers that have no other delimiter.
    """
    table: Table
    if not isinstance(source, str | os.PathLike):
        table = FrameTable(source, name)
    elif file_name(source).endswith(PARQUET_SUFFIXES) or is_folder(source):
        table = ParquetTable(source)
    elif file_name(source).endswith(WORKBOOK_SUFFIXES):
        table = SheetTable(source)
    else:
        file, sample = TextFile.examine(source)
        if is_json(source, sample):
            table = JsonTable(file, sample)
        else:
            table = TextTable(file, sample, may_be_spaced)
    if table.head.empty:
        raise InputError(f"{table.path}: the table is empty. Save or export it again.")
    return table
