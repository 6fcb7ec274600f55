"""The active learner."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from emsl_dist.active.candidates import Copies, draw_rows, enough_candidates, split_batch
from emsl_dist.active.cover import sample_size
from emsl_dist.active.model import Model, fit, publish_guesses, update
from emsl_dist.active.neighbours import nearest_labelled
from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.active.selection import Query, select
from emsl_dist.active.strategies import LOOKING_AHEAD, STRATEGIES, score
from emsl_dist.errors import InputError
from emsl_dist.estimators.alignment import aligned, is_indexed
from emsl_dist.estimators.ledger import Ledger
from emsl_dist.estimators.targets import decode
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.induction import Attachment, attach
from emsl_dist.graph.reading import open_source
from emsl_dist.limits import MAX_HOPS, MAX_ROWS, check_choice, check_count, check_number
from emsl_dist.prediction import FitInMemory, Predicted, predict
from emsl_dist.runtime.session import Session, bind
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import N_BUCKETS, UNLABELLED
from emsl_dist.solvers.shortlist.resolve import as_distributions, as_sparse
from emsl_dist.steps.build import build_graph
from emsl_dist.steps.solve import needs_shortlists

DEFAULT_CANDIDATES = enough_candidates(1)
Method = TypeVar("Method", bound=Callable[..., Any])


def _exclusive(method: Method) -> Method:
    """The blocks hold one state, which several programs in a row may depend on."""

    @wraps(method)
    def locked(self: "ActiveLearner", *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(Method, locked)


class ActiveLearner:
    """Says which samples to label next, and keeps a label for every other.

    The graph stays loaded on the workers until `close` is called or the learner is dropped.
    Threads may share a learner: their calls take turns.

    Parameters
    ----------
    graph : a Graph, or anything that `build_graph` takes.
    y : the labels so far, as for `EMS1L.fit`. None, or all -1, starts from no labels.
    strategy : "megu" (expected global entropy), "risk" (expected error), "entropy", "bvsb" (best
        versus second best) or "random".
    n_candidates : unlabelled rows drawn at random and scored for each query. None scores all, and
        "auto" 50 for each row asked for, but at least 1,000.
    client : by default the current Dask client, or else threads.
    random_state : seed for drawing candidates.
    alpha, hops : selection looks ahead with T = (1 − α) Σ (αS)^t, up to t = `hops`.
    prior, guidance : it adds a mean of `prior` / n to every score, shared among a row's classes
        as the predictor's scores to the power `guidance` are. The paper's formula is alpha=0.99,
        hops=None, prior=0.
    predictor_alpha, class_balance : the LGC that gives `transduction_`.
    exploration : the share of `prior` that goes to all classes alike, so that regions far from
        every label are visited however sure the predictor is. Unless this or `prior` is 0, "megu"
        and "risk" also cover the data while there are fewer labels than rows asked for, and
        the borders between classes once these have several labels each.
    """

    _session: Session
    _copies: Copies | None

    def __init__(
        self,
        graph: Any,
        y: Any = None,
        strategy: str = "megu",
        n_candidates: int | str | None = "auto",
        client: Any = None,
        random_state: int | None = 0,
        *,
        alpha: float = 0.5,
        hops: int | None = 4,
        prior: float = 2.0,
        guidance: float = 5.0,
        predictor_alpha: float = 0.99,
        class_balance: bool = True,
        exploration: float = 0.2,
    ) -> None:
        check_choice("strategy", strategy, STRATEGIES)
        check_number("alpha", alpha, 0, 1)
        check_number("predictor_alpha", predictor_alpha, 0, 1)
        check_number("prior", prior, 0, or_equal=True)
        check_number("guidance", guidance, 0, 12, or_equal=True)
        check_number("exploration", exploration, 0, 1, or_equal=True)
        if n_candidates not in ("auto", None):
            check_count('n_candidates, if not "auto" or None,', n_candidates, most=MAX_ROWS)
        if hops is not None:
            check_count("hops, if not None,", hops, most=MAX_HOPS)
        self.graph = graph if isinstance(graph, Graph) else build_graph(graph, client=client)
        self.strategy = strategy
        self.n_candidates = n_candidates
        self.client = client
        self._rng = np.random.default_rng(random_state)
        near, far = Propagator(float(alpha), hops), Propagator(predictor_alpha)
        self._model = Model(
            near, far, prior / self.graph.n_samples, guidance, class_balance, exploration
        )
        y = aligned(y, self.graph.ids if is_indexed(y) else None, self.graph.n_samples, graph)
        self._start(Ledger.of(y, self.graph.n_samples))

    @_exclusive
    def query(self, n: int = 1, *, pending: Any = (), skip: Any = ()) -> np.ndarray:
        """The n unlabelled rows to label next, best first; fewer if fewer are left.

        A set of exact copies is asked about once. Rows in `pending` or `skip` are left out, and
        the choice counts on labels for those that are pending, such as another person's questions.
        """
        check_count("n", n, 0, MAX_ROWS)
        n_rows, labelled = self.graph.n_samples, self._ledger.seeds.rows
        pending, skip = (self._checked_rows(rows, n_rows) for rows in (pending, skip))
        copies = self._copies = self._copies or Copies(*self.graph.store.read_copies())
        closed = copies.closed(np.concatenate([labelled, pending, skip]))
        n = min(n, n_rows - len(closed))
        if self.strategy == "random" or n == 0:
            return draw_rows(self._rng, n_rows, closed, n)
        n_covering, n_bordering = self._n_covering_and_bordering(n)
        n_scored, has_cover = self._n_scored(n - n_bordering), n_covering or n_bordering
        n_drawn = max(n_scored, sample_size(n) if has_cover else 0)
        request = Query(
            n=n,
            pool=draw_rows(self._rng, n_rows, closed, n_drawn),
            n_scored=n_scored,
            n_covering=n_covering,
            n_bordering=n_bordering,
            labelled=self._ledger.sources().rows,
            pending=np.setdiff1d(pending, labelled),
            skipped=copies.first_of(skip),
            seed=int(self._rng.integers(2**31)) if has_cover else 0,
        )
        return self._session.run(select, self._model, self.strategy, request)

    @_exclusive
    def teach(self, rows: Any, labels: Any) -> Self:
        """Add labels or correct earlier ones, with no refit. A new class is welcome."""
        rows = self._checked_rows(rows, self._ledger.n_samples)
        if len(np.unique(rows)) < len(rows):
            raise InputError("rows holds the same row twice. Give each row one label.")
        self._learn(self._ledger.taught(rows, labels), rows)
        return self

    @_exclusive
    def withdraw(self, rows: Any) -> Self:
        """Take labels back."""
        shape = (np.size(rows), *self._ledger.values.shape[1:])
        return self.teach(rows, np.full(shape, UNLABELLED))

    @_exclusive
    def teach_new(self, X: Any, labels: Any) -> np.ndarray:
        """Learn from samples outside the graph, through their weighted neighbours.

        Returns a number for each, beyond the graph's rows, to use in `teach` and `withdraw`.
        """
        ledger = self._ledger.joined(self._attach(X))
        rows = np.arange(self._ledger.n_samples, ledger.n_samples)
        self._learn(ledger.taught(rows, labels), rows)
        return rows

    def score_rows(self, rows: Any) -> np.ndarray:
        """What each row's label is worth: for MEGU, the bits of entropy it should remove."""
        return self._worth(Impulses.at(self._checked_rows(rows, self.graph.n_samples)))

    def score_new(self, X: Any) -> np.ndarray:
        """`score_rows` for samples outside the graph."""
        return self._worth(Impulses.at(*self._attach(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """For new samples, the weighted mean of their nearest rows' `label_distributions_`."""
        return np.concatenate([chunk.probabilities() for chunk in self._predict(X)])

    @_exclusive
    def predict(self, X: Any) -> np.ndarray:
        """Return new samples' classes or findings, with -1 where they are unknown."""
        return decode(self.classes_, np.concatenate([chunk.labels for chunk in self._predict(X)]))

    @_exclusive
    def guess(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """`transduction_` and `label_distributions_` of a few rows, without fetching the rest."""
        rows = self._checked_rows(rows, self.graph.n_samples)
        labels, scores = self._fetch(lambda session, names: session.take(names, rows))
        return decode(self.classes_, labels), _dense(scores)

    @_exclusive
    def nearest_labelled(self, rows: Any, k: int = 5) -> np.ndarray:
        """For each of a few rows, the k nearest other rows with a label; -1 if there are fewer."""
        check_count("k", k, most=MAX_ROWS)
        rows = self._checked_rows(rows, self.graph.n_samples)
        if not len(rows):
            return np.empty((0, k), np.int64)
        return self._session.run(nearest_labelled, rows, self._ledger.seeds.rows, k)

    @property
    def classes_(self) -> np.ndarray:
        return self._ledger.classes

    @property
    @_exclusive
    def y_(self) -> np.ndarray:
        """The labels of the graph's rows so far, ready for `EMS1L().fit(learner.graph, y_)`."""
        seeds = self._ledger.seeds
        codes = np.full((self.graph.n_samples, *seeds.values.shape[1:]), UNLABELLED, np.int32)
        codes[seeds.rows] = seeds.values
        return decode(self.classes_, codes)

    @property
    @_exclusive
    def transduction_(self) -> np.ndarray:
        """Each row's class; -1 if it has no path to a label."""
        return decode(self.classes_, self._results()[0])

    @property
    def label_distributions_(self) -> np.ndarray:
        return _dense(self._results()[1])

    @_exclusive
    def close(self) -> None:
        """Free the workers' memory. The learner loads the graph again if it is used later."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_exclusive
    def __getstate__(self) -> dict[str, Any]:
        unsaved = dict.fromkeys(["client", "_session", "_cached", "_lock", "_copies"])
        return vars(self) | unsaved

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(self._ledger)

    def _start(self, ledger: Ledger) -> None:
        self._lock = threading.RLock()
        self._copies = None
        self._session = Session(self.graph.store, 2, self.client)
        self._adopt(ledger)

    def _n_scored(self, n: int) -> int:
        if isinstance(self.n_candidates, str):
            return enough_candidates(n)
        return max(self.n_candidates or self.graph.n_samples, 2 * n)

    def _n_covering_and_bordering(self, n: int) -> tuple[int, int]:
        model, seeds = self._model, self._ledger.seeds
        if self.strategy not in LOOKING_AHEAD or not (model.prior and model.exploration):
            return 0, 0
        return split_batch(n, seeds, self.graph.store.has("features"))

    def _adopt(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._model = replace(self._model, n_labels=len(ledger.seeds.rows))
        self._cached: tuple[np.ndarray, Any] | None = None
        self._is_shortlisted = needs_shortlists(self.graph.n_samples, ledger.seeds)
        self._session.n_columns = N_BUCKETS if self._is_shortlisted else int(np.prod(ledger.shape))
        self._session.restore = bind(_fit, self._model, ledger, self._is_shortlisted)

    def _learn(self, ledger: Ledger, rows: np.ndarray) -> None:
        if self._session.is_open:
            is_shortlisted = needs_shortlists(self.graph.n_samples, ledger.seeds)
            same_classes = np.array_equal(ledger.classes, self.classes_)
            if is_shortlisted != self._is_shortlisted or (is_shortlisted and not same_classes):
                self._session.run(
                    _fit, self._model, ledger, is_shortlisted
                )  # buckets are dealt anew
            else:
                change = ledger.change_from(self._ledger, rows)
                self._session.run(update, self._model, ledger.shape, *change)
        self._adopt(ledger)

    def _fetch(self, read: Callable[[Session, list[str]], list[Any]]) -> tuple[np.ndarray, Any]:
        """Labels, and scores, which are sparse if they are shortlisted."""
        self._session.run(_publish, self._model, self._ledger)
        names = ["label", "scores", "classes"] if self._is_shortlisted else ["label", "scores"]
        labels, scores, *classes = read(self._session, names)
        return labels, as_sparse(scores, classes[0], len(self.classes_)) if classes else scores

    @_exclusive
    def _results(self) -> tuple[np.ndarray, Any]:
        if self._cached is None:
            self._cached = self._fetch(Session.read)
        return self._cached

    @_exclusive
    def _worth(self, candidates: Impulses) -> np.ndarray:
        if self.strategy == "random":
            return self._rng.random(candidates.n_columns)
        return self._session.run(score, self._model, self.strategy, candidates)

    def _predict(self, X: Any) -> Iterator[Predicted]:
        source = open_source(X, like=self.graph.store, client=self.client)[0]
        return predict(self.graph.store, FitInMemory(*self._results()), source, self.client)

    def _attach(self, X: Any) -> Attachment:
        source = open_source(X, like=self.graph.store, client=self.client)[0]
        chunks = attach(self.graph.store, source, self.client)
        return Attachment(*map(np.concatenate, zip(*chunks, strict=True)))

    @staticmethod
    def _checked_rows(rows: Any, n_samples: int) -> np.ndarray:
        rows = np.atleast_1d(rows)
        is_whole = rows.dtype.kind in "iu" or not rows.size
        if rows.ndim != 1 or not is_whole or np.any((rows < 0) | (rows >= n_samples)):
            raise InputError(f"rows must be row numbers from 0 to {n_samples - 1}; got {rows}.")
        return rows.astype(np.int64)


def _dense(scores: np.ndarray | sp.csr_array) -> np.ndarray:
    return as_distributions(scores) if sp.issparse(scores) else scores


def _fit(team: Team, model: Model, ledger: Ledger, is_shortlisted: bool) -> None:
    fit(team, model, ledger.shape, ledger.sources(), is_shortlisted)
    _publish(team, model, ledger)  # a lost worker may have been in the middle of a read


def _publish(team: Team, model: Model, ledger: Ledger) -> None:
    publish_guesses(team, model, ledger.seeds, ledger.sources())
