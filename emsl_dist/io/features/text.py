"""Features in delimited text, Excel sheets and JSON records."""

import copy
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.cells import all_cells
from emsl_dist.io.features.chunks import CHUNK_BYTES, ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.features.columns import EMBED_FIRST, Content, Request, choose_columns
from emsl_dist.io.features.vectors import describe_vectors, looks_like_vector, to_rows
from emsl_dist.io.files import PathLike, filesystem, locate, open_input
from emsl_dist.io.ids import joined, to_numpy
from emsl_dist.io.numbers import MISSING, NUMBER, to_numbers
from emsl_dist.io.tables import (
    ID_NAMES,
    MAX_LINE_LENGTH,
    TOTAL_NAMES,
    Header,
    NamedTable,
    Table,
    TextTable,
    open_table,
    reading,
)
from emsl_dist.progress import progress
from emsl_dist.store.location import Location, read_ranges

DTYPE = np.dtype(np.float64)
# Compressed and UTF-16 text cannot be read in parts, so it is kept in memory.
MAX_VALUES_IN_MEMORY = 2**28
# Text takes several times its size while it is parsed.
BLOCK_BYTES = CHUNK_BYTES // 4
_IF_MISSING = "Fill it in, remove the row, or pass --impute median (to build_graph, impute=)."


class _Block(NamedTuple):
    start: int  # in bytes
    stop: int
    line: int
    n_rows: int


@dataclass(frozen=True)
class _Layout:
    table: Table
    header: Header
    id_at: int | None
    features: dict[int, Content]
    allow_missing: bool
    name_at: int | None  # the column in which a row of totals says so

    @property
    def columns(self) -> list[int]:
        return sorted({*self.features, *(c for c in (self.id_at, self.name_at) if c is not None)})

    @property
    def width(self) -> int:
        return sum(held.width for held in self.features.values())

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        blocks = []
        for is_vector, run in itertools.groupby(
            self.features, lambda c: self.features[c].is_vector
        ):
            if is_vector:
                blocks += [self._vectors(frame[column]) for column in run]
            else:
                advice = None if self.allow_missing else _IF_MISSING
                blocks.append(to_numbers(self.table, self.header, frame[list(run)], advice))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def without_footer(self, last_frame: pd.DataFrame) -> pd.DataFrame:
        """Totals and notes below a table are no samples."""
        while self.name_at is not None and len(last_frame):
            last = last_frame.iloc[-1]
            name, is_blank = last[self.name_at], (last[list(self.features)] == "").all()
            is_note = is_blank and (self.id_at is None or not re.fullmatch(r"\S*\w\S*", name))
            if not (name and is_note) and name.casefold() not in TOTAL_NAMES:
                break
            message = f"{self.table.path}: left out the last row, named {name[:60]!r}."
            warnings.warn(message, stacklevel=5)
            last_frame = last_frame.iloc[:-1]
        return last_frame

    def _vectors(self, cells: pd.Series) -> np.ndarray:
        def where(row: int) -> str:
            name = self.header.names[cells.name] or cells.name + 1
            return f"{self.table.place(cells.index[row])}, column {name!r}"

        rows = to_rows(pa.array(cells), self.features[cells.name].width, DTYPE, where)
        if not self.allow_missing and (gaps := np.isnan(rows).any(axis=1)).any():
            raise InputError(f"{where(gaps.argmax())}: a value is missing. {_IF_MISSING}")
        return rows


def open_text(path: PathLike, request: Request) -> ChunkedFile:
    # numpy.savetxt separates by spaces.
    table = open_table(path, default_delimiter=" ")
    layout = _find_layout(table, request)
    check_array(path, (1, layout.width), DTYPE)
    fs, inner = filesystem(path)
    size = fs.size(inner) or 0
    if isinstance(table, TextTable) and size > BLOCK_BYTES and _has_plain_lines(table):
        source = _index_blocks(layout, table, size)
    else:
        source = _load(layout)
    return replace(source, names=[layout.header.names[column] for column in layout.features])


def _find_layout(table: Table, request: Request) -> _Layout:
    head, cells = table.head, all_cells(table.head)

    def matches(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(cells, pattern).to_numpy().reshape(head.shape, order="F")

    is_number, is_filled, is_given = matches(NUMBER), matches("."), ~matches(MISSING)
    is_vector = np.zeros(head.shape, bool)
    is_vector.T[~is_number.T] = looks_like_vector(cells.filter(~is_number.ravel(order="F")))
    # Cells such as 1.234,5 or 12% are meant as numbers: they are refused, not left out as text.
    looks_numeric = is_number | is_vector | matches(r"^[+\-−(]?[0-9][0-9.,'\pZ]*[%)\-]?$")
    # Titles and the header lie in the first half.
    body = slice(len(head) // 2, None)
    is_numeric = looks_numeric[body].sum(axis=0) * 2 >= np.maximum(is_given[body].sum(axis=0), 1)
    numeric = np.flatnonzero(is_numeric).tolist()
    if not numeric:
        raise table.missing_columns("columns of numbers below it", EMBED_FIRST)
    if isinstance(table, NamedTable):
        header = next(table.headers())
    else:
        is_value = (is_number | is_vector)[:, numeric]
        is_data = is_value.sum(axis=1) * 2 > len(numeric)
        header = _find_header(table, numeric, int(np.argmax(is_data)), request.id_column)
    below = head.index > header.line
    if request.allow_missing:  # a column's numbers may all lie further down
        is_named = np.array(header.names, object).astype(bool)
        is_numeric |= is_named & (looks_numeric | ~is_given)[below].all(axis=0)
    used = np.flatnonzero(
        is_filled[below].any(axis=0) | np.array(header.names, object).astype(bool)
    )
    contents = {at: Content() if is_numeric[at] else None for at in used.tolist()}
    for at in np.flatnonzero(is_numeric & is_vector[below].any(axis=0)).tolist():
        contents[at] = describe_vectors(pa.array(head.loc[below, at])) or Content()
    first = None if is_numeric[used[0]] else int(used[0])
    index_at = table.find_index(header) if any(header.names) else first
    id_at, columns = choose_columns(table.path, header, contents, request, index_at)
    features = {at: held for at in columns if (held := contents[at])}
    name_at = first if id_at is None else id_at
    return _Layout(table, header, id_at, features, request.allow_missing, name_at)


def _find_header(
    table: Table, numeric: list[int], first_data: int, id_column: str | None
) -> Header:
    candidates = list(table.headers())[: first_data + 1]
    for header in candidates:
        if header.find(*([id_column] if id_column else ID_NAMES)) is not None:
            return header
    # pandas numbers the columns that it has no names for.
    first_row = [candidates[-1].names[column] for column in numeric]
    counted = first_row[1:] if not first_row[0] else first_row
    if len(counted) > 1 and counted == [str(number) for number in range(len(counted))]:
        warnings.warn(f"{table.path}: the row 0,1,... is read as the header.", stacklevel=5)
        return candidates[-1]
    for header in candidates[:-1]:
        if all(header.names[column] for column in numeric[1:] or numeric):
            return header
    starts_with_text = any(candidates[-1].names[: numeric[0]])
    if first_data or starts_with_text:
        warnings.warn(
            f"{table.place(candidates[-1].line)}: read as the first sample, as no header was "
            "found. If there is one, name its first column id.",
            stacklevel=5,
        )
    title_line = candidates[-2].line if first_data else 0
    return Header(title_line, table.no_header().names)


def _has_plain_lines(table: TextTable) -> bool:
    if table.compression or table.encoding.startswith("utf-16"):
        return False
    with open_input(table.path) as file:
        return b"\n" in file.read(BLOCK_BYTES)


def _last_marked(items: Iterator[Any]) -> Iterator[tuple[Any, bool]]:
    pairs = itertools.pairwise(itertools.chain(items, [None]))
    return ((item, following is None) for item, following in pairs)


def _load(layout: _Layout) -> ChunkedFile:
    path, blocks, ids = layout.table.path, [np.empty((0, layout.width))], []
    frames = (f for f in layout.table.samples(layout.header, layout.columns) if len(f))
    for frame, is_last in _last_marked(frames):
        frame = layout.without_footer(frame) if is_last else frame
        blocks.append(layout.values(frame))
        ids += [] if layout.id_at is None else [frame[layout.id_at]]
        if sum(block.size for block in blocks) > MAX_VALUES_IN_MEMORY:
            raise InputError(
                f"{path}: more than {MAX_VALUES_IN_MEMORY:,} values, which is the limit for JSON "
                "and for compressed or UTF-16 text. Save it as plain UTF-8, Parquet or .npy."
            )
    values = np.concatenate(blocks)
    n_rows, n_columns = check_array(path, values.shape, DTYPE)
    step = chunk_rows(n_columns, DTYPE)
    chunks = [(b - a, partial(np.array, values[a:b])) for a, b in spans(n_rows, step)]
    return ChunkedFile(chunks, n_columns, DTYPE, to_numpy(pd.concat(ids)) if ids else None)


def _index_blocks(layout: _Layout, table: TextTable, size: int) -> ChunkedFile:
    """Check the whole file once, and note where each block of whole rows lies."""
    step = chunk_rows(layout.width, DTYPE)
    groups: list[list[_Block]] = []
    sizes: list[int] = []
    ids = []
    with open_input(table.path) as file, progress("Checking features", size, "B") as bar:
        for (block, frame), is_last in _last_marked(_parse_blocks(layout, file)):
            frame = layout.without_footer(frame) if is_last else frame
            n_rows = len(layout.values(frame))
            if not sizes or sizes[-1] + n_rows > step:
                groups.append([])
                sizes.append(0)
            groups[-1].append(block._replace(n_rows=n_rows))
            sizes[-1] += n_rows
            ids += [] if layout.id_at is None else [to_numpy(frame[layout.id_at])]
            bar.update(block.stop - block.start)
    _, n_columns = check_array(table.path, (sum(sizes), layout.width), DTYPE)
    portable = copy.copy(table)
    portable.path, portable.head = locate(table.path), pd.DataFrame()
    remote = replace(layout, table=portable, header=replace(layout.header))
    chunks = [
        (n, partial(_read_blocks, remote, g)) for n, g in zip(sizes, groups, strict=True) if n
    ]
    return ChunkedFile(chunks, n_columns, DTYPE, joined(ids) if ids else None)


def _parse_blocks(layout: _Layout, file: IO[bytes]) -> Iterator[tuple[_Block, pd.DataFrame]]:
    line = 1
    while text := bytearray(file.read(BLOCK_BYTES) + file.readline()):
        # A quoted cell may span lines. A stray quote only makes the block longer.
        n_quotes, longest = text.count(b'"'), len(text) + MAX_LINE_LENGTH
        while n_quotes % 2 and len(text) < longest and (more := file.readline()):
            n_quotes += more.count(b'"')
            text += more
        frame, n_lines = _parse_block(layout, bytes(text), line)
        if len(frame):
            yield _Block(file.tell() - len(text), file.tell(), line, len(frame)), frame
        line += n_lines


def _read_blocks(layout: _Layout, blocks: list[_Block]) -> np.ndarray:
    values = []
    for start, stop, line, n_rows in blocks:
        block = read_ranges([Location.of(layout.table.path)], [start], [stop]).tobytes()
        frame, _ = _parse_block(layout, block, line)
        values.append(layout.values(frame.iloc[:n_rows]))
    return np.concatenate(values)


def _parse_block(layout: _Layout, text: bytes, line: int) -> tuple[pd.DataFrame, int]:
    """The samples in some lines, and the number of those lines."""
    table = layout.table
    assert isinstance(table, TextTable)
    with reading(f"{table.path}, counting from line {line}"):
        frame = table.parse(io.BytesIO(text), dtype="string[pyarrow]")
    frame.index += line
    return table.select(frame, layout.header, layout.header.named(layout.columns)), len(frame)
