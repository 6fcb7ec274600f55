"""What names and hints say of every row before any label is seen."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team, Values
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.consensus import pseudo_random, take_rows
from emsl_dist.solvers.hints import Hints
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.buckets import deal_buckets
from emsl_dist.solvers.shortlist.resolve import as_distributions, as_sparse
from emsl_dist.solvers.stacking.features import LinearFeatures, weighed_wide_graph
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.stacking.source import Source, Training
from emsl_dist.solvers.stacking.sources.hints import CleanedHints
from emsl_dist.solvers.stacking.sources.names import ClassNames

T = TypeVar("T")
TILE_VALUES = 2**21  # the most scores that are dense at once
_ANCHORS = 10  # rows of each class, from which its shortlists grow
_LEAST_RELIABLE = 0.05


@dataclass
class Scores:
    """A table of probabilities on the blocks. `classes` names its cells, if it is shortlisted."""

    table: BlockArray
    classes: BlockArray | None
    n_classes: int

    def at(self, block: Block, nodes: np.ndarray | slice) -> np.ndarray:
        """Return some nodes' probabilities, with a column for every class."""
        listed = None if self.classes is None else self.classes[block][nodes]
        return self._dense(self.table[block][nodes], listed)

    def take(self, team: Team, rows: np.ndarray) -> np.ndarray:
        """Return the probabilities of some of the user's rows, on every member."""
        listed = None if self.classes is None else take_rows(team, self.classes, rows)
        return self._dense(take_rows(team, self.table, rows), listed)

    def _dense(self, table: np.ndarray, listed: np.ndarray | None) -> np.ndarray:
        if listed is None:
            return table
        return as_distributions(as_sparse(table, listed, self.n_classes))


@dataclass
class Opinion:
    """The probabilities that the names, or the hints together, give every row."""

    name: str
    prior_trust: float
    scores: Scores
    knows: np.ndarray  # a mask of the classes that it can give


class Advisers:
    """Runs the sources that need no label. In a series of fits, each runs only once."""

    def __init__(self, team: Team, n_classes: int, in_buckets: bool, is_series: bool) -> None:
        self.team, self.n_classes, self.in_buckets = team, n_classes, in_buckets
        self._latest = team.kept(_no_opinions) if is_series else _no_opinions(team)
        self._features: LinearFeatures | None = None
        self._wide: WideGraph | None = None

    # Not `cached_property`, whose one lock would stop members that share a process.
    @property
    def features(self) -> LinearFeatures | None:
        if self._features is None and self.team.store.has("features"):
            self._features = self.team.reused(LinearFeatures)
        return self._features

    @property
    def wide(self) -> WideGraph:
        if self._wide is None:
            self._wide = self.team.reused(weighed_wide_graph)
        return self._wide

    def once(self, ask: Callable[["Advisers", Any], T], given: Hints | np.ndarray) -> T:
        """Return `ask(self, given)`, which is kept until it is asked of other hints or names."""
        digest = (
            given.digest() if isinstance(given, Hints) else hashlib.sha256(given.tobytes()).digest()
        )
        key = digest, self.n_classes, self.in_buckets
        if self._latest.get(ask, [None])[0] != key:
            self._latest.pop(ask, None)
            self._latest[ask] = key, ask(self, given)
        return cast(T, self._latest[ask][1])

    def names(self, vectors: np.ndarray) -> Opinion:
        """Return the opinion of the class names, from their (classes, features) embeddings."""
        assert self.features
        source = ClassNames(vectors, self.features, self.wide)

        def nearest(block: Block) -> np.ndarray:
            rows = source.rows[block]
            parts = tiles(block, self.n_classes)
            return np.concatenate([source.model.logits(rows[part]).argmax(1) for part in parts])

        return self._ask(source, nearest, source.is_named)

    def hints(self, hints: Hints) -> tuple[Opinion, bool]:
        """Return the cleaned hints, and whether any of them agrees with its neighbours."""
        source = CleanedHints(hints, self.n_classes, self.features, self.wide)

        def plurality(block: Block) -> np.ndarray:
            votes, shape = source.tally(block), (block.n_rows, self.n_classes)
            table = sp.csr_array((votes.weights, (votes.rows, votes.classes)), shape)
            return np.where(np.diff(table.indptr) > 0, table.argmax(axis=1), UNLABELLED)

        opinion = self._ask(source, plurality, source.is_voted)
        return opinion, bool(source.reliability.max() > _LEAST_RELIABLE)

    def _ask(self, source: Source, first_guesses: Values, knows: np.ndarray) -> Opinion:
        team, seeds = self.team, Seeds(np.empty(0, int), np.empty(0, np.int32), self.n_classes)
        if self.in_buckets:
            seeds = typical_rows(team, team.map(first_guesses), self.n_classes, _ANCHORS)
            seeds = seeds.in_buckets(deal_buckets(team, seeds))
        training = Training(team, Folds(seeds, team.store.read_copies()), ())
        scores = Scores(source.predict(training, []), training.columns.shortlist, self.n_classes)
        return Opinion(source.name, source.prior_trust, scores, knows)


def _no_opinions(team: Team) -> dict[object, tuple[object, object]]:
    return {}


def typical_rows(
    team: Team, guesses: BlockArray, n_classes: int, most: int, at_random: bool = False
) -> Seeds:
    """Return some rows of each guess: those whose neighbours most often share it, or any."""
    with_halo = team.with_halo(guesses)

    def best(rows: np.ndarray, classes: np.ndarray, support: np.ndarray) -> tuple[np.ndarray, ...]:
        order = np.lexsort((pseudo_random(rows), -support * (not at_random), classes))
        ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
        kept = order[(ranks < most) & (classes[order] >= 0)]
        return rows[kept], classes[kept], support[kept]

    def candidates(block: Block) -> tuple[np.ndarray, ...]:
        (_, indptr, heads, *_), classes = block.adjacency, with_halo(block)
        tails = np.repeat(np.arange(block.n_rows), np.diff(indptr))
        n_agreeing = np.bincount(tails, classes[tails] == classes[heads], block.n_rows)
        return best(block.rows, guesses[block], n_agreeing / (np.diff(indptr) + 1))

    rows, classes, _ = best(*map(np.concatenate, zip(*team.gather(candidates), strict=True)))
    order = np.argsort(rows)
    return Seeds(rows[order], classes[order].astype(np.int32), n_classes)


def tiles(block: Block, n_classes: int) -> list[slice]:
    """Return ranges of the block's nodes, each small enough for a score of every class."""
    step = TILE_VALUES // n_classes
    return [slice(start, start + step) for start in range(0, block.n_rows, step)]
