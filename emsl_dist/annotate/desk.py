"""Hands out questions to the open tabs and takes their answers. Nothing here waits for a solver."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emsl_dist.annotate.answers import Answer
from emsl_dist.annotate.job import AUDIT, DOUBTFUL, NEXT, QUEUES, Job, Undo
from emsl_dist.errors import InputError

# A browser wakes a tab in the background about once a minute.
LEASE_SECONDS = 180


class Conflict(InputError):
    """The tab's view of a sample is out of date."""


class Hint(NamedTuple):
    guess: Answer | None = None
    likeliest: tuple[str, ...] = ()
    neighbours: tuple[int, ...] = ()


class Lead(NamedTuple):
    """A row in a queue, and why it is there."""

    row: int
    note: str = ""
    guess: Answer | None = None


class Question(NamedTuple):
    queue: str
    lead: Lead
    hint: Hint
    given: Answer | None  # the label that the row had when it was shown


class _Step(NamedTuple):
    question: Question
    after: Answer | None  # the row's label once the step was taken
    undo: Undo


@dataclass
class _Tab:
    question: Question | None = None
    seen: float = 0.0
    steps: list[_Step] = field(default_factory=list)


class Desk:
    """`changed` guards all of it and the job, and is notified of every change."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.changed = threading.Condition()
        self.leads: dict[str, list[Lead]] = {queue: [] for queue in QUEUES}
        self.hints: dict[int, Hint] = {}
        self.is_exhausted = False  # whether the learner has run out of rows
        self.wants_audit = False  # whether a tab waits for the audit to be extended
        self.audit_refusal = ""  # why it could not be, until the labels change
        self.is_closed = False
        self.n_served = 0
        self._tabs: defaultdict[str, _Tab] = defaultdict(_Tab)

    def question(self, name: str, queue: str, patience: float = 0) -> Question | None:
        """The tab's question in this queue. It stays the same until it is dealt with."""
        deadline = time.monotonic() + patience
        with self.changed:
            tab = self.touch(name)
            self.job.refresh()
            if (held := tab.question) and held.queue == queue:
                return held
            tab.question = None
            while (lead := self._first_ready(queue)) is None:
                if queue == AUDIT and self._may_extend_audit() and not self.wants_audit:
                    self.wants_audit = True
                    self.changed.notify_all()
                if self.is_closed or not self.is_coming(queue) or time.monotonic() >= deadline:
                    return None
                self.changed.wait(deadline - time.monotonic())
            hint = Hint() if queue == AUDIT else self.hints[lead.row]
            tab.question = Question(queue, lead, hint, self.job.label_of(queue, lead.row))
            self.n_served += 1
            self.changed.notify_all()
            return tab.question

    def answer(self, name: str, row: int, present: Sequence[str], unknown: Sequence[str]) -> Answer:
        with self.changed:
            tab, question = self._asked(name, row)
            answer = self.job.parse(present, unknown)
            self._finish(tab, question, self.job.save(question.queue, row, answer))
            return answer

    def skip(self, name: str, row: int) -> None:
        with self.changed:
            tab, question = self._asked(name, row)
            self._finish(tab, question, self.job.skip(question.queue, row))

    def undo(self, name: str) -> str:
        """Take back the tab's last step and ask its question again. Returns that one's queue."""
        with self.changed:
            tab = self.touch(name)
            self.job.refresh()
            if not tab.steps:
                raise Conflict("There is nothing to undo.")
            question, after, undo = tab.steps[-1]
            queue, row = question.queue, question.lead.row
            if self.job.label_of(queue, row) != after:
                tab.steps.pop()
                raise Conflict("Someone has changed that label since, so it stays.")
            undo()
            tab.steps.pop()
            others = [lead for lead in self.leads[queue] if lead.row != row]
            self.leads[queue] = [question.lead, *others]
            tab.question = None
            if row not in self._held():
                tab.question = question._replace(given=self.job.label_of(queue, row))
            self.changed.notify_all()
            return queue

    def touch(self, name: str) -> _Tab:
        """Renew a tab's lease. One that ran out keeps its question unless another tab has it."""
        with self.changed:
            tab, now = self._tabs[name], time.monotonic()
            is_late = now - tab.seen > LEASE_SECONDS
            if is_late and tab.question and tab.question.lead.row in self._held():
                tab.question = None
            tab.seen = now
            return tab

    def can_undo(self, name: str) -> bool:
        return bool(self._tabs[name].steps)

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def waiting(self, queue: str) -> Iterator[Lead]:
        """The queue's rows that still need an answer."""
        job, answers, reserved = self.job, self.job.answers, self.job.reserved
        for lead in map(Lead, job.audit_draw) if queue == AUDIT else self.leads[queue]:
            is_labelled = lead.row in answers or lead.row in job.audited
            is_barred = lead.row in job.passed[queue] or (queue != AUDIT and lead.row in reserved)
            if not is_barred and is_labelled == (queue == DOUBTFUL):
                yield lead

    def is_coming(self, queue: str) -> bool:
        """Return whether the queue has, or is about to have, a row for another tab."""
        may_grow = {NEXT: not self.is_exhausted, AUDIT: self._may_extend_audit()}
        return may_grow.get(queue, False) or any(self.free(queue))

    def free(self, queue: str) -> Iterator[Lead]:
        """Those of them that no tab is showing."""
        held = self._held()
        return (lead for lead in self.waiting(queue) if lead.row not in held)

    def _may_extend_audit(self) -> bool:
        return self.job.can_extend_audit and not self.audit_refusal

    def _first_ready(self, queue: str) -> Lead | None:
        return next((x for x in self.free(queue) if queue == AUDIT or x.row in self.hints), None)

    def _held(self) -> set[int]:
        oldest = time.monotonic() - LEASE_SECONDS
        return {t.question.lead.row for t in self._tabs.values() if t.question and t.seen > oldest}

    def _asked(self, name: str, row: int) -> tuple[_Tab, Question]:
        tab = self.touch(name)
        self.job.refresh()
        question = tab.question
        if question is None or question.lead.row != row:
            raise Conflict("This tab no longer has that question, so the answer was not saved.")
        if (label := self.job.label_of(question.queue, row)) != question.given:
            tab.question = None
            now = "taken its label away" if label is None else f"labelled it {str(label)!r}"
            raise Conflict(f"Someone else has {now} meanwhile, so this answer was not saved.")
        return tab, question

    def _finish(self, tab: _Tab, question: Question, undo: Undo) -> None:
        after = self.job.label_of(question.queue, question.lead.row)
        tab.steps.append(_Step(question, after, undo))
        tab.question = None
        self.changed.notify_all()
