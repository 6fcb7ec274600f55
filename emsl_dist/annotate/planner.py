"""Keeps a few questions ready, each with its guess and its nearest labelled neighbours."""

from itertools import islice

import numpy as np
from distributed import Client

from emsl_dist.annotate.answers import Answer, answer_of, seeds_of
from emsl_dist.annotate.background import Background
from emsl_dist.annotate.desk import Desk, Hint, Lead
from emsl_dist.annotate.job import DOUBTFUL, NEXT, NOVEL
from emsl_dist.estimators.learner import ActiveLearner
from emsl_dist.solvers.seeds import UNLABELLED

_FIRST_QUESTIONS = 10  # chosen together, so that they cover the data
_FEWEST_READY, _MOST_READY = 4, 24
_NEIGHBOURS = 4
_LIKELIEST = 10  # one for each digit


class Planner(Background):
    """Each round teaches the new answers and tops the queue up. The rows already in it count as
    pending, so a choice made ahead of their answers does not ask the same thing again.
    """

    def __init__(self, desk: Desk, client: Client | None, seed: int) -> None:
        super().__init__(desk)
        self._client, self._seed = client, seed
        self._learner: ActiveLearner | None = None
        self._taught: dict[int, Answer] = {}
        self._classes: list[str] = []  # by the learner's codes
        self._multilabel = desk.job.multilabel  # an import into a project may change it
        self._n_changes = -1
        self._n_ready = _FEWEST_READY

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._forget()

    def is_due(self) -> bool:
        desk = self.desk
        return (
            desk.job.n_changes != self._n_changes
            or (self._n_wanted() > 0 and not desk.is_exhausted)
            or any(row not in desk.hints for row in self._upcoming())
        )

    def work(self) -> None:
        desk, job = self.desk, self.desk.job
        with desk.changed:
            answers, n_changes, n_served = dict(job.answers), job.n_changes, desk.n_served
            desk.leads[NEXT] = list(desk.waiting(NEXT))
            pending = [lead.row for lead in desk.leads[NEXT]]
            skipped = [*job.passed[NEXT], *job.reserved, *answers]
            n_wanted = self._n_wanted() if answers or pending else _FIRST_QUESTIONS
            upcoming = self._upcoming()
        try:
            learner = self._learn(answers)
        except BaseException:
            self._forget()
            raise
        rows = learner.query(n_wanted, pending=pending, skip=skipped).tolist()
        hints = self._hints(learner, [*upcoming, *pending, *rows])
        for row, hint in hints.items():
            if guess := job.hinted_guess(row):
                likeliest = tuple(dict.fromkeys([*guess.present, *hint.likeliest]))[:_LIKELIEST]
                hints[row] = hint._replace(guess=guess, likeliest=likeliest)
        with desk.changed:
            listed = {lead.row for lead in desk.leads[NEXT]}
            desk.leads[NEXT] += [Lead(row) for row in rows if row not in listed]
            desk.hints, desk.is_exhausted = hints, len(rows) < n_wanted
            self._n_changes = n_changes
            # Enough to last through a round that takes three times as long as this one did.
            n_used = desk.n_served - n_served
            self._n_ready = int(np.clip(3 * n_used + 2, self._n_ready - 1, _MOST_READY))
            self._n_ready = max(self._n_ready, _FEWEST_READY)
            desk.changed.notify_all()

    def _n_wanted(self) -> int:
        return max(self._n_ready - len(list(self.desk.free(NEXT))), 0)

    def _upcoming(self) -> list[int]:
        queues = (islice(self.desk.free(q), self._n_ready) for q in (NEXT, DOUBTFUL, NOVEL))
        return [lead.row for queue in queues for lead in queue]

    def _learn(self, answers: dict[int, Answer]) -> ActiveLearner:
        names = {name for answer in set(answers.values()) for name in answer.names}
        multilabel = self.desk.job.multilabel
        if multilabel != self._multilabel or (multilabel and names != set(self._classes)):
            self._forget()  # a finding is a column of every label
        self._multilabel = multilabel
        if self._learner is None:
            self._classes = []
        self._classes += sorted(names - set(self._classes))
        if self._learner is None:
            seeds = seeds_of(answers, self._classes, multilabel)
            seed = self._seed + len(answers)
            self._learner = ActiveLearner(
                self.desk.job.graph, seeds, client=self._client, random_state=seed
            )
        else:
            if withdrawn := [row for row in self._taught if row not in answers]:
                self._learner.withdraw(withdrawn)
            if new := {row: a for row, a in answers.items() if self._taught.get(row) != a}:
                seeds = seeds_of(new, self._classes, multilabel)
                self._learner.teach(seeds.rows, seeds.values if self._classes else [0] * len(new))
        self._taught = answers
        return self._learner

    def _hints(self, learner: ActiveLearner, rows: list[int]) -> dict[int, Hint]:
        rows = list(dict.fromkeys(rows))
        if not rows or not self._taught:
            return dict.fromkeys(rows, Hint())
        guesses, scores = learner.guess(rows)
        neighbours = learner.nearest_labelled(rows, _NEIGHBOURS)
        hints = {}
        for row, guess, odds, near in zip(rows, guesses, scores, neighbours, strict=True):
            hint = Hint(neighbours=tuple(near[near >= 0].tolist()))
            if self._classes and np.any(guess != UNLABELLED):
                best = learner.classes_[np.argsort(-odds, kind="stable")[:_LIKELIEST]]
                likeliest = tuple(self._classes[code] for code in best)
                # A finding that cannot be guessed yet starts as absent, for the person to mark.
                guessed = Answer(answer_of(guess, self._classes).present)
                hint = hint._replace(guess=guessed, likeliest=likeliest)
            hints[row] = hint
        return hints

    def _forget(self) -> None:
        if self._learner is not None:
            self._learner.close()
        self._learner = None
