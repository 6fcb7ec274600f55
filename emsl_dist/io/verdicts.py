"""Columns that accept or reject the label beside them, as Prodigy's `answer` does."""

import logging
import re
from collections.abc import Collection

import pandas as pd

from emsl_dist.errors import InputError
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
    r"|confirmed|verified|validated|agrees?d?|keep|ok|qa|qc|present)|label (is )?valid"
)
_OPPOSITE_NAME = re.compile(
    _PREFIX + r"(reject(ed)?|incorrect|wrong|discard(ed)?|skip(ped)?|ignored?|deleted|exclude"
    r"d?|mislabell?ed)"
)
logger = logging.getLogger("emsl_dist")


def read_verdicts(
    table: Table, header: Header, used: Collection[int], chosen: str | None
) -> pd.Series | None:
    """Return by line 1 (accepted), 0 (rejected) or -1 (neither); None if no column judges.

    `used` are the columns of ids and labels, and `chosen` is the user's name for the verdicts.
    """
    if chosen is not None:
        return _chosen(table, header, used, chosen) if chosen else None
    if header.find("guess") is not None:  # our own questions, beside the data's columns
        return None
    below = table.head[table.head.index > header.line]
    for column in sorted(set(header.named()) - set(used)):
        name = _words_of(header.names[column])
        is_named = _NAME.fullmatch(name) or _OPPOSITE_NAME.fullmatch(name)
        first_cells = set(below[column].str.lower()) if column in below else set()
        if not is_named and not (first_cells & {*_AGAINST} and first_cells <= {"", *_WORDS}):
            continue
        cells = table.read(header, [*used, column])[column]
        words = {class_key(cell) for cell in cells.unique()} - {""}
        if name == "answer" and words and words <= {"accept", "reject", "ignore"}:
            return _chosen(table, header, used, header.names[column])
        verdicts = {cell: _verdict(cell, name) for cell in cells.unique() if cell}
        against = [cell for cell, verdict in verdicts.items() if verdict in (ABSENT, UNCERTAIN)]
        if against and (None not in verdicts.values() or words & {*_AGAINST}):
            raise InputError(
                f"{table.path}: the column {header.names[column]!r} holds {some(against)}, and so "
                f"may reject some labels. To use only the accepted ones, pass --verdict-column "
                f"{header.names[column]!r}; to use all, --verdict-column ''."
            )
    return None


def _chosen(table: Table, header: Header, used: Collection[int], name: str) -> pd.Series | None:
    column = header.find(name)
    if column is None or column in used:
        return None
    cells = table.read(header, [*used, column])[column]
    verdicts = {cell: _verdict(cell, _words_of(name)) for cell in cells.unique()}
    for cell in (cell for cell, verdict in verdicts.items() if verdict is None):
        raise InputError(
            f"{table.place(cells.index[cells == cell][0])}, column {name!r}: {cell!r} is no "
            "verdict. Write accept, reject or ignore, or yes or no."
        )
    marks = cells.map(verdicts).astype(int)
    logger.info(
        "%s: %r accepts %d of %d labels.", table.path, name, (marks == PRESENT).sum(), len(marks)
    )
    return marks


def _verdict(cell: str, name: str) -> int | None:
    key = class_key(cell)
    mark = UNCERTAIN if may_be_missing(cell) else MARKS.get(key)
    if _OPPOSITE_NAME.fullmatch(name) and mark is not None:
        says_wrong = re.search("reject|incorrect|wrong|mislabel", name)
        return PRESENT if mark != PRESENT else ABSENT if says_wrong else UNCERTAIN
    return _WORDS.get(key, mark)


def _words_of(name: str) -> str:
    return " ".join(re.findall("[a-z]+", name.lower()))
