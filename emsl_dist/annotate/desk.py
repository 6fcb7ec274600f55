"""Hands out questions to the open tabs and takes their answers. Nothing here waits for a solver."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from emsl_dist.annotate.answers import Answer
from emsl_dist.annotate.assignment import AUDIT, DOUBTFUL, NEXT, QUEUES, Assignment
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
    before: Answer | None
    after: Answer | None
    is_passed: bool


@dataclass
class _Tab:
    question: Question | None = None
    seen: float = 0.0
    steps: list[_Step] = field(default_factory=list)


class Desk:
    """`changed` guards all of it and the job, and is notified of every change."""

    def __init__(self, job: Assignment) -> None:
        self.job = job
        self.changed = threading.Condition()
        self.leads: dict[str, list[Lead]] = {queue: [] for queue in QUEUES}
        self.hints: dict[int, Hint] = {}
        self.is_exhausted = False  # whether the learner has run out of rows
        self.is_closed = False
        self.n_served = 0
        self._tabs: defaultdict[str, _Tab] = defaultdict(_Tab)

    def question(self, name: str, queue: str, patience: float = 0) -> Question | None:
        """The tab's question in this queue. It stays the same until it is dealt with."""
        deadline = time.monotonic() + patience
        with self.changed:
            tab = self.touch(name)
            if (held := tab.question) and held.queue == queue:
                return held
            tab.question = None
            while (lead := self._first_ready(queue)) is None:
                is_coming = any(self.free(queue)) or (queue == NEXT and not self.is_exhausted)
                if self.is_closed or not is_coming or time.monotonic() >= deadline:
                    return None
                self.changed.wait(deadline - time.monotonic())
            hint = Hint() if queue == AUDIT else self.hints[lead.row]
            tab.question = Question(queue, lead, hint, self._label_of(queue, lead.row))
            self.n_served += 1
            self.changed.notify_all()
            return tab.question

    def answer(self, name: str, row: int, present: Sequence[str], unknown: Sequence[str]) -> Answer:
        with self.changed:
            tab, question = self._asked(name, row)
            answer, queue = self.job.parse(present, unknown), question.queue
            before = after = self.job.file_of(queue).answers.get(row)
            if answer != question.given:
                self.job.save(queue, row, after := answer)
            if queue == DOUBTFUL:
                self.job.mark_passed(queue, row, True)
            self._finish(tab, _Step(question, before, after, queue == DOUBTFUL))
            return answer

    def skip(self, name: str, row: int) -> None:
        with self.changed:
            tab, question = self._asked(name, row)
            self.job.mark_passed(question.queue, row, True)
            label = self.job.file_of(question.queue).answers.get(row)
            self._finish(tab, _Step(question, label, label, True))

    def undo(self, name: str) -> str:
        """Take back the tab's last step and ask its question again. Returns that one's queue."""
        with self.changed:
            tab = self.touch(name)
            self.job.refresh()
            if not tab.steps:
                raise Conflict("There is nothing to undo.")
            question, before, after, is_passed = tab.steps[-1]
            queue, row = question.queue, question.lead.row
            if self.job.file_of(queue).answers.get(row) != after:
                tab.steps.pop()
                raise Conflict("Someone has changed that label since, so it stays.")
            if before != after:
                self.job.save(queue, row, before)
            if is_passed:
                self.job.mark_passed(queue, row, False)
            tab.steps.pop()
            others = [lead for lead in self.leads[queue] if lead.row != row]
            self.leads[queue] = [question.lead, *others]
            tab.question = None
            if row not in self._held():
                tab.question = question._replace(given=self._label_of(queue, row))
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
        job, answers = self.job, self.job.answers
        for lead in self.leads[queue]:
            is_labelled = lead.row in answers or lead.row in job.audit.answers
            if lead.row not in job.passed[queue] and is_labelled == (queue == DOUBTFUL):
                yield lead

    def free(self, queue: str) -> Iterator[Lead]:
        """Those of them that no tab is showing."""
        held = self._held()
        return (lead for lead in self.waiting(queue) if lead.row not in held)

    def _first_ready(self, queue: str) -> Lead | None:
        return next((x for x in self.free(queue) if queue == AUDIT or x.row in self.hints), None)

    def _held(self) -> set[int]:
        oldest = time.monotonic() - LEASE_SECONDS
        return {t.question.lead.row for t in self._tabs.values() if t.question and t.seen > oldest}

    def _label_of(self, queue: str, row: int) -> Answer | None:
        return (self.job.audit.answers if queue == AUDIT else self.job.answers).get(row)

    def _asked(self, name: str, row: int) -> tuple[_Tab, Question]:
        tab = self.touch(name)
        self.job.refresh()
        question = tab.question
        if question is None or question.lead.row != row:
            raise Conflict("This tab no longer has that question, so the answer was not saved.")
        if (label := self._label_of(question.queue, row)) != question.given:
            tab.question = None
            now = "taken its label away" if label is None else f"labelled it {str(label)!r}"
            raise Conflict(f"Someone else has {now} meanwhile, so this answer was not saved.")
        return tab, question

    def _finish(self, tab: _Tab, step: _Step) -> None:
        tab.steps.append(step)
        tab.question = None
        self.changed.notify_all()
