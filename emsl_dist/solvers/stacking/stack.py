"""Fit every source without each fold, weigh them by the labels left out, then fit them on all."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds, LeftOut, look_up
from emsl_dist.solvers.stacking.source import (
    Source,
    Training,
    predict_all,
    predict_all_together,
    sources_in_use,
)
from emsl_dist.solvers.stacking.trust import Blend
from emsl_dist.solvers.stacking.unbucket import by_class

_WEIGHED_VALUES = 500_000  # labels × classes: a sample of this many settles a few weights
_REPORTED_VALUES = 2**23
_VALUES_TOGETHER = 2**25  # in one source's tables on a member, up to which folds run together
_NEGLIGIBLE_SHARE = 0.005  # of the trust, which counts as none
_CURVE = ((1, 2, 3, 4), (2, 3, 4), (3, 4))


class Likelihood(Protocol):
    """All that the stack needs to know of the kind of task: one label a row, or several."""

    def log_odds(self, table: np.ndarray) -> np.ndarray:
        """Return rows of a source's table as evidence that adds up."""

    def probabilities(self, odds: np.ndarray) -> np.ndarray:
        """Return the (rows, classes) probabilities of added evidence."""

    def judged(self, left_out: LeftOut) -> np.ndarray:
        """Return a mask of the labels, or of their findings, by which such a fit can be judged."""

    def doubt(self, chances: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the chance that each label, or the least likely of its findings, is wrong."""

    def weigh(
        self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray, prior_trust: np.ndarray
    ) -> Blend:
        """Return the blend of (labels, classes, sources) evidence that makes `values` likeliest."""


class Stacked(NamedTuple):
    odds: BlockArray  # the blend of the sources that saw all the labels
    held: BlockArray  # (a block's labels, classes, sources), from fits that did not see them
    blend: Blend
    judged: np.ndarray  # which labels, or which of their findings, the blend was judged by


class Stack:
    def __init__(
        self, team: Team, labels: Folds, likelihood: Likelihood, sources: Sequence[Source]
    ) -> None:
        self.team, self.labels, self.likelihood, self.sources = team, labels, likelihood, sources

    def fit(
        self,
        held: BlockArray,
        n_done: int,
        after_fold: Callable[[int], None],
        after_weighing: Callable[[Blend, np.ndarray], None] = lambda blend, judged: None,
    ) -> Stacked:
        """Fill `held` and return the blend. If a fit resumes, `held` has `n_done` folds already.

        `after_weighing` gets the blend and the judged labels before any source sees all labels.
        """
        team, likelihood = self.team, self.likelihood
        judged = np.logical_or.reduce([likelihood.judged((fold,)) for fold in range(N_FOLDS)])
        is_judged = judged.reshape(len(judged), -1).any(axis=1)
        if not n_done:
            team.each(partial(self._make_room, held))
        chosen = [is_judged & (self.labels.folds == fold) for fold in range(N_FOLDS)]
        folds = [fold for fold in range(n_done, N_FOLDS) if chosen[fold].any()]
        fold_values = team.most_rows * self.labels.seeds.n_classes
        n_together = max(_VALUES_TOGETHER // fold_values, 1)
        for first in range(0, len(folds), n_together):
            together = folds[first : first + n_together]
            team.report("Held-out fits", together[0], N_FOLDS)
            self._hold_out({(fold,): chosen[fold] for fold in together}, held)
            after_fold(together[-1] + 1)
        blend = self._weigh(held, judged)
        after_weighing(blend, judged)
        odds = self.combine(blend, partial(self._hold, ~is_judged, held))
        return Stacked(odds, held, blend, judged)

    def combine(
        self, blend: Blend, visit: Callable[[int, BlockArray, Block], None] = lambda *_: None
    ) -> BlockArray:
        """Return the blend's (nodes, columns) log-odds, from sources fitted on all the labels.

        `visit` is shown each source's position and table, block by block.
        """
        team, likelihood = self.team, self.likelihood
        odds = team.map(lambda block: np.tile(blend.offset.astype(np.float32), (block.n_rows, 1)))

        def add(at: int, table: BlockArray, block: Block) -> None:
            visit(at, table, block)
            if blend.trust[at]:
                odds[block] += np.float32(blend.trust[at]) * likelihood.log_odds(table[block])

        used = sources_in_use(self.sources, blend.trust.tolist())
        tables = predict_all([self.sources[at] for at in used], Training(team, self.labels, ()))
        for at, table in zip(used, tables, strict=True):
            team.each(partial(add, at, table))
        return odds

    def out_of_fold(
        self, held: BlockArray, blend: Blend, judged: np.ndarray, left_out: LeftOut = ()
    ) -> tuple[HeldOut, BlockArray]:
        """Return the blend's view of the labels, and each row's doubt: NaN if it has no label."""
        team, labels, likelihood = self.team, self.labels, self.likelihood
        chances = team.map(lambda b: likelihood.probabilities(held[b] @ blend.trust + blend.offset))

        def doubt_of(block: Block) -> np.ndarray:
            which, nodes = block.locate(labels.rows)
            against = np.full(block.n_rows, np.nan, np.float32)
            against[nodes] = likelihood.doubt(chances[block], labels.values[which])
            return against

        sample = labels.sample(_REPORTED_VALUES // labels.seeds.n_own_classes)
        probabilities = look_up(team, labels, chances, sample).astype(np.float32)
        rows, values, weights = labels.rows[sample], labels.values[sample], labels.weights[sample]
        held_out = HeldOut(rows, values, probabilities, judged[sample], weights)
        doubt = team.map(doubt_of)
        if labels.seeds.buckets is not None:
            held_out = by_class(team, labels, held_out, doubt, left_out)
        return held_out, doubt

    def learning_curve(self) -> list[tuple[int, HeldOut]]:
        """For one to three fifths of the labels, return their number and the view of the rest."""
        points: list[tuple[int, HeldOut]] = []
        held = BlockArray()
        self.team.each(partial(self._make_room, held))
        for left_out in _CURVE:
            judged = self.likelihood.judged(left_out)
            if judged.any():
                self.team.report("Learning curve", len(points), len(_CURVE))
                self._hold_out({left_out: np.ones(len(judged), bool)}, held)
                held_out = self.out_of_fold(held, self._weigh(held, judged), judged, left_out)[0]
                points.append((int(self.labels.taught(left_out).sum()), held_out))
        return points

    def trust_by_name(self, blend: Blend) -> dict[str, float]:
        names = [source.name for source in self.sources]
        return dict(zip(names, blend.trust.tolist(), strict=True))

    def _make_room(self, held: BlockArray, block: Block) -> None:
        n_labels = len(block.locate(self.labels.rows)[0])
        held.zeros(block, (n_labels, self.labels.seeds.n_classes, len(self.sources)))

    def _hold_out(self, chosen: Mapping[LeftOut, np.ndarray], held: BlockArray) -> None:
        """Fit without each set of folds, and keep the evidence at its chosen labels."""
        trainings = [Training(self.team, self.labels, left_out) for left_out in chosen]

        def hold(at: int, tables: list[BlockArray], block: Block) -> None:
            for mask, table in zip(chosen.values(), tables, strict=True):
                self._hold(mask, held, at, table, block)

        for at, tables in enumerate(predict_all_together(self.sources, trainings)):
            self.team.each(partial(hold, at, tables))

    def _hold(
        self, chosen: np.ndarray, held: BlockArray, at: int, table: BlockArray, block: Block
    ) -> None:
        which, nodes = block.locate(self.labels.rows)
        rows = table[block][nodes[chosen[which]]]
        held[block][chosen[which], :, at] = self.likelihood.log_odds(rows)

    def _weigh(self, held: BlockArray, judged: np.ndarray) -> Blend:
        team, labels = self.team, self.labels
        sample = labels.sample(max(_WEIGHED_VALUES // labels.seeds.n_classes, 2000))
        evidence = look_up(team, labels, held, sample)
        values, weights = labels.values[sample], (labels.weights * judged.T).T[sample]
        prior_trust = np.array([source.prior_trust for source in self.sources])
        blend = agreed(team, lambda: self.likelihood.weigh(evidence, values, weights, prior_trust))
        is_negligible = blend.trust < _NEGLIGIBLE_SHARE * blend.trust.sum()
        return blend._replace(trust=np.where(is_negligible, 0, blend.trust))
