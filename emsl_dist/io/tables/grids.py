"""Tables whose header is a row like any other: delimited text and sheets."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.cells import tidy
from emsl_dist.io.tables.base import FRAME_BYTES, FRAME_CELLS, FRAME_ROWS, Table
from emsl_dist.io.tables.header import Header, name_key


@dataclass(frozen=True)
class Grid:
    """Some rows of tidy cells. Row i has `lengths[i]` of the `cells`, from `starts[i]` on."""

    lines: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    cells: pa.Array

    @classmethod
    def of(cls, lines: Any, lengths: Any, cells: list[str] | pa.Array, escaped: bool) -> "Grid":
        sizes = np.array(lengths, np.int64)
        text = tidy(pa.array(cells, pa.large_string()), escaped)
        return cls(np.array(lines, np.int64), np.cumsum(sizes) - sizes, sizes, text)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: np.ndarray | slice) -> "Grid":
        return Grid(self.lines[rows], self.starts[rows], self.lengths[rows], self.cells)

    def row(self, at: int) -> list[str]:
        return self.cells.slice(self.starts[at], self.lengths[at]).to_pylist()

    def take(self, columns: Sequence[int]) -> pa.Array:
        """Return the cells of these columns, column after column. A short row gets empty cells."""
        wanted = np.array(columns, np.int64)[:, None]
        places = pa.array((self.starts + wanted).ravel(), mask=(wanted >= self.lengths).ravel())
        return self.cells.take(places).fill_null("")

    def frame(self, columns: Sequence[int]) -> pd.DataFrame:
        cells = self.take(columns)
        parts = {
            column: pd.arrays.ArrowStringArray(cells.slice(at * len(self), len(self)))
            for at, column in enumerate(columns)
        }
        return pd.DataFrame(parts, index=self.lines, copy=False)

    def is_filled(self, columns: Sequence[int]) -> np.ndarray:
        """Return whether each row has something in any of these columns."""
        wanted = np.array(columns, np.int64)[:, None]
        filled = self._filled[np.where(wanted < self.lengths, self.starts + wanted, -1)]
        return np.asarray(filled.any(axis=0))

    def reaches(self, column: int) -> np.ndarray:
        """Return whether each row has something in this column or after it."""
        if not (self.lengths > column).any():
            return np.zeros(len(self), bool)
        counts = np.append(0, np.cumsum(self._filled))
        ends = self.starts + self.lengths
        return counts[ends] > counts[np.minimum(self.starts + column, ends)]

    @cached_property
    def _filled(self) -> np.ndarray:
        return np.append(pc.binary_length(self.cells).to_numpy() > 0, False)


def to_grids(rows: Iterable[tuple[int, list[str]]], escaped: bool = True) -> Iterator[Grid]:
    """Yield numbered rows as one or more grids of a bounded size."""
    lines, lengths, cells, n_bytes = list[int](), list[int](), list[str](), 0
    for line, row in rows:
        if len(lines) >= FRAME_ROWS or len(cells) >= FRAME_CELLS or n_bytes >= FRAME_BYTES:
            grid = Grid.of(lines, lengths, cells, escaped)
            lines, lengths, cells, n_bytes = [], [], [], 0
            yield grid
        lines.append(line)
        lengths.append(len(row))
        cells += row
        n_bytes += len("".join(row))
    yield Grid.of(lines, lengths, cells, escaped)


def head_of(rows: Iterable[tuple[int, list[str]]], escaped: bool = True) -> pd.DataFrame:
    """Return a table's first rows as a frame, without the blank ones."""
    numbered = dict(rows)
    cells = list(itertools.chain.from_iterable(numbered.values()))
    grid = Grid.of(list(numbered), list(map(len, numbered.values())), cells, escaped)
    return grid[grid.reaches(0)].frame(range(grid.lengths.max(initial=0)))


class GridTable(Table):
    """A table in which the header must be found among the rows. Subclasses yield `grids`."""

    def grids(self, header: Header) -> Iterator[Grid]:
        """Yield all rows, including the header and any above it."""
        raise NotImplementedError

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        for grid in self.body(header, columns):
            yield grid[grid.is_filled(columns)].frame(columns)

    def body(
        self, header: Header, columns: Sequence[int], are_numbered: bool = False
    ) -> Iterator[Grid]:
        """Yield the rows below the header, without further rows of headings.

        If rows `are_numbered`, one that may or may not be a heading is refused.
        """
        last_heading, named = self.last_heading(header), header.named()
        for grid in self.grids(header):
            grid = grid[grid.lines > last_heading]
            repeats = self._repeated_headers(grid, header) if named else []
            if repeats:
                if are_numbered and len(named) == 1:
                    raise InputError(
                        f"{self.place(grid.lines[repeats[0]])}: may be a sample or the header "
                        "again. Remove that line, or rename the column."
                    )
                grid = grid[np.delete(np.arange(len(grid)), repeats)]
            self.check_width(grid, header, columns)
            yield grid

    def _repeated_headers(self, grid: Grid, header: Header) -> list[int]:
        """Return the rows that repeat the header, as in files that were joined end to end."""
        named, repeats = header.named(), []
        names = [header.names[column].lower() for column in named]
        is_name = pc.is_in(pc.utf8_lower(grid.take(named[:1])), pa.array(names))
        for at in np.flatnonzero(is_name).tolist():
            cells = [cell.lower() for cell in grid[at : at + 1].take(named).tolist()]
            if cells == names:
                repeats.append(at)
            elif sorted(cells) == sorted(names):
                raise InputError(
                    f"{self.place(grid.lines[at])}: the header again, in another order. Put the "
                    "columns below it in the same order as those above."
                )
        return repeats

    def check_width(self, grid: Grid, header: Header, columns: Sequence[int]) -> None:
        """Refuse rows that do not fit the header."""

    def last_heading(self, header: Header) -> int:
        """Return the header's last line.

        A survey's export has further rows of headings, which spell the names out or give its own
        ids.
        """
        last = header.line
        if any(header.names):
            below = (row for row in self.headers() if row.line > header.line)
            for row in itertools.islice(below, 2):
                spells_out = any(
                    cell.count(" ") > name.count(" ") and name_key(cell) == name_key(name)
                    for name, cell in zip(header.names, row.names, strict=False)
                    if name
                )
                if spells_out or any(cell.startswith('{"ImportId":') for cell in row.names):
                    last = row.line
        return last
