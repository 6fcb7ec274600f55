"""Convert a table's text to numbers, or name the first cell that is not a number."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.cells import all_cells
from emsl_dist.io.tables import Header, Table

NUMBER = (
    r"(?i)^[+\-−]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+\-]?[0-9]+)?|nan|inf|infinity|true|false)$"
)
_MARKS = ".,'’ \u00a0\u202f"
# With signs of currency or per cent, thousands separators, or an accountant's minus.
LIKE_A_NUMBER = rf"^[+\-−(]?[$€£¥]? ?[0-9][0-9{_MARKS}]*[%)\-$€£]?$"
_GROUPED = rf"^[+\-−]?[0-9]{{1,3}}([{_MARKS}][0-9]{{3}})+([.,][0-9]+)?$"
MISSING = r"(?i)^(|nan|na|n/a|#n/a|<na>|null|none|\?|-|\.)$"
_MAY_BE_THOUSANDS = r"^[+\-−]?[1-9][0-9]{0,2},[0-9]{3}$"


def to_numbers(
    table: Table,
    header: Header,
    frame: pd.DataFrame,
    if_missing: str | None = "Fill it in, or remove the row.",
) -> np.ndarray:
    """Return the cells as finite float64 values. Commas are decimal marks, unless that is in doubt.

    A missing value is refused with the advice `if_missing`. If that is None, it becomes NaN.
    """
    if frame.empty:
        return np.empty(frame.shape)
    cells = all_cells(frame)

    def refuse(wrong: pa.ChunkedArray | np.ndarray, problem: str) -> InputError:
        row, at = np.argwhere(np.asarray(wrong).reshape(frame.shape, order="F"))[0]
        column, cell = frame.columns[at], frame.iat[row, at]
        name = repr(header.names[column]) if header.names[column] else column + 1
        shown = repr(cell[:60]) if cell else "an empty cell"
        return InputError(f"{table.place(frame.index[row])}, column {name}: {shown} {problem}")

    try:
        values = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        cells = pc.if_else(pc.match_substring_regex(cells, MISSING), "nan", cells)
        is_text = pc.invert(pc.match_substring_regex(cells, NUMBER))
        if pc.any(is_text).as_py():
            is_grouped = pc.and_(is_text, pc.match_substring_regex(cells, _GROUPED))
            if pc.any(is_grouped).as_py():
                problem = "has a thousands separator. Save the numbers without one."
                raise refuse(is_grouped, problem) from None
            raise refuse(is_text, "is not a plain number. Correct it, or remove the row.") from None
        has_comma = pc.match_substring(cells, ",")
        if pc.any(has_comma).as_py() and _commas_are_in_doubt(table, cells, has_comma):
            problem = (
                "has a comma, and it is in doubt which of the table's commas and points are "
                "thousands separators. Save the numbers without those, and with one decimal mark."
            )
            raise refuse(has_comma, problem) from None
        values = parse_numbers(pc.utf8_lower(cells))
    if np.isinf(values).any():
        raise refuse(np.isinf(values), "is not finite. Correct it, or remove the row.")
    if if_missing is not None and np.isnan(values).any():
        raise refuse(np.isnan(values), f"is a missing value. {if_missing}")
    return np.ascontiguousarray(values.reshape(frame.shape, order="F"))


def parse_numbers(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return the float64 values of lower-case cells that match `NUMBER`, with NaN for null."""
    for written, plain in {",": ".", "−": "-", "true": "1", "false": "0"}.items():
        cells = pc.replace_substring(cells, written, plain)
    return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _commas_are_in_doubt(table: Table, cells: pa.ChunkedArray, has_comma: pa.ChunkedArray) -> bool:
    if pc.any(pc.match_substring(cells, ".")).as_py():
        return True
    all_may_group = pc.all(pc.match_substring_regex(cells.filter(has_comma), _MAY_BE_THOUSANDS))
    return all_may_group.as_py() and getattr(table, "delimiter", None) != ";"
