"""The first visible sheet of a workbook."""

import itertools
from collections.abc import Iterator

import python_calamine as calamine

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, open_input
from emsl_dist.io.tables.base import HEAD_ROWS, reading
from emsl_dist.io.tables.grids import Grid, GridTable, head_of, to_grids
from emsl_dist.io.tables.header import Header

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_SHEET_CELLS = 50_000_000


class SheetTable(GridTable):
    def __init__(self, path: PathLike) -> None:
        self.path = path
        with reading(path, calamine.CalamineError), open_input(path) as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
            shown = (calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible)
            names = [s.name for s in book.sheets_metadata if (s.typ, s.visible) == shown]
            if not names:
                raise InputError(f"{path}: has no visible sheet. Unhide the one with the table.")
            sheet = book.get_sheet_by_name(names[0])
            if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_SHEET_CELLS:
                raise InputError(
                    f"{path}: more than {MAX_SHEET_CELLS:,} cells. Save it as CSV or Parquet."
                )
            values = sheet.to_python(skip_empty_area=False)
        self.line_word = f"sheet {names[0]!r}, row"

        def rows() -> Iterator[tuple[int, list[str]]]:
            return ((line, list(map(_text, cells))) for line, cells in enumerate(values, start=1))

        self._grids = list(to_grids(rows(), escaped=False))
        filled = (row for row in rows() if any(row[1]))
        self.head = head_of(itertools.islice(filled, HEAD_ROWS), escaped=False)

    def grids(self, header: Header) -> Iterator[Grid]:
        return iter(self._grids)

    def missing_columns(self, what: str, fix: str) -> InputError:
        return super().missing_columns(f"{what} on the first visible sheet", fix)


def _text(value: object) -> str:
    """Return a cell as text. A workbook keeps whole numbers as floats, so .0 is dropped."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e21
    return f"{value:.0f}" if is_whole else str(value)
