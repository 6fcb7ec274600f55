"""Features in delimited text, sheets and JSON records."""

import copy
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.features.choice import EDGES, Choice, choose_columns
from emsl_dist.io.features.chunks import CHUNK_BYTES, ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.features.columns import Content, Request
from emsl_dist.io.features.layout import survey
from emsl_dist.io.features.vectors import to_rows
from emsl_dist.io.files import PathLike, filesystem, open_input
from emsl_dist.io.ids import joined, to_numpy
from emsl_dist.io.numbers import MISSING, to_numbers
from emsl_dist.io.samples import Layout
from emsl_dist.io.tables import Header, Table, TextTable, open_table
from emsl_dist.io.tables.sheets import SheetTable
from emsl_dist.progress import progress

DTYPE = np.dtype(np.float64)
# Compressed and UTF-16 text cannot be read in parts, so it is kept in memory.
MAX_VALUES_IN_MEMORY = 2**28
# A longer file is parsed by the tasks that need its rows.
BLOCK_BYTES = CHUNK_BYTES // 4
_IF_MISSING = "Fill it in, remove the row, or pass --impute median (to build_graph, impute=)."


@dataclass(frozen=True)
class _Parser:
    """Turns the features' cells into numbers."""

    table: Table
    header: Header
    choice: Choice
    allow_missing: bool

    @property
    def features(self) -> dict[int, Content]:
        return self.choice.features

    @property
    def columns(self) -> list[int]:
        return [*self.choice.features, *self.choice.encoded]

    @property
    def width(self) -> int:
        return self.choice.width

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
        if self.choice.encoded:
            cells = [frame[column] for column in self.choice.encoded]
            blocks.append(self.choice.names.encoder.encode(cells).astype(DTYPE))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _vectors(self, cells: pd.Series) -> np.ndarray:
        def where(row: int) -> str:
            name = self.header.names[cells.name] or cells.name + 1
            return f"{self.table.place(cells.index[row])}, column {name!r}"

        rows = to_rows(pa.array(cells), self.features[cells.name].width, DTYPE, where)
        if not self.allow_missing and (gaps := np.isnan(rows).any(axis=1)).any():
            raise InputError(f"{where(gaps.argmax())}: a value is missing. {_IF_MISSING}")
        return rows


def open_text(path: PathLike, request: Request) -> ChunkedFile:
    """Check the whole table. A short one is kept in memory, and a long one is read by tasks."""
    table = open_table(path, may_be_spaced=True)
    header, contents, index_at = survey(table, request)
    if not (table.head.index > header.line).any():
        raise InputError(f"{path}: has no rows below its first line. Give a row for each sample.")
    name = f"{path}, first visible sheet" if isinstance(table, SheetTable) else path
    choice = choose_columns(
        name, header, contents, request, index_at, partial(_cells, table, header)
    )
    parser = _Parser(table, header, choice, request.allow_missing or choice.names.fills_gaps)
    check_array(path, (1, parser.width), DTYPE)
    id_at = choice.id_at
    ids: list[np.ndarray] = []

    def frames() -> Iterator[pd.DataFrame]:
        columns = sorted({*parser.columns, *([] if id_at is None else [id_at])})
        for frame in Layout(table, header, id_at).frames(columns):
            if not ids and choice.features:
                _check_first_row(parser, frame)
            ids.append(np.empty(0) if id_at is None else to_numpy(frame[id_at]))
            yield frame

    fs, inner = filesystem(path)
    is_long = (fs.size(inner) or 0) > BLOCK_BYTES
    if isinstance(table, TextTable) and is_long and table.file.is_seekable:
        source = _index_lines(parser, table, frames())
    else:
        source = _load(parser, frames())
    return replace(source, ids=None if id_at is None else joined(ids), columns=choice.names)


def _cells(
    table: Table, header: Header, columns: list[int], id_at: int | None
) -> Iterator[list[pa.Array]]:
    with warnings.catch_warnings(action="ignore"):  # the next pass warns of the same rows
        for frame in Layout(table, header, id_at).frames(columns):
            yield [pa.array(frame[column]) for column in columns]


def _check_first_row(parser: _Parser, frame: pd.DataFrame) -> None:
    """Refuse a row of units, and pairs of whole numbers that nothing says are features."""
    first = frame[list(parser.features)].iloc[0]
    has_numbers = first.str.contains(r"(?i)^(?:true|false)$|(?:^|[^\w^])\d").any()
    if not has_numbers and not (parser.allow_missing and first.str.match(MISSING).all()):
        raise InputError(
            f"{parser.table.place(frame.index[0])}: has no numbers. If it is a row of units or a "
            f"second header, remove it. If a value is missing: {_IF_MISSING}"
        )
    is_bare_pair = frame.shape[1] == parser.width == 2 and not any(parser.header.names)
    if is_bare_pair and all(cells.str.isdecimal().all() for _, cells in frame.items()):
        raise InputError(
            f"{parser.table.path}: pairs of whole numbers may be a list of edges. {EDGES} If they "
            "are features, start the file with a header such as x,y."
        )


def _load(parser: _Parser, frames: Iterator[pd.DataFrame]) -> ChunkedFile:
    path, blocks = parser.table.path, [np.empty((0, parser.width))]
    for frame in frames:
        blocks.append(parser.values(frame))
        if sum(block.size for block in blocks) > MAX_VALUES_IN_MEMORY:
            raise InputError(
                f"{path}: more than {MAX_VALUES_IN_MEMORY:,} values, which is the limit for JSON "
                "and for compressed or UTF-16 text. Save it as plain UTF-8, Parquet or .npy."
            )
    values = np.concatenate(blocks)
    n_rows, n_columns = check_array(path, values.shape, DTYPE)
    step = chunk_rows(n_columns, DTYPE)
    chunks = [(b - a, partial(np.array, values[a:b])) for a, b in spans(n_rows, step)]
    return ChunkedFile(chunks, n_columns, DTYPE)


def _index_lines(parser: _Parser, table: TextTable, frames: Iterator[pd.DataFrame]) -> ChunkedFile:
    """Check the whole file once, and note at which byte and in which lines each chunk lies."""
    step, pending, marks = chunk_rows(parser.width, DTYPE), np.empty(0, np.int64), []
    with progress("Checking features", None, "row") as bar:
        for frame in itertools.chain(frames, [None]):
            if frame is not None:
                bar.update(len(parser.values(frame)))
                pending = np.append(pending, frame.index)
            while len(pending) >= (1 if frame is None else step):
                lines, pending = pending[:step], pending[step:]
                is_sample = np.zeros(lines[-1] - lines[0] + 1, bool)
                is_sample[lines - lines[0]] = True
                marks.append((len(lines), int(lines[0]), np.packbits(is_sample)))
    _, n_columns = check_array(table.path, (sum(n for n, _, _ in marks), parser.width), DTYPE)
    # Tasks need neither the first rows nor the lookup tables that the header has cached.
    portable = copy.copy(table)
    portable.head = pd.DataFrame()
    remote = replace(parser, table=portable, header=replace(parser.header))
    firsts = [line for _, line, _ in marks]
    sizes = [*np.diff(firsts).tolist(), None]
    chunks = [
        (n_rows, partial(_read_lines, remote, offset, line, n_lines, bits))
        for (n_rows, line, bits), offset, n_lines in zip(
            marks, _offsets(table.path, firsts), sizes, strict=True
        )
    ]
    return ChunkedFile(chunks, n_columns, DTYPE)


def _offsets(path: PathLike, lines: list[int]) -> list[int]:
    """Return the byte at which each of some lines starts."""
    offsets, wanted = [0] * lines.count(1), np.array(lines)
    first_line, position = 2, 0  # of the line after a block's first line end
    with open_input(path) as file:
        while len(offsets) < len(lines) and (block := file.read(BLOCK_BYTES)):
            starts = position + 1 + np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
            here = wanted[(wanted >= first_line) & (wanted < first_line + len(starts))]
            offsets += starts[here - first_line].tolist()
            first_line, position = first_line + len(starts), position + len(block)
    return offsets


def _read_lines(
    parser: _Parser, offset: int, line: int, n_lines: int | None, bits: np.ndarray
) -> np.ndarray:
    """Return the features in some lines. `bits` marks the lines at which one starts."""
    assert isinstance(parser.table, TextTable)
    wanted = line + np.flatnonzero(np.unpackbits(bits))
    blocks = [
        parser.values(grid[np.isin(grid.lines, wanted)].frame(parser.columns))
        for grid in parser.table.grids_from(parser.header, offset, line, n_lines)
    ]
    if sum(map(len, blocks)) != len(wanted):
        raise InputError(f"{parser.table.path}: has changed since it was opened. Start again.")
    return np.concatenate(blocks)
