"""Several labels in one cell: the project's own `A|B`, and the other ways to spell a list."""

import ast
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.cells import value_text
from emsl_dist.io.classes import class_key, number_classes
from emsl_dist.limits import MAX_FINDINGS

NO_FINDING = "No Finding"
SEPARATOR = "|"
UNKNOWN_MARK = "?"
EMPTY_LIST = SEPARATOR
PRESENT, ABSENT, UNCERTAIN, BLANK = 1, 0, -1, -2
MARKS = {
    **dict.fromkeys(["1", "1.", "true", "yes", "y", "x"], PRESENT),
    **dict.fromkeys(["0", "0.", "false", "no", "n"], ABSENT),
    **dict.fromkeys(["-1", "-1.", "?", "u"], UNCERTAIN),
    **dict.fromkeys(["", "nan", "na", "n/a", "null", "none"], BLANK),
}
KEEP_WHOLE = f"--label-separator '{SEPARATOR}'"

# As JSON, Python, NumPy, PyTorch, R and PostgreSQL print a list.
_LIST = re.compile(
    r"""(?sx) (?:array|tensor)\(\[(.*)\](?:,\s*\w+=.*)?\) | \[(.*)\] | \{(.*)\}
    | (?:c|list|set)\((.*)\) | \((\s*|['"].*|.*,.*)\) | character\(0()\)"""
)
_SURELY_A_LIST = re.compile(r"""(\w*[\[({])+\s*(['"\])}]|np\.)|character\(0""")
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,;|\s][^,;|]*""")
_SCALAR = re.compile(r"np\.\w+\(('[^']*'|[^()]*)\)")
_NUMBERS = re.compile(r"(?i)((-?[\d.]+|true|false|nan)([\s,;|]+|$))+")


def is_no_finding(name: str) -> bool:
    return class_key(name) == class_key(NO_FINDING)


def encode_findings(
    cells: list[str], source: str, case_sensitive: bool
) -> tuple[list[str], np.ndarray]:
    """The findings, and for each `A|B` a row of 1 (present), 0 (absent) and -1 (unknown)."""
    findings = [
        [
            (part.removesuffix(UNKNOWN_MARK).rstrip(), -1 if part.endswith(UNKNOWN_MARK) else 1)
            for part in map(str.strip, cell.split(SEPARATOR))
            if part and not is_no_finding(part)
        ]
        for cell in cells
    ]
    names = dict.fromkeys(name for parts in findings for name, _ in parts if name)
    classes, codes = number_classes(list(names), source, case_sensitive, MAX_FINDINGS)
    values = np.zeros((len(cells), len(classes)), np.int8)
    for row, parts in zip(values, findings, strict=True):
        if ("", -1) in parts:
            row[:] = -1
        for name, value in sorted(parts, key=lambda part: part[1]):
            if name:
                row[codes[name]] = value
    return classes, values


def marked_cell(names: list[str], marks: list[int]) -> str:
    """The cell that says of each finding what its mark does."""
    pairs = zip(names, marks, strict=True)
    parts = [name + UNKNOWN_MARK * (mark < 0) for name, mark in pairs if mark != ABSENT]
    return SEPARATOR.join(parts) or NO_FINDING


def respell_lists(cells: list[str], source: str) -> tuple[list[str], list[str] | None] | None:
    """Different cells as `A|B`, if they are lists in brackets or rows of ones and zeros.

    The latter name their findings by position, and these names come second.
    """
    lists = [_items(cell) for cell in cells]
    if not all(items is not None for items in lists):
        pairs = zip(cells, lists, strict=True)
        lists = [items if _SURELY_A_LIST.match(cell) else None for cell, items in pairs]
    rows = [
        re.split(r"[\s,;|]+", cell) if items is None else items
        for cell, items in zip(cells, lists, strict=True)
    ]
    is_bracketed = any(items is not None for items in lists)
    widths = set(map(len, rows))
    if len(widths) == 1 and (width := widths.pop()) >= (2 if is_bracketed else 3):
        marks = [[MARKS.get(class_key(item)) for item in row] for row in rows]
        if all(None not in row for row in marks) and not _has_letters(rows):
            names = [str(position) for position in range(width)]
            return [marked_cell(names, row) for row in marks], names  # type: ignore[arg-type]
    if not is_bracketed:
        return None
    for cell, items in zip(cells, lists, strict=True):
        if any(re.fullmatch(r"0?\.\d*[1-9]\d*", item) for item in items or ()):
            raise InputError(
                f"{source}: {cell[:60]!r} holds scores, and not labels. Give each finding as 1 or "
                f"0. If it is the name of a class, pass {KEEP_WHOLE}."
            )
    return [
        cell if items is None else SEPARATOR.join(filter(None, items)) or EMPTY_LIST
        for cell, items in zip(cells, lists, strict=True)
    ], None


def find_separator(cells: list[str], source: str, multilabel: bool | None) -> str | None:
    """What joins the labels in some different cells, if that is clear. A doubt gets a warning.

    A class's own name may hold a comma, so the sign of a list is that its parts recur.
    """
    if multilabel is False or any(SEPARATOR in cell for cell in cells):
        return None
    for mark in ";,+&/ ":
        example, is_list = _signs_of_lists(cells, mark, bool(multilabel))
        if is_list:
            warnings.warn(
                f"{source}: {example!r} is read as several labels. Pass "
                f"--label-separator {mark!r} to confirm that, or {KEEP_WHOLE} to keep it whole.",
                stacklevel=5,
            )
            return mark
        if example:
            warnings.warn(
                f"{source}: {example!r} is read as one label. If it lists several, pass "
                f"--label-separator {mark!r}; if not, {KEEP_WHOLE} ends this warning.",
                stacklevel=5,
            )
            return None
    return None


def _signs_of_lists(cells: list[str], mark: str, multilabel: bool) -> tuple[str | None, bool]:
    """A cell that may be a list joined by `mark`, and whether it is clear that it is one."""
    if not any(mark in cell for cell in cells):
        return None, False
    split = {cell: [class_key(part) for part in cell.split(mark) if part.strip()] for cell in cells}
    joined = {cell: parts for cell, parts in split.items() if len(set(parts)) > 1}
    known = set(map(frozenset, split.values()))
    places: dict[str, list[int]] = {}
    for parts in split.values():
        for place, part in enumerate(parts):
            places.setdefault(part, []).append(place)

    def most(sign: Callable[[list[str]], bool]) -> bool:
        return sum(map(sign, joined.values())) * 2 > len(joined)

    def is_of_labels(parts: list[str]) -> bool:
        return all(frozenset([part]) in known for part in parts)

    def moves(parts: list[str]) -> bool:
        return any(len(set(places[part])) > 1 for part in parts)

    def extends(parts: list[str]) -> bool:
        return any(frozenset(parts) - {part} in known for part in parts)

    recurring = [cell for cell, parts in joined.items() if any(len(places[p]) > 1 for p in parts)]
    first = next(iter(recurring or joined), None)
    are_numbers = all(part.isdecimal() for part in places)
    if mark in ";, " and are_numbers and (mark != "," or max(map(len, split.values())) > 2):
        # Groups of three digits are thousands, and a comma between two numbers is a decimal one.
        is_list = not most(lambda parts: all(len(part) == 3 for part in parts[1:]))
        return first if is_list else None, is_list and first is not None
    if mark in ";,":
        is_sure = multilabel and (mark == ";" or bool(recurring))
        is_list = is_sure or most(moves) or any(map(is_of_labels, joined.values()))
        return first if is_list or recurring or multilabel else None, is_list and first is not None
    is_list = multilabel and mark == " " and most(is_of_labels)
    is_likely = most(is_of_labels) or (
        most(moves) and (multilabel or any(map(extends, joined.values())))
    )
    return first if is_likely else None, is_list


def _has_letters(rows: list[list[str]]) -> bool:
    """In a list, x and y are classes and no marks."""
    return any(item.lower() in ("x", "y", "n", "u", "yes", "no") for row in rows for item in row)


def _items(cell: str) -> list[str] | None:
    if not (match := _LIST.fullmatch(cell)):
        return None
    for parse in json.loads, ast.literal_eval if ":" in cell else json.loads:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            value = parse(cell)
            if isinstance(value, list):
                return [value_text(item).strip() for item in value]
            if isinstance(value, dict):
                marks = {str(k): MARKS.get(class_key(value_text(v))) for k, v in value.items()}
                if None in marks.values():
                    return None
                return [marked_cell([*marks], [*marks.values()])]  # type: ignore[list-item]
    inner = _SCALAR.sub(r"\1", match[match.lastindex or 0]).strip()
    if _NUMBERS.fullmatch(inner):
        return re.findall(r"[^\s,;|]+", inner)
    return [_unquoted(item.strip()) for item in _ITEM.findall(inner)]


def _unquoted(item: str) -> str:
    if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
        return re.sub(r"\\(.)", r"\1", item[1:-1]).strip()
    return item
