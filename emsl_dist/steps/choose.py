"""Choose the rows to label next. `ActiveLearner` and the commands both come through here."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from emsl_dist.active.candidates import Copies, draw_rows, enough_candidates
from emsl_dist.active.cover import sample_size
from emsl_dist.active.lgc import spread_labels
from emsl_dist.active.model import Known, Model, table_shape
from emsl_dist.active.neighbours import nearest_labelled
from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.active.selection import Query, select
from emsl_dist.active.strategies import LOOKING_AHEAD, score
from emsl_dist.errors import InputError
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.executors import Program
from emsl_dist.runtime.session import Session, bind
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.methods import Settings, classify
from emsl_dist.solvers.outcome import Report, decide
from emsl_dist.solvers.seeds import N_BUCKETS, UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.resolve import as_sparse
from emsl_dist.steps.refit import Refitter
from emsl_dist.steps.solve import check_seeds, needs_shortlists
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

ALPHA, HOPS, PRIOR, GUIDANCE, EXPLORATION, LGC_ALPHA = 0.5, 4, 2.0, 5.0, 0.2, 0.99


def default_model(n_rows: int) -> Model:
    """Return the settings of the look-ahead that `ActiveLearner` has by default."""
    near, far = Propagator(ALPHA, HOPS), Propagator(LGC_ALPHA)
    return Model(near, far, PRIOR / n_rows, GUIDANCE, True, EXPLORATION)


def can_fit(seeds: Seeds) -> bool:
    """Return whether a classifier takes these seeds. Until then, LGC gives the guesses."""
    try:
        check_seeds(seeds)
    except InputError:
        return False
    return seeds.multilabel or bool(seeds.hints) or bool(seeds.counts.all())


def load_solution(team: Team, solution: Solution) -> None:
    """Read a stored fit into the team's results, one part at a time. It serves as a predictor."""

    def read(rows: np.ndarray) -> dict[str, np.ndarray]:
        if solution.top:
            classes, scores = solution.take_top(rows)
            label = np.where(scores[:, 0] > 0, classes[:, 0], UNLABELLED)
            return {"label": label, "scores": scores, "classes": classes}
        scores = solution.take(rows)
        is_kept = "label" in solution.per_row_receipts
        label = solution.take_per_row("label", rows) if is_kept else decide(scores, False)
        return {"label": label, "scores": scores}

    def put(start: int, part: dict[str, np.ndarray], block: Block) -> None:
        nodes = block.between(start, start + solution.rows_per_part)
        for name, values in part.items():
            if not start:
                results[name].zeros(block, (block.n_rows, *values.shape[1:]), values.dtype)
            results[name][block][nodes] = values[block.rows[nodes] - start]

    results = {name: BlockArray() for name in read(np.arange(0))}
    for start in range(0, team.n_rows, solution.rows_per_part):
        rows = np.arange(start, min(start + solution.rows_per_part, team.n_rows))
        team.each(partial(put, start, read(rows)))
    team.results = results


class Refit(NamedTuple):
    """A predictor: the default method on these labels, going on from its last fit."""

    seeds: Seeds
    settings: AutoSettings


class Chooser:
    """Keeps a graph and a predictor's probabilities on the workers, and chooses rows by them.

    The predictor runs when its probabilities are first needed after the labels have changed.
    One thread at a time may use a chooser.
    """

    def __init__(self, store: GraphStore, model: Model, client: Client | None) -> None:
        self.model, self._client = model, client
        self._refitter = Refitter(store, client)
        self._open(store)

    def _open(self, store: GraphStore) -> None:
        self.store = store
        self.report: Report | None = None  # of the latest fit, if the predictor is a classifier
        self._own = Session(store, 2, self._client)
        self._session = self._own  # or the refitter's; only one of them holds the graph
        self._copies: Copies | None = None

    def learn(
        self, seeds: Seeds, predictor: Program | Refit | None, known: Known | None = None
    ) -> None:
        """Replace the labels.

        `predictor` is a `Refit`, a program that leaves a fit's results on the team, or None for
        the model's LGC. `known` is needed only if Y has more than the seeds, such as samples from
        outside the graph.
        """
        self.seeds, self._known = seeds, known or Known.of(seeds)
        self._in_buckets = needs_shortlists(self.store.n_rows, seeds)
        self._predictor = predictor or bind(
            spread_labels, self.model, seeds, self._known.sources, self._in_buckets
        )
        n_columns = N_BUCKETS if self._in_buckets else int(np.prod(table_shape(seeds)))
        self._own.n_columns, self._session.restore, self._is_fitted = n_columns, None, False

    def learn_by_refit(self, seeds: Seeds) -> None:
        """Replace the labels, and let the default method go on from its last fit."""
        self.learn(seeds, Refit(seeds, AutoSettings()))

    def move_to(self, store: GraphStore) -> None:
        """Go on with a later version of the graph, to which rows were appended.

        The labels must then be learnt again. A refit keeps the stacking weights.
        """
        if not store.grew_from(self.store.manifest["fingerprint"]):
            raise InputError("That graph did not come from this one by appending rows.")
        self.close()
        self._refitter.move_to(store)
        self.model = replace(self.model, prior=self.model.prior * self.store.n_rows / store.n_rows)
        self._open(store)

    def fitting(self, seeds: Seeds, settings: Settings) -> Program:
        """Return the predictor that fits a classifier as `steps.solve.fit` does."""
        return bind(classify, seeds, settings, None, needs_shortlists(self.store.n_rows, seeds))

    def choose(
        self,
        n: int,
        strategy: str,
        n_candidates: int | str | None,
        rng: np.random.Generator,
        pending: np.ndarray,
        skip: np.ndarray,
    ) -> np.ndarray:
        """Return up to n rows, best first. The arguments are as for `ActiveLearner`."""
        n_rows, labelled = self.store.n_rows, self.seeds.rows
        self._copies = self._copies or Copies(*self.store.read_copies())
        closed = self._copies.closed(np.concatenate([labelled, pending, skip]))
        n = min(n, n_rows - len(closed))
        if strategy == "random" or n == 0:
            return draw_rows(rng, n_rows, closed, n)
        if strategy == "auto" and not self.model.prior:
            strategy = "megu"  # the paper's form, in which the predictor has no say
        if isinstance(n_candidates, str):
            n_scored = enough_candidates(n)
        else:
            n_scored = max(n_candidates or n_rows, 2 * n)
        n_covering = self._n_covering(n, strategy)
        n_drawn = max(n_scored, sample_size(n) if n_covering or strategy == "auto" else 0)
        request = Query(
            n=n,
            pool=draw_rows(rng, n_rows, closed, n_drawn),
            n_scored=n_scored,
            n_covering=n_covering,
            pending=np.setdiff1d(pending, labelled),
            skipped=self._copies.first_of(skip),
            seed=int(rng.integers(2**31)),
        )
        return self._fitted().run(select, self.model, self._known, strategy, request)

    def worth(self, strategy: str, candidates: Impulses) -> np.ndarray:
        """Return the strategy's score for each candidate. Higher is better."""
        return self._fitted().run(score, self.model, self._known, strategy, candidates)

    def results(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, Any]:
        """Return the labels and scores of some rows or of all. Shortlisted scores are sparse."""
        session, names = self._fitted(), ["label", "scores"] + ["classes"] * self._in_buckets
        labels, scores, *classes = (
            session.read(names) if rows is None else session.take(names, rows)
        )
        return labels, as_sparse(scores, classes[0], self.seeds.n_classes) if classes else scores

    def nearest_labelled(self, rows: np.ndarray, k: int) -> np.ndarray:
        """Return the (rows, k) nearest other rows with a label, and -1 where there are fewer."""
        if not len(rows):
            return np.empty((0, k), np.int64)
        return self._session.run(nearest_labelled, rows, self.seeds.rows, k)

    def close(self) -> None:
        """Free the workers' memory. A later call loads the graph and runs the predictor again."""
        self._session.close()

    def _fitted(self) -> Session:
        """Return the session that holds the predictor's results for the present labels."""
        if self._is_fitted:
            return self._session
        if isinstance(self._predictor, Refit):
            self._own.close()
            fit = self._refitter.fit(*self._predictor)
            self._session, self.report = fit.session, fit.report
        else:
            self._refitter.close()
            self._session, self.report = self._own, self._own.run(self._predictor)
            self._own.restore = self._predictor
        self._is_fitted = True
        return self._session

    def _n_covering(self, n: int, strategy: str) -> int:
        """Return how many of the n questions should cover the data, rather than follow the scores.

        A few labels cannot say where many more than their own number should go.
        """
        seeds, model = self.seeds, self.model
        if strategy not in LOOKING_AHEAD or not (model.prior and model.exploration):
            return 0
        if not seeds.multilabel and seeds.n_classes < 2:
            return n
        return max(n - len(seeds.rows), 0)
