"""Read a table of guesses by rules and models. It may have a line for each of millions of rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key, missing_marks
from emsl_dist.io.findings import SEPARATOR, Findings
from emsl_dist.io.ids import find_rows
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.numbers import to_numbers
from emsl_dist.io.prediction_table import SCORE_PREFIX
from emsl_dist.io.tables import ID_NAMES, LABEL_NAMES, Column, Header, Table, open_table, some
from emsl_dist.limits import MAX_CLASSES
from emsl_dist.project.folder import Rows
from emsl_dist.solvers.hints import MAX_HINTS, NAMES, Guesses

ABSTAINS = -1  # in place of a class: it takes back what the hint said of the row before
_ABSTENTIONS = ("", "abstain", "-1")


@dataclass(frozen=True)
class HintTable:
    """One table's guesses, which index `names` and `classes` and use the project's row numbers."""

    names: list[str]
    classes: list[str]
    guesses: Guesses


def read_hint_table(
    rows: Rows,
    source: Any,
    name: str | None,
    known: Sequence[str],
    is_closed: bool,
    options: LabelOptions,
) -> HintTable:
    """Return a table's guesses. `name` names the hint where the column `annotator` does not.

    Classes are spelled as in `known`. If that list `is_closed`, any other is refused.
    """
    if isinstance(source, Mapping | pd.Series):
        source = pd.Series(source).rename_axis("id").reset_index(name="label")
    is_file = isinstance(source, str | os.PathLike)
    name = name or (os.path.basename(source).partition(".")[0] if is_file else "hints")
    table = open_table(source)
    id_names = [*ID_NAMES, *filter(None, [rows.contents.id_column])]
    header, (id_at,) = table.find_columns(Column(id_names, options.id_column, "--id-column"))
    reader = _Reader(table, header, known, is_closed, options)
    name_at = header.find("annotator")
    columns = [id_at, *reader.columns, *([] if name_at is None else [name_at])]
    names: dict[str, int] = {}
    spellings: dict[str, str] = {}
    parts, samples, n_lines = [], [], 0
    for frame in table.frames(header, list(dict.fromkeys(columns))):
        said = reader.guesses(frame)
        owners = pd.Series("", frame.index) if name_at is None else frame[name_at]
        codes, distinct = pd.factorize(owners)
        spelled = [spellings.setdefault(class_key(own or name), own or name) for own in distinct]
        numbers = np.array([names.setdefault(own, len(names)) for own in spelled], int)
        if len(names) > MAX_HINTS:
            raise InputError(f"{table.path}: over {MAX_HINTS:,} different values of 'annotator'.")
        parts.append(Guesses.of(said.rows + n_lines, numbers[codes][said.rows], *said[2:]))
        samples.append(frame[id_at])
        n_lines += len(frame)
    if NAMES in names:
        raise InputError(f"{NAMES!r} is the project's own hint. Choose another name.")
    if not n_lines:
        raise InputError(f"{table.path} holds no hints.")
    ids = pd.concat(samples)
    found = find_rows(ids, rows.ids, rows.count)
    if (found < 0).any() and not options.skip_unknown:
        raise InputError(
            f"{table.place(ids.index[found.argmin()])}: the project has no sample "
            f"{some(ids[found < 0].unique())}. Correct the ids, or pass --skip-unknown."
        )
    guesses = Guesses(*map(np.concatenate, zip(*parts, strict=True)))
    guesses = guesses._replace(rows=found[guesses.rows].astype(np.int32))
    guesses = _merged(guesses.take(guesses.rows >= 0), bool(options.multilabel))
    return _in_order(HintTable(list(names), reader.classes, guesses))


class _Reader:
    """Turns the cells of `columns` into guesses, whose rows are positions in a frame."""

    def __init__(
        self,
        table: Table,
        header: Header,
        known: Sequence[str],
        is_closed: bool,
        options: LabelOptions,
    ) -> None:
        self.table, self.header, self.options, self.is_closed = table, header, options, is_closed
        self.classes = list(known)
        self._codes = {class_key(name, options.case_sensitive): at for at, name in enumerate(known)}
        scored = {
            at: name[len(SCORE_PREFIX) :]
            for at, name in enumerate(header.names)
            if name.casefold().startswith(SCORE_PREFIX) and not options.label_column
        }
        self._scored = np.array([self._code(name, header.line) for name in scored.values()], int)
        self.columns = list(scored)
        if not scored:
            label_at = Column(LABEL_NAMES, options.label_column).find(header)
            if label_at is None:
                raise table.missing_columns(
                    "'label' or 'score_<class>'", "Name the guesses' column with --label-column."
                )
            self.columns = [label_at]

    def guesses(self, frame: pd.DataFrame) -> Guesses:
        said = self._scores(frame) if len(self._scored) else self._votes(frame[self.columns[0]])
        silent = np.flatnonzero(np.bincount(said.rows, minlength=len(frame)) == 0)
        return Guesses(
            *map(np.concatenate, zip(said, Guesses.of(silent, 0, ABSTAINS), strict=True))
        )

    def _scores(self, frame: pd.DataFrame) -> Guesses:
        cells, classes = frame[self.columns], self._scored
        scores = to_numbers(self.table, self.header, cells, if_missing=None).astype(np.float32)
        wrong = np.argwhere((scores < 0) | (scores > 1.001))
        if len(wrong):
            line, cell = frame.index[wrong[0, 0]], cells.iat[tuple(wrong[0])]
            raise InputError(
                f"{self.table.place(line)}: the score {cell!r} is no probability. Give numbers "
                "from 0 to 1, or an empty cell to abstain."
            )
        if len(classes) == 1 and len(self.classes) == 2 and not self.options.multilabel:
            scores, classes = np.hstack([scores, 1 - scores]), np.append(classes, 1 - classes)
        said = Guesses.from_scores(scores, bool(self.options.multilabel))
        return said._replace(classes=classes[said.classes].astype(np.int16))

    def _votes(self, cells: pd.Series) -> Guesses:
        codes, distinct = pd.factorize(cells)
        lines = cells.index[np.unique(codes, return_index=True)[1]]
        blank = {*missing_marks(list(distinct), self.classes), *self.options.unlabelled}
        entries = [
            (at, *entry)
            for at, (cell, line) in enumerate(zip(distinct, lines, strict=True))
            if cell not in blank
            for entry in self._entries(cell, line)
        ]
        meanings = pd.DataFrame(np.array(entries, int).reshape(-1, 3), columns=["cell", "k", "w"])
        said = pd.DataFrame({"cell": codes}).reset_index().merge(meanings)
        return Guesses.of(said["index"].to_numpy(), 0, said["k"].to_numpy(), said["w"].to_numpy())

    def _entries(self, cell: str, line: int) -> list[tuple[int, int]]:
        """Return the classes that a cell names, each with its weight."""
        key = class_key(cell, self.options.case_sensitive)
        if key.casefold() in _ABSTENTIONS and key not in self._codes:
            return []
        if not self.options.multilabel:
            return [(self._code(cell, line), 1)]
        present = Findings.parse(cell.replace(self.options.separator or "|", SEPARATOR)).present
        return [(self._code(name, line), 1) for name in present] or [(0, 0)]

    def _code(self, name: str, line: int) -> int:
        key = class_key(name, self.options.case_sensitive)
        if key in self._codes:
            return self._codes[key]
        place = self.table.place(line) if line else self.table.path
        if SEPARATOR in name:
            raise InputError(
                f"{place}: {name!r} names several classes, and the project's samples have one "
                "each. Correct it, or run `emsl init PROJECT --multilabel`."
            )
        if self.is_closed:
            raise InputError(
                f"{place}: {name!r} is none of the project's classes ({some(self.classes)}). "
                "Correct it, add it with `emsl init PROJECT --classes TABLE`, or pass "
                "--unlabelled if it means no guess."
            )
        if len(self.classes) == MAX_CLASSES:
            raise InputError(f"{place}: over {MAX_CLASSES:,} classes. Check --label-column.")
        self.classes.append(name)
        return self._codes.setdefault(key, len(self.classes) - 1)


def _merged(guesses: Guesses, multilabel: bool) -> Guesses:
    """Return the guesses without repeats.

    A hint that gives one row several classes splits its vote.
    """
    guesses = guesses.take(np.lexsort((-guesses.weights, -guesses.classes, *guesses[1::-1])))
    begins = (np.diff(guesses.rows, prepend=-1) != 0) | (np.diff(guesses.hints, prepend=-1) != 0)
    is_new = (np.diff(guesses.classes, prepend=-1) != 0) & (guesses.classes != ABSTAINS)
    guesses, units = guesses.take(begins | is_new), np.cumsum(begins)[begins | is_new]
    if multilabel:
        return guesses
    totals = np.maximum(np.bincount(units, guesses.weights), 1).astype(np.float32)
    return guesses._replace(weights=guesses.weights / totals[units])


def _in_order(table: HintTable) -> HintTable:
    """Return the table sorted, with only the classes in use, so that equal ones hash alike."""
    guesses = table.guesses
    used = np.unique(guesses.classes[guesses.classes != ABSTAINS])
    names, classes = sorted(table.names), sorted(table.classes[at] for at in used if table.classes)
    codes = np.append(pd.Index(classes).get_indexer(table.classes), ABSTAINS)
    hints = pd.Index(names).get_indexer(table.names)[guesses.hints]
    guesses = Guesses.of(guesses.rows, hints, codes[guesses.classes], guesses.weights)
    return HintTable(names, classes, guesses.take(np.lexsort(guesses[2::-1])))
