"""The log in memory. It follows new answers at a cost that does not grow with the log."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile

from emsl_dist.annotate.labels import as_findings
from emsl_dist.project.answers import (
    ANSWER,
    AUDIT,
    CLASS,
    FIT,
    SKIP,
    TASK,
    Answers,
    label_in,
)
from emsl_dist.project.audit_draws import Draws
from emsl_dist.project.class_changes import FINDING, RENAME, UNDO, step_of
from emsl_dist.project.hints import HINTS
from emsl_dist.project.log import Entry, Transaction

KEYS = "keys"  # the kind of entry that gives classes their keys, and offers unused ones
ROWS = "rows"  # the kind of entry that notes added samples, which make every figure stale
CLASS_KINDS = CLASS, RENAME, FINDING, KEYS
_FAR_REACHING = CLASS, RENAME, FINDING, TASK, FIT, AUDIT, HINTS, ROWS
_OF_SAMPLES = ANSWER, SKIP


@dataclass
class Step:
    """What one press of a key wrote. Its name begins with its browser's, up to a colon."""

    name: str
    entries: list[Entry] = field(default_factory=list)
    undone_at: int = 0  # the number of the entry that undid it last


def owner_of(person: str | None, browser: str) -> str:
    """Return whose steps these are: a person's or, with no name, a browser's."""
    return f"person {person}" if person else f"browser {browser.partition(':')[0]}"


class Journal(Answers):
    """`Answers` with what the page needs beside them.

    Attributes
    ----------
    trail : every answer, skip, change of a class and undo, as it was written.
    steps : the page's steps by name, oldest first.
    reserved : the samples that the open audit has drawn. The `pooled` ones are purely random.
    skips : each sample's standing skips.
    counts : for each class, the samples that have it. `uses` also counts its other mentions.
    disputes : the samples on which people differ.
    lone : the samples that one person has answered on the page, and nobody else.
    """

    def __init__(self, log: Transaction) -> None:
        super().__init__(log)
        self.reserved = set(self.drawn)
        self.trail: list[Entry] = []
        self.steps: dict[str, Step] = {}
        self.key_entries: list[Entry] = []
        self._by_sample: defaultdict[str, list[Entry]] = defaultdict(list)
        self._by_owner: defaultdict[str, list[Step]] = defaultdict(list)
        self._changed_at: list[int] = []
        self._remember(log.entries(*_OF_SAMPLES, *CLASS_KINDS, UNDO, HINTS, ROWS))
        self.pooled = set(Draws.of(self.audit).pooled)
        self.skips: dict[str, list[Entry]] = {}
        self.counts, self.uses = Counter[str](), Counter[str]()
        self.n_labels = 0
        self.disputes: dict[str, None] = {}
        self.lone: dict[str, Entry] = {}
        for sample in self._by_sample:
            self._find_skips(sample)
            self._count(sample, 1)

    def catch_up(self, log: Transaction) -> set[str] | None:
        """Take in the newer entries, and return their samples; or None if it must be read anew."""
        last = log.last_number()
        if last == self.last:
            return set()
        entries = list(log.entries(*_OF_SAMPLES, KEYS, UNDO, *_FAR_REACHING, after=self.last))
        undone = [self.steps.get(e.details["of"]) for e in entries if e.kind == UNDO]
        affected = [*entries, *(entry for step in undone if step for entry in step.entries)]
        if None in undone or any(entry.kind in _FAR_REACHING for entry in affected):
            return None
        self._remember(entries)
        for entry in (entry for entry in entries if entry.kind == UNDO):
            change = self.undone.add if entry.details["undone"] else self.undone.discard
            change(entry.details["of"])
        samples = {entry.sample for entry in affected if entry.sample is not None}
        for sample in samples:
            self._replay(sample)
        for name in "current", "classes":
            self.__dict__.pop(name, None)
        self.last = last
        return samples

    def standing(self, sample: str) -> list[Entry]:
        """Return a sample's votes. An audited one has only those that its fit has not seen."""
        votes = self.votes.get(sample, {}).values()
        return list(filter(self.is_fresh, votes) if sample in self.reserved else votes)

    def version(self, sample: str) -> str:
        """Return a mark that changes whenever the sample's votes do."""
        return ",".join(str(vote.number) for vote in self.votes.get(sample, {}).values())

    def n_changes_since(self, number: int) -> int:
        """Return how many changes of the labels, hints, classes or rows follow an entry."""
        return len(self._changed_at) - bisect_right(self._changed_at, number)

    def next_to_undo(self, owner: str) -> Step | None:
        steps = reversed(self._by_owner[owner])
        return next((step for step in steps if step.name not in self.undone), None)

    def next_to_redo(self, owner: str) -> Step | None:
        """Return the step that was undone last, unless the owner has taken a new one since."""
        steps = self._by_owner[owner]
        undone = takewhile(lambda step: step.name in self.undone, reversed(steps))
        last = max(undone, key=lambda step: step.undone_at, default=None)
        return last if last and last.undone_at > steps[-1].entries[0].number else None

    def _remember(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self.trail.append(entry)
            if entry.kind == UNDO:
                self.steps[entry.details["of"]].undone_at = entry.number
            elif name := step_of(entry):
                if name not in self.steps:
                    self.steps[name] = Step(name)
                    self._by_owner[owner_of(entry.annotator, name)].append(self.steps[name])
                self.steps[name].entries.append(entry)
            if entry.kind not in (SKIP, KEYS) and entry.sample not in self.reserved:
                self._changed_at.append(entry.number)
            if entry.kind == KEYS:
                self.key_entries.append(entry)
            elif entry.sample is not None:
                self._by_sample[entry.sample].append(entry)

    def _replay(self, sample: str) -> None:
        self._count(sample, -1)
        for table in self.votes, self._overruled, self._before_audit:
            table.pop(sample, None)
        for entry in self._standing(self._by_sample[sample]):
            if entry.kind == ANSWER:
                self._take(self.updated(entry))
        self._find_skips(sample)
        self._count(sample, 1)

    def _find_skips(self, sample: str) -> None:
        skips: list[Entry] = []
        for entry in self._standing(self._by_sample[sample]):
            if entry.kind == SKIP and entry.details["skipped"]:
                skips.append(entry)
            elif entry.kind == SKIP:
                skips = [skip for skip in skips if skip.how != entry.how]
        self.skipped -= {(sample, str(skip.how)) for skip in self.skips.pop(sample, ())}
        self.skipped |= {(sample, str(skip.how)) for skip in skips}
        if skips:
            self.skips[sample] = skips

    def _count(self, sample: str, sign: int) -> None:
        self.disputes.pop(sample, None)
        self.lone.pop(sample, None)
        votes = list(self.votes.get(sample, {}).values())
        if not votes:
            return
        is_label = sample not in self.reserved
        self.n_labels += sign * is_label
        for vote in votes:
            names = present = (str(vote.label),)
            if self.multilabel:
                findings = as_findings(label_in(vote) or "")
                names, present = findings.names, findings.present  # type: ignore[assignment]
            for name in names:
                self.uses[name] += sign
                self.counts[name] += sign * (is_label and vote is votes[-1] and name in present)
        if sign > 0 and len({vote.label for vote in self.standing(sample)}) > 1:
            self.disputes[sample] = None
        if sign > 0 and is_label and len(votes) == 1 and step_of(votes[0]):
            self.lone[sample] = votes[0]
