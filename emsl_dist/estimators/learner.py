"""The active learner."""

import threading
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from emsl_dist.active.model import Model
from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.active.strategies import STRATEGIES
from emsl_dist.errors import InputError
from emsl_dist.estimators.alignment import aligned, is_indexed
from emsl_dist.estimators.auto import AutoLabeller
from emsl_dist.estimators.base import GraphClassifier
from emsl_dist.estimators.ledger import Ledger
from emsl_dist.estimators.targets import decode
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.induction import Attachment, attach
from emsl_dist.graph.reading import open_source
from emsl_dist.limits import MAX_HOPS, MAX_ROWS, check_choice, check_count, check_number
from emsl_dist.prediction import FitInMemory, Predicted, predict
from emsl_dist.runtime.executors import Program
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.methods import Settings
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.shortlist.resolve import as_distributions
from emsl_dist.steps import choose
from emsl_dist.steps.build import build_graph

Method = TypeVar("Method", bound=Callable[..., Any])


def _exclusive(method: Method) -> Method:
    """Make the method take the learner's lock, since all calls share one state on the workers."""

    @wraps(method)
    def locked(self: "ActiveLearner", *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(self, *args, **kwargs)

    return cast(Method, locked)


class ActiveLearner:
    """Says which samples to label next, and keeps a label for every other.

    It asks where its predictor is in doubt, and refits that when its probabilities are first needed
    after the labels have changed. The graph stays loaded on the workers until `close` is called or
    the learner is dropped. Threads may share a learner: their calls take turns.

    Parameters
    ----------
    graph : Graph, or anything that `build_graph` takes
        The samples.
    y : array-like of shape (n_samples,) or (n_samples, n_findings), optional
        The labels so far, as for `EMS1L.fit`. None, or all -1, starts from no labels.
    strategy : {"auto", "megu", "risk", "entropy", "bvsb", "random"}
        "auto" spreads candidates over the doubtful rows, and lets MEGU choose among them. The
        others go by the expected global entropy, the expected error, a row's own entropy, the gap
        between its two best classes, and chance.
    n_candidates : int, "auto" or None
        How many unlabelled rows are drawn at random and scored for each query. None scores all,
        and "auto" 50 for each row asked for, but at least 1,000. The strategy "auto" looks at
        15,000 or more.
    client : distributed.Client, optional
        By default the current Dask client, or else threads.
    random_state : int or None
        The seed for drawing candidates.
    predictor : {"auto", "lgc"} or an unfitted AutoLabeller, EMS1L or LGC, optional
        What gives the guesses, and the probabilities that selection starts from. "auto" is the
        method of `AutoLabeller`, and "lgc" is the paper's, which is quicker and less accurate.
        The default is "auto", unless `predictor_alpha` or `class_balance` is given.
    alpha : float
        MEGU looks ahead with T = (1 − α) Σ (αS)^t.
    hops : int or None
        The last t in that sum, or None for no end.
    prior : float
        MEGU adds a mean of `prior` / n_samples to every score. The paper's formula is alpha=0.99,
        hops=None, prior=0, class_balance=False.
    guidance : float
        These pseudo-counts are shared among a row's classes as the predictor's probabilities to
        this power are.
    predictor_alpha : float, optional
        The α of the predictor "lgc", by default 0.99.
    class_balance : bool, optional
        Whether the predictor "lgc" divides each class's scores by their sum. By default it does.
    exploration : float
        The share of `prior` that goes to all classes alike, so that regions far from every label
        keep some worth however sure the predictor is. Unless this or `prior` is 0, "auto", "megu"
        and "risk" also cover the data while there are fewer labels than rows asked for.
    refit : bool, default=False
        Let each fit of the default method go on from the last, as on the labelling page. That is
        quicker, and the guesses may then differ a little from those of `AutoLabeller`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from emsl_dist import ActiveLearner
    >>> X, truth = load_digits(return_X_y=True)
    >>> with ActiveLearner(X) as learner:
    ...     for _ in range(2):
    ...         rows = learner.query(15)
    ...         learner = learner.teach(rows, truth[rows])  # a person would answer here
    ...     print((learner.transduction_ == truth).mean() > 0.9)
    True
    """

    # The values in pickles that are older than these parameters.
    predictor: str | GraphClassifier = "lgc"
    refit = False

    def __init__(
        self,
        graph: Any,
        y: Any = None,
        strategy: str = "auto",
        n_candidates: int | str | None = "auto",
        client: Any = None,
        random_state: int | None = 0,
        *,
        predictor: str | GraphClassifier | None = None,
        alpha: float = choose.ALPHA,
        hops: int | None = choose.HOPS,
        prior: float = choose.PRIOR,
        guidance: float = choose.GUIDANCE,
        predictor_alpha: float | None = None,
        class_balance: bool | None = None,
        exploration: float = choose.EXPLORATION,
        refit: bool = False,
    ) -> None:
        predictor = _checked_predictor(predictor, predictor_alpha, class_balance, refit)
        predictor_alpha = choose.LGC_ALPHA if predictor_alpha is None else predictor_alpha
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
        self.predictor = predictor
        self.refit = refit
        self.n_candidates = n_candidates
        self.client = client
        self._rng = np.random.default_rng(random_state)
        near, far = Propagator(float(alpha), hops), Propagator(predictor_alpha)
        is_balanced = class_balance is None or bool(class_balance)
        self._model = Model(
            near, far, prior / self.graph.n_samples, guidance, is_balanced, exploration
        )
        y = aligned(y, self.graph.ids if is_indexed(y) else None, self.graph.n_samples, graph)
        self._start(Ledger.of(y, self.graph.n_samples))

    @_exclusive
    def query(self, n: int = 1, *, pending: Any = (), skip: Any = ()) -> np.ndarray:
        """Return the unlabelled rows to label next. A set of exact copies is asked about once.

        Parameters
        ----------
        n : int
            How many rows. One batch costs about as much as one row.
        pending : array-like of int
            Rows to leave out whose labels are on their way, such as another person's questions.
            The choice counts on those labels.
        skip : array-like of int
            Other rows to leave out.

        Returns
        -------
        ndarray of shape (n,)
            Row numbers, best first; fewer if fewer are left.
        """
        check_count("n", n, 0, MAX_ROWS)
        pending, skip = (_checked_rows(rows, self.graph.n_samples) for rows in (pending, skip))
        return self._chooser.choose(n, self.strategy, self.n_candidates, self._rng, pending, skip)

    @_exclusive
    def teach(self, rows: Any, labels: Any) -> Self:
        """Add labels or correct earlier ones. A new class is welcome.

        Parameters
        ----------
        rows : int or array-like of shape (n,)
            Row numbers.
        labels : array-like of shape (n,) or (n, n_findings)
            Their labels, in the form of `y`.

        Returns
        -------
        ActiveLearner
            This learner.
        """
        rows = _checked_rows(rows, self._ledger.n_samples)
        if len(np.unique(rows)) < len(rows):
            raise InputError("rows holds the same row twice. Give each row one label.")
        self._adopt(self._ledger.taught(rows, labels))
        return self

    @_exclusive
    def withdraw(self, rows: Any) -> Self:
        """Take labels back.

        Parameters
        ----------
        rows : int or array-like of int
            Row numbers, or the numbers that `teach_new` returned.

        Returns
        -------
        ActiveLearner
            This learner.
        """
        shape = (np.size(rows), *self._ledger.values.shape[1:])
        return self.teach(rows, np.full(shape, UNLABELLED))

    @_exclusive
    def teach_new(self, X: Any, labels: Any) -> np.ndarray:
        """Learn from samples outside the graph, through their neighbours.

        MEGU and the predictor "lgc" share each label among the weighted neighbours. Any other
        predictor gives it to the nearest neighbour that has none.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            The samples, in any form that `build_graph` takes.
        labels : array-like of shape (n,) or (n, n_findings)
            Their labels, in the form of `y`.

        Returns
        -------
        ndarray of shape (n,)
            A number for each, beyond the graph's rows, to use in `teach` and `withdraw`.
        """
        ledger = self._ledger.joined(self._attach(X))
        rows = np.arange(self._ledger.n_samples, ledger.n_samples)
        self._adopt(ledger.taught(rows, labels))
        return rows

    @_exclusive
    def move_to(self, graph: Graph) -> np.ndarray:
        """Go on with a graph to which rows were appended, and keep the labels.

        With `refit`, the stacking weights are kept too, until the rows have more than doubled.

        Parameters
        ----------
        graph : Graph
            A later version of this learner's graph, as `Graph.append` returns it.

        Returns
        -------
        ndarray of shape (n_outside,)
            The new numbers of all the samples of `teach_new`, in the order in which they came.
            Their old numbers now stand for the appended rows.
        """
        self._chooser.move_to(graph.store)
        self.graph, self._model = graph, self._chooser.model
        self._adopt(self._ledger.grown(graph.n_samples))
        return np.arange(graph.n_samples, self._ledger.n_samples)

    def score_rows(self, rows: Any) -> np.ndarray:
        """Return what each row's label is worth.

        Parameters
        ----------
        rows : array-like of shape (n,)
            Row numbers.

        Returns
        -------
        ndarray of shape (n,)
            Higher is better. For "auto" and "megu", the bits of entropy that it should remove.
        """
        return self._worth(Impulses.at(_checked_rows(rows, self.graph.n_samples)))

    def score_new(self, X: Any) -> np.ndarray:
        """Return what the labels of samples outside the graph are worth.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n,)
            As for `score_rows`.
        """
        return self._worth(Impulses.at(*self._attach(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities of new samples, as the predictor's classifier would.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n, n_classes)
            Probabilities, in the order of `classes_`.
        """
        return np.concatenate([chunk.probabilities() for chunk in self._predict(X)])

    @_exclusive
    def predict(self, X: Any) -> np.ndarray:
        """Return new samples' classes or findings.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n,) or (n, n_findings)
            Labels in the form of `y`, with -1 where they are unknown.
        """
        return decode(self.classes_, np.concatenate([chunk.labels for chunk in self._predict(X)]))

    @_exclusive
    def guess(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions for a few rows, without fetching the rest.

        Parameters
        ----------
        rows : array-like of shape (n,)
            Row numbers.

        Returns
        -------
        labels : ndarray of shape (n,) or (n, n_findings)
            Their part of `transduction_`.
        probabilities : ndarray of shape (n, n_classes)
            Their part of `label_distributions_`.
        """
        labels, scores = self._chooser.results(_checked_rows(rows, self.graph.n_samples))
        return decode(self.classes_, labels), _dense(scores)

    @_exclusive
    def nearest_labelled(self, rows: Any, k: int = 5) -> np.ndarray:
        """Return the nearest other rows with a label, for each of a few rows.

        Parameters
        ----------
        rows : array-like of shape (n,)
            Row numbers.
        k : int
            How many for each.

        Returns
        -------
        ndarray of shape (n, k)
            Row numbers, nearest first, and -1 where there are fewer.
        """
        check_count("k", k, most=MAX_ROWS)
        return self._chooser.nearest_labelled(_checked_rows(rows, self.graph.n_samples), k)

    @property
    def classes_(self) -> np.ndarray:
        """The classes of the labels so far, or the findings' numbers."""
        return self._ledger.classes

    @property
    @_exclusive
    def y_(self) -> np.ndarray:
        """The labels of the graph's rows so far, ready for a classifier's `fit`."""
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
        """The predictor's (n_samples, n_classes) probabilities, in the order of `classes_`."""
        return _dense(self._results()[1])

    @_exclusive
    def close(self) -> None:
        """Free the workers' memory. The learner loads the graph again if it is used later."""
        self._chooser.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_exclusive
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(["client", "_chooser", "_cached", "_lock"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start(self._ledger)

    def _start(self, ledger: Ledger) -> None:
        self._lock = threading.RLock()
        self._chooser = choose.Chooser(self.graph.store, self._model, self.client)
        self._adopt(ledger)

    def _adopt(self, ledger: Ledger) -> None:
        self._chooser.learn(ledger.seeds, self._predictor_for(ledger), ledger.known)
        self._ledger = ledger
        self._cached: tuple[np.ndarray, Any] | None = None

    def _predictor_for(self, ledger: Ledger) -> Program | choose.Refit | None:
        """Return the predictor's fit, or None for the LGC that takes any labels."""
        if self.predictor == "lgc":
            return None
        seeds = ledger.seeds_for_fit()
        if not choose.can_fit(seeds):
            return None
        settings: Settings = AutoSettings()
        if not isinstance(self.predictor, str):
            settings = self.predictor._settings(seeds, ledger.classes)
        if self.refit and isinstance(settings, AutoSettings):
            return choose.Refit(seeds, settings)
        return self._chooser.fitting(seeds, settings)

    @_exclusive
    def _results(self) -> tuple[np.ndarray, Any]:
        if self._cached is None:
            self._cached = self._chooser.results()
        return self._cached

    @_exclusive
    def _worth(self, candidates: Impulses) -> np.ndarray:
        if self.strategy == "random":
            return self._rng.random(candidates.n_columns)
        return self._chooser.worth(self.strategy, candidates)

    def _predict(self, X: Any) -> Iterator[Predicted]:
        source = open_source(X, like=self.graph.store, client=self.client)[0]
        with self._lock:
            results, report = self._results(), self._chooser.report
        model = report.for_new_samples() if report else {}
        return predict(self.graph.store, FitInMemory(*results, model), source, self.client)

    def _attach(self, X: Any) -> Attachment:
        source = open_source(X, like=self.graph.store, client=self.client)[0]
        chunks = attach(self.graph.store, source, self.client)
        return Attachment(*map(np.concatenate, zip(*chunks, strict=True)))


def _checked_predictor(
    predictor: Any, alpha: float | None, class_balance: bool | None, refit: bool
) -> str | GraphClassifier:
    """Return the predictor that the arguments mean, or refuse those that it would ignore."""
    is_lgc_set = alpha is not None or class_balance is not None
    if predictor is None:
        predictor = "lgc" if is_lgc_set else "auto"
    if not isinstance(predictor, GraphClassifier):
        check_choice("predictor, if not a classifier of emsl_dist,", predictor, ("auto", "lgc"))
    if is_lgc_set and predictor != "lgc":
        raise InputError('predictor_alpha and class_balance are for predictor="lgc".')
    if refit and predictor != "auto" and not isinstance(predictor, AutoLabeller):
        raise InputError('refit is for predictor="auto" or an AutoLabeller.')
    return predictor


def _checked_rows(rows: Any, n_samples: int) -> np.ndarray:
    rows = np.atleast_1d(rows)
    is_whole = rows.dtype.kind in "iu" or not rows.size
    if rows.ndim != 1 or not is_whole or np.any((rows < 0) | (rows >= n_samples)):
        raise InputError(f"rows must be row numbers from 0 to {n_samples - 1}; got {rows}.")
    return rows.astype(np.int64)


def _dense(scores: np.ndarray | sp.csr_array) -> np.ndarray:
    return as_distributions(scores) if sp.issparse(scores) else scores
