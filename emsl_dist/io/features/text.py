"""Features in delimited text and Excel sheets."""

import copy
import io
import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.features.chunks import CHUNK_BYTES, ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.features.columns import choose_columns
from emsl_dist.io.files import PathLike, filesystem, locate, open_input
from emsl_dist.io.ids import to_numpy
from emsl_dist.io.numbers import NUMBER, to_numbers
from emsl_dist.io.tables import ID_NAMES, Header, Table, TextTable, all_cells, open_table, reading
from emsl_dist.progress import progress

DTYPE = np.dtype(np.float64)
# Compressed and UTF-16 text cannot be read in parts, so it is kept in memory.
MAX_VALUES_IN_MEMORY = 2**28
# Text takes several times its size while it is parsed.
BLOCK_BYTES = CHUNK_BYTES // 4


@dataclass(frozen=True)
class _Layout:
    table: Table
    header: Header
    id_at: int | None
    features: list[int]

    @property
    def columns(self) -> list[int]:
        return self.features if self.id_at is None else [self.id_at, *self.features]

    def split(self, frame: pd.DataFrame) -> tuple[np.ndarray, pd.Series]:
        ids = pd.Series() if self.id_at is None else frame[self.id_at]
        return to_numbers(self.table, self.header, frame[self.features]), ids


def open_text(path: PathLike, id_column: str | None) -> ChunkedFile:
    # numpy.savetxt separates by spaces.
    table = open_table(path, default_delimiter=" ")
    layout = _find_layout(table, id_column)
    check_array(path, (1, len(layout.features)), DTYPE)
    fs, inner = filesystem(path)
    if isinstance(table, TextTable) and fs.size(inner) > BLOCK_BYTES and _has_plain_lines(table):
        source = _index_blocks(layout, table, fs.size(inner))
    else:
        source = _load(layout)
    return replace(source, names=[layout.header.names[column] for column in layout.features])


def _find_layout(table: Table, id_column: str | None) -> _Layout:
    def matches(pattern: str) -> np.ndarray:
        found = pc.match_substring_regex(all_cells(table.head), pattern)
        return found.to_numpy().reshape(table.head.shape, order="F")

    is_number, is_filled = matches(NUMBER), matches(".")
    # Cells such as 1.234,5 or 12% are meant as numbers: they are refused, not left out as text.
    looks_numeric = is_number | matches(r"^[+\-−(]?[0-9][0-9.,'\pZ]*[%)\-]?$")
    # Titles and the header lie in the first half.
    body = slice(len(is_number) // 2, None)
    is_numeric = looks_numeric[body].sum(axis=0) * 2 >= np.maximum(is_filled[body].sum(axis=0), 1)
    numeric = np.flatnonzero(is_numeric).tolist()
    if not numeric:
        raise table.missing_columns("columns of numbers below it", "Give a table of features.")
    first_data = np.argmax(is_number[:, numeric].mean(axis=1) > 0.5)
    header = _find_header(table, numeric, int(first_data), id_column)
    is_used = is_filled[table.head.index > header.line].any(axis=0) | np.array(
        header.names, object
    ).astype(bool)
    other = np.flatnonzero(is_used & ~is_numeric).tolist()
    return _Layout(table, header, *choose_columns(table.path, header, numeric, other, id_column))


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


def _load(layout: _Layout) -> ChunkedFile:
    path, blocks, ids = layout.table.path, [], []
    for frame in layout.table.frames(layout.header, layout.columns):
        values, names = layout.split(frame)
        blocks.append(values)
        ids.append(names)
        if sum(block.size for block in blocks) > MAX_VALUES_IN_MEMORY:
            raise InputError(
                f"{path}: more than {MAX_VALUES_IN_MEMORY:,} values, which is the limit for "
                "compressed or UTF-16 text. Save it as plain UTF-8, Parquet or .npy."
            )
    values, known_ids = np.concatenate(blocks), _gather_ids(layout, ids)
    if known_ids is not None and len(values) > 2 and known_ids[-1] in ("Total", "TOTAL"):
        warnings.warn(f"{path}: left out the last row, named 'Total'.", stacklevel=4)
        values, known_ids = values[:-1], known_ids[:-1]
    n_rows, n_columns = check_array(path, values.shape, DTYPE)
    step = chunk_rows(n_columns, DTYPE)
    chunks = [(b - a, partial(np.array, values[a:b])) for a, b in spans(n_rows, step)]
    return ChunkedFile(chunks, n_columns, DTYPE, known_ids)


def _index_blocks(layout: _Layout, table: TextTable, size: int) -> ChunkedFile:
    """Check the whole file once, and note where each block of whole lines lies."""
    portable = copy.copy(table)
    portable.path, portable.head = locate(table.path), pd.DataFrame()
    remote = _Layout(portable, layout.header, layout.id_at, layout.features)
    step = chunk_rows(len(layout.features), DTYPE)
    groups: list[list[tuple[int, int, int]]] = []
    sizes: list[int] = []
    ids, line = [], 1
    with open_input(table.path) as file, progress("Checking features", size, "B") as bar:
        while block := file.read(BLOCK_BYTES) + file.readline():
            values, names, n_lines = _parse_block(layout, block, line)
            if not sizes or sizes[-1] + len(values) > step:
                groups.append([])
                sizes.append(0)
            groups[-1].append((file.tell() - len(block), file.tell(), line))
            sizes[-1] += len(values)
            ids.append(names)
            line += n_lines
            bar.update(len(block))
    _, n_columns = check_array(table.path, (sum(sizes), len(layout.features)), DTYPE)
    chunks = [
        (n, partial(_read_blocks, remote, g)) for n, g in zip(sizes, groups, strict=True) if n
    ]
    return ChunkedFile(chunks, n_columns, DTYPE, _gather_ids(layout, ids))


def _read_blocks(layout: _Layout, blocks: list[tuple[int, int, int]]) -> np.ndarray:
    fs, inner = filesystem(layout.table.path)
    return np.concatenate(
        [_parse_block(layout, fs.cat_file(inner, start=a, end=b), line)[0] for a, b, line in blocks]
    )


def _parse_block(layout: _Layout, block: bytes, line: int) -> tuple[np.ndarray, pd.Series, int]:
    table = layout.table
    assert isinstance(table, TextTable)
    with reading(f"{table.path}, counting from line {line}"):
        frame = table.parse(io.BytesIO(block), dtype="string[pyarrow]")
    frame.index += line
    return *layout.split(table.select(frame, layout.header, layout.columns)), len(frame)


def _gather_ids(layout: _Layout, parts: list[pd.Series]) -> np.ndarray | None:
    return None if layout.id_at is None else to_numpy(pd.concat(parts))
