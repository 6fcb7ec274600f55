"""Track classes that were renamed, merged, removed or added, and update earlier labels to match."""

from bisect import bisect_right
from collections.abc import Collection, Iterable
from typing import NamedTuple

from emsl_dist.io.findings import ABSENT, PRESENT, UNCERTAIN, Findings
from emsl_dist.project.log import Entry, Transaction

# The kinds of entry.
RENAME, FINDING, UNDO = "rename", "finding", "undo"
# Of two findings that are merged, the later state in this list counts.
_WEIGHTS = [ABSENT, UNCERTAIN, PRESENT]


class _Change(NamedTuple):
    number: int  # of its entry in the log
    old: str | None  # None for a new finding, which earlier answers leave unknown
    new: str | None  # None for a class that is removed
    merges: bool = False


def step_of(entry: Entry) -> str | None:
    """Return the name of the page's step that wrote the entry. A step is undone as a whole."""
    return entry.details.get("step") if isinstance(entry.details, dict) else None


def undone_steps(undos: Iterable[Entry]) -> set[str]:
    """Return the steps that these entries have undone and not redone."""
    states = {entry.details["of"]: entry.details["undone"] for entry in undos}
    return {step for step, is_undone in states.items() if is_undone}


class ClassChanges:
    """The changes in a log that stand, in their order. No entry is ever rewritten."""

    def __init__(self, log: Transaction) -> None:
        entries = list(log.entries(RENAME, FINDING, UNDO))
        undone = undone_steps(entry for entry in entries if entry.kind == UNDO)
        self._changes: list[_Change] = []
        renamings: dict[str | None, tuple[str | None, str]] = {}
        for entry in entries:
            details = entry.details
            if entry.kind == UNDO:
                # An undone renaming is renamed back, since others may have used the new name.
                if names := renamings.get(details["of"]):
                    old, new = (names[1], names[0]) if details["undone"] else names
                    self._changes.append(_Change(entry.number, old, new))
            elif entry.kind == RENAME and details["to"] and not details["merges"]:
                renamings[step_of(entry)] = entry.label, details["to"]
                self._changes.append(_Change(entry.number, entry.label, details["to"]))
            elif step_of(entry) in undone:
                continue
            elif entry.kind == RENAME:
                self._changes.append(_Change(entry.number, entry.label, details["to"], True))
            elif details["earlier"] == "unknown":
                self._changes.append(_Change(entry.number, None, entry.label))
            else:
                self._changes = [c for c in self._changes if not self._adds(c, entry.label)]

    @property
    def last(self) -> int:
        """The number of the latest change's entry. Later entries need no updating."""
        return self._changes[-1].number if self._changes else 0

    def just_before(self, number: int) -> int:
        """Return one number for all the entries that the same changes follow."""
        return self._after(number)[0].number - 1 if number < self.last else self.last

    def is_merged(self, name: str, since: int) -> bool:
        """Return whether a class in the entry `since` has been merged into another or removed."""
        for change in self._after(since):
            if change.old == name:
                if change.merges:
                    return True
                name = str(change.new)
        return False

    def name_now(self, name: str, since: int) -> str | None:
        """Return today's name of a class in the entry `since`, or None if it was removed."""
        now: str | None = name
        for change in self._after(since):
            if now is not None and change.old == now:
                now = change.new
        return now

    def label_now(self, label: str | Findings, since: int) -> str | Findings | None:
        """Return what the label in the entry `since` says today, or None if nothing is left."""
        if isinstance(label, str):
            return self.name_now(label, since)
        for _, old, new, _ in self._after(since):
            marks = label.marks
            if old is None:
                if label.rest_absent:
                    marks.setdefault(str(new), UNCERTAIN)
            elif old in marks:
                mark = marks.pop(old)
                if new is not None:
                    marks[new] = max(mark, marks.get(new, ABSENT), key=_WEIGHTS.index)
            label = Findings.of(marks.items(), label.rest_absent)
        return label if label.names or label.rest_absent else None

    def renamed_since(self, number: int = 0) -> dict[str, str | None]:
        """Return today's name, or None, for each class that has changed after an entry."""
        names: dict[str, str | None] = {}
        for change in self._after(number):
            if change.old is not None:
                names.setdefault(change.old, self.name_now(change.old, change.number - 1))
        return {old: new for old, new in names.items() if old != new}

    def successors(self, classes: Collection[str]) -> dict[str, str]:
        """Return the class that has taken the place of each name that is no longer in `classes`."""
        pairs = ((c.old, c.old and self.name_now(c.old, c.number - 1)) for c in self._changes)
        return {old: new for old, new in pairs if old and new and old not in classes}

    def added_findings(self) -> set[str | None]:
        """Return the findings that the answers from before them leave unknown."""
        return {self.name_now(str(c.new), c.number) for c in self._changes if c.old is None}

    def _adds(self, change: _Change, name: str | None) -> bool:
        return change.old is None and self.name_now(str(change.new), change.number) == name

    def _after(self, number: int) -> list[_Change]:
        return self._changes[bisect_right(self._changes, number, key=lambda c: c.number) :]
