"""The slow work: how good the labels are, the queues that follow from that, and the predictions."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.annotate.answers import Answer, answer_in, answer_of, seeds_of
from emsl_dist.annotate.assignment import AUDIT, DOUBTFUL, NOVEL
from emsl_dist.annotate.background import Background
from emsl_dist.annotate.desk import Desk, Lead
from emsl_dist.checking.evaluation.intervals import share_interval
from emsl_dist.checking.review import Review, review_fit
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.solvers.methods import settings_for
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.steps import solve

_FEWEST_CHANGES, _SHARE_CHANGED = 20, 0.2  # between reviews that nobody asked for
_REST = 3  # times as long as the last review took, so that the questions keep the cores
_ASKED_OF_A_GROUP = 2
_SHOWN = "measure", "estimate", "curve", "advice", "warnings"


class Reviewer(Background):
    def __init__(
        self, desk: Desk, graph: Graph, client: Client | None, write_predictions: Callable[[], str]
    ) -> None:
        super().__init__(desk)
        self._graph, self._client, self._write_predictions = graph, client, write_predictions
        self._review: dict[str, Any] | None = None  # the part that the page shows
        self._n_reviewed = 0
        self._guesses: dict[int, Answer | None] = {}  # of the audit's rows
        self._n_changes: int | None = None
        self._rests_until = 0.0
        self._wanted: set[str] = set()
        self._messages = {"review": "", "predictions": ""}
        desk.leads[AUDIT] = [Lead(row) for row in desk.job.audit_draw]

    def request(self, task: str) -> None:
        """Do a "review" or write the "predictions" as soon as possible."""
        with self.desk.changed:
            self._wanted.add(task)
            self.desk.changed.notify_all()

    def report(self) -> dict[str, Any]:
        """Call it with the desk's lock held."""
        audited = self.desk.job.audit.answers
        correct = [
            _agrees(self._guesses[row], audited[row]) for row in audited.keys() & self._guesses
        ]
        return {
            "review": self._review,
            "n_reviewed": self._n_reviewed,
            "audit": asdict(share_interval(np.array(correct))) if correct else None,
            "n_audited": len(correct) or len(audited),
            "running": sorted(self._wanted),
            "messages": dict(self._messages),
        }

    def is_due(self) -> bool:
        job = self.desk.job
        n_changed = job.n_labels if self._n_changes is None else job.n_changes - self._n_changes
        is_stale = n_changed >= max(_FEWEST_CHANGES, _SHARE_CHANGED * self._n_reviewed)
        if is_stale and time.monotonic() > self._rests_until:
            self._wanted.add("review")
        return bool(self._wanted)

    def work(self) -> None:
        task = "predictions" if "predictions" in self._wanted else "review"
        started = time.monotonic()
        self._messages[task] = ""
        try:
            if task == "predictions":
                self._messages[task] = self._write_predictions()
            else:
                self._look()
        except InputError as error:
            self._messages[task] = str(error)
        finally:
            with self.desk.changed:
                self._wanted.discard(task)
                self._rests_until = time.monotonic() + _REST * (time.monotonic() - started)
                self.desk.changed.notify_all()

    def _look(self) -> None:
        desk, job = self.desk, self.desk.job
        with desk.changed:
            answers, self._n_changes = dict(job.answers), job.n_changes
            audit = {lead.row for lead in desk.leads[AUDIT]} | job.audit.answers.keys()
        classes = sorted({name for answer in set(answers.values()) for name in answer.names})
        if len(classes) < 2 - job.multilabel:
            raise InputError(f"Label {'a finding' if job.multilabel else 'two classes'} first.")
        seeds = replace(seeds_of(answers, classes, job.multilabel), groups=job.groups)
        audit_rows = np.array(sorted(audit - answers.keys()), np.int64)
        with solve.fit(self._graph.store, seeds, settings_for("auto", None), self._client) as fit:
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


def _agrees(guess: Answer | None, answer: Answer) -> bool:
    return guess is not None and set(guess.present) - set(answer.unknown) == set(answer.present)
