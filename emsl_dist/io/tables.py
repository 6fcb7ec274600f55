"""The one table reader: delimited text, Excel, Parquet and JSON, as numbered rows of text."""

import csv
import fnmatch
import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

import chardet
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.utils import infer_compression

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text, padded, tidy, value_text
from emsl_dist.io.files import PathLike, file_name, is_folder, open_input
from emsl_dist.io.parquet_folders import (
    PARQUET_SUFFIXES,
    UNNAMED_INDEX,
    index_names,
    parquet_parts,
    partition_keys,
    range_index,
)
from emsl_dist.limits import MAX_COLUMNS

ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SAMPLE_BYTES = 16 * 2**20
HEAD_ROWS = 100
DELIMITERS = ",;\t"
# Room for ids and notes beside the widest features, and for each number's digits.
MAX_CELLS_A_LINE = MAX_COLUMNS + 100
MAX_LINE_LENGTH = 32 * MAX_CELLS_A_LINE
FRAME_CELLS = 2_000_000
FRAME_BYTES = 32 * 2**20
MAX_SHEET_CELLS = 50_000_000
ID_NAMES = ("id", "Image Index", "sample id", "image id", "image", "file name", "file")
NIH_LABELS = "Finding Labels"
LABEL_NAMES = ("label", "labels", NIH_LABELS, "class", "target")
GROUP_NAMES = ("Patient ID", "patient")
TOTAL_NAMES = ("total", "totals", "total:", "grand total")
TEXT_NAMES = ("text", "sentence", "content", "body", "document", "utterance", "message")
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
        exact, loose = self._positions
        found = (exact.get(name, loose.get(_name_key(name))) for name in wanted)
        return next((column for column in found if column is not None), None)

    def find_chosen(self, name: str) -> int | None:
        """The column that an option names. One that has no name goes by its number, from 1."""
        column = self.find(name)
        if column is None and name.isdecimal() and any(self.names):
            at = int(name) - 1
            return at if self.names[at : at + 1] in ([""], [UNNAMED_INDEX]) else None
        return column

    def choose(
        self, wanted: Sequence[str], among: Collection[int], path: PathLike, option: str
    ) -> list[int]:
        """The columns that an option names: by name, as `a,b`, or by a pattern such as `pc_*`."""
        chosen: list[int] = []
        for entry in wanted:
            for pattern in [entry] if self.find(entry) is not None else entry.split(","):
                if (at := self.find(pattern)) is not None:
                    found = [at] if at in among else []
                else:
                    folded = pattern.strip().casefold()
                    found = [c for c in among if fnmatch.fnmatch(self.names[c].casefold(), folded)]
                if not found:
                    raise InputError(
                        f"{path}: no usable column is named {pattern!r} "
                        f"(found {some(self.names[c] for c in among)}). Correct {option}."
                    )
                chosen += found
        return list(dict.fromkeys(chosen))

    def named(self, also: Iterable[int] = ()) -> list[int]:
        """The columns that have a name, and some more."""
        return sorted({*(column for column, name in enumerate(self.names) if name), *also})

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        numbered = list(enumerate(self.names))[::-1]
        return {n: at for at, n in numbered}, {_name_key(n): at for at, n in numbered}


class Table:
    """Rows of stripped text without the blank ones, indexed by line from 1; columns from 0."""

    path: PathLike
    head: pd.DataFrame
    line_word = "line"
    index_names: Sequence[str] = ("Unnamed: 0",)

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The chosen columns of the rows below `header`, a bounded number of rows at a time."""
        raise NotImplementedError

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """As `frames`, but a row counts if any of its cells is filled, so rows can be numbered."""
        for frame in self.frames(header, header.named(columns)):
            yield frame[list(columns)]

    def read(self, header: Header, columns: Sequence[int]) -> pd.DataFrame:
        nothing = pd.DataFrame(columns=list(columns), dtype="string[pyarrow]")
        return pd.concat([nothing, *self.frames(header, columns)])

    def headers(self) -> Iterator[Header]:
        """Each of the first rows, taken as the header."""
        for line, cells in zip(self.head.index, self.head.to_numpy().tolist(), strict=True):
            yield Header(line, cells)

    def find_index(self, header: Header) -> int | None:
        """The column in which pandas or R saved the names of the rows."""
        used = np.flatnonzero((self.head.loc[header.line :].to_numpy() != "").any(axis=0))
        if used.size and any(header.names) and not header.names[used[0]]:
            return int(used[0])
        return header.find(*self.index_names)

    def no_header(self) -> Header:
        return Header(0, [""] * self.head.shape[1])

    def place(self, line: int) -> str:
        return f"{self.path}, {self.line_word} {line}"

    def missing_columns(self, what: str, fix: str) -> InputError:
        # A header may leave its first column without a name.
        widest = max(self.headers(), key=lambda header: sum(map(bool, header.names[1:])))
        found = some(name for name in widest.names if name)
        return InputError(f"{self.path}: found no header with {what} (found {found}). {fix}")


class TextTable(Table):
    """CSV and its relatives, plain or compressed."""

    def __init__(self, path: PathLike, default_delimiter: str) -> None:
        self.path = path
        self.compression = infer_compression(file_name(path))
        with reading(path), open_input(path, self.compression) as file:
            sample = file.read(SAMPLE_BYTES)
            encoding = chardet.detect(sample, include_encodings=ENCODINGS, max_bytes=SAMPLE_BYTES)
            if encoding["encoding"] is None:
                raise InputError(f"{path}: this is not a text table. Save it as CSV or .xlsx.")
            self.encoding = encoding["encoding"].lower().replace("ascii", "utf-8")
            text = io.TextIOWrapper(io.BytesIO(sample), self.encoding)
            lines = list(itertools.islice(text, HEAD_ROWS))
            _check_widths(path, lines)
            for parser in csv, clevercsv:  # a document or a vector outgrows their limit for a cell
                parser.field_size_limit(max(parser.field_size_limit(), SAMPLE_BYTES))
            self.delimiter = _sniff(lines, file_name(path)) or default_delimiter
            source = itertools.chain(lines, text)  # a quoted cell may span lines
            records = csv.reader(source, delimiter=self.delimiter, skipinitialspace=True)
            rows = list(itertools.islice(records, HEAD_ROWS))
        # One spare column shows up rows that are longer than the header.
        self.width = max(map(len, rows), default=0) + 1
        self.row_bytes = sum(len(cell) for row in rows for cell in row) // max(len(rows), 1) + 1
        self.head = tidy(padded(dict(enumerate(rows, start=1))))

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        with reading(self.path), open_input(self.path, self.compression) as file:
            chunk_rows = max(1, min(FRAME_CELLS // self.width, FRAME_BYTES // self.row_bytes))
            with self.parse(file, dtype="string[pyarrow]", chunksize=chunk_rows) as frames:
                for frame in frames:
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
        beyond = tidy(frame.iloc[:, max(header.named(columns)) + 1 :])
        if len(beyond) and (header.line or (beyond[self.width - 1] != "").any()):
            raise InputError(
                f"{self.place(beyond.index[0])}: more cells than there are columns. Put quotes "
                f"around a cell that holds {self.delimiter!r}, and join several labels with '|'."
            )
        return tidy(frame[list(columns)])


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
        self.cells = tidy(padded(rows), escaped=False)
        self.head = self.cells.head(HEAD_ROWS)

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        yield tidy(self.cells.loc[self.cells.index > header.line, list(columns)], escaped=False)

    def missing_columns(self, what: str, fix: str) -> InputError:
        return super().missing_columns(f"{what} on the first sheet", fix)


class NamedTable(Table):
    """A table whose columns have names by their nature, and in which every row is a sample."""

    names: list[str]

    def headers(self) -> Iterator[Header]:
        yield Header(0, self.names)

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        return (frame[(frame != "").any(axis=1)] for frame in self.samples(header, columns))


class ParquetTable(NamedTable):
    """A Parquet file or a folder of them. A list in a cell reads as JSON."""

    line_word = "row"

    def __init__(self, path: PathLike) -> None:
        self.path, self.parts = path, parquet_parts(path)
        with reading(self.parts[0]), open_input(self.parts[0]) as file:
            parquet = pq.ParquetFile(file)
        outside = [*partition_keys(path, self.parts[0]), *range_index(parquet)]
        self.names = list(dict.fromkeys([*parquet.schema_arrow.names, *outside]))
        self.index_names = index_names(parquet.schema_arrow)
        self.head = pd.DataFrame([self.names])

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        first = 1
        for part in self.parts:
            with reading(part, KeyError), open_input(part) as file:
                for frame in self._read_part(part, pq.ParquetFile(file), columns):
                    frame.index += first
                    first += len(frame)
                    yield frame

    def _read_part(
        self, part: str, parquet: pq.ParquetFile, columns: Sequence[int]
    ) -> Iterator[pd.DataFrame]:
        keys, index, start = partition_keys(self.path, part), range_index(parquet), 0
        stored = [name for c in columns if (name := self.names[c]) not in keys | index]
        for batch in parquet.iter_batches(min(2**16, FRAME_CELLS // len(columns)), columns=stored):
            cells = {name: pa.repeat(value, len(batch)) for name, value in keys.items()}
            cells |= {name: values.slice(start, len(batch)) for name, values in index.items()}
            cells |= {name: batch[name] for name in stored}
            start += len(batch)
            yield pd.DataFrame({c: as_text(cells[self.names[c]]) for c in columns})


class JsonTable(NamedTable):
    """JSON records, in a list or one a line; or a value for each id. A list stays JSON."""

    def __init__(self, path: PathLike, by_line: bool) -> None:
        self.path, self.by_line = path, by_line
        self.line_word = "line" if by_line else "record"
        self.names = list({name: None for _, record in self.records() for name in record})
        rows = {0: self.names} | dict(
            itertools.islice(self._rows(range(len(self.names))), HEAD_ROWS)
        )
        self.head = padded(rows)

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        compression = infer_compression(file_name(self.path))
        with reading(self.path, RecursionError), open_input(self.path, compression) as file:
            for line, value in enumerate(self._values(file), start=1):
                if self.by_line and not value.strip():
                    continue
                with reading(self.place(line), RecursionError):
                    record = json.loads(value) if self.by_line else value
                if not isinstance(record, dict):
                    raise InputError(
                        f'{self.place(line)}: not a record such as {{"id": 1, "label": "cat"}}. '
                        "Give one for each sample."
                    )
                yield line, record

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        rows = self._rows(columns)
        while batch := dict(itertools.islice(rows, 4096)):
            yield padded(batch).set_axis(list(columns), axis=1).astype("string[pyarrow]")

    def _rows(self, columns: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        for line, record in self.records():
            yield line, [value_text(record.get(self.names[c])).strip() for c in columns]

    def _values(self, file: IO[bytes]) -> Iterator[Any]:
        if self.by_line:
            with io.TextIOWrapper(file, "utf-8-sig") as lines:
                yield from lines
            return
        document = json.load(file)
        if not isinstance(document, dict) or Header(0, [*document]).find("data", "id") is not None:
            yield from document if isinstance(document, list) else [document]
        else:
            yield from ({"id": name, "value": value} for name, value in document.items())


def open_table(path: PathLike, default_delimiter: str = ",") -> Table:
    """Open a table by its extension. Any unknown extension is taken for text."""
    name = file_name(path)
    table: Table
    if name.endswith(PARQUET_SUFFIXES) or is_folder(path):
        table = ParquetTable(path)
    elif name.endswith((".xlsx", ".xlsm")):
        table = SheetTable(path)
    elif kind := re.search(r"\.(json|jsonl|ndjson)(\.gz)?$", name):
        table = JsonTable(path, by_line=kind[1] != "json")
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


def _name_key(name: str) -> str:
    return re.sub(r"[\s_\-#]+", "", name.casefold())


def _check_widths(path: PathLike, lines: list[str]) -> None:
    for number, line in enumerate(lines, start=1):
        if len(line) > MAX_LINE_LENGTH or max(map(line.count, DELIMITERS)) > MAX_CELLS_A_LINE:
            raise InputError(
                f"{path}, line {number}: too long for a table of up to {MAX_COLUMNS:,} columns. "
                "Give one line for each sample."
            )


def _sniff(lines: list[str], name: str) -> str | None:
    """The delimiter, judged by as many lines as the sniffer needs: its time grows with theirs."""
    if re.search(r"\.tsv(\.\w+)?$", name) and any("\t" in line for line in lines):
        return "\t"
    # The commas of a list in a cell would outvote the delimiter.
    lines = re.sub(r"\[[^\[\]]*(\]|$)", "x", "".join(lines)).splitlines(keepends=True)
    sample = "".join(lines[: max(8, 50_000 // max(map(len, lines), default=1))])
    rows = [row for row in re.sub(r'"[^"]*("|$)', "x", sample).splitlines() if row.strip()]
    counts = {mark: {row.count(mark) for row in rows} for mark in DELIMITERS}
    steady = [mark for mark, found in counts.items() if len(found) == 1 and found != {0}]
    if len(steady) == 1:
        return steady[0]
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=DELIMITERS)
    return dialect.delimiter if dialect else None
