"""The answers in a project's log, and the labels that they amount to."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from emsl_dist.io.answers import Answer, labels_of
from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import Findings
from emsl_dist.io.ids import find_exact_rows, find_rows
from emsl_dist.io.labels import Labels
from emsl_dist.project.log import Entry, Transaction

Label: TypeAlias = str | Findings

# The kinds of entry.
ANSWER, SKIP, QUESTIONS, IMPORT = "answer", "skip", "questions", "import"
CLASS, TASK, GROUPS = "class", "task", "groups"
FIT, AUDIT, CERTIFICATE, REVIEW = "fit", "audit", "certificate", "review"
# How a question was chosen.
GIVEN, SUGGESTED, RANDOM, DOUBTED, NOVEL = "given", "suggested", "random", "doubted", "novel"


def answer_entry(
    sample: str,
    label: Label | None,
    annotator: str | None,
    how: str,
    source: str | None = None,
    overrules: bool = False,
) -> Entry:
    """Return the entry of an answer or, with no label, of a withdrawal.

    One that `overrules` replaces everybody's earlier answers, and any other only its annotator's.
    An answer with no annotator is the project's own word, and so is the check of a doubted label.
    """
    details: dict[str, Any] = {}
    if overrules or annotator is None or how == DOUBTED:
        details["overrules"] = True
    if isinstance(label, Findings):
        details["findings"] = json.loads(label.to_json())
        label = label.cell(())
    return Entry(ANSWER, sample, label, annotator, how, source, details or None)


def label_in(entry: Entry) -> Label | None:
    findings = (entry.details or {}).get("findings")
    return entry.label if findings is None else Findings.from_json(json.dumps(findings))


def rows_of(samples: Iterable[str], ids: Any, n_samples: int) -> np.ndarray:
    """Return the row of each id in the log, or -1 if the data no longer has it."""
    return find_rows(samples, None, n_samples) if ids is None else find_exact_rows(samples, ids)


class Answers:
    """The log as it stood at one moment. Samples go by id, since rows may change.

    Attributes
    ----------
    last : the number of the log's last entry.
    votes : for each sample, each annotator's standing answer.
    descriptions : the declared classes in order, each with its description or None.
    asked : for each sample that a table has asked about, the entry of the latest such table.
    task : `multilabel` and `case_sensitive`, if the user or a table has settled them.
    fit, audit : the entries of the latest fit, and of its audit if it has one.
    """

    def __init__(self, log: Transaction) -> None:
        self.last = log.last_number()
        self.votes: dict[str, dict[str | None, Entry]] = {}
        self._names: dict[str, None] = {}
        for entry in log.entries(ANSWER):
            self._take(entry)
        self.descriptions = {str(e.label): e.details["description"] for e in log.entries(CLASS)}
        self.task = {name: value for e in log.entries(TASK) for name, value in e.details.items()}
        self.multilabel = bool(self.task.get("multilabel"))
        self.case_sensitive = bool(self.task.get("case_sensitive"))
        self.memberships = {k: v for e in log.entries(GROUPS) for k, v in e.details.items()}
        self.asked = {name: e for e in log.entries(QUESTIONS, AUDIT) for name in e.details["ids"]}
        skips = {(e.sample, e.how): e.details["skipped"] for e in log.entries(SKIP)}
        self.skipped = {(str(name), str(how)) for (name, how), stands in skips.items() if stands}
        self.fit, audit = log.latest(FIT), log.latest(AUDIT)
        is_open = audit and self.fit and audit.details["fit"] == self.fit.number
        self.audit = audit if is_open else None

    @property
    def drawn(self) -> list[str]:
        """The samples of the latest fit's audit, in order. That fit must not see their answers."""
        return self.audit.details["ids"] if self.audit else []

    @cached_property
    def current(self) -> dict[str, Entry]:
        """Each sample's answer: the one with the most votes. A tie leaves the sample out."""
        verdicts = ((sample, _verdict(votes.values())) for sample, votes in self.votes.items())
        return {sample: entry for sample, entry in verdicts if entry}

    @property
    def disputed(self) -> list[str]:
        return [sample for sample in self.votes if sample not in self.current]

    @cached_property
    def classes(self) -> list[str]:
        """The declared classes, then those of standing answers in the order of their first use."""
        entries = (entry for votes in self.votes.values() for entry in votes.values())
        used = {name for label in set(map(label_in, entries)) for name in _names_in(label)}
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
        """Return the labels of the samples among `ids`, leaving out those in `without`."""
        left_out = set(without)
        samples = [sample for sample in self.current if sample not in left_out]
        return self.labels_at(samples, rows_of(samples, ids, n_samples), n_samples)

    def labels_at(self, samples: Iterable[str], rows: np.ndarray, n_samples: int) -> Labels:
        """Return the labels of these samples, which lie at these rows."""
        answers = [
            Answer(row, label)
            for sample, row in zip(samples, rows.tolist(), strict=True)
            if row >= 0 and sample in self.current and (label := label_in(self.current[sample]))
        ]
        return labels_of(answers, n_samples, self.multilabel, self.classes, self.case_sensitive)

    def spellings(self, labels: Iterable[Label]) -> dict[Label, Label]:
        """Return each label as the project spells its classes."""
        known = {class_key(name, self.case_sensitive): name for name in reversed(self.classes)}
        labels = list(dict.fromkeys(labels))
        names = {
            name: known.setdefault(class_key(name, self.case_sensitive), name)
            for label in labels
            for name in _names_in(label)
        }
        return {label: _respelled(label, names) for label in labels}

    def _take(self, entry: Entry) -> None:
        sample = str(entry.sample)
        overrules = (entry.details or {}).get("overrules")
        votes = {} if overrules else self.votes.get(sample, {})
        votes.pop(entry.annotator, None)
        if entry.label is not None:
            votes[entry.annotator] = entry
            self._names.update(dict.fromkeys(_names_in(label_in(entry))))
        if votes:
            self.votes[sample] = votes
        else:
            self.votes.pop(sample, None)


def _verdict(votes: Collection[Entry]) -> Entry | None:
    if len(votes) == 1:
        return next(iter(votes))
    (best, most), *others = Counter(entry.label for entry in votes).most_common(2)
    if others and others[0][1] == most:
        return None
    return [entry for entry in votes if entry.label == best][-1]


def _names_in(label: Label | None) -> Iterable[str]:
    return label.names if isinstance(label, Findings) else filter(None, [label])


def _respelled(label: Label, names: Mapping[str, str]) -> Label:
    return label.renamed(names) if isinstance(label, Findings) else names[label]
