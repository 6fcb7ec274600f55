"""A table of labels in which some samples' lines are changed, and all else stays as it was."""

import csv
import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from emsl_dist.annotate.files.reader import Lines, Reader, Said
from emsl_dist.annotate.files.row_form import RowForm
from emsl_dist.errors import InputError
from emsl_dist.io.cells import FORMULA_START
from emsl_dist.io.files import atomic_update
from emsl_dist.io.ids import find_rows
from emsl_dist.io.tables import ID_NAMES, LABEL_NAMES, Header, Table, TextTable, open_table

_PLAIN_ID = re.compile(r"[\w./-]+", re.ASCII)
_ANNOTATOR = "annotator"


class LabelFile:
    """An editable CSV file. A change replaces it in one step, so no reader sees half of it.

    `said` holds what the file says of each row that has a line. `scratch` is a folder of our own.
    """

    def __init__(self, path: Path, reader: Reader, scratch: Path) -> None:
        self.path, self._reader, self._trial = path, reader, scratch / f"trial{path.suffix}"
        self.said: Lines = {}
        self.is_loaded = False
        self._stamp: tuple[int, ...] | None = None
        if path.suffix.lower() not in (".csv", ".tsv", ".txt", ""):
            raise self._unfit("is not a plain CSV file")
        if path.exists() and not os.access(path, os.W_OK):
            raise self._unfit("is read-only")

    @property
    def has_annotators(self) -> bool:
        return self._annotator_at is not None

    def is_changed(self) -> bool:
        """Return whether another program has saved or deleted the file since it was read."""
        return self._stamp is None or self._stamp != self._stamp_now()

    def mark_unread(self) -> None:
        self._stamp = None

    def load(self) -> None:
        """Read the file, or begin it with a header."""
        reader = self._reader
        if not self.path.exists() or not self.path.stat().st_size:
            names = reader.options.id_column or "id", reader.options.label_column or "label"
            delimiter = "\t" if self.path.suffix.lower() == ".tsv" else ","
            with atomic_update(self.path) as file:
                file.write((delimiter.join(map(_quoted, names)) + "\n").encode())
        stamp, content = self._stamp_now(), self.path.read_bytes()
        said, table = reader.read(self.path), open_table(self.path)
        if not isinstance(table, TextTable):
            raise self._unfit("is not a plain CSV file")
        encoding = table.encoding
        if content.isascii() and not encoding.startswith("utf-16"):
            encoding = "utf-8"
        text = content.decode(encoding, "replace")
        if text.encode(encoding, "replace") != content:
            raise self._unfit("cannot be written again in its encoding")
        header, id_at, label_at = self._find_columns(table)
        records, lines = list[str](), {}
        for record, cells in _records(text, table.delimiter):
            if len(records) >= header.line and len(cells) > id_at and cells[id_at].strip():
                lines[len(records)] = [
                    re.sub(f"^'({FORMULA_START})", r"\1", c.strip()) for c in cells
                ]
            records.append(record)
        rows = find_rows([cells[id_at] for cells in lines.values()], reader.ids, reader.count)
        places = defaultdict(list)
        for place, row in zip(lines, rows.tolist(), strict=True):
            places[row].append(place)
        places.pop(-1, None)
        if not said.keys() <= places.keys():
            raise self._unfit("has no plain columns of ids and labels")

        self.said = dict.fromkeys(places, ()) | said
        self._records, self._places, self._header = records, dict(places), header
        self._id_at, self._label_at, self._annotator_at = id_at, label_at, header.find(_ANNOTATOR)
        self._form = RowForm(reader, header, id_at, label_at, list(lines.values()), rows.tolist())
        self._encoding, self._delimiter, self._stamp = encoding, table.delimiter, stamp
        ending = re.search(r"\r\n?|\n", text)
        self._newline = ending.group() if ending else "\n"
        self._added: set[int] = set()
        self.is_loaded = True
        self._tried: set[str] = set()

    def prepare(self, changes: Mapping[int, Said]) -> Callable[[], None]:
        """Return the function that writes these changes, or refuse what would not read back."""
        records, places, added = self._records.copy(), {}, set()
        annotator_at = self._annotator_at
        if annotator_at is None and any(who for said in changes.values() for who, _ in said):
            annotator_at = self._add_annotators(records)
        if not records[-1].endswith(("\n", "\r")) and records[-1]:
            records[-1] += self._newline
        said = self.said | dict(changes)
        is_marked = self._form.needs_mark(cell for each in said.values() for _, cell in each)
        for row, wanted in changes.items():
            old = {at: self._cells(records[at]) for at in self._places.get(row, ())}
            model = next(iter(old.values()), None) or self._form.new_line(row)
            signed = {_cell(old[at], annotator_at).strip(): at for at in reversed(old)}
            own = {who: signed[who] for who, _ in wanted if who in signed}
            spare = [at for at in old if at not in own.values()]
            for who, cell in wanted:
                if who not in own and not spare:
                    spare.append(len(records))
                    added.add(len(records))
                    records.append("")
                at = own[who] if who in own else spare.pop(0)
                values = {self._label_at: self._form.label(cell, is_marked), annotator_at: who}
                records[at] = self._line(old.get(at, model), values)
                old[at] = model
            for at in spare:  # a line of the user's stays, with no label
                records[at] = "" if at in self._added else self._line(old[at], {self._label_at: ""})
            places[row] = [at for at in old if records[at]]
        content = self._encoded("".join(records))
        self._try_out(content, changes, annotator_at != self._annotator_at)
        for row in changes:
            if not places[row]:
                del said[row]

        def write() -> None:
            with atomic_update(self.path) as file:
                file.write(content)
            self._stamp, self._records, self.said = self._stamp_now(), records, said
            self._annotator_at = annotator_at
            self._places |= places
            self._added |= added

        return write

    def _add_annotators(self, records: list[str]) -> int:
        """Give the file a last column for the annotators, and return its place."""
        header = self._header
        if not header.line:
            raise self._unfit("has no header, and so no room for a second annotator")
        for at in range(header.line - 1, len(records)):
            if records[at].strip():
                name = _ANNOTATOR if at == header.line - 1 else ""
                records[at] = self._line(self._cells(records[at]), {len(header.names): name})
        return len(header.names)

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode(self._encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path} is saved as {self._encoding}, which cannot hold "
                f"{error.object[error.start : error.end]!r}. Save it as UTF-8."
            ) from None

    def _find_columns(self, table: Table) -> tuple[Header, int, int]:
        """Return the header, and the columns of ids and of labels."""
        options = self._reader.options
        id_names = [options.id_column] if options.id_column else ID_NAMES
        label_names = [options.label_column] if options.label_column else LABEL_NAMES
        for header in table.headers():
            id_at, label_at = header.find(*id_names), header.find(*label_names)
            if id_at is not None and label_at is not None:
                return header, id_at, label_at
        if table.head.shape[1] == 2:
            return table.no_header(), 0, 1
        raise self._unfit("has no plain columns of ids and labels")

    def _try_out(self, content: bytes, changes: Mapping[int, Said], is_reshaped: bool) -> None:
        """A name that is new to the file must read back as itself, and leave the rest alone."""
        cells = {cell for said in changes.values() for _, cell in said}
        names = {name for cell in cells for name in self._reader.names_in(cell)} | {""}
        are_plain = all(_PLAIN_ID.fullmatch(self._reader.id_of(row)) for row in changes)
        if not cells or (names <= self._tried and are_plain and not is_reshaped):
            return
        self._trial.write_bytes(content)
        try:
            problem = self._reader.misreading(self._trial, self.said | dict(changes), cells)
        finally:
            self._trial.unlink()
        if problem is not None:
            raise InputError(
                f"{min(cells)!r} would not be read back from {self.path} as it was given, so it "
                "was not saved. Choose another name, or start a new file and pass this as --given. "
                + problem.replace(str(self._trial), str(self.path))
            )
        self._tried |= names

    def _cells(self, record: str) -> list[str]:
        ((_, cells),) = _records(record, self._delimiter)
        return cells

    def _line(self, cells: list[str], values: Mapping[int | None, str]) -> str:
        values = {at: _guarded(value) for at, value in values.items() if at is not None}
        cells = cells + [""] * (max(values) + 1 - len(cells))  # type: ignore[type-var,operator]
        cells = [values.get(at, cell) for at, cell in enumerate(cells)]
        if self._id_at < len(cells) and not cells[self._id_at].startswith("'"):
            cells[self._id_at] = _guarded(cells[self._id_at])
        quoted = (_quoted(cell, self._delimiter) for cell in cells)
        return self._delimiter.join(quoted) + self._newline

    def _stamp_now(self) -> tuple[int, ...] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def _unfit(self, why: str) -> InputError:
        return InputError(
            f"{self.path} {why}, so answers cannot be added to it. Name a new .csv file for them, "
            f"and pass --given {self.path}."
        )


def _records(text: str, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each record as it is written, and its cells."""
    lines, start = io.StringIO(text, newline="").readlines(), 0
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield "".join(lines[start : reader.line_num]), cells
            start = reader.line_num
    except csv.Error as error:
        raise InputError(f"Line {start + 1} of the labels cannot be read: {error}.") from None


def _cell(cells: list[str], at: int | None) -> str:
    return cells[at] if at is not None and at < len(cells) else ""


def _guarded(cell: str) -> str:
    """A spreadsheet must not run it as a formula."""
    is_formula = re.match(FORMULA_START, cell) and not re.fullmatch(r"-\d+(\.\d+)?", cell)
    return f"'{cell}" if is_formula else cell


def _quoted(cell: str, delimiter: str = ",") -> str:
    """Any sign that a reader might take for the delimiter is quoted."""
    needs_quotes = delimiter in cell or re.search(r'[",;\t\r\n]', cell)
    return '"' + cell.replace('"', '""') + '"' if needs_quotes else cell
