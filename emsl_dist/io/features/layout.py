"""Find the header of a text table of features, and which of its columns hold numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.cells import all_cells
from emsl_dist.io.features.columns import Content, Request
from emsl_dist.io.features.vectors import describe_vectors, looks_like_vector
from emsl_dist.io.numbers import LIKE_A_NUMBER, MISSING, NUMBER
from emsl_dist.io.samples import may_hold_ids
from emsl_dist.io.tables import ID_NAMES, TEXT_NAMES, Header, NamedTable, Table
from emsl_dist.io.tables.grids import GridTable


def survey(
    table: Table, request: Request, header: Header | None = None
) -> tuple[Header, dict[int, Content | None], int | None]:
    """Return the header, what each column holds, and the column of a saved index, if any."""
    head, cells = table.head, all_cells(table.head)

    def matches(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(cells, pattern).to_numpy().reshape(head.shape, order="F")

    is_number, is_filled, is_given = matches(NUMBER), matches("."), ~matches(MISSING)
    is_vector = np.zeros(head.shape, bool)
    is_vector.T[~is_number.T] = looks_like_vector(cells.filter(~is_number.ravel(order="F")))
    # Cells such as 1.234,5 or 12% are meant as numbers: they are refused, not left out as text.
    is_date = matches(r"^\d\d?\.\d\d?\.\d{4}$")
    looks_numeric = is_number | is_vector | (matches(LIKE_A_NUMBER) & ~is_date)
    # Titles and the header lie in the first half.
    body = slice(len(head) // 2, None)
    is_numeric = looks_numeric[body].sum(axis=0) * 2 >= np.maximum(is_given[body].sum(axis=0), 1)
    if header is None:
        numeric = np.flatnonzero(is_numeric)
        header = _find_header(table, request, numeric, looks_numeric, is_given)
    last_heading = table.last_heading(header) if isinstance(table, GridTable) else header.line
    below = head.index > last_heading
    is_named = np.array(header.names, object).astype(bool)
    # A column's numbers may all lie in its first rows or, with gaps allowed, further down.
    is_numeric |= (
        is_named
        & (looks_numeric | ~is_given)[below].all(axis=0)
        & (looks_numeric[below].any(axis=0) | request.allow_missing)
    )
    used = np.flatnonzero(is_named if is_named.any() else is_filled[below].any(axis=0)).tolist()
    if is_named.any():
        used = sorted({*used, *np.flatnonzero(is_filled[below, : used[-1]].any(axis=0)).tolist()})
    contents: dict[int, Content | None] = dict.fromkeys(used)
    for at in used:
        if is_numeric[at] and is_vector[below, at].any():
            contents[at] = describe_vectors(pa.array(head.loc[below, at])) or Content()
        elif is_numeric[at]:
            first = head[at].array[below & is_given[:, at]]
            ids = may_hold_ids(header.names[at], first, at == used[0])
            is_doubtful = not len(first) or not is_number[below & is_given[:, at], at].all()
            contents[at] = Content(ids=ids, is_text=True, is_doubtful=is_doubtful)
    if is_named.any():
        return header, contents, table.find_index(header)
    return header, contents, used[0] if used and not is_numeric[used[0]] else None


def _find_header(
    table: Table, request: Request, numeric: np.ndarray, is_value: np.ndarray, is_given: np.ndarray
) -> Header:
    rows = list(table.headers())
    if isinstance(table, NamedTable):
        return rows[0]
    is_value, is_given = is_value[:, numeric], is_given[:, numeric]
    is_data = is_value.sum(axis=1) * 2 > len(numeric)
    first_data = int(np.argmax(is_data)) if is_data.any() else len(rows) - 1
    known = [*filter(None, [request.id_column, request.precedent.id_column]), *ID_NAMES]
    for header in rows[: first_data + 1]:
        if header.find(*known, *TEXT_NAMES) is not None:
            return header
    if not numeric.size:
        return rows[0]
    if _numbers_are_names(table, rows[first_data:], numeric):
        return rows[first_data]
    has_words = (is_given & ~is_value).any(axis=1)
    for at, header in enumerate(rows[:first_data]):
        if has_words[at] and all(
            header.names[column] for column in numeric[1:] if len(numeric) > 1
        ):
            return header
    while first_data and is_value[first_data - 1].any() and not has_words[first_data - 1]:
        first_data -= 1  # a sample with many gaps
    return Header(rows[first_data - 1].line if first_data else 0, table.no_header().names)


def _numbers_are_names(table: Table, rows: list[Header], numeric: np.ndarray) -> bool:
    """Return whether the first row of numbers is a header, such as pandas' 0, 1, 2.

    Years or wavelengths may be a header too, which is refused unless it has a column named id.
    """
    first = [rows[0].names[column] for column in numeric]
    counted = first[1:] if not first[0] else first
    if counted == [str(number) for number in range(len(counted))]:
        below = [row.names[column] for row in rows[1:] for column in numeric[:3]]
        return len(counted) > 2 or not first[0] or not any(map(str.isdecimal, below))
    if len(numeric) > 2 and len(rows) > 2 and _rises(counted):
        others = ([row.names[column] for column in numeric] for row in rows[1:])
        if not any(map(_rises, others)):
            if not rows[0].names[0]:
                return True
            raise InputError(
                f"{table.place(rows[0].line)}: may be the header or the first sample. Give the "
                "table a header whose names are not all numbers, such as id for the ids."
            )
    return False


def _rises(cells: list[str]) -> bool:
    """Return whether numbers rise in even steps, or for longer than they would by chance."""
    try:
        steps = np.diff(np.array(cells, float))
    except ValueError:
        return False
    return bool(len(steps) > 1 and (steps > 0).all() and (len(steps) > 6 or np.ptp(steps) < 1e-9))
