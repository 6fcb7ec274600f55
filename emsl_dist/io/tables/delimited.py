"""CSV and its relatives, plain or compressed."""

import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

import clevercsv
import numpy as np
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.files import file_name
from emsl_dist.io.tables.base import HEAD_ROWS, reading
from emsl_dist.io.tables.grids import Grid, GridTable, head_of, to_grids
from emsl_dist.io.tables.header import Header
from emsl_dist.io.tables.quoting import Record, find_quoting, split_plain, split_records
from emsl_dist.io.tables.text_file import TableFormat, TextFile
from emsl_dist.limits import MAX_COLUMNS

DELIMITERS = ",;\t"
BLOCK_CHARS = 2 * 2**20
# Room for ids and notes beside the widest features, and for each number's digits.
MAX_CELLS_A_LINE = MAX_COLUMNS + 100
MAX_LINE_LENGTH = 32 * MAX_CELLS_A_LINE
_SPACED_NUMBERS = r"(?i)(\d|nan|na) +[+\-]?(\.?\d\S*|nan|na)\s*$"
# What lies between delimiters: quoted text, a list, a number with a decimal comma, or other signs.
_CELL = (
    r'(?m)(?<![^{0}\n ])"(?:[^"]|"")*+("|\Z)|\[[^\[\]\n;\t]*\]'
    r"|(?:(?<=[;\t])|^(?=[^;\t\n]*[;\t][^,;\t\n]*\d,\d))"
    r"[^,;\t\n]*\d,\d+(?=[;\t\r]|$)|[^\[{0}\r\n ]+|[\[ ]"
)
_NO_DELIMITER = "\ufdd1"  # a noncharacter


class TextTable(GridTable):
    """A delimited text file, whose delimiter and quoting are detected in a `sample` of it."""

    def __init__(self, file: TextFile, sample: str, may_be_spaced: bool) -> None:
        self.file, self.path, self.encoding = file, file.path, file.encoding
        given = TableFormat.current()
        lines = list(itertools.islice(io.StringIO(sample, file.newline), HEAD_ROWS))
        self._check_lengths(lines)
        # numpy.savetxt separates numbers by spaces.
        is_spaced = all(
            re.search(_SPACED_NUMBERS, line[-80:]) for line in lines[1:][-3:-1] or lines
        )
        self.delimiter = self._find_delimiter(lines, given.delimiter) or (
            " " if may_be_spaced and is_spaced else ","
        )
        self.quoting = given.quoting or find_quoting(
            sample, self.delimiter, file.newline, file.is_long
        )
        self.quotes_all_text = sample.startswith('"')
        self._is_wary = given.quoting is None and not self.quotes_all_text
        with file.open() as text:
            records = split_records(text, self.delimiter, self.quoting, wary=self._is_wary)
            rows = {line: cells or [] for line, cells in itertools.islice(records, HEAD_ROWS)}
        if self.delimiter == " " and sample.startswith("# "):  # before numpy.savetxt's header
            del rows[1][0]
        self.head = head_of(rows.items())
        self._lengths = {line: len(cells) for line, cells in rows.items()}

    def grids(self, header: Header) -> Iterator[Grid]:
        return self.grids_from(header, 0, 1)

    def grids_from(
        self, header: Header, offset: int, line: int, n_lines: int | None = None
    ) -> Iterator[Grid]:
        """Yield the rows in `n_lines` from `line` on, which starts at the byte `offset`."""
        # Under a header with no delimiter, commas and semicolons belong to the text, unless a
        # program that quotes every text left them bare.
        is_one_column = self._lengths.get(header.line) == 1 and header.named() == [0]
        is_split = self.quotes_all_text and max(self._lengths.values()) > 1
        delimiter = _NO_DELIMITER if is_one_column and not is_split else self.delimiter
        stop = math.inf if n_lines is None else line + n_lines
        n_chars = BLOCK_CHARS * (8 if len(header.names) > 1000 else 1)
        with self.file.open(offset) as text:
            while line < stop and (block := text.readlines(n_chars)):
                block = block if n_lines is None else block[: int(stop - line)]
                rows = split_plain(block, delimiter, self.quoting)
                if rows is not None:
                    lengths = pc.list_value_length(rows).fill_null(0)
                    yield Grid.of(line + np.arange(len(block)), lengths, rows.flatten(), True)
                    line += len(block)
                    continue
                # The block's last row may go on over further lines.
                n_further = itertools.count()
                further = (more for more, _ in zip(text, n_further, strict=False))
                lines = itertools.chain(block, further)
                records = split_records(lines, delimiter, self.quoting, self._is_wary, len(block))
                yield from to_grids(self._rows(records, line - 1, header))
                line += len(block) + next(n_further)

    def usual_length(self, header: Header) -> int:
        """Return the number of cells in a complete row."""
        lengths = [length for line, length in self._lengths.items() if line > header.line]
        return min(max(lengths, default=0), max(header.named(), default=len(header.names) - 1) + 1)

    def check_width(self, grid: Grid, header: Header, columns: Sequence[int]) -> None:
        width = max(header.named(columns)) + 1 if any(header.names) else len(header.names)
        wrong = np.flatnonzero(grid.reaches(width))
        if wrong.size:
            raise InputError(
                f"{self.place(grid.lines[wrong[0]])}: more cells than there are columns. Put "
                f"quotes around a cell that holds {self.delimiter!r}, and join several labels "
                "with '|'. If the file is written otherwise, pass --delimiter or --quoting."
            )

    def missing_columns(self, what: str, fix: str) -> InputError:
        if any("|" in cell for cell in self.head.iloc[0]):
            fix += " If '|' separates the cells, pass --delimiter '|'."
        return super().missing_columns(what, fix)

    def _rows(
        self, records: Iterable[Record], n_before: int, header: Header
    ) -> Iterator[tuple[int, list[str]]]:
        for number, cells in records:
            line = n_before + number
            if cells is not None:
                yield line, cells
            elif line > header.line:
                raise InputError(
                    f"{self.place(line)}: cannot be read, as a quotation mark opens a cell and "
                    "seems not to close it. Fix that line, or pass --quoting: none if such marks "
                    "are part of the text, backslash if they are escaped, standard if all is well."
                )

    def _check_lengths(self, lines: list[str]) -> None:
        for number, line in enumerate(lines, start=1):
            if len(line) > MAX_LINE_LENGTH or max(map(line.count, DELIMITERS)) > MAX_CELLS_A_LINE:
                raise InputError(
                    f"{self.place(number)}: too long for a table of up to {MAX_COLUMNS:,} "
                    "columns. Give one line for each sample."
                )

    def _find_delimiter(self, lines: list[str], given: str | None) -> str | None:
        if given and any(given in line for line in lines[:1]):
            return given
        if re.search(r"\.tsv(\.\w+)?$", file_name(self.path)) and "\t" in "".join(lines):
            return "\t"
        # The sniffer is shown the table's shape alone: texts and lists mislead it, and slow it.
        marks = DELIMITERS + (given or "")
        n_lines = max(8, 50_000 // max([1, *map(len, lines)]))
        text = "".join(line for line in lines[:n_lines] if line.strip())
        sample = re.sub("x+", "x", re.sub(_CELL.format(re.escape(marks)), "x", text))
        with reading(self.path, clevercsv.Error):
            dialect = clevercsv.Sniffer().sniff(sample, delimiters=list(marks))
        return dialect.delimiter if dialect else None
