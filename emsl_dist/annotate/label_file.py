"""A table of labels that is changed one answer at a time, and otherwise stays as it was saved."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emsl_dist.annotate.answers import Answer, answers_of
from emsl_dist.errors import InputError
from emsl_dist.io.cells import FORMULA_START
from emsl_dist.io.files import atomic_update
from emsl_dist.io.ids import find_rows
from emsl_dist.io.labels import Labels, class_key
from emsl_dist.io.tables import ID_NAMES, LABEL_NAMES, Table, TextTable, open_table

_PLAIN_ID = re.compile(r"[\w./-]+", re.ASCII)


class Reader(NamedTuple):
    """How `emsl propagate` would read a file of this job's labels."""

    read: Callable[[Path], Labels]
    ids: np.ndarray | None
    n_samples: int
    multilabel: bool
    id_column: str | None = None
    label_column: str | None = None
    case_sensitive: bool = False

    def id_of(self, row: int) -> str:
        return str(row if self.ids is None else self.ids[row])

    def key(self, name: str) -> str:
        return class_key(name, self.case_sensitive)


class LabelFile:
    """An answer adds a line in the file's own dialect or, if its sample has a line, changes that
    line's label. Each change replaces the file in one step, so no reader sees half of it.
    """

    _records: list[str]  # the file's text
    _places: dict[int, list[int]]  # each row's records
    _id_at: int
    _label_at: int
    _width: int
    _encoding: str
    _newline: str

    def __init__(self, path: Path, reader: Reader, scratch: Path) -> None:
        self.path, self._reader, self._trial = path, reader, scratch / f"trial{path.suffix}"
        self._confirmed: dict[int, Answer] = {}  # since the page was started
        if path.suffix.lower() not in (".csv", ".tsv", ".txt", ""):
            raise self._unfit("is not a plain CSV file")
        if not path.exists() or not path.stat().st_size:
            names = reader.id_column or "id", reader.label_column or "label"
            self._delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
            self._write((self._delimiter.join(map(_quoted, names)) + "\n").encode())
        if not os.access(path, os.W_OK):
            raise self._unfit("is read-only")
        self._load()

    def refresh(self) -> bool:
        """Read the file again if another program has saved it, and return whether one has."""
        if self._stamp() in (self._last_stamp, None):
            return False
        self._load()
        # A spreadsheet that was opened before an answer was given saves the file without its line.
        for row, answer in list(self._confirmed.items()):
            if not self._places.get(row):
                self.set(row, answer)
        return True

    def set(self, row: int, answer: Answer | None) -> None:
        """When this returns, the answer is on disk. When it raises, nothing has changed."""
        records, places = self._records.copy(), self._places.get(row, [])
        cell = "" if answer is None else _guarded(answer.cell(self._reader.multilabel))
        for place in places:
            is_unwanted = not cell and place in self._added
            records[place] = "" if is_unwanted else self._relabelled(records[place], cell)
            cell = ""  # the sample's other lines must not disagree
        places = [place for place in places if records[place]]
        if is_added := bool(cell):
            if records[-1] and not records[-1].endswith(("\n", "\r")):
                records[-1] += self._newline
            cells = [""] * self._width
            cells[self._id_at], cells[self._label_at] = _guarded(self._reader.id_of(row)), cell
            places = [len(records)]
            records.append(self._line(cells))
        try:
            content = "".join(records).encode(self._encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path} is saved as {self._encoding}, which cannot hold "
                f"{error.object[error.start : error.end]!r}. Save it as UTF-8."
            ) from None
        if answer is not None:
            self._try_out(content, row, answer)
        self._write(content)

        self._records, self._places[row] = records, places
        if is_added:
            self._added.add(places[0])
        if answer is None:
            self.answers.pop(row, None)
            self._confirmed.pop(row, None)
        else:
            self.answers[row] = self._confirmed[row] = answer

    def _load(self) -> None:
        stamp, content = self._stamp(), self.path.read_bytes()
        answers, table = self._read(self.path), open_table(self.path)
        if not isinstance(table, TextTable):
            raise self._unfit("is not a plain CSV file")
        encoding = table.encoding
        if content.isascii() and not encoding.startswith("utf-16"):
            encoding = "utf-8"
        if (text := content.decode(encoding, "replace")).encode(encoding, "replace") != content:
            raise self._unfit("cannot be written again in its encoding")
        header_line, id_at, label_at, width = self._find_columns(table)
        records, entries = list[str](), {}
        for record, cells, line in _records(text, table.delimiter):
            if line > header_line and len(cells) > id_at and cells[id_at].strip():
                entries[len(records)] = re.sub(f"^'({FORMULA_START})", r"\1", cells[id_at].strip())
            records.append(record)
        places = defaultdict(list)
        rows = find_rows(list(entries.values()), self._reader.ids, self._reader.n_samples)
        for place, row in zip(entries, rows.tolist(), strict=True):
            places[row].append(place)
        if not answers.keys() <= places.keys():
            raise self._unfit("has no plain columns of ids and labels")

        self.answers, self._records, self._places = answers, records, places
        self._id_at, self._label_at, self._width = id_at, label_at, width
        self._encoding, self._delimiter, self._last_stamp = encoding, table.delimiter, stamp
        self._newline = ending.group() if (ending := re.search(r"\r\n?|\n", text)) else "\n"
        self._added: set[int] = set()
        self._tried: set[str] = set()

    def _read(self, path: Path) -> dict[int, Answer]:
        labels = self._reader.read(path)
        if not labels.multilabel or len(labels.classes):
            return answers_of(labels)
        # With no finding yet, the matrix has no column in which to show that a row is labelled.
        return dict.fromkeys(self._filled_rows(path), Answer(()))

    def _filled_rows(self, path: Path) -> list[int]:
        table = open_table(path)
        line, id_at, label_at, _ = self._find_columns(table)
        header = next((h for h in table.headers() if h.line == line), table.no_header())
        cells = table.read(header, [id_at, label_at])
        filled = cells[id_at][cells[label_at] != ""]
        rows = find_rows(filled, self._reader.ids, self._reader.n_samples)
        return rows[rows >= 0].tolist()

    def _find_columns(self, table: Table) -> tuple[int, int, int, int]:
        """The header's line, the columns of ids and of labels, and the number of columns."""
        id_names = [self._reader.id_column] if self._reader.id_column else ID_NAMES
        label_names = [self._reader.label_column] if self._reader.label_column else LABEL_NAMES
        for header in table.headers():
            id_at, label_at = header.find(*id_names), header.find(*label_names)
            if id_at is not None and label_at is not None:
                return header.line, id_at, label_at, len(header.names)
        if table.head.shape[1] == 2:
            return 0, 0, 1, 2
        raise self._unfit("has no plain columns of ids and labels")

    def _try_out(self, content: bytes, row: int, answer: Answer) -> None:
        """A name that is new to the file must read back as itself, and leave the rest alone."""
        reader = self._reader
        if {*answer.names, ""} <= self._tried and _PLAIN_ID.fullmatch(reader.id_of(row)):
            return

        def keys(answers: dict[int, Answer]) -> dict[int, list[set[str]]]:
            of = {a: [set(map(reader.key, names)) for names in a] for a in set(answers.values())}
            return {at: of[given] for at, given in answers.items()}

        self._trial.write_bytes(content)
        cause = ""
        try:
            is_faithful = keys(self._read(self._trial)) == keys(self.answers | {row: answer})
        except InputError as error:
            is_faithful, cause = False, f" {error}".replace(str(self._trial), str(self.path))
        finally:
            self._trial.unlink()
        if not is_faithful:
            raise InputError(
                f"{str(answer)!r} would not be read back from {self.path} as it was given, so it "
                "was not saved. Choose another name, or start a new file and pass this as --given."
                + cause
            )
        self._tried |= {*answer.names, ""}

    def _relabelled(self, record: str, cell: str) -> str:
        ((_, cells, _),) = _records(record, self._delimiter)
        cells += [""] * (self._label_at + 1 - len(cells))
        cells[self._label_at] = cell
        return self._line(cells)

    def _line(self, cells: list[str]) -> str:
        return (
            self._delimiter.join(_quoted(cell, self._delimiter) for cell in cells) + self._newline
        )

    def _write(self, content: bytes) -> None:
        with atomic_update(self.path) as file:
            file.write(content)
        self._last_stamp = self._stamp()

    def _stamp(self) -> tuple[int, ...] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def _unfit(self, why: str) -> InputError:
        return InputError(
            f"{self.path} {why}, so answers cannot be added to it. Name a new .csv file for them, "
            f"and pass --given {self.path}."
        )


def _records(text: str, delimiter: str) -> Iterator[tuple[str, list[str], int]]:
    """Each record as it is written, its cells, and its number from 1."""
    lines, start = io.StringIO(text, newline="").readlines(), 0
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for number, cells in enumerate(reader, start=1):
            yield "".join(lines[start : reader.line_num]), cells, number
            start = reader.line_num
    except csv.Error as error:
        raise InputError(f"Line {start + 1} of the labels cannot be read: {error}.") from None


def _guarded(cell: str) -> str:
    """A spreadsheet must not run it as a formula."""
    is_formula = re.match(FORMULA_START, cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    return f"'{cell}" if is_formula else cell


def _quoted(cell: str, delimiter: str = ",") -> str:
    """Any sign that a reader might take for the delimiter is quoted."""
    needs_quotes = delimiter in cell or re.search(r'[",;\t\r\n]', cell)
    return '"' + cell.replace('"', '""') + '"' if needs_quotes else cell
