"""What a person says about a sample, as a cell of a table and as the solvers' codes."""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.labels import NO_FINDING, SEPARATOR, UNKNOWN_MARK, Labels, class_key
from emsl_dist.solvers.seeds import UNLABELLED, Seeds

MAX_NAME_LENGTH = 200


class Answer(NamedTuple):
    """One class or, with several labels a sample, the findings that are not absent."""

    present: tuple[str, ...]
    unknown: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [*self.present, *(name + UNKNOWN_MARK for name in self.unknown)]
        return SEPARATOR.join(parts) or NO_FINDING

    @property
    def names(self) -> tuple[str, ...]:
        return self.present + self.unknown

    def cell(self, multilabel: bool) -> str:
        """A lone finding ends in the separator, or its file could pass for one of classes."""
        text = str(self)
        return text + SEPARATOR if multilabel and SEPARATOR not in text else text


def answer_of(value: np.ndarray, classes: Sequence[str]) -> Answer:
    """From a class's code, or a row of 1, 0 and -1."""
    if not np.ndim(value):
        return Answer((classes[int(value)],))
    present, unknown = (
        tuple(sorted(classes[at] for at in np.flatnonzero(value == state).tolist()))
        for state in (1, UNLABELLED)
    )
    return Answer(present, unknown)


def answer_in(cell: str, multilabel: bool) -> Answer:
    """From the text that an answer has."""
    if not multilabel:
        return Answer((cell,))
    names = [] if cell == NO_FINDING else sorted(cell.split(SEPARATOR))
    unknown = (name.removesuffix(UNKNOWN_MARK) for name in names if name.endswith(UNKNOWN_MARK))
    return Answer(tuple(name for name in names if not name.endswith(UNKNOWN_MARK)), tuple(unknown))


def answers_of(labels: Labels) -> dict[int, Answer]:
    seeds, classes = Seeds.from_codes(labels.y, len(labels.classes)), labels.classes.tolist()
    if not len(seeds.rows):
        return {}
    values, kinds = np.unique(seeds.values, axis=0, return_inverse=True)
    distinct = [answer_of(value, classes) for value in values]
    return {row: distinct[at] for row, at in zip(seeds.rows.tolist(), kinds.ravel(), strict=True)}


def seeds_of(answers: Mapping[int, Answer], classes: Sequence[str], multilabel: bool) -> Seeds:
    codes, rows = {name: code for code, name in enumerate(classes)}, sorted(answers)
    if multilabel:
        values = np.zeros((len(rows), len(classes)), np.int8)
        for value, row in zip(values, rows, strict=True):
            value[[codes[name] for name in answers[row].present]] = 1
            value[[codes[name] for name in answers[row].unknown]] = UNLABELLED
    else:
        values = np.array([codes[answers[row].present[0]] for row in rows], np.int32)
    return Seeds(np.array(rows, np.int64), values, len(classes))


def checked_name(name: str, multilabel: bool) -> str:
    """A new class's name, with its spaces tidied."""
    name = " ".join(name.split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"A class's name must have 1 to {MAX_NAME_LENGTH} characters.")
    if SEPARATOR in name or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
        raise InputError(f"A class's name cannot hold {SEPARATOR} or a control character.")
    if multilabel and (name.endswith(UNKNOWN_MARK) or class_key(name) == class_key(NO_FINDING)):
        raise InputError(
            f"{name!r} cannot name a finding. Mark a finding as unknown, or leave all absent."
        )
    return name
