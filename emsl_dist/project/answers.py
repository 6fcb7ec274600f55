"""The answers in a project's log, and the labels that they amount to."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from emsl_dist.io.answers import Answer, labels_of, names_in, voted_labels
from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import Findings
from emsl_dist.io.ids import find_exact_rows, find_rows
from emsl_dist.io.labels import Labels
from emsl_dist.io.votes import OVERRULED, OVERRULING, VOTE
from emsl_dist.project.class_changes import UNDO, ClassChanges, step_of, undone_steps
from emsl_dist.project.log import Entry, Transaction

Label: TypeAlias = str | Findings

# The kinds of entry.
ANSWER, SKIP, QUESTIONS, IMPORT = "answer", "skip", "questions", "import"
CLASS, TASK, GROUPS = "class", "task", "groups"
FIT, AUDIT, CERTIFICATE, REVIEW = "fit", "audit", "certificate", "review"
# How a question was chosen.
GIVEN, SUGGESTED, RANDOM, DOUBTED, NOVEL = "given", "suggested", "random", "doubted", "novel"
SEARCHED, GRID, SECOND, SETTLED = "searched", "grid", "second", "settled"


def answer_entry(
    sample: str,
    label: Label | None,
    annotator: str | None,
    how: str,
    source: str | None = None,
    overrules: bool = False,
    joins: bool = False,
) -> Entry:
    """Return the entry of an answer or, with no label, of a withdrawal.

    One that `overrules` replaces everybody's earlier answers, and any other only its annotator's.
    An answer with no annotator always overrules, and so does the check of a doubted label. One that
    `joins` an earlier line of its table never does.
    """
    details: dict[str, Any] = {}
    if not joins and (overrules or annotator is None or how == DOUBTED):
        details["overrules"] = True
    if isinstance(label, Findings):
        details["findings"] = json.loads(label.to_json())
        label = label.cell(())
    return Entry(ANSWER, sample, label, annotator, how, source, details or None)


def overrules(entry: Entry | None) -> bool:
    """Return whether an answer replaces everybody's earlier ones."""
    return bool(entry and (entry.details or {}).get("overrules"))


def label_in(entry: Entry) -> Label | None:
    """Return an answer's class or findings, or None for a withdrawal."""
    findings = (entry.details or {}).get("findings")
    if findings is None:
        return entry.label
    present, unknown, absent, rest_absent = findings
    return Findings(tuple(present), tuple(unknown), tuple(absent), rest_absent)


def rows_of(samples: Iterable[str], ids: Any, n_samples: int) -> np.ndarray:
    """Return the row of each id in the log, or -1 if the data no longer has it."""
    return find_rows(samples, None, n_samples) if ids is None else find_exact_rows(samples, ids)


class Answers:
    """The log as it stood at one moment. Samples go by id, since rows may change.

    What was undone is left out, and every class goes by its present name.

    Attributes
    ----------
    last : the number of the log's last entry.
    votes : for each sample, each annotator's standing answer.
    descriptions : the declared classes in order, each with its description or None.
    asked : for each sample that a table has asked about, the entry of the latest such table.
    task : `multilabel` and `case_sensitive`, if the user or a table has settled them.
    fit, audit : the entries of the latest fit, and of its audit if it has one.
    changes : the renamings, mergers and removals of classes.
    undone : the page's steps that were undone.
    """

    def __init__(self, log: Transaction) -> None:
        self.last = log.last_number()
        self.changes, self.undone = ClassChanges(log), undone_steps(log.entries(UNDO))
        self._labels_now = cache(self.changes.label_now)
        self.votes: dict[str, dict[str | None, Entry]] = {}
        self._overruled: dict[str, dict[str | None, Entry]] = {}
        self._names: dict[str, None] = {}
        self.fit, audit = log.latest(FIT), log.latest(AUDIT)
        is_open = audit and self.fit and audit.details["fit"] == self.fit.number
        self.audit = audit if is_open else None
        self._audited = set(audit.details["ids"] if audit else ())
        self._seen_by_audited = 0
        if audit:
            fit = next(log.entries(FIT, after=audit.details["fit"] - 1))
            self._seen_by_audited = fit.details["last_entry"]
        self._before_audit: dict[str, list[tuple[Entry, int]]] = {}
        for entry in self._standing(log.entries(ANSWER)):
            self._take(self.updated(entry))
        self.descriptions = self._describe(self._standing(log.entries(CLASS)))
        self.task = {name: value for e in log.entries(TASK) for name, value in e.details.items()}
        self.multilabel = bool(self.task.get("multilabel"))
        self.case_sensitive = bool(self.task.get("case_sensitive"))
        self.memberships = {k: v for e in log.entries(GROUPS) for k, v in e.details.items()}
        self.asked = {name: e for e in log.entries(QUESTIONS, AUDIT) for name in e.details["ids"]}
        skips = {(e.sample, e.how): e.details["skipped"] for e in self._standing(log.entries(SKIP))}
        self.skipped = {(str(name), str(how)) for (name, how), stands in skips.items() if stands}

    @property
    def drawn(self) -> list[str]:
        """The samples of the latest fit's audit, in order. That fit must not see their answers."""
        return self.audit.details["ids"] if self.audit else []

    @cached_property
    def current(self) -> dict[str, Entry]:
        """Each sample's answer by people alone: the one with the most votes. A tie gives none.

        An audit goes by these, so the votes that its fit has seen are no answers to it.
        """
        fresh = (
            (name, list(filter(self.is_fresh, votes.values())))
            for name, votes in self.votes.items()
        )
        verdicts = ((sample, _verdict(votes)) for sample, votes in fresh if votes)
        return {sample: entry for sample, entry in verdicts if entry}

    @property
    def disputed(self) -> list[str]:
        """The samples on which annotators differ."""
        votes = self.votes.items()
        return [sample for sample, cast in votes if len({v.label for v in cast.values()}) > 1]

    def updated(self, entry: Entry) -> Entry:
        """Return an answer with today's classes. One for a removed class becomes a withdrawal."""
        if entry.label is None or entry.number > self.changes.last:
            return entry
        label = self._labels_now(label_in(entry), self.changes.just_before(entry.number))
        details = {k: v for k, v in (entry.details or {}).items() if k != "findings"}
        if isinstance(label, Findings):
            return entry._replace(label=label.cell(()), details=details | {"findings": label})
        return entry._replace(label=label, details=details or None)

    def renamed_since(self, number: int) -> dict[str, str | None]:
        """Return today's name, or None, for each class that has changed after the log's entry."""
        return self.changes.renamed_since(number)

    def is_fresh(self, entry: Entry) -> bool:
        """Return False for a vote on an audited sample, if the audited fit has seen it."""
        return entry.sample not in self._audited or entry.number > self._seen_by_audited

    @cached_property
    def classes(self) -> list[str]:
        """The declared classes, then those of standing answers in the order of their first use."""
        entries = (entry for votes in self.votes.values() for entry in votes.values())
        used = {name for label in set(map(label_in, entries)) for name in names_in(label)}
        return list(dict.fromkeys([*self.descriptions, *filter(used.__contains__, self._names)]))

    def how_asked(self, sample: str) -> str:
        """Return how the question was chosen to which a new answer for this sample replies."""
        question = self.asked.get(sample)
        if question is None:
            return GIVEN
        votes = self.votes.get(sample, {}).values()
        is_settled = question.how == DOUBTED and any(v.number > question.number for v in votes)
        return GIVEN if is_settled else str(question.how)

    def labels(self, ids: Any, n_samples: int, without: Collection[str] = ()) -> Labels:
        """Return the labels of the samples among `ids`, with their votes if several people vote.

        The samples in `without` have only the votes that the latest audit's fit has seen.
        """
        left_out = set(without)
        samples = list({**self.votes, **self._before_audit})
        answers, standing = [], []
        for sample, row in zip(samples, rows_of(samples, ids, n_samples).tolist(), strict=True):
            cast = self._before_audit.get(sample, []) if sample in left_out else self._cast(sample)
            for entry, state in cast if row >= 0 else ():
                answers.append(Answer(row, label_in(entry) or "", entry.annotator))
                standing.append(state)
        kind = self.multilabel, self.classes, self.case_sensitive
        return voted_labels(answers, standing, n_samples, *kind)

    def labels_at(self, samples: Iterable[str], rows: np.ndarray, n_samples: int) -> Labels:
        """Return the `current` answers for these samples, which lie at these rows."""
        answers = [
            Answer(row, label)
            for sample, row in zip(samples, rows.tolist(), strict=True)
            if row >= 0 and sample in self.current and (label := label_in(self.current[sample]))
        ]
        return labels_of(answers, n_samples, self.multilabel, self.classes, self.case_sensitive)

    def spellings(self, labels: Iterable[Label]) -> dict[Label, Label]:
        """Return each label as the project spells its classes. A former name gives the new one."""
        current = self.changes.successors(self.classes) | {n: n for n in reversed(self.classes)}
        known = {class_key(name, self.case_sensitive): now for name, now in current.items()}
        labels = list(dict.fromkeys(labels))
        names = {
            name: known.setdefault(class_key(name, self.case_sensitive), name)
            for label in labels
            for name in names_in(label)
        }
        return {label: _respelled(label, names) for label in labels}

    def spelling_of_people(self) -> Callable[[str | None], str | None]:
        """Return a function that spells an annotator's name as it was first given."""
        names = {name for votes in self.votes.values() for name in votes if name}
        known = {class_key(name): name for name in sorted(names)}
        return cache(lambda name: name and known.setdefault(class_key(name), name))

    def _standing(self, entries: Iterable[Entry]) -> Iterable[Entry]:
        return (e for e in entries if step_of(e) not in self.undone) if self.undone else entries

    def _describe(self, declarations: Iterable[Entry]) -> dict[str, str | None]:
        """A class that was merged into another lends its description only if that has none."""
        descriptions: dict[str, str | None] = {}
        for entry in declarations:
            name = self.changes.name_now(str(entry.label), entry.number)
            is_merged = self.changes.is_merged(str(entry.label), entry.number)
            if name is not None and not (is_merged and descriptions.get(name)):
                descriptions[name] = entry.details["description"]
        return descriptions

    def _take(self, entry: Entry) -> None:
        """Apply the next answer or withdrawal to its sample's votes."""
        sample = str(entry.sample)
        votes = self.votes.get(sample, {})
        if overrules(entry):
            earlier = self._overruled.pop(sample, {}) | votes
            earlier.pop(None, None)
            if earlier and entry.label is not None:  # kept, to judge their annotators by
                self._overruled[sample] = earlier
            votes = {}
        votes.pop(entry.annotator, None)
        self._overruled.get(sample, {}).pop(entry.annotator, None)
        if entry.label is not None:
            votes[entry.annotator] = entry
            self._names.update(dict.fromkeys(names_in(label_in(entry))))
        if votes:
            self.votes[sample] = votes
        else:
            self.votes.pop(sample, None)
        if not self.is_fresh(entry):
            self._before_audit[sample] = self._cast(sample)

    def _cast(self, sample: str) -> list[tuple[Entry, int]]:
        """A sample's answers, each with its standing."""
        votes = self.votes.get(sample, {}).values()
        cast = [(vote, OVERRULING if overrules(vote) else VOTE) for vote in votes]
        return cast + [(vote, OVERRULED) for vote in self._overruled.get(sample, {}).values()]


def _verdict(votes: Collection[Entry]) -> Entry | None:
    """Return the latest vote for the commonest label, or None if there is a tie."""
    if len(votes) == 1:
        return next(iter(votes))
    (best, most), *others = Counter(entry.label for entry in votes).most_common(2)
    if others and others[0][1] == most:
        return None
    return [entry for entry in votes if entry.label == best][-1]


def _respelled(label: Label, names: Mapping[str, str]) -> Label:
    return label.renamed(names) if isinstance(label, Findings) else names[label]
