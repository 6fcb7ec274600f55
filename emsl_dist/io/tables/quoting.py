"""Split lines into cells, in each of the ways in which programs protect a delimiter in a cell."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

QUOTINGS: dict[str, dict[str, Any]] = {
    "standard": {},
    "backslash": {"escapechar": "\\"},  # Spark, and MySQL with ENCLOSED BY
    "none": {"quoting": csv.QUOTE_NONE},
    "database": {"quoting": csv.QUOTE_NONE, "escapechar": "\\"},  # PostgreSQL's and MySQL's dumps
}
MAX_CELL_LENGTH = 16 * 2**20
# The csv module ends a row at any carriage return, so a noncharacter stands in for one.
_RETURN = "\ufdd0"
_CONTROLS = {"n": "\\\n", "t": "\\\t", "r": _RETURN}

Record = tuple[int, list[str] | None]


def split_records(
    lines: Iterable[str], delimiter: str, quoting: str, wary: bool = True, n_lines: float = math.inf
) -> Iterator[Record]:
    """Yield each row's first line number, from 1, and its cells.

    The cells are None if the row's quotation marks do not pair up or, if `wary`, if a quoted cell
    seems to have swallowed whole rows. Rows that start after `n_lines` are not read.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    dialect = {"delimiter": delimiter, "skipinitialspace": True, **QUOTINGS[quoting]}
    has_escapes = "escapechar" in dialect
    sign = re.escape(delimiter)
    padding = re.compile(rf'(?<=[^"\\\s{sign}]") +(?=[{sign}\r\n])')  # after a closing quote
    held: list[str] = []
    has_return = False

    def prepared() -> Iterator[str]:
        nonlocal has_return
        for line in lines:
            if has_escapes and "\\" in line:
                line, has_return = _known_escapes(line, delimiter, quoting), True
            if "\r" in line and "\r" in (body := line.rstrip("\r\n")):
                line, has_return = body.replace("\r", _RETURN) + line[len(body) :], True
            if '" ' in line:
                line = padding.sub("", line)
            held.append(line)
            yield line

    reader = csv.reader(prepared(), strict=True, **dialect)
    cells: list[str] | None
    first_line = 1
    while first_line <= n_lines:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            # Something follows a closing quotation mark. Within one line, no row is in doubt.
            is_paired = len(held) == 1 and held[0].count('"') % 2 == 0 and '"' in held[0]
            cells = next(csv.reader(held, **dialect)) if is_paired else None
        if wary and len(held) > 1 and cells and _are_rows(held, delimiter, len(cells)):
            cells = None
        if has_return and cells:
            cells, has_return = [cell.replace(_RETURN, "\r") for cell in cells], False
        yield first_line, cells
        first_line += len(held)
        held.clear()


def split_plain(lines: list[str], delimiter: str, quoting: str) -> pa.Array | None:
    """Return the cells of each line by a fast path, or None if any quote or escape matters."""
    if delimiter == " ":
        return None
    text = pc.ascii_rtrim(pa.array(lines, pa.large_string()), "\r\n")
    sign = f"\\x{{{ord(delimiter):x}}}"
    plain = rf'[^"\\\r{sign}]*'
    cell = plain if "quoting" in QUOTINGS[quoting] else f'(?:"{plain}"|{plain})'
    if not pc.all(pc.match_substring_regex(text, f"^{cell}(?:{sign}{cell})*$")).as_py():
        return None
    text = pc.if_else(pc.equal(text, ""), None, text)
    return pc.split_pattern(pc.replace_substring(text, '"', ""), delimiter)


def find_quoting(sample: str, delimiter: str, newline: str, is_cut: bool) -> str:
    """Return the quoting under which the fewest rows are broken. A tie goes to the likeliest.

    If the sample `is_cut` short, its last row does not count.
    """
    if '"' not in sample and "\\" not in sample:
        return "standard"
    plain, escaped = ["standard"], ["backslash"] if "\\" in sample else []
    # Programs double or escape a quotation mark within a cell, so a bare one was typed.
    is_typed = delimiter == "\t" and re.search(r'[^"\\\s]"[^"\t\r\n]', sample)
    if delimiter == "\t":
        plain = ["none", "standard"] if is_typed else ["standard", "none"]
        escaped = ["backslash", "database"] if escaped else []
    if not is_typed and re.search(r'\\"[^",;|\t\r\n]', sample):
        likely = escaped + plain
    elif re.search(r"\\N[\t\n]", sample) and "database" in escaped:
        likely = escaped[::-1] + plain
    else:
        likely = plain + escaped
    n_broken = {}
    for quoting in likely:
        records = split_records(io.StringIO(sample, newline), delimiter, quoting)
        lengths = [cells and len(cells) for _, cells in records if cells != []]
        widths = Counter(lengths[:-1] if is_cut else lengths)
        usual = max((count for width, count in widths.items() if width), default=0)
        n_broken[quoting] = widths.total() - usual
        if not n_broken[quoting]:
            break
    return min(n_broken, key=n_broken.__getitem__)


def is_key(cell: str) -> bool:
    """Return whether a cell looks like an id, and not like a piece of text."""
    return len(cell) < 200 and bool(re.fullmatch(r"[^\s\d]*\d\S*", cell))


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Return whether each line of one record would be a whole row, but for two quotation marks."""
    rows = [line.rstrip("\r\n").split(delimiter) for line in lines]
    if width < 2 or any(len(row) != width for row in rows) or "".join(lines).count('"') != 2:
        return False
    if delimiter == "\t" and len(rows) > 2 and all(row[0] for row in rows):
        return True
    for keys in zip(*rows, strict=True):  # a column of ids goes on through the cell
        patterns = {re.sub(r"\d+", "0", key) if len(key) < 16 else len(key) for key in keys}
        if all(map(is_key, keys)) and len(patterns) == 1 and len(set(keys)) == len(keys):
            return len(rows) > 2 or min(map(len, keys)) > 1
    return False


def _known_escapes(line: str, delimiter: str, quoting: str) -> str:
    """Return the line with each backslash that escapes nothing doubled, as csv would drop it."""

    def respelled(match: re.Match[str]) -> str:
        if match[1] in f'\\"\r\n{delimiter}':
            return match[0]
        is_control = quoting == "database" and match[1] in _CONTROLS
        return _CONTROLS[match[1]] if is_control else "\\" + match[0]

    return re.sub(r"(?s)\\(.)", respelled, line)
