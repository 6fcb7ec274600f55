"""Columns that accept or reject the label beside them, as Prodigy's `answer` does."""

import logging
import re
from collections.abc import Sequence

import pandas as pd

from emsl_dist.errors import InputError, counted
from emsl_dist.io.classes import class_key, may_be_missing
from emsl_dist.io.findings import ABSENT, MARKS, PRESENT, UNCERTAIN
from emsl_dist.io.tables import Header, Table, some

_AGAINST = ("reject", "rejected", "incorrect", "wrong", "discard", "discarded", "disagree")
_WORDS = {
    **dict.fromkeys(["accept", "accepted", "approve", "approved", "correct", "right"], PRESENT),
    **dict.fromkeys(["agree", "confirmed", "keep", "ok", "pass", "valid", "present"], PRESENT),
    **dict.fromkeys(["submitted", "done", "completed"], PRESENT),
    **dict.fromkeys([*_AGAINST, "declined", "denied", "fail", "invalid", "absent"], ABSENT),
    **dict.fromkeys(["ignore", "ignored", "skip", "skipped", "unsure", "pending"], UNCERTAIN),
    **dict.fromkeys(["draft", "deleted", "cancelled"], UNCERTAIN),
}
_PREFIX = r"((is|was|label|review|reviewer|qa|qc|annotation|human|user) ?)*"
_NAME = re.compile(
    _PREFIX + r"(answer|verdict|status|decision|review|judge?ment|accept(ed)?|approved|correct"
    r"|confirmed|verified|validated|agrees?d?|keep|ok|qa|qc|present|true|relevant|match)"
    r"|label (is )?valid|value|confidence"
)
_OPPOSITE_NAME = re.compile(
    _PREFIX + r"(reject(ed)?|incorrect|wrong|discard(ed)?|skip(ped)?|ignored?|deleted|exclude"
    r"d?|mislabell?ed)"
)
logger = logging.getLogger("emsl_dist")


def read_verdicts(
    table: Table, header: Header, used: Sequence[int], lines: pd.Index, chosen: str | None
) -> pd.Series | None:
    """Return 1 (accepted), 0 (rejected) or -1 (neither) for each line; None if no column judges.

    `used` are the columns of ids and labels, and `chosen` is the user's name for the verdicts.
    """
    if chosen is None:
        columns = _candidates(table, header)
    else:
        columns = header.find_all(chosen)[:1] if chosen else []
    for column in (column for column in columns if column not in used):
        name = header.names[column]
        cells = table.read(header, [*used, column])[column].loc[lines]
        words = {class_key(cell) for cell in cells.unique()} - {""}
        is_prodigy = name.lower() == "answer" and words and words <= {"accept", "reject", "ignore"}
        if chosen or is_prodigy:
            return _marks(table, name, cells)
        verdicts = {cell: _verdict(cell, name) for cell in cells.unique() if cell}
        against = [cell for cell, verdict in verdicts.items() if verdict in (ABSENT, UNCERTAIN)]
        against = [cell for cell in against if not may_be_missing(cell)]
        if against and (None not in verdicts.values() or not words.isdisjoint(_AGAINST)):
            raise InputError(
                f"{table.path}: the column {name!r} holds {some(against)}, and so may reject some "
                f"labels. To use only the accepted ones, pass --verdict-column {name!r}; to use "
                "all, --verdict-column ''."
            )
    return None


def _candidates(table: Table, header: Header) -> list[int]:
    """Return the columns whose name, or whose first cells, suggest verdicts."""
    if header.find("guess") is not None:  # our own questions, beside the data's columns
        return []
    below = table.head[table.head.index > header.line]
    columns = []
    for column in header.named():
        name = _words_of(header.names[column])
        cells = set(below[column].str.lower()) if column in below else set()
        has_words = not cells.isdisjoint(_AGAINST) and cells <= {"", *_WORDS}
        if has_words or _NAME.fullmatch(name) or _OPPOSITE_NAME.fullmatch(name):
            columns.append(column)
    return columns


def _marks(table: Table, name: str, cells: pd.Series) -> pd.Series:
    verdicts = {cell: _verdict(cell, name) for cell in cells.unique()}
    others = [cell for cell, verdict in verdicts.items() if verdict is None]
    if others:
        raise InputError(
            f"{table.place(cells.index[cells == others[0]][0])}, column {name!r}: {others[0]!r} is "
            "not a verdict. Write accept, reject or ignore, or yes or no."
        )
    marks = cells.map(verdicts).astype(int)
    accepted = (marks == PRESENT).sum()
    logger.info(
        "%s: %r accepts %d of %s.", table.path, name, accepted, counted(len(marks), "label")
    )
    return marks


def _verdict(cell: str, column_name: str) -> int | None:
    """Return the cell's mark, or None. In a column such as `rejected`, yes means no."""
    key, name = class_key(cell), _words_of(column_name)
    mark = UNCERTAIN if may_be_missing(cell) else MARKS.get(key)
    if mark is None or not _OPPOSITE_NAME.fullmatch(name):
        return _WORDS.get(key, mark)
    if mark != PRESENT:
        return PRESENT
    return ABSENT if re.search("reject|incorrect|wrong|mislabel", name) else UNCERTAIN


def _words_of(name: str) -> str:
    return " ".join(re.findall("[a-z]+", name.lower()))
