"""The votes of rules and models, cleaned on the graph with no label.

A row's prior p comes from the votes on other rows. A vote for class k is informed with the hint's
chance a, and otherwise says nothing, so its likelihood is 1 − a + a p(k) / π(k), where π is the
mean of p. That holds for a rule which abstains too, and gives a constant or random hint a = 0.
Each hint meets the prior alone: hints that were fitted together would vouch for their copies.
"""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.consensus import agreed, is_sampled
from emsl_dist.solvers.distributions import log_evidence, normalise, softmax
from emsl_dist.solvers.hints import Guesses, Hints
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.stacking.discriminant import discriminate, second_moments
from emsl_dist.solvers.stacking.features import LinearFeatures
from emsl_dist.solvers.stacking.source import Source, Training

_ALPHA, _HOPS = 0.7, 5
_SHRINKAGE = 0.05
_LINEAR_SHARE = 0.5
# A softer prior would hold the votes' own noise, and so make every vote seem informed.
_SHARPNESSES = (1.5, 2.2, 3.3)
_SAMPLED_VOTES = 5000  # of each hint
_COPY = 0.95  # the cosine from which two hints count as one
_MOST_RELIABLE = 0.98


class CleanedHints(Source):
    """Probabilities from the hints alone. After `predict`, `reliability` has each hint's a."""

    name = "cleaned hints"
    prior_trust = 0.45  # low, since a model of the same features repeats the fit's mistakes

    def __init__(
        self, hints: Hints, n_classes: int, features: LinearFeatures | None, wide: WideGraph
    ) -> None:
        self.hints, self.features, self.wide, self.n_classes = hints, features, wide, n_classes
        team, n_hints = wide.team, len(hints.names)
        self._votes = cache(lambda block: hints.at(block.rows))  # each pass reads them again

        def mass(block: Block) -> np.ndarray:
            return np.bincount(*self._voices(self._votes(block)), n_hints * n_classes)

        self._mass = team.sum(mass).reshape(n_hints, n_classes)
        self.is_voted = np.asarray(self._mass.any(axis=0))
        self._shares = _shares_among_copies(team, hints, n_classes)
        self.reliability = np.ones(n_hints)

    def tally(self, block: Block) -> Guesses:
        """Return a block's votes, weighted. A class that a hint gives every row counts nothing."""
        votes = self._votes(block).best()
        rarity = 1.001 - self._mass[votes.hints, votes.classes] / self.wide.team.n_rows
        weights = votes.weights * rarity * (self._shares * self.reliability)[votes.hints]
        return votes._replace(weights=weights)

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team = training.team
        team.report("Cleaning hints", 0, 3)
        if np.count_nonzero(self._mass.any(axis=1)) > 1:
            self._posterior(training, self._prior(training, self._tallies(training)))
        team.report("Cleaning hints", 1, 3)
        table = self._posterior(training, self._prior(training, self._tallies(training)))
        team.report("Cleaning hints", 2, 3)
        return self._posterior(training, self._prior(training, table, self.features))

    def _voices(self, votes: Guesses) -> tuple[np.ndarray, np.ndarray]:
        return votes.hints.astype(np.int64) * self.n_classes + votes.classes, votes.weights

    def _tallies(self, training: Training) -> BlockArray:
        def table(block: Block) -> np.ndarray:
            votes, columns = _listed(training, block, self.tally(block))
            return _table(training, block, votes.rows, columns, votes.weights)

        return training.team.map(table)

    def _prior(
        self, training: Training, table: BlockArray, features: LinearFeatures | None = None
    ) -> BlockArray:
        """Return each row's logits by the other half of the table, or both if it has no vote.

        The halves are spread on the graph and, with `features`, teach a discriminant.
        """
        team, odds = training.team, training.team.map(lambda block: np.zeros_like(table[block]))

        def in_half(half: bool, block: Block) -> np.ndarray:
            return is_sampled(block, 0.5) == half

        def guesses(half: bool, block: Block) -> np.ndarray:
            classes = training.columns.classes_at(block, table[block].argmax(axis=1))
            return np.where(in_half(half, block), classes, UNLABELLED)

        def add(half: bool, view: BlockArray, weight: float, block: Block) -> None:
            shares = np.full(block.n_rows, weight / 2, np.float32)
            voted = self._votes(block).rows
            shares[voted] = weight * ~in_half(half, block)[voted]
            odds[block] += shares[:, None] * log_evidence(normalise(view[block]))

        def teach(half: bool) -> None:
            near = team.map(lambda block: table[block] * in_half(half, block)[:, None])
            self.wide.spread(near, _ALPHA, _HOPS)
            team.each(partial(add, half, near, 1 - _LINEAR_SHARE * bool(features)))
            if features:
                rows = features.rows
                moments = team.sum(lambda block: second_moments(rows[block][in_half(half, block)]))
                view = discriminate(training, rows, partial(guesses, half), moments, _SHRINKAGE)[1]
                team.each(partial(add, half, view, _LINEAR_SHARE))

        teach(True)
        teach(False)
        return odds

    def _posterior(self, training: Training, odds: BlockArray) -> BlockArray:
        """Fit the prior's sharpness and the hints' reliability, and join prior and votes."""
        team, n_hints = training.team, len(self.hints.names)
        rates = _SAMPLED_VOTES / np.maximum(self._mass.sum(axis=1), 1)
        rate = 20_000 * max(1, self.n_classes / 100) / team.n_rows

        def sizes(block: Block) -> np.ndarray:
            nodes, totals = is_sampled(block, rate), training.columns.totals
            priors = (softmax(odds[block][nodes] * np.float32(s)) for s in _SHARPNESSES)
            return np.array([totals(block, prior, self.n_classes, nodes) for prior in priors])

        def sample(block: Block) -> tuple[np.ndarray, ...]:
            votes = self._votes(block)
            votes = votes.take(is_sampled(block, rates[votes.hints], votes.rows)).best()
            columns, is_listed = _columns(training, block, votes)
            own, logits = (np.arange(len(columns)), columns), odds[block][votes.rows]
            priors = np.array([softmax(logits * np.float32(s))[own] for s in _SHARPNESSES])
            return votes.hints, votes.weights, (priors * is_listed / shares[:, votes.classes]).T

        def join(block: Block) -> np.ndarray:
            votes, columns = _listed(training, block, self._votes(block))
            a = self.reliability[votes.hints]
            gains = np.log1p(a / (1 - a) * votes.weights / shares[best, votes.classes])
            gains = _table(training, block, votes.rows, columns, gains * self._shares[votes.hints])
            table = softmax(odds[block] * np.float32(_SHARPNESSES[best]) + gains)
            return normalise(table, training.columns.of_classes(block, self.is_voted))

        shares = team.sum(sizes)
        shares = np.maximum(shares / shares.sum(axis=1, keepdims=True), 1e-3 / self.n_classes)
        voters, weights, ratios = map(np.concatenate, zip(*team.gather(sample), strict=True))
        fit = partial(_fit_reliability, voters, weights, ratios, n_hints)
        best, self.reliability = agreed(team, fit)
        return team.map(join)


def _fit_reliability(
    hints: np.ndarray, weights: np.ndarray, ratios: np.ndarray, n_hints: int
) -> tuple[int, np.ndarray]:
    """Return the likeliest column of the votes' p(k) / π(k), and each hint's a for it."""
    fits = []
    for ratio in ratios.T:
        low, high = np.zeros(n_hints), np.full(n_hints, _MOST_RELIABLE)
        for _ in range(12):  # the likelihood is concave in a, so bisect its slope
            a = (low + high) / 2
            slopes = weights * (ratio - 1) / (1 + a[hints] * (ratio - 1))
            rises = np.bincount(hints, slopes, n_hints) > 0
            low, high = np.where(rises, a, low), np.where(rises, high, a)
        fits.append((weights @ np.log1p(a[hints] * (ratio - 1)), a))
    best = int(np.argmax([likelihood for likelihood, _ in fits]))
    return best, fits[best][1]


def _shares_among_copies(team: Team, hints: Hints, n_classes: int) -> np.ndarray:
    """Return 1 over the number of hints that say nearly the same as each."""

    def products(block: Block) -> np.ndarray:
        votes = hints.at(block.rows)
        cells = np.unique(votes.rows * n_classes + votes.classes, return_inverse=True)[1]
        shape = len(cells) + 1, len(hints.names)
        table = sp.csr_array((votes.weights.astype(float), (cells, votes.hints)), shape)
        return (table.T @ table).toarray()

    if len(hints.names) == 1:
        return np.ones(1)
    gram = team.sum(products)
    is_copy = gram > _COPY * np.sqrt(np.outer(gram.diagonal(), gram.diagonal()))
    return 1 / np.maximum(is_copy.sum(axis=1), 1)


def _columns(training: Training, block: Block, votes: Guesses) -> tuple[np.ndarray, np.ndarray]:
    """Return each vote's column, and whether that stands for its class at its row."""
    buckets, shortlist = training.seeds.buckets, training.columns.shortlist
    if buckets is None or shortlist is None:
        return votes.classes, np.ones(len(votes.rows), bool)
    columns = buckets[votes.classes]
    return columns, shortlist[block][votes.rows, columns] == votes.classes


def _listed(training: Training, block: Block, votes: Guesses) -> tuple[Guesses, np.ndarray]:
    columns, is_listed = _columns(training, block, votes)
    return votes.take(is_listed), columns[is_listed]


def _table(
    training: Training, block: Block, nodes: np.ndarray, columns: np.ndarray, values: np.ndarray
) -> np.ndarray:
    width = training.seeds.n_classes
    sums = np.bincount(nodes * width + columns, values, block.n_rows * width)
    return sums.reshape(-1, width).astype(np.float32)
