"""Which rows to ask about, how each was chosen, and its guess, for a graph and its labels."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.active.candidates import Copies
from emsl_dist.active.finding import Search, likeliest
from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key
from emsl_dist.io.labels import Labels
from emsl_dist.io.tables import some
from emsl_dist.project.answers import RANDOM, SEARCHED, SUGGESTED, Answers
from emsl_dist.runtime.session import Session
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.outcome import confidence
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.shortlist.resolve import as_distributions
from emsl_dist.steps.choose import Chooser, can_fit, default_model
from emsl_dist.steps.votes import settle
from emsl_dist.store.graph_store import GraphStore

_FRUITLESS = 50  # misses in a row, after which a search is unlikely to find more
T = TypeVar("T")


class Questions(NamedTuple):
    """Rows in the order in which to ask, how each was chosen, and any advice for the person."""

    rows: np.ndarray
    how: list[str]
    note: str = ""


class Guessed(NamedTuple):
    """The predictions for some rows. `scores` has a column for each of the `classes`."""

    classes: list[str]
    labels: np.ndarray  # codes of classes, or a mark for each finding; -1 is unknown
    confidence: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The labels, groups and answers that the adviser works from, as of one moment."""

    labels: Labels
    closed: np.ndarray  # rows not to ask about, beside the labelled ones
    groups: np.ndarray | None = None
    answers: Answers | None = None


class Adviser:
    """Chooses the questions for a stored graph, by the default method's fit of the labels.

    The graph stays on the workers until `close`. Threads may share an adviser. `next` and `guesses`
    fit if the labels have changed, and `find` and `like` neither fit nor wait for a fit.

    Parameters
    ----------
    store : GraphStore
        The graph.
    client : distributed.Client, optional
        By default the current Dask client, or else threads.
    seed : int
        The same seed and labels give the same first questions.
    strategy, candidates : str, and int or "auto" or None
        As `strategy` and `n_candidates` of `ActiveLearner`.
    refit : bool
        Whether later fits go on from the last one. That is quicker, and their guesses may then
        differ a little from the predictions.
    """

    def __init__(
        self,
        store: GraphStore,
        client: Client | None = None,
        seed: int = 0,
        strategy: str = "auto",
        candidates: int | str | None = "auto",
        refit: bool = True,
    ) -> None:
        self._client, self._seed = client, seed
        self._strategy, self._candidates, self._refit = strategy, candidates, refit
        self._chooser = Chooser(store, default_model(store.n_rows), client)
        self.store, self._searcher = store, Session(store, 2, client)
        self._choosing, self._searching = threading.RLock(), threading.Lock()
        self._searched: dict[str, dict[int, None]] = defaultdict(dict)  # each class's questions
        self._snapshot = Snapshot(_no_labels(store), as_rows(()))
        self._taught: Snapshot | None = None
        self._classes: list[str] = []  # of the latest fit

    def learn(self, labels: Labels, groups: np.ndarray | None = None) -> None:
        """Replace the labels. `groups` has a code for each row, such as its patient's."""
        self._snapshot = Snapshot(labels, as_rows(()), groups)

    def next(self, n: int, pending: Iterable[int] = (), skip: Iterable[int] = ()) -> Questions:
        """Return up to n questions, best first. It counts on labels for the `pending` rows."""
        rows = self._choose(self._snapshot, n, as_rows(pending), as_rows(skip))
        return Questions(rows, [RANDOM if self._strategy == "random" else SUGGESTED] * len(rows))

    def find(
        self, name: str, n: int, skip: Iterable[int] = (), like: str | None = None
    ) -> Questions:
        """Return the n open rows that are likeliest of a class. `like` is a text to describe it."""
        snapshot = self._snapshot
        name = self.spelling(name, is_described=like is not None)
        examples, others = _answers_on(snapshot.labels, name)
        texts = (
            self._description(snapshot, name, len(examples)) if like is None else self._embed(like)
        )
        if texts is None and not len(examples):
            raise InputError(
                f"No sample is labelled {name!r}, so there is nothing to start from. Label one. "
                "In a project whose model reads text, a description or --like also serves."
            )
        rows = self._search(snapshot, n, examples, others, skip, texts)
        with self._searching:
            asked = self._searched[name]
            note = _advice(name, as_rows(asked), examples, others)
            asked.update(dict.fromkeys(rows.tolist()))
        return Questions(rows, [SEARCHED] * len(rows), note)

    def like(self, query: str | int, n: int, skip: Iterable[int] = ()) -> Questions:
        """Return the n open rows that are nearest in meaning to a text, or to a row."""
        if not isinstance(query, str) and query >= self.store.n_rows:
            raise InputError("That sample was only just added. Try again after the next fit.")
        examples, texts = ((), self._embed(query)) if isinstance(query, str) else ([query], None)
        rows = self._search(
            self._snapshot, n, as_rows(examples), as_rows(()), [*skip, *examples], texts
        )
        return Questions(rows, [SEARCHED] * len(rows))

    def guesses(self, rows: Iterable[int]) -> Guessed:
        """Return what the predictions would give these rows."""
        rows = as_rows(rows)
        with self._choosing:
            labels, scores = self._ask(self._snapshot, lambda chooser: chooser.results(rows))
            classes = self._classes
        table = as_distributions(scores) if sp.issparse(scores) else scores
        sure = confidence(table, labels.ndim == 2, labels) if classes else np.zeros(len(rows))
        return Guessed(classes, labels, sure, table)

    def nearest_labelled(self, rows: Iterable[int], k: int) -> np.ndarray:
        """Return the (rows, k) nearest other rows with a label, and -1 where there are fewer."""
        return self._ask(self._snapshot, lambda chooser: chooser.nearest_labelled(as_rows(rows), k))

    def spelling(self, name: str, is_described: bool = False) -> str:
        """Return a class's name as the job spells it. A class that `is_described` may be new."""
        classes = self._class_names(self._snapshot)
        alike = [own for own in classes if class_key(own) == class_key(name)]
        if name in alike or (is_described and not alike):
            return name
        if len(alike) != 1:
            known = f"The classes are {some(classes)}." if classes else "There are no classes yet."
            raise InputError(
                f"No class is named {name!r}. {known} To find a new one, label an example of it, "
                "or describe it with --like."
            )
        return alike[0]

    def close(self) -> None:
        """Free the workers' memory. A later call loads the graph again."""
        with self._choosing, self._searching:
            self._chooser.close()
            self._searcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, len(self._snapshot.labels.rows)])

    @cached_property
    def _copies(self) -> Copies:
        return Copies(*self.store.read_copies())

    def _move_to(self, store: GraphStore) -> None:
        """Go on with a graph that has gained rows. After an append, the next fit is a refit."""
        with self._choosing, self._searching:
            if store.grew_from(self.store.manifest["fingerprint"]):
                self._chooser.move_to(store)
            else:
                self._chooser.close()
                self._chooser = Chooser(store, default_model(store.n_rows), self._client)
            self._searcher.close()
            self.store, self._searcher = store, Session(store, 2, self._client)
            self._taught = None
            vars(self).pop("_copies", None)

    def _in_graph(self, rows: Iterable[int]) -> np.ndarray:
        """Return these rows without those that were added since the last `_move_to`."""
        rows = as_rows(rows)
        return rows[rows < self.store.n_rows]

    def _choose(
        self, snapshot: Snapshot, n: int, pending: np.ndarray, skip: np.ndarray
    ) -> np.ndarray:
        skip = np.concatenate([skip, snapshot.closed, snapshot.labels.rows])
        request = n, self._strategy, self._candidates, self._rng, pending, skip
        return self._ask(snapshot, lambda chooser: chooser.choose(*request))

    def _ask(self, snapshot: Snapshot, question: Callable[[Chooser], T]) -> T:
        with self._choosing:
            if snapshot is not self._taught:
                self._teach(snapshot)
                self._taught = snapshot
            return question(self._chooser)

    def _teach(self, snapshot: Snapshot) -> None:
        labels = snapshot.labels
        self._teach_seeds(
            labels, Seeds(labels.rows, labels.values, len(labels.classes), snapshot.groups)
        )

    def _teach_seeds(self, labels: Labels, seeds: Seeds) -> None:
        if labels.multilabel and not len(labels.classes):
            seeds = Seeds(as_rows(()), np.empty(0, np.int32), 0)
        if can_fit(seeds):
            seeds = settle(self.store, labels, seeds, self._client).seeds
        if not can_fit(seeds):
            self._chooser.learn(seeds, None)
        elif self._refit:
            self._chooser.learn_by_refit(seeds)
        else:
            self._chooser.learn(seeds, self._chooser.fitting(seeds, AutoSettings()))
        self._classes = labels.classes.tolist()

    def _search(
        self,
        snapshot: Snapshot,
        n: int,
        examples: np.ndarray,
        others: np.ndarray,
        skip: Iterable[int],
        texts: np.ndarray | None,
    ) -> np.ndarray:
        with self._searching:
            closed = np.concatenate([snapshot.labels.rows, snapshot.closed, self._in_graph(skip)])
            search = Search(n, examples, others, self._copies.closed(closed), texts)
            return self._searcher.run(likeliest, search)

    def _class_names(self, snapshot: Snapshot) -> list[str]:
        return snapshot.labels.classes.tolist()

    def _description(self, snapshot: Snapshot, name: str, n_examples: int) -> np.ndarray | None:
        return None

    def _embed(self, text: str) -> np.ndarray:
        raise InputError(
            "--like needs the model that embedded the samples, and only a project knows that. "
            "Make one with `emsl init`."
        )


def _answers_on(labels: Labels, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that are known to be of a class, and those known not to be."""
    is_it = labels.classes == name
    if not is_it.any():
        return as_rows(()), labels.rows
    if labels.multilabel:
        marks = labels.values[:, is_it.argmax()]
    else:
        marks = is_it[labels.values].astype(np.int8)
    return labels.rows[marks == 1], labels.rows[marks == 0]


def _advice(name: str, asked: np.ndarray, examples: np.ndarray, others: np.ndarray) -> str:
    """Return a sentence if the last answers to a search, in the order `asked`, were all misses."""
    is_hit = np.isin(asked, examples)[np.isin(asked, np.append(examples, others))]
    n_misses = len(is_hit) - 1 - np.flatnonzero(is_hit).max(initial=-1)
    if n_misses < _FRUITLESS:
        return ""
    return (
        f"None of the last {n_misses:,} answers was {name!r}, so further asking is unlikely to "
        "find more. Any that remain look unlike the known examples."
    )


def _no_labels(store: GraphStore) -> Labels:
    return Labels.among(as_rows(()), np.empty(0, np.int32), store.n_rows, [])


def as_rows(rows: Iterable[int]) -> np.ndarray:
    return np.asarray(rows if isinstance(rows, np.ndarray) else list(rows), np.int64)
