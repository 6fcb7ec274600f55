"""Hands out questions to the open tabs, so that no two get the same. Nothing here solves."""

import hashlib
import time
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from emsl_dist.annotate.guesses import Guesses
from emsl_dist.annotate.job import Job
from emsl_dist.annotate.labels import as_findings
from emsl_dist.project import answers as logged

QUEUES = NEXT, FIND, DOUBTFUL, NOVEL, DISPUTES, AUDIT = (
    *("next", "find", "doubtful", "novel", "disputes", "audit"),
)
SECOND_SHARE = "second_share"  # in the log's settings of the task
# A browser wakes a tab in the background about once a minute.
LEASE_SECONDS = 180
# A skip of a question that was chosen in one of these ways holds for all three.
_ASKED = {logged.SUGGESTED, logged.RANDOM, logged.SEARCHED}


class Lead(NamedTuple):
    """A row in a queue, and how and why it was chosen."""

    row: int
    how: str
    note: str = ""
    given: str | None = None  # of a doubtful label, and the one that is likelier
    likelier: str | None = None


class Asker(NamedTuple):
    """A tab and what it asks for. Skips up to the log's entry `again` are ignored for it."""

    tab: str
    person: str | None = None
    queue: str = NEXT
    wanted: str = ""  # the class to find
    again: int = 0


class Desk:
    """The queues of questions, and which tab holds which rows. The job's lock guards all of it.

    Attributes
    ----------
    leads : the rows that the planner and the reviewer have chosen, by queue and wanted class.
    endings : for a queue that will get no more rows as things stand, a word on why.
    """

    def __init__(self, job: Job) -> None:
        self.job, self.changed = job, job.changed
        self.leads: dict[tuple[str, str], list[Lead]] = {}
        self.endings: dict[tuple[str, str], str] = {}
        self.guesses = Guesses()
        self.neighbours: dict[int, list[int]] = {}
        self.is_closed = False
        self.n_served = 0
        self._askers: dict[str, Asker] = {}
        self._questions: dict[str, Lead] = {}
        self._held: dict[str, tuple[float, set[int]]] = {}

    def question(self, asker: Asker) -> tuple[Lead | None, Lead | None]:
        """Return the tab's question, which stays until it is dealt with, and the one after it."""
        held = self._questions.pop(asker.tab, None)
        if held is None or self._askers[asker.tab] != asker:
            held = None
        self._askers[asker.tab] = asker
        taken = self.held(but=asker.tab)
        if held and (held.row in taken or not self._is_open(held, asker)):
            held = None
        others = (lead for lead in self.waiting(asker) if lead.row not in taken)
        question = held or next(others, None)
        self.hold(asker.tab, [question.row] if question else [])
        if question:
            self._questions[asker.tab] = question
            self.n_served += question is not held
        self.changed.notify_all()
        return question, question and next((x for x in others if x.row != question.row), None)

    def waiting(self, asker: Asker) -> Iterator[Lead]:
        """Yield the queue's rows that this person has yet to answer, in their order."""
        return (lead for lead in self._leads(asker) if self._is_open(lead, asker))

    def n_skipped(self, asker: Asker) -> int:
        """Return how many of the queue's rows are out of it only because they were skipped."""
        anew = asker._replace(again=self.job.journal.last)
        return len({*self.waiting(anew)} - {*self.waiting(asker)})

    def is_coming(self, asker: Asker) -> bool:
        """Return whether the planner is about to add to this queue."""
        return asker.queue in (NEXT, FIND) and (asker.queue, asker.wanted) not in self.endings

    def sought(self) -> set[str]:
        """Return the classes that open tabs keep asking for."""
        tabs = (self._askers.get(tab) for tab in self._live_tabs())
        return {asker.wanted for asker in tabs if asker and asker.queue == FIND}

    def hold(self, tab: str, rows: Iterable[int] | None = None) -> None:
        """Keep these rows for a tab or, with None, those that it has."""
        rows = self._held.get(tab, (0, ()))[1] if rows is None else rows
        self._held[tab] = time.monotonic(), set(rows)

    def held(self, but: str = "") -> set[int]:
        """Return the rows that open tabs show, except for the tab `but`."""
        return {row for tab in self._live_tabs() if tab != but for row in self._held[tab][1]}

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def _live_tabs(self) -> list[str]:
        oldest = time.monotonic() - LEASE_SECONDS
        return [tab for tab, (seen, _) in self._held.items() if seen > oldest]

    def _leads(self, asker: Asker) -> Iterator[Lead]:
        journal, row_of = self.job.journal, self.job.row_of
        if asker.queue == AUDIT:
            yield from (Lead(row_of(sample), logged.RANDOM) for sample in journal.drawn)
        elif asker.queue == DISPUTES:
            yield from (Lead(row_of(sample), logged.SETTLED) for sample in journal.disputes)
        elif asker.queue == NEXT and asker.person and journal.task.get(SECOND_SHARE):
            share, note = journal.task[SECOND_SHARE], "Someone else has answered this one too."
            for sample, vote in journal.lone.items():
                is_unchecked = vote.annotator != asker.person and vote.how != logged.SETTLED
                if is_unchecked and _turn_of(sample) < share:
                    yield Lead(row_of(sample), logged.SECOND, note)
        yield from self.leads.get((asker.queue, asker.wanted), ())
        if asker.queue == NEXT and asker.again:
            skips = (each[-1] for each in journal.skips.values())
            yield from (Lead(row_of(str(s.sample)), str(s.how)) for s in skips if s.how in _ASKED)

    def _is_open(self, lead: Lead, asker: Asker) -> bool:
        """Return whether this question is still to be put to this person."""
        if lead.row < 0:
            return False
        journal, sample = self.job.journal, self.job.id_of(lead.row)
        votes = journal.standing(sample)
        is_personal = lead.how in (logged.SECOND, logged.SETTLED)
        since = max(asker.again, journal.fit.number if journal.fit and asker.queue == AUDIT else 0)
        for skip in journal.skips.get(sample, ()):
            is_alike = skip.how == lead.how or {skip.how, lead.how} <= _ASKED
            is_mine = not is_personal or skip.annotator == asker.person
            if is_alike and is_mine and skip.number > since:
                return False
        if asker.queue == DISPUTES:
            return sample in journal.disputes
        if (sample in journal.reserved) != (asker.queue == AUDIT):
            return False
        if lead.how == logged.SECOND:
            return sample in journal.lone and votes[0].annotator != asker.person
        if lead.how == logged.DOUBTED:  # a confirmation holds for as long as its label stands
            return any(v.label and _same(v.label, lead.given) for v in votes) and not any(
                vote.how == logged.DOUBTED for vote in votes
            )
        return not votes


def _same(cell: str, other: str | None) -> bool:
    return cell == other or as_findings(cell).present == as_findings(other or "").present


@cache
def _turn_of(sample: str) -> float:
    """Return a number from 0 to 1 that depends only on the id, and is as good as random."""
    return int.from_bytes(hashlib.blake2b(sample.encode(), digest_size=4).digest()) / 2**32
