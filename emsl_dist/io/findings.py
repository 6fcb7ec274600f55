"""Several labels a sample: what one answer says of each finding, and its cell, such as `A|B?`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emsl_dist.io.classes import class_key

NO_FINDING = "No Finding"
SEPARATOR = "|"
UNKNOWN_MARK = "?"
EMPTY_LIST = SEPARATOR
PRESENT, ABSENT, UNCERTAIN, BLANK = 1, 0, -1, -2
MARKS = {
    **dict.fromkeys(["1", "1.", "+1", "true", "t", "yes", "y", "x", "✓", "✔"], PRESENT),
    **dict.fromkeys(["0", "0.", "false", "f", "no", "n"], ABSENT),
    **dict.fromkeys(["-1", "-1.", "?", "u"], UNCERTAIN),
    **dict.fromkeys(["", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"], BLANK),
}


class Findings(NamedTuple):
    """What one answer says: sorted names by their state, and the state of all other findings."""

    present: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()
    rest_absent: bool = True

    @classmethod
    def of(cls, marks: Iterable[tuple[str, int]], rest_absent: bool) -> "Findings":
        """Return the findings of (name, mark) pairs.

        Of two marks for one name, the greater counts.
        """
        states = dict(sorted(marks))
        present, unknown, absent = (
            tuple(name for name, mark in states.items() if mark == state)
            for state in (PRESENT, UNCERTAIN, ABSENT)
        )
        return cls(present, unknown, absent, rest_absent)

    @classmethod
    def parse(cls, cell: str) -> "Findings":
        """Return the findings of a cell such as `A|B?`, `A|?` or `No Finding`."""
        parts = [part.strip() for part in cell.split(SEPARATOR)]
        marks = [
            (part.removesuffix(UNKNOWN_MARK).rstrip(), UNCERTAIN)
            if part.endswith(UNKNOWN_MARK)
            else (part, PRESENT)
            for part in parts
            if part not in ("", UNKNOWN_MARK) and not is_no_finding(part)
        ]
        return cls.of(marks, rest_absent=UNKNOWN_MARK not in parts)

    @classmethod
    def from_json(cls, text: str) -> "Findings":
        present, unknown, absent, rest_absent = json.loads(text)
        return cls(tuple(present), tuple(unknown), tuple(absent), rest_absent)

    def to_json(self) -> str:
        return json.dumps(self, ensure_ascii=False)

    @property
    def names(self) -> tuple[str, ...]:
        return self.present + self.unknown + self.absent

    @property
    def marks(self) -> dict[str, int]:
        """The mark of each finding that is named."""
        states = (self.present, PRESENT), (self.unknown, UNCERTAIN), (self.absent, ABSENT)
        return {name: mark for names, mark in states for name in names}

    @property
    def rest(self) -> int:
        """The mark of the findings that are not named."""
        return ABSENT if self.rest_absent else UNCERTAIN

    def renamed(self, names: Mapping[str, str]) -> "Findings":
        """Return a copy with the findings renamed. Findings that get the same name are merged."""
        marks = ((names.get(name, name), mark) for name, mark in self.marks.items())
        return self.of(marks, self.rest_absent)

    def joined(self, other: "Findings") -> "Findings":
        """Return what two answers that do not contradict each other say together."""
        marks, others = self.marks, other.marks
        both = (
            (name, max(marks.get(name, self.rest), others.get(name, other.rest)))
            for name in marks | others
        )
        return self.of(both, self.rest_absent or other.rest_absent)

    def cell(self, classes: Iterable[str] = ()) -> str:
        """Return the cell that says the same of the findings named here and in `classes`."""
        is_open = not (self.rest_absent or self.absent)
        unnamed = () if self.rest_absent or is_open else sorted({*classes} - {*self.names})
        unknown = [*self.unknown, *unnamed, *([""] if is_open else [])]
        parts = [*self.present, *(name + UNKNOWN_MARK for name in unknown)]
        return SEPARATOR.join(parts) or NO_FINDING


def is_no_finding(name: str) -> bool:
    return class_key(name).replace("_", " ") in ("no finding", "no findings")


def findings_matrix(
    answers: Sequence[Findings], codes: Mapping[str, int], n_classes: int
) -> np.ndarray:
    """Return a row of 1 (present), 0 (absent) and -1 (unknown) for each answer."""
    values = np.empty((len(answers), n_classes), np.int8)
    for row, findings in zip(values, answers, strict=True):
        row[:] = findings.rest
        for name, mark in sorted(findings.marks.items(), key=lambda item: item[1]):
            row[codes[name]] = mark
    return values


def marked_cell(names: list[str], marks: list[int]) -> str:
    """Return the cell, such as `A|B?`, for these findings and their marks."""
    pairs = zip(names, marks, strict=True)
    parts = [name + UNKNOWN_MARK * (mark < 0) for name, mark in pairs if mark != ABSENT]
    return SEPARATOR.join(parts) or NO_FINDING
