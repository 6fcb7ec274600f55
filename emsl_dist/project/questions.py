"""A project's questions: chosen by all that its fit consults, with random ones mixed in."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from distributed import Client

from emsl_dist.active.candidates import draw_rows
from emsl_dist.embedding.names import embed_names, phrases_of
from emsl_dist.errors import InputError, StoreError
from emsl_dist.io.labels import Labels
from emsl_dist.project.adviser import Adviser, Questions, Snapshot
from emsl_dist.project.answers import GRID, QUESTIONS, RANDOM, SEARCHED, SUGGESTED, Answers
from emsl_dist.project.fit import Fit, staleness, stored_solution
from emsl_dist.project.fit_inputs import fit_key, inputs_of, with_hints
from emsl_dist.project.folder import Rows
from emsl_dist.project.hints import classes_in, layers_of
from emsl_dist.project.labelling import FitOptions
from emsl_dist.project.names import name_vectors, usable_names
from emsl_dist.runtime.session import bind
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.choose import Chooser, can_fit, load_solution
from emsl_dist.steps.solve import needs_shortlists

RANDOM_EVERY = 10  # one question in so many is drawn at random
T = TypeVar("T")


class ProjectAdviser(Adviser):
    """An `Adviser` that reads a project's log, and consults all that the project's fit does.

    One question in ten is drawn at random, for an honest estimate of the accuracy. It takes the
    project's stored fit while that is current. It logs nothing, so asking ends no audit.

    Parameters
    ----------
    rows : Rows
        The project's samples.
    client, seed, **options
        As for `Adviser`.
    """

    def __init__(
        self, rows: Rows, client: Client | None = None, seed: int = 0, **options: Any
    ) -> None:
        super().__init__(rows.store, client, seed, **options)
        self.rows = rows
        self._key: str | None = None  # of the fit that the chooser has
        self._is_stored = False
        self.read_log()
        with rows.folder.log.reading() as log:
            for entry in log.entries(QUESTIONS):
                if entry.how == SEARCHED and entry.label:
                    asked = rows.rows_of(entry.details["ids"]).tolist()
                    self._searched[entry.label].update(dict.fromkeys(asked))

    def read_log(self) -> None:
        """Take in the project's answers, classes and hints as they are now."""
        rows, answers = self.rows, self.rows.folder.answers()
        labels = answers.labels(rows.ids, rows.count)
        # Until a finding is named, an answer of none makes no label.
        answered = () if len(labels.classes) else answers.current
        skipped = (sample for sample, how in answers.skipped if how != GRID)
        closed = rows.rows_of([*answers.drawn, *skipped, *answered])
        self._snapshot = Snapshot(labels, closed[closed >= 0], answers=answers)

    def move_to(self, rows: Rows) -> None:
        """Go on with a later version of the samples, in which the earlier ones keep their rows."""
        self._move_to(rows.store)
        self.rows, self._key = rows, None
        self.read_log()

    def next(self, n: int, pending: Iterable[int] = (), skip: Iterable[int] = ()) -> Questions:
        """Return up to n questions. The random ones are drawn first, whatever the fit says.

        Their places count on from the answers and the `pending` rows, so that small batches get the
        same share. They may be copies of other rows, as any row must have the same chance.
        """
        snapshot, pending, skip = self._snapshot, self._in_graph(pending), self._in_graph(skip)
        assert snapshot.answers
        closed = np.unique(np.concatenate([snapshot.labels.rows, snapshot.closed, pending, skip]))
        n = min(n, self.store.n_rows - len(closed))
        places = len(snapshot.answers.votes) + len(pending) + 1 + np.arange(n)
        is_random = (places % RANDOM_EVERY == 0) | (self._strategy == "random")
        with self._choosing:
            rows = np.full(n, -1)
            rows[is_random] = draw_rows(self._rng, self.store.n_rows, closed, int(is_random.sum()))
            if not is_random.all():
                pending = np.append(pending, rows[is_random])
                chosen = self._choose(snapshot, int(np.sum(~is_random)), pending, skip)
                rows[np.flatnonzero(~is_random)[: len(chosen)]] = chosen
        how = np.where(is_random, RANDOM, SUGGESTED)
        return Questions(rows[rows >= 0], how[rows >= 0].tolist())

    def _ask(self, snapshot: Snapshot, question: Callable[[Chooser], T]) -> T:
        with self._choosing:
            try:
                return super()._ask(snapshot, question)
            except StoreError:
                if not self._is_stored:
                    raise
                self._key = self._taught = None  # another command has replaced the stored fit
                return super()._ask(snapshot, question)

    def _teach(self, snapshot: Snapshot) -> None:
        rows, answers, labels = self.rows, snapshot.answers, snapshot.labels
        assert answers
        # A fit that is still current has not seen the answers to its audit.
        latest = answers.fit and Fit(rows, answers.fit)
        if latest and latest.options == FitOptions() and not staleness(rows, answers):
            labels = answers.labels(rows.ids, rows.count, without=answers.drawn)
        key = fit_key(rows, answers, labels, FitOptions())
        if key == self._key:
            return
        self._key, solution = None, stored_solution(self.store, key)
        seeds = Seeds(labels.rows, labels.values, len(labels.classes))
        if can_fit(seeds) or _hints_suffice(rows, answers, labels):
            labels, seeds = inputs_of(rows, answers, labels)
        if solution and bool(solution.top) == needs_shortlists(rows.count, seeds):
            self._chooser.learn(seeds, bind(load_solution, solution))
            self._classes = solution.classes
        else:
            self._teach_seeds(labels, seeds)
        self._key, self._is_stored = key, solution is not None

    def _class_names(self, snapshot: Snapshot) -> list[str]:
        assert snapshot.answers
        hinted = classes_in(layers_of(self.rows.folder))
        spelled = snapshot.answers.spellings([*snapshot.answers.classes, *hinted]).values()
        return list(dict.fromkeys(map(str, spelled)))

    def _description(self, snapshot: Snapshot, name: str, n_examples: int) -> np.ndarray | None:
        """Return the embedding of a class's name or description, or None if none can be used."""
        assert snapshot.answers
        phrases = usable_names(self.rows, snapshot.answers)
        if name in phrases:
            vectors = name_vectors(self.rows, phrases)
            return None if vectors is None else vectors[[list(phrases).index(name)]]
        described = snapshot.answers.descriptions.get(name)
        (phrase,) = phrases_of({name: described})
        return self._vector_of(phrase) if phrase and (described or not n_examples) else None

    def _embed(self, text: str) -> np.ndarray:
        if not text.strip():
            raise InputError("--like needs some words to go by.")
        vector = self._vector_of(text)
        if vector is None:
            raise InputError(
                "This project's samples were not embedded by a model that reads text, so they "
                "cannot be ranked by meaning. Label one example, and use --find."
            )
        return vector

    def _vector_of(self, text: str) -> np.ndarray | None:
        embedder = self.rows.contents.embedder
        if embedder is None:
            return None
        return embed_names([text], embedder, len(self.store.read_model()["offset"]))


def _hints_suffice(rows: Rows, answers: Answers, labels: Labels) -> bool:
    labels, hints = with_hints(rows, answers, labels)
    return can_fit(Seeds(labels.rows, labels.values, len(labels.classes), hints=hints))
