"""How a table of labels writes its rows, so that a new one is like the others."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from emsl_dist.annotate.files.reader import Reader
from emsl_dist.errors import InputError
from emsl_dist.io.findings import SEPARATOR
from emsl_dist.io.ids import IMAGE_SUFFIX
from emsl_dist.io.separators import find_separator
from emsl_dist.io.tables import GROUP_NAMES, Header

_EXAMPLES = 1000
_FIRST_NUMBER = re.compile(r"(?:.*/)?\D*0*(\d+)")


class RowForm:
    """A table's habits, as its `lines` of cells show them. `rows` has each line's row, or -1."""

    def __init__(
        self,
        reader: Reader,
        header: Header,
        id_at: int,
        label_at: int,
        lines: Sequence[list[str]],
        rows: Sequence[int],
    ) -> None:
        self._reader, self._id_at, self._width = reader, id_at, max(len(header.names), 2)
        options = reader.options
        self._separator = options.separator or SEPARATOR
        if reader.multilabel and not options.separator:
            cells = {line[label_at] for line in lines if label_at < len(line)}
            with suppress(InputError):
                self._separator = find_separator(cells, reader.classes, True, "") or SEPARATOR

        examples = [(line, row) for line, row in zip(lines, rows, strict=True) if row >= 0]
        examples = examples[:_EXAMPLES]
        # NIH's table names each picture .png, whatever the files end in.
        suffixes = {line[id_at][len(_stem(line[id_at])) :] for line, _ in examples}
        is_respelled = all(line[id_at] != reader.id_of(row) for line, row in examples)
        self._suffix = suffixes.pop() if is_respelled and len(suffixes) == 1 else None
        # And it takes the patient's number from the name: 00000013_005.png is of patient 13.
        self._group_at = header.find(*filter(None, [options.group_column]), *GROUP_NAMES)
        if self._group_at is not None:
            groups = [(line[id_at], "".join(line[self._group_at :][:1])) for line, _ in examples]
            filled = [(name, group) for name, group in groups if group]
            if not filled or any(_number_in(name) != group for name, group in filled):
                self._group_at = None

    def new_line(self, row: int) -> list[str]:
        """Return the cells of a line for a sample that has none, with an empty label."""
        cells, name = [""] * self._width, self._reader.id_of(row)
        cells[self._id_at] = name if self._suffix is None else _stem(name) + self._suffix
        if self._group_at is not None:
            cells[self._group_at] = _number_in(name)
        return cells

    def needs_mark(self, cells: Iterable[str]) -> bool:
        """Return whether a table of these findings could pass for one of classes."""
        return self._reader.multilabel and not any(SEPARATOR in cell for cell in cells)

    def label(self, cell: str, is_marked: bool) -> str:
        """Return a label as this table writes it. The mark is a `|` at its end."""
        if not self._reader.multilabel:
            return cell
        return cell.replace(SEPARATOR, self._separator) + SEPARATOR * is_marked


def _stem(name: str) -> str:
    return re.sub(IMAGE_SUFFIX, "", name)


def _number_in(name: str) -> str:
    match = _FIRST_NUMBER.match(name)
    return match[1] if match else ""
