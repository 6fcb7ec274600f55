"""The slow work: how good the labels are, the queues that follow from that, and the predictions."""

import time
from dataclasses import asdict, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.annotate.answers import Answer, answer_in, answer_of, seeds_of
from emsl_dist.annotate.background import Background
from emsl_dist.annotate.desk import Desk, Lead
from emsl_dist.annotate.job import AUDIT, DOUBTFUL, NOVEL
from emsl_dist.checking.evaluation.intervals import share_interval
from emsl_dist.checking.review import Review, review_fit
from emsl_dist.errors import InputError
from emsl_dist.solvers.methods import settings_for
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.steps import solve

_FEWEST_CHANGES, _SHARE_CHANGED = 20, 0.2  # between reviews that nobody asked for
_REST = 3  # times as long as the last review took, so that the questions keep the cores
_ASKED_OF_A_GROUP = 2
_TASKS = "audit", "predictions", "review"  # the most urgent first
_SHOWN = "measure", "estimate", "curve", "advice", "warnings"


class Reviewer(Background):
    def __init__(self, desk: Desk, client: Client | None) -> None:
        super().__init__(desk)
        self._client = client
        self._review: dict[str, Any] | None = None  # the part that the page shows
        self._n_reviewed = 0
        self._guesses: dict[int, Answer | None] = {}  # of the audit's rows
        self._n_changes: int | None = None
        self._state_at_audit = -1, 0  # the changes and the draw's size, at its last extension
        self._rests_until = 0.0
        self._wanted: set[str] = set()
        self._messages = dict.fromkeys(_TASKS, "")

    def request(self, task: str) -> None:
        """Do a "review" or write the "predictions" as soon as possible."""
        with self.desk.changed:
            self._wanted.add(task)
            self.desk.changed.notify_all()

    def report(self) -> dict[str, Any]:
        """Return the figures for the page. Call it with the desk's lock held."""
        job = self.desk.job
        guesses = self._guesses if job.audit_guesses is None else job.audit_guesses
        # As in `emsl certify`, a skip is wrong, or skipping the hard rows would raise the figure.
        asked = job.audited.keys() | (job.passed[AUDIT] & {*job.audit_draw})
        correct = [_agrees(guesses[row], job.audited.get(row)) for row in asked & guesses.keys()]
        return {
            "review": self._review,
            "n_reviewed": self._n_reviewed,
            "audit": asdict(share_interval(np.array(correct))) if correct else None,
            "n_audited": len(correct) or len(asked),
            "audit_note": job.audit_note,
            "running": sorted(self._wanted),
            "messages": dict(self._messages),
        }

    def is_due(self) -> bool:
        job = self.desk.job
        n_changed = job.n_labels if self._n_changes is None else job.n_changes - self._n_changes
        is_stale = n_changed >= max(_FEWEST_CHANGES, _SHARE_CHANGED * self._n_reviewed)
        if is_stale and time.monotonic() > self._rests_until:
            self._wanted.add("review")
        if self._state_at_audit != (job.n_changes, len(job.audit_draw)):
            self.desk.audit_refusal = ""
        if self.desk.wants_audit:
            self._wanted.add("audit")
        return bool(self._wanted)

    def work(self) -> None:
        desk, started = self.desk, time.monotonic()
        task = next(task for task in _TASKS if task in self._wanted)
        self._messages[task] = ""
        try:
            if task == "audit":
                self._extend_audit()
            elif task == "predictions":
                self._messages[task] = desk.job.write_predictions(self._client)
            else:
                self._look()
        except InputError as error:
            self._messages[task] = str(error)
        finally:
            with desk.changed:
                self._wanted.discard(task)
                desk.wants_audit &= task != "audit"
                self._rests_until = time.monotonic() + _REST * (time.monotonic() - started)
                desk.job.refresh()
                desk.changed.notify_all()

    def _extend_audit(self) -> None:
        job = self.desk.job
        self._state_at_audit = job.n_changes, len(job.audit_draw)
        try:
            job.extend_audit()
        except InputError as error:
            self.desk.audit_refusal = str(error)

    def _look(self) -> None:
        desk, job = self.desk, self.desk.job
        with desk.changed:
            answers, self._n_changes = dict(job.answers), job.n_changes
            audit = {*job.audit_draw, *job.audited}
        classes = sorted({name for answer in set(answers.values()) for name in answer.names})
        if len(classes) < 2 - job.multilabel:
            raise InputError(f"Label {'a finding' if job.multilabel else 'two classes'} first.")
        seeds = replace(seeds_of(answers, classes, job.multilabel), groups=job.groups)
        audit_rows = np.array(sorted(audit - answers.keys()), np.int64)
        with solve.fit(job.graph.store, seeds, settings_for("auto", None), self._client) as fit:
            (codes,) = fit.session.take(("label",), audit_rows)
            review = review_fit(fit, seeds, classes)
        guesses = [None if np.all(c == UNLABELLED) else answer_of(c, classes) for c in codes]
        shown = {name: value for name, value in asdict(review).items() if name in _SHOWN}
        with desk.changed:
            self._review, self._n_reviewed = shown, len(answers)
            self._guesses = dict(zip(audit_rows.tolist(), guesses, strict=True))
            desk.leads[DOUBTFUL] = _doubtful(review, job.multilabel)
            desk.leads[NOVEL] = _novel(review)


def _doubtful(review: Review, multilabel: bool) -> list[Lead]:
    note = "The other labels disagree with this one."
    return [Lead(each.row, note, answer_in(each.likelier, multilabel)) for each in review.doubtful]


def _novel(review: Review) -> list[Lead]:
    """The most typical member of every group, and then the next of each."""
    groups = [
        [
            Lead(row, f"Typical of {group.size:,} samples that are far from every label.")
            for row in group.rows[:_ASKED_OF_A_GROUP]
        ]
        for group in review.novel_groups
    ]
    return [lead for lead in chain.from_iterable(zip_longest(*groups)) if lead]


def _agrees(guess: Answer | None, answer: Answer | None) -> bool:
    """An answer that leaves a finding unknown cannot confirm the guess."""
    return answer is not None and not answer.unknown and guess == answer
