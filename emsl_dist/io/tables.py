"""The one table reader: delimited text, Excel and Parquet, as rows of text with line numbers."""

import csv
import io
import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec.utils import infer_compression

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, open_input
from emsl_dist.limits import MAX_COLUMNS

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SAMPLE_BYTES = 16 * 2**20
HEAD_ROWS = 100
DELIMITERS = ",;\t"
# Room for ids and notes beside the widest features, and for each number's digits.
MAX_CELLS_A_LINE = MAX_COLUMNS + 100
MAX_LINE_LENGTH = 32 * MAX_CELLS_A_LINE
FRAME_CELLS = 2_000_000
MAX_SHEET_CELLS = 50_000_000
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
ID_NAMES = ("id", "Image Index", "sample id", "image id", "image", "file name", "file")
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
FORMULA_START = r"'*[=+\-@\t\r]"
_PARSER_ERRORS = (
    ValueError,
    EOFError,
    csv.Error,
    clevercsv.Error,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@dataclass(frozen=True)
class Header:
    """A row of column names. A table that has none gets line 0 and empty names."""

    line: int
    names: list[str]

    def find(self, *wanted: str) -> int | None:
        """The column of the first of `wanted` that is there, whatever its case and spacing."""
        keys = [_name_key(name) for name in self.names]
        for name in wanted:
            if name in self.names:
                return self.names.index(name)
            if _name_key(name) in keys:
                return keys.index(_name_key(name))
        return None


class Table:
    """Rows of stripped text without the blank ones, indexed by line from 1; columns from 0."""

    path: PathLike
    head: pd.DataFrame
    line_word = "line"

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The chosen columns of the rows below `header`, a bounded number of rows at a time."""
        raise NotImplementedError

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """As `frames`, but a row counts if any of its cells is filled, so rows can be numbered."""
        named = [column for column, name in enumerate(header.names) if name]
        for frame in self.frames(header, sorted({*named, *columns})):
            yield frame[list(columns)]

    def read(self, header: Header, columns: Sequence[int]) -> pd.DataFrame:
        nothing = pd.DataFrame(columns=list(columns), dtype="string[pyarrow]")
        return pd.concat([nothing, *self.frames(header, columns)])

    def headers(self) -> Iterator[Header]:
        """Each of the first rows, taken as the header."""
        for line, cells in zip(self.head.index, self.head.to_numpy().tolist(), strict=True):
            yield Header(line, cells)

    def no_header(self) -> Header:
        return Header(0, [""] * self.head.shape[1])

    def place(self, line: int) -> str:
        return f"{self.path}, {self.line_word} {line}"

    def missing_columns(self, what: str, fix: str) -> InputError:
        widest = max(self.headers(), key=lambda header: sum(map(bool, header.names)))
        found = some(name for name in widest.names if name)
        return InputError(f"{self.path}: found no header with {what} (found {found}). {fix}")


class TextTable(Table):
    """CSV and its relatives, plain or compressed."""

    def __init__(self, path: PathLike, default_delimiter: str) -> None:
        self.path = path
        self.compression = infer_compression(os.fspath(path).lower())
        with reading(path), open_input(path, self.compression) as file:
            sample = file.read(SAMPLE_BYTES)
            encoding = chardet.detect(sample, include_encodings=ENCODINGS, max_bytes=SAMPLE_BYTES)
            if encoding["encoding"] is None:
                raise InputError(f"{path}: this is not a text table. Save it as CSV or .xlsx.")
            self.encoding = encoding["encoding"].lower()
            text = io.TextIOWrapper(io.BytesIO(sample), self.encoding)
            lines = list(itertools.islice(text, HEAD_ROWS))
            _check_widths(path, lines)
            dialect = clevercsv.Sniffer().sniff(_sniffing_sample(lines), delimiters=DELIMITERS)
            self.delimiter = (dialect and dialect.delimiter) or default_delimiter
            rows = list(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True))
        # One spare column shows up rows that are longer than the header.
        self.width = max(map(len, rows), default=0) + 1
        self.head = _tidy(_padded(dict(enumerate(rows, start=1))))

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        with reading(self.path), open_input(self.path, self.compression) as file:
            chunk_rows = max(1, FRAME_CELLS // self.width)
            for frame in self.parse(file, dtype="string[pyarrow]", chunksize=chunk_rows):
                frame.index += 1
                yield self.select(frame, header, columns)

    def parse(self, file: IO[bytes], **options: Any) -> Any:
        """`pandas.read_csv` in this table's dialect, giving one row for every line."""
        return pd.read_csv(
            file,
            encoding=self.encoding,
            sep=self.delimiter,
            header=None,
            names=range(self.width),
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            **options,
        )

    def select(self, frame: pd.DataFrame, header: Header, columns: Sequence[int]) -> pd.DataFrame:
        frame = frame[frame.index > header.line]
        named = [column for column, name in enumerate(header.names) if name]
        beyond = _tidy(frame.iloc[:, max([*named, *columns]) + 1 :])
        if len(beyond) and (header.line or (beyond[self.width - 1] != "").any()):
            raise InputError(
                f"{self.place(beyond.index[0])}: more cells than there are columns. Put quotes "
                f"around a cell that holds {self.delimiter!r}, and join several labels with '|'."
            )
        return _tidy(frame[list(columns)])


class SheetTable(Table):
    """The first sheet of an Excel workbook."""

    def __init__(self, path: PathLike) -> None:
        import openpyxl

        self.path = path
        rows: dict[int, list[str]] = {}
        width = 0
        with reading(path, KeyError, SyntaxError), open_input(path) as file:
            sheet = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets[0]
            # Some programs write a wrong size, and openpyxl would cut or pad the rows to it.
            sheet.reset_dimensions()
            for line, cells in enumerate(sheet.values, start=1):
                if any(cell is not None for cell in cells):
                    rows[line] = ["" if cell is None else str(cell) for cell in cells]
                    width = max(width, len(cells))
                if len(rows) * width > MAX_SHEET_CELLS:
                    raise InputError(
                        f"{path}: more than {MAX_SHEET_CELLS:,} cells. Save it as CSV or Parquet."
                    )
        self.line_word = f"sheet {sheet.title!r}, row"
        self.cells = _tidy(_padded(rows), escaped=False)
        self.head = self.cells.head(HEAD_ROWS)

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        yield _tidy(self.cells.loc[self.cells.index > header.line, list(columns)], escaped=False)

    def missing_columns(self, what: str, fix: str) -> InputError:
        return super().missing_columns(f"{what} on the first sheet", fix)


class ParquetTable(Table):
    """A Parquet file, whose header is its schema. A list in a cell reads as `A|B`."""

    line_word = "row"

    def __init__(self, path: PathLike) -> None:
        self.path = path
        with reading(path), open_input(path) as file:
            self.names = pq.read_schema(file).names
        self.head = pd.DataFrame([self.names])

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        return (frame[(frame != "").any(axis=1)] for frame in self.samples(header, columns))

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        names, first = [self.names[column] for column in columns], 1
        with reading(self.path), open_input(self.path) as file:
            for batch in pq.ParquetFile(file).iter_batches(columns=names):
                frame = pd.DataFrame({c: _as_text(batch[self.names[c]]) for c in columns})
                frame.index += first
                first += len(batch)
                yield _tidy(frame, escaped=False).reindex(frame.index, fill_value="")


def open_table(path: PathLike, default_delimiter: str = ",") -> Table:
    """Open a table by its extension. Any unknown extension is taken for text."""
    name = os.fspath(path).lower()
    table: Table
    if name.endswith(PARQUET_SUFFIXES):
        table = ParquetTable(path)
    elif name.endswith((".xlsx", ".xlsm")):
        table = SheetTable(path)
    else:
        table = TextTable(path, default_delimiter)
    if table.head.empty:
        raise InputError(f"{path}: the table is empty. Save or export it again.")
    return table


@contextmanager
def reading(path: PathLike, *more_errors: type[Exception]) -> Iterator[None]:
    """Turn a parser's complaint about a file into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(f"{path}: cannot be decoded ({error}). Save it as UTF-8.") from error
    except (OSError, *_PARSER_ERRORS, *more_errors) as error:
        raise InputError(
            f"{path}: cannot be read ({str(error).strip()}). Mend that, or save the file again."
        ) from error


def some(values: Iterable[object], limit: int = 5) -> str:
    """The first few values, quoted, for a message."""
    first = [repr(str(value)[:60]) for value in itertools.islice(values, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")


def all_cells(frame: pd.DataFrame) -> pa.ChunkedArray:
    """A frame's text, column after column, so that one call works on all of a wide table."""
    columns = (pa.array(cells.array, pa.large_string()) for _, cells in frame.items())
    chunks = [chunk for column in columns for chunk in getattr(column, "chunks", [column])]
    return pa.chunked_array(chunks, pa.large_string())


def _name_key(name: str) -> str:
    return re.sub(r"[\s_\-#]+", "", name.casefold())


def _check_widths(path: PathLike, lines: list[str]) -> None:
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_LENGTH or max(map(line.count, DELIMITERS)) > MAX_CELLS_A_LINE:
            raise InputError(
                f"{path}, line {number}: too long for a table of up to {MAX_COLUMNS:,} columns. "
                "Give one line for each sample."
            )


def _sniffing_sample(lines: list[str]) -> str:
    """As many lines as the sniffer needs; its time grows with their length."""
    return "".join(lines[: max(8, 50_000 // max(map(len, lines), default=1))])


def _padded(rows: dict[int, list[str]]) -> pd.DataFrame:
    columns = itertools.zip_longest(*rows.values(), fillvalue="")
    return pd.DataFrame(dict(enumerate(columns)), index=list(rows))


def _tidy(frame: pd.DataFrame, escaped: bool = True) -> pd.DataFrame:
    """Strip the cells, undo the guard against formulas, and drop the blank rows."""
    cells = pc.utf8_trim_whitespace(all_cells(frame).fill_null(""))
    if escaped and pc.any(pc.starts_with(cells, "'")).as_py():
        cells = pc.replace_substring_regex(cells, f"^'({FORMULA_START})", r"\1")
    is_filled = pc.not_equal(cells, "").to_numpy().reshape(frame.shape, order="F").any(axis=1)
    columns = {
        column: pd.arrays.ArrowStringArray(cells.slice(at * len(frame), len(frame)))
        for at, column in enumerate(frame)
    }
    tidy = pd.DataFrame(columns, index=frame.index, copy=False)
    return tidy if is_filled.all() else tidy[is_filled]


def _as_text(values: pa.Array) -> pd.Series:
    if pa.types.is_nested(values.type):
        values = pc.binary_join(values.cast(pa.list_(pa.string())), "|")
    return pd.Series(values.cast(pa.string()), dtype="string[pyarrow]")
