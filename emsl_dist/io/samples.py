"""Which rows of a table are samples, and which column names them."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.numbers import LIKE_A_NUMBER
from emsl_dist.io.tables import ROW_NUMBERS, TOTAL_NAMES, Header, NamedTable, Table, TextTable
from emsl_dist.io.tables.grids import Grid, GridTable
from emsl_dist.io.tables.quoting import is_key

Ids = Literal["row numbers", "others"]
_MAX_NOTES = 20
_KEY_NAME = r"(?i:(^|[\W_])(id|key|index|idx|nr|no\.?)$|^id[\W_]|^#$|#$)|[a-z](Id|ID)$"


@dataclass(frozen=True)
class Layout:
    """Where a table's samples are. Without `id_at` they go by row number."""

    table: Table
    header: Header
    id_at: int | None
    text_at: Sequence[int] = ()

    def frames(self, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """Yield these columns of the samples.

        Which rows are samples does not depend on the columns.
        """
        if isinstance(self.table, NamedTable):
            return self.table.samples(self.header, columns)
        return (grid.frame(columns) for grid in self._grids() if len(grid))

    @property
    def _used(self) -> list[int]:
        """The columns whose cells make a row count."""
        if any(self.header.names):
            return self.header.named([] if self.id_at is None else [self.id_at])
        return np.flatnonzero((self.table.head != "").any()).tolist()

    def _grids(self) -> Iterator[Grid]:
        """Yield the samples' rows, leaving out notes and blank rows at the end of the table."""
        assert isinstance(self.table, GridTable)
        used, waiting, previous = self._used, list[Grid](), None
        for grid in self.table.body(self.header, used, are_numbered=True):
            is_filled = grid.is_filled(used)
            if self.id_at is not None:
                grid, is_filled = grid[is_filled], is_filled[is_filled]
            elif len(used) > 1:  # a row of empty cells keeps its number, but a blank line has none
                is_row = is_filled | (grid.lengths > 1)
                grid, is_filled = grid[is_row], is_filled[is_row]
            elif isinstance(self.table, TextTable):
                is_filled |= grid.lengths > 0  # an empty text is written as ""
            if previous is None and is_filled.any():
                previous = grid.row(int(is_filled.argmax()))
            last_rows = np.flatnonzero(is_filled)[::-1][: _MAX_NOTES + 1]
            samples = (at for at in last_rows if not self._is_note(grid.row(at), previous or []))
            end = next(samples, last_rows[-1] if len(last_rows) > _MAX_NOTES else -1) + 1
            if end:
                yield from map(self._checked, [*waiting, grid[:end]])
                waiting = []
            waiting.append(grid[end:])
        for grid in waiting:
            for at in np.flatnonzero(grid.is_filled(used)).tolist():
                name = next(filter(None, grid.row(at)))[:60]
                place = self.table.place(grid.lines[at])
                warnings.warn(f"{place}: left out the last row, named {name!r}.", stacklevel=2)

    def _is_note(self, cells: list[str], first_sample: list[str]) -> bool:
        """Return whether a row at the end of the table holds totals or a remark."""
        filled = {at: cell for at, cell in enumerate(cells) if cell}
        if not filled or len(self._used) < 2 or cells == ["```"]:
            return cells == ["```"]
        at, name = next(iter(filled.items()))
        if name.casefold() in TOTAL_NAMES:
            are_sums = [re.match(LIKE_A_NUMBER, cell) for cell in list(filled.values())[1:]]
            return all(are_sums) and (bool(are_sums) or at not in self.text_at)
        if len(filled) > 1 or at != self._used[0] or at in self.text_at or cells == first_sample:
            return False
        if at == self.id_at or self.text_at:  # a sample may have nothing but its name
            has_spaces = " " in "".join(first_sample[at : at + 1])
            return not re.fullmatch(r"\W*\w.*" if has_spaces else r"[^\s\w]*\w\S*", name)
        return not re.match(LIKE_A_NUMBER, name)

    def _checked(self, grid: Grid) -> Grid:
        """Return the grid, or refuse the blank and short rows that an unquoted line end makes."""
        if not isinstance(self.table, TextTable):
            return grid
        width = self.table.usual_length(self.header)
        # A program that quotes every text writes a missing one as a blank line.
        if not grid.lengths.all() and not self.table.quotes_all_text:
            raise InputError(
                f"{self.table.place(grid.lines[grid.lengths.argmin()])}: a blank line may or may "
                'not be a sample, and the samples go by row number. Remove it, or write "" there.'
            )
        for at in np.flatnonzero(grid.lengths < width).tolist() if width > 1 else ():
            # A row may be typed without its last, empty cells. Its id shows that it is a row.
            if self.id_at != 0 or not _is_like(grid.row(at)[0], self._first_id):
                raise InputError(
                    f"{self.table.place(grid.lines[at])}: has {grid.lengths[at]} of {width} "
                    "cells. If a cell goes on over several lines, put quotes around it; else add "
                    f"a {self.table.delimiter!r} for each empty cell."
                )
        return grid

    @property
    def _first_id(self) -> str:
        return next(
            (row.names[0] for row in self.table.headers() if row.line > self.header.line), ""
        )


def wants_row_numbers(header: Header, id_column: str | None) -> bool:
    return id_column == ROW_NUMBERS and header.find(ROW_NUMBERS) is None


def is_key_name(name: str) -> bool:
    return bool(re.search(_KEY_NAME, name))


def may_hold_ids(name: str, first_values: Any, is_first: bool = False) -> Ids | None:
    """Return what kind of ids a column of whole numbers may hold, as `Ticket ID` does, or None.

    The kind is "row numbers" if the column only repeats them, and otherwise "others". Labels that
    use other ids would also fit row numbers, and so land on the wrong rows. A table's first column
    may hold ids under any name, if it counts from 1.
    """
    is_named = is_key_name(name)
    if not is_named and not (is_first and name):
        return None
    given = pd.Series(first_values).astype("string[pyarrow]").str.removesuffix(".0").fillna("")
    cells = given[given.str.isdecimal()]  # not the totals and notes below a short table
    if len(cells) <= max(1, len(given) // 2) or not cells.is_unique:
        return None
    steps = {int(cell) - row for row, cell in enumerate(cells) if len(cell) < 100}
    if is_named:
        return "row numbers" if steps == {0} else "others"
    return "others" if steps == {1} and len(cells) >= 20 else None


def ids_in_doubt(path: PathLike, name: str, option: str) -> InputError:
    return InputError(
        f"{path}: no column is named id, and labels may name the samples by {name!r} or by row "
        f"number. Pass {option} {name!r}, or {option} {ROW_NUMBERS} for row numbers from 0."
    )


def _is_like(cell: str, known_id: str) -> bool:
    """Return whether a cell looks like an id of the same kind."""
    return is_key(cell) or (bool(cell) and " " not in cell and "." in cell[:-1] and "." in known_id)
