"""Keeps questions and guesses ready, from a fit that it repeats as the answers come in."""

import time

import numpy as np

from emsl_dist.annotate.background import Background
from emsl_dist.annotate.desk import FIND, NEXT, Asker, Desk, Lead
from emsl_dist.annotate.guesses import Guesses
from emsl_dist.errors import InputError
from emsl_dist.project.answers import GRID
from emsl_dist.project.questions import ProjectAdviser

_FEWEST_READY, _MOST_READY = 10, 240
_N_NEIGHBOURS = 4
_MOST_GUESSED_ROWS, _MOST_GUESSED_CELLS = 2**18, 2**25
_REST = 0.5  # times as long as the last fit took, so that the page and its commands get the cores
_USEFUL = NEXT, ""


class Planner(Background):
    """Fits after new answers, and fills the queues of useful questions.

    The rows in a queue count as pending, so that none like them is chosen before the answer.
    """

    def __init__(self, desk: Desk, adviser: ProjectAdviser, seed: int) -> None:
        super().__init__(desk)
        self._adviser, self._seed = adviser, seed
        self._seen: int | None = None  # the last entry that the adviser has read
        self._taught: set[int] = set()
        self._n_ready = _FEWEST_READY
        self._rests_until = 0.0

    def run(self) -> None:
        with self._adviser:
            super().run()

    def is_due(self) -> bool:
        return self._is_fit_due() or bool(self.short_queues(NEXT))

    def work(self) -> None:
        with self.desk.changed:
            is_fit_due = self._is_fit_due()
        if self._seen is None:
            self.desk.job.samples.warm()
        else:
            self.top_up()  # this is quick, and a fit may take long
        if is_fit_due:
            self.fit()

    def top_up(self, kind: str = NEXT) -> None:
        """Add to the queues of one kind that are running short, with no new fit."""
        with self.desk.changed:
            short = self.short_queues(kind)
        for queue in short:
            leads, ending = self._choose(queue, is_anew=False)
            # A search must not wait for a fit, as the neighbours would.
            neighbours = self._neighbours([lead.row for lead in leads]) if kind == NEXT else {}
            with self.desk.changed:
                self.desk.neighbours |= neighbours
                self._put(queue, leads, ending, is_anew=False)

    def _is_fit_due(self) -> bool:
        if self._seen is None:
            return True
        is_rested = time.monotonic() >= self._rests_until
        return is_rested and self.desk.job.journal.n_changes_since(self._seen) > 0

    def _queues(self) -> list[tuple[str, str]]:
        return [_USEFUL, *((FIND, name) for name in sorted(self.desk.sought()))]

    def short_queues(self, kind: str) -> list[tuple[str, str]]:
        desk, held = self.desk, self.desk.held()
        return [
            queue
            for queue in self._queues()
            if queue[0] == kind
            and queue not in desk.endings
            and sum(lead.row not in held for lead in self._open(queue)) <= self._n_ready // 2
        ]

    def _open(self, queue: tuple[str, str]) -> list[Lead]:
        return list(self.desk.waiting(Asker("", None, *queue)))

    def fit(self) -> None:
        """Fit the answers so far, and renew the guesses and the queues."""
        desk, job, started = self.desk, self.desk.job, time.monotonic()
        with desk.changed:
            seen, n_labels, n_served = job.journal.last, job.journal.n_labels, desk.n_served
            answered, queues = list(job.journal.votes), self._queues()
            n_columns, samples = len(job.classes.names), job.rows
        if samples is self._adviser.rows:
            self._adviser.read_log()
        else:
            self._adviser.move_to(samples)
        self._taught = set(job.rows_of(answered).tolist())
        n_rows = min(_MOST_GUESSED_ROWS, _MOST_GUESSED_CELLS // max(n_columns, 1), samples.count)
        rows = np.random.default_rng(self._seed).permutation(samples.count)[:n_rows]
        chosen = {queue: self._choose(queue, is_anew=True) for queue in queues}
        asked = [lead.row for leads, _ in chosen.values() for lead in leads]
        guesses = Guesses.of(self._adviser, np.append(rows, asked).astype(np.int64), seen, n_labels)
        neighbours = self._neighbours(asked)
        with desk.changed:
            desk.guesses, self._seen = guesses, seen
            desk.neighbours |= neighbours
            desk.endings.clear()
            for queue, (leads, ending) in chosen.items():
                self._put(queue, leads, ending, is_anew=True)
            # Enough to last through a fit that takes three times as long as this one did.
            n_ready = max(3 * (desk.n_served - n_served), self._n_ready * 3 // 4)
            self._n_ready = int(np.clip(n_ready, _FEWEST_READY, _MOST_READY))
        self._rests_until = time.monotonic() + _REST * (time.monotonic() - started)

    def _choose(self, queue: tuple[str, str], is_anew: bool) -> tuple[list[Lead], str | None]:
        """Return more leads and, if there are no more after them, a word on that."""
        desk, job, (kind, wanted) = self.desk, self.desk.job, queue
        with desk.changed:
            journal, held = job.journal, desk.held()
            queued = [lead.row for lead in self._open(queue)]
            answered = set(job.rows_of(journal.votes).tolist())
            pending = [*held, *(queued[:1] if is_anew else queued), *(answered - self._taught)]
            skipped = [sample for sample, how in journal.skipped if how != GRID]
            closed = [*job.rows_of([*skipped, *journal.drawn]).tolist(), *answered]
        n_wanted = self._n_ready
        if kind == NEXT:
            found = self._adviser.next(n_wanted, pending=sorted(set(pending)), skip=closed)
        else:
            try:
                found = self._adviser.find(wanted, n_wanted, skip=[*pending, *closed])
            except InputError:
                return [], f"Nothing tells yet what {wanted} is like. Label one example of it."
        pairs = zip(found.rows.tolist(), found.how, strict=True)
        leads = [Lead(row, how, found.note) for row, how in pairs]
        return leads, found.note if len(leads) < n_wanted else None

    def _put(
        self, queue: tuple[str, str], leads: list[Lead], ending: str | None, is_anew: bool
    ) -> None:
        """A new fit's leads come before the earlier ones, which stay for when those run out."""
        desk, held = self.desk, self.desk.held()
        earlier = self._open(queue)
        # A browser may have fetched the next picture already.
        n_kept = sum(lead.row in held for lead in earlier) + 1 if is_anew else len(earlier)
        ordered: dict[int, Lead] = {}
        for lead in [*earlier[:n_kept], *leads, *earlier[n_kept : n_kept + self._n_ready]]:
            ordered.setdefault(lead.row, lead)
        desk.leads[queue] = list(ordered.values())
        if ending is not None:
            desk.endings[queue] = ending
        desk.changed.notify_all()

    def _neighbours(self, rows: list[int]) -> dict[int, list[int]]:
        if not rows or not self._taught:
            return {}
        nearest = self._adviser.nearest_labelled(np.array(rows), _N_NEIGHBOURS)
        return {row: near[near >= 0].tolist() for row, near in zip(rows, nearest, strict=True)}


class Finder(Background):
    """Keeps the questions for a wanted class ready, also while the planner fits."""

    def __init__(self, planner: Planner) -> None:
        super().__init__(planner.desk)
        self._planner = planner

    def is_due(self) -> bool:
        return bool(self._planner.short_queues(FIND))

    def work(self) -> None:
        self._planner.top_up(FIND)
