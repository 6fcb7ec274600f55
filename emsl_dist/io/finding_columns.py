"""Tables with a column of ones and zeros for each finding, such as CheXpert's."""

import logging
import re

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import (
    ABSENT,
    BLANK,
    MARKS,
    PRESENT,
    SEPARATOR,
    UNCERTAIN,
    UNKNOWN_MARK,
    is_no_finding,
    marked_cell,
)
from emsl_dist.io.label_columns import find_ids
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.tables import GROUP_NAMES, TEXT_NAMES, Header, Table, some

_MEANINGS = {"present": PRESENT, "absent": ABSENT, "unknown": UNCERTAIN}
_NO_FINDINGS = (*GROUP_NAMES, "sex", "gender", "age", "fold", "split", "annotator")
_NO_LABEL_WORDS = {*TEXT_NAMES, "id", "note", "comment", "remark", "description", "date", "title"}
_NO_MARK = 2
_ENOUGH_ROWS = 20  # to tell free text and measurements from classes
logger = logging.getLogger("emsl_dist")


def find_finding_columns(table: Table, options: LabelOptions) -> tuple[Header, list[int]]:
    """Return the header, and the column of ids followed by those of the findings."""
    for header in () if options.label_column else table.headers():
        id_at = find_ids(table, header, options.id_column)
        if id_at is None or len(header.named([id_at])) < (2 if options.finding_columns else 3):
            continue
        columns = [column for column in header.named() if column != id_at]
        if options.finding_columns:
            chosen = header.choose(
                options.finding_columns, columns, table.path, "--finding-columns"
            )
            return header, [id_at, *chosen]
        names = (*_NO_FINDINGS, options.group_column, options.verdict_column)
        known = {table.find_index(header), *(header.find(name) for name in names if name)}
        columns = [column for column in columns if column not in known]
        findings = _marked_columns(table, header, columns)
        if len(findings) < 2:
            break
        if not any(is_no_finding(header.names[column]) for column in findings):
            _check_others(table, header, [c for c in columns if c not in findings])
        return header, [id_at, *findings]
    raise table.missing_columns(
        f"the columns {options.id_column or 'id'!r} and {options.label_column or 'label'!r}",
        "Name the columns with --id-column and --label-column, or start with the line id,label. "
        "With a column for each finding, name those with --finding-columns.",
    )


def marked_cells(
    table: Table, header: Header, frame: pd.DataFrame, options: LabelOptions
) -> tuple[pd.Series, list[str]]:
    """Return the labelled lines of the findings' columns as cells `A|B?`, and the findings."""
    marks = _marks(frame)
    wrong = np.argwhere(marks == _NO_MARK)
    if len(wrong):
        row, at = wrong[0]
        raise InputError(
            f"{table.place(frame.index[row])}, column {header.names[frame.columns[at]]!r}: "
            f"{frame.iloc[row, at]!r} is not 1, 0, -1 or empty. Correct it, or name the "
            "findings with --finding-columns."
        )
    is_labelled = (marks != BLANK).any(axis=1) | (options.blank == "absent")
    lines, marks = frame.index[is_labelled], marks[is_labelled]
    names = [header.names[c].replace(SEPARATOR, "/").rstrip(UNKNOWN_MARK) for c in frame]
    is_finding = np.array([not is_no_finding(name) for name in names])
    if is_finding.all():  # with No Finding, it follows CheXpert's conventions
        _check_meanings(table, marks, options)
    is_normal = (marks[:, ~is_finding] == PRESENT).any(axis=1, keepdims=True)
    marks = np.where(is_normal & (marks == BLANK), ABSENT, marks)[:, is_finding]
    names = np.array(names)[is_finding].tolist()
    is_uncertain, is_blank = marks == UNCERTAIN, marks == BLANK
    marks[is_uncertain] = _MEANINGS[options.uncertain or "unknown"]
    marks[is_blank] = _MEANINGS[options.blank or "absent"]
    logger.info("%s has a column for each of the findings %s.", table.path, some(names, 30))
    patterns, codes = np.unique(marks, axis=0, return_inverse=True)
    cells = pd.array([marked_cell(names, row) for row in patterns.tolist()], "string")
    return pd.Series(cells[codes.ravel()], lines), names


def _check_meanings(table: Table, marks: np.ndarray, options: LabelOptions) -> None:
    used = set(np.unique(marks).tolist())
    if used >= {ABSENT, BLANK} and not options.blank:
        raise InputError(
            f"{table.path}: the findings' columns hold both zeros and empty cells. Say what an "
            "empty cell means, with --blank absent or --blank unknown."
        )
    if used == {PRESENT, UNCERTAIN} and not options.uncertain:
        raise InputError(
            f"{table.path}: the findings' columns hold only 1 and -1. Say what -1 means, with "
            "--uncertain absent or --uncertain unknown."
        )


def _check_others(table: Table, header: Header, columns: list[int]) -> None:
    """Refuse a table in which one of these other columns may hold the labels instead."""
    head = next(table.frames(header, header.named(columns)))
    suspects = []
    for column in columns:
        cells = head[column][head[column] != ""]
        words = [w.removesuffix("s") for w in re.findall("[a-z]+", header.names[column].lower())]
        is_free = len(cells) >= _ENOUGH_ROWS and cells.nunique() > 0.8 * len(cells)
        if len(cells) and not is_free and _NO_LABEL_WORDS.isdisjoint(words):
            suspects.append(header.names[column])
    if suspects:
        raise InputError(
            f"{table.path}: no column is named label. The labels may be in {some(suspects)}, or "
            "in the columns of ones and zeros. Pass --label-column or --finding-columns."
        )


def _marks(frame: pd.DataFrame) -> np.ndarray:
    marks = np.empty(frame.shape, np.int8)
    for at, (_, cells) in enumerate(frame.items()):
        codes, distinct = pd.factorize(cells)
        marks[:, at] = np.array([MARKS.get(class_key(cell), _NO_MARK) for cell in distinct])[codes]
    return marks


def _marked_columns(table: Table, header: Header, columns: list[int]) -> list[int]:
    """Return the columns that hold mostly marks, so that a typo in one is reported later."""
    marked, unmarked = np.zeros((2, len(columns)), int)
    for frame in table.frames(header, columns) if columns else ():
        marks = _marks(frame)
        unmarked += (marks == _NO_MARK).sum(axis=0)
        marked += ((marks != _NO_MARK) & (marks != BLANK)).sum(axis=0)
    return [columns[at] for at in np.flatnonzero(marked > 4 * unmarked)]
