"""Lists and objects in a cell of labels, as JSON, Python, NumPy, R and PostgreSQL print them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from emsl_dist.errors import InputError
from emsl_dist.io.cells import value_text
from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import EMPTY_LIST, MARKS, SEPARATOR, marked_cell

KEEP_WHOLE = f"--label-separator '{SEPARATOR}'"

_LIST = re.compile(
    r"""(?sx) (?:array|tensor)\(\[(.*)\](?:,\s*\w+=.*)?\) | \[(.*)\] | \{(.*)\}
    | (?:c|list|set)\((.*)\) | \((\s*|['"].*|.*,.*)\) | character\(0()\)"""
)
_SURELY_A_LIST = re.compile(r"""(\w*[\[({])+\s*(['"\])}]|np\.)|character\(0""")
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,;|\s][^,;|]*""")
_SCALAR = re.compile(r"np\.\w+\(('[^']*'|[^()]*)\)")
_NUMBERS = re.compile(r"(?i)((-?[\d.]+|true|false|nan)([\s,;|]+|$))+")
_WORD_MARKS = ("x", "y", "n", "u", "t", "f", "yes", "no")  # in a list, these are classes
_NAME_KEYS = ("label", "labels", "choices", "classifications", "class", "name", "tags", "value")
_HARMLESS_KEYS = re.compile(r"_.*|(\w+_)?id|url|color|default|description")


def respell_lists(cells: list[str], source: str) -> tuple[list[str], list[str] | None] | None:
    """Return the cells as `A|B` with the findings' names, or None if the cells are not lists.

    A cell may be a list, an object, or a row of ones and zeros. In such a row the findings are
    named by position. For the other two kinds, the names are None.
    """
    lists = [_items(cell, source) for cell in cells]
    if not all(items is not None for items in lists):
        pairs = zip(cells, lists, strict=True)
        lists = [items if _SURELY_A_LIST.match(cell) else None for cell, items in pairs]
    rows = [
        re.split(r"[\s,;|]+", cell) if items is None else items
        for cell, items in zip(cells, lists, strict=True)
    ]
    is_bracketed = any(items is not None for items in lists)
    widths = set(map(len, rows))
    if len(widths) == 1 and min(widths) >= (2 if is_bracketed else 3):
        keys = [[class_key(item) for item in row] for row in rows]
        if all(key in MARKS and key not in _WORD_MARKS for row in keys for key in row):
            names = [str(position) for position in range(min(widths))]
            return [marked_cell(names, [MARKS[key] for key in row]) for row in keys], names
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


def _items(cell: str, source: str) -> list[str] | None:
    match = _LIST.fullmatch(cell)
    if not match:
        return None
    inner = _SCALAR.sub(r"\1", match[match.lastindex or 0]).strip()
    value = _parsed(cell)
    names = None if value is None else _names(value)
    if names is not None:
        return names
    outside_quotes = re.sub(r"""'[^']*'|"[^"]*\"""", "", inner)
    is_nested = re.match(r"[\[({]", inner) or (cell[0] == "{" and re.search("[:=]", outside_quotes))
    if value is not None or is_nested:
        raise InputError(
            f"{source}: {cell[:80]!r} holds more than labels. Give only the classes' names, "
            f"joined by '{SEPARATOR}'. If it is the name of one class, pass {KEEP_WHOLE}."
        )
    if _NUMBERS.fullmatch(inner):
        return re.findall(r"[^\s,;|]+", inner)
    return [_unquoted(item.strip()) for item in _ITEM.findall(inner)]


def _parsed(cell: str) -> list[Any] | dict[Any, Any] | None:
    # Python would join the names of NumPy's ['A' 'B'] into one, so it reads only objects.
    for parse in [json.loads, ast.literal_eval] if "{" in cell and ":" in cell else [json.loads]:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            value = parse(cell)  # type: ignore[operator]
            return value if isinstance(value, list | dict) else None
    return None


def _names(value: Any) -> list[str] | None:
    """Return the classes that a value names, or None if it holds more, such as scores or spans."""
    if isinstance(value, list):
        parts = [None if isinstance(item, list) else _names(item) for item in value]
        return None if None in parts else [name for part in parts for name in part or ()]
    if not isinstance(value, dict):
        return [value_text(value).strip()]
    filled = {str(key): item for key, item in value.items() if item not in (None, "", [], {})}
    telling = [key for key in filled if not _HARMLESS_KEYS.fullmatch(key)]
    if len(telling) == 1 and telling[0].lower() in _NAME_KEYS:
        return _names(filled[telling[0]])
    if not telling and any(str(key).lower() in _NAME_KEYS for key in value):
        return []
    marks = {str(key): MARKS.get(class_key(value_text(item))) for key, item in value.items()}
    if None in marks.values() or "label" in marks:
        return None
    return [marked_cell([*marks], [*marks.values()])]  # type: ignore[list-item]


def _unquoted(item: str) -> str:
    if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
        return re.sub(r"\\(.)", r"\1", item[1:-1]).strip()
    return item
