"""What the page knows of a labelling job, wherever its answers are kept."""

from abc import ABC, abstractmethod
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from distributed import Client

from emsl_dist.annotate.answers import Answer, checked_name
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.classes import class_key, natural_order
from emsl_dist.limits import MAX_CLASSES, MAX_FINDINGS

QUEUES = NEXT, DOUBTFUL, NOVEL, AUDIT = "next", "doubtful", "novel", "audit"

Undo = Callable[[], None]


class Samples(Protocol):
    def describe(self, row: int) -> dict[str, Any]:
        """Return the sample's `row` and `id`, and its `text` or whether it has an `image`."""

    def png(self, row: int, is_small: bool) -> bytes: ...


class Job(ABC):
    """The answers in memory. A subclass keeps them on disk, and says how to predict and to audit.

    One thread at a time may use it. Only `write_predictions`, `hinted_guess` and `extend_audit`,
    which are slow and change no answer in memory, may run beside that thread.
    """

    name: str  # of the place where answers go
    graph: Graph
    samples: Samples
    multilabel: bool
    case_sensitive: bool
    groups: np.ndarray | None  # each row's patient or the like
    passed: dict[str, set[int]]  # for each queue, the rows that were skipped or confirmed in it
    audit_draw: list[int]  # in the order in which to ask
    # The labels that the audit checks. With None, it checks those of the page's latest estimate.
    audit_guesses: Mapping[int, Answer | None] | None = None
    audit_note = ""  # says so if the audited predictions are stale

    def __init__(self) -> None:
        self.n_changes = 0  # of the labels that the solvers see
        self._spellings: dict[str, str] = {}
        self._own: dict[int, Answer] = {}
        self._given: dict[int, Answer] = {}

    @abstractmethod
    def refresh(self) -> None:
        """Take in what other programs have saved."""

    @abstractmethod
    def save(self, queue: str, row: int, answer: Answer) -> Undo:
        """Sync the answer to the disk, and return the function that takes it back."""

    @abstractmethod
    def skip(self, queue: str, row: int) -> Undo:
        """Keep the row out of this queue, and return the function that lets it in again."""

    @abstractmethod
    def write_predictions(self, client: Client | None) -> str:
        """Fit all the labels, and return what to tell the person."""

    def hinted_guess(self, row: int) -> Answer | None:
        """Return what class names and hints say of the row, while labels are few."""
        return None

    def extend_audit(self) -> None:
        """Draw more rows, which the next `refresh` takes in."""
        raise NotImplementedError

    @property
    def answers(self) -> Mapping[int, Answer]:
        """The labels that a fit sees, which are all but the audit's."""
        return ChainMap(self._own, self._given)

    @property
    def reserved(self) -> Collection[int]:
        """The rows that no other queue than the audit may ask about."""
        return self.audited.keys()

    @property
    def can_extend_audit(self) -> bool:
        return False

    @property
    def classes(self) -> list[str]:
        """In an order that new classes do not upset. One whose last label is undone goes."""
        return [name for name in self._spellings.values() if self._uses[name] > 0]

    def label_of(self, queue: str, row: int) -> Answer | None:
        return (self.audited if queue == AUDIT else self.answers).get(row)

    def parse(self, present: Sequence[str], unknown: Sequence[str]) -> Answer:
        """Return the answer, in the spellings that are in use."""
        if not self.multilabel and (len(present) != 1 or unknown):
            raise InputError("A sample of this job has exactly one class.")
        known = {self._key(name): name for name in self.classes}
        most = MAX_FINDINGS if self.multilabel else MAX_CLASSES

        def spelled(name: str) -> str:
            key = self._key(name)
            if key not in known:
                known[key] = checked_name(name, self.multilabel)
            if len(known) > most:
                raise InputError(f"This job can have at most {most:,} classes.")
            return known[key]

        sure = set(map(spelled, present))
        return Answer(tuple(sorted(sure)), tuple(sorted(set(map(spelled, unknown)) - sure)))

    def _key(self, name: str) -> str:
        return class_key(name, self.case_sensitive)

    def _take_all(
        self,
        declared: Sequence[str],
        own: Mapping[int, Answer],
        audited: Mapping[int, Answer],
        given: Mapping[int, Answer],
    ) -> None:
        """Replace all the answers, and give each class one spelling. `own` overrule `given`."""
        tables = given, own, audited
        names = {name for table in tables for each in set(table.values()) for name in each.names}
        for name in [*declared, *sorted(names, key=natural_order)]:
            self._spellings.setdefault(self._key(name), name)
        spelled = {name: self._spellings[self._key(name)] for name in names}

        def respelled(answers: Mapping[int, Answer]) -> dict[int, Answer]:
            of = {
                answer: Answer(*(tuple(sorted(spelled[n] for n in part)) for part in answer))
                for answer in set(answers.values())
            }
            return {row: of[answer] for row, answer in answers.items()}

        before = self._given | self._own
        self._given, self._own, self.audited = map(respelled, tables)
        self.n_changes += len(
            {row for row, _ in before.items() ^ (self._given | self._own).items()}
        )
        self.n_labels = 0
        self.counts: Counter[str] = Counter()  # labels, or positives, of each class
        self._uses = Counter(self._spellings[self._key(name)] for name in declared)
        for answers, is_label in ((self.answers, True), (self.audited, False)):
            for answer, times in Counter(answers.values()).items():
                self._count(answer, times, is_label)

    def _take(self, queue: str, row: int, answer: Answer | None) -> None:
        """Note one answer, or its withdrawal, once it is on disk."""
        is_label = queue != AUDIT
        table = self._own if is_label else self.audited
        self._count(self.label_of(queue, row), -1, is_label)
        if answer is None:
            table.pop(row, None)
        else:
            table[row] = answer
        self._count(self.label_of(queue, row), 1, is_label)
        self.n_changes += is_label

    def _count(self, answer: Answer | None, times: int, is_label: bool) -> None:
        if answer is None:
            return
        self.n_labels += times * is_label
        for name in answer.names:
            self._spellings[self._key(name)] = name
            self._uses[name] += times
            self.counts[name] += times * (is_label and name in answer.present)
