"""Fit every source without each fold, weigh them by the labels left out, then fit them on all."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds, LeftOut
from emsl_dist.solvers.stacking.trust import Blend

_WEIGHED_VALUES = 500_000  # labels × classes: a sample of this many settles a few weights
_REPORTED_VALUES = 2**23
_CURVE = ((1, 2, 3, 4), (2, 3, 4), (3, 4))


class Panel(Protocol):
    """Some sources of evidence, and the likelihood that joins them."""

    labels: Folds
    names: list[str]

    def consult(self, left_out: LeftOut) -> Iterator[BlockArray]:
        """Each source's (nodes, classes) table in turn, so that few are in memory at once."""

    def log_odds(self, table: np.ndarray) -> np.ndarray:
        """Rows of a source's table, as evidence that adds up."""

    def judged(self, left_out: LeftOut) -> np.ndarray:
        """The labels, or their findings, by which such a fit can be judged."""

    def weigh(self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Blend: ...

    def probabilities(self, odds: np.ndarray) -> np.ndarray: ...

    def by_class(self, held_out: HeldOut, doubt: BlockArray, left_out: LeftOut = ()) -> HeldOut:
        """If the columns are lanes, say which classes they stood for, and mend the doubt."""


class Stacked(NamedTuple):
    odds: BlockArray  # the blend of the sources that saw all the labels
    held: BlockArray  # (a block's labels, classes, sources), from fits that did not see them
    blend: Blend
    judged: np.ndarray  # which labels, or which of their findings, the blend was judged by


def stack(
    team: Team, panel: Panel, held: BlockArray, n_done: int, after_fold: Callable[[int], None]
) -> Stacked:
    """Fills `held`, which has the first `n_done` folds if a fit resumes."""
    labels = panel.labels
    judged = np.logical_or.reduce([panel.judged((fold,)) for fold in range(N_FOLDS)])
    is_judged = judged.reshape(len(judged), -1).any(axis=1)
    if not n_done:
        team.each(partial(_make_room, panel, held))
    for fold in range(n_done, N_FOLDS):
        if (chosen := is_judged & (labels.folds == fold)).any():
            team.report("Held-out fits", fold, N_FOLDS)
            _hold_out(team, panel, (fold,), chosen, held)
            after_fold(fold + 1)
    blend = _weigh(team, panel, held, judged)
    odds = team.map(lambda block: np.tile(blend.offset.astype(np.float32), (block.n_rows, 1)))

    def add(at: int, table: BlockArray, block: Block) -> None:
        _hold(panel, ~is_judged, held, at, table, block)
        odds[block] += np.float32(blend.trust[at]) * panel.log_odds(table[block])

    for at, table in enumerate(panel.consult(())):
        team.each(partial(add, at, table))
    return Stacked(odds, held, blend, judged)


def report_held_out(
    team: Team,
    panel: Panel,
    held: BlockArray,
    blend: Blend,
    judged: np.ndarray,
    left_out: LeftOut = (),
) -> tuple[HeldOut, BlockArray]:
    """Also returns the doubt: the chance that a row's label, or the least likely of its findings,
    is another than was given. It is NaN in rows with no label."""
    labels = panel.labels
    chances = team.map(lambda block: panel.probabilities(held[block] @ blend.trust + blend.offset))

    def doubt(block: Block) -> np.ndarray:
        which, nodes = block.locate(labels.rows)
        values, against = labels.values[which], np.full(block.n_rows, np.nan, np.float32)
        if labels.seeds.multilabel:
            against[nodes] = (np.abs(values - chances[block]) * (values != UNLABELLED)).max(axis=1)
        else:
            against[nodes] = 1 - chances[block][np.arange(len(nodes)), values]
        return against

    sample = labels.sample(_REPORTED_VALUES // labels.seeds.n_own_classes)
    probabilities = look_up(team, labels, chances, sample).astype(np.float32)
    rows, values, weights = labels.rows[sample], labels.values[sample], labels.weights[sample]
    held_out, doubts = (
        HeldOut(rows, values, probabilities, judged[sample], weights),
        team.map(doubt),
    )
    return panel.by_class(held_out, doubts, left_out), doubts


def learning_curve(team: Team, panel: Panel) -> list[tuple[int, HeldOut]]:
    """For one, two and three fifths of the labels: their number, and the fit's view of the rest."""
    points: list[tuple[int, HeldOut]] = []
    labels, held = panel.labels, BlockArray()
    team.each(partial(_make_room, panel, held))
    for left_out in _CURVE:
        if (judged := panel.judged(left_out)).any():
            team.report("Learning curve", len(points), len(_CURVE))
            _hold_out(team, panel, left_out, np.ones(len(judged), bool), held)
            blend = _weigh(team, panel, held, judged)
            held_out = report_held_out(team, panel, held, blend, judged, left_out)[0]
            points.append((int(labels.taught(left_out).sum()), held_out))
    return points


def look_up(team: Team, labels: Folds, table: BlockArray, sample: np.ndarray) -> np.ndarray:
    """Some labels' rows, in their order, of a table with a row for each of a block's labels."""
    is_wanted = np.zeros(len(labels.rows), bool)
    is_wanted[sample] = True

    def take(block: Block) -> tuple[np.ndarray, np.ndarray]:
        which = block.locate(labels.rows)[0]
        return which[is_wanted[which]], table[block][is_wanted[which]]

    which, rows = map(np.concatenate, zip(*team.gather(take), strict=True))
    return rows[np.argsort(which)]


def _make_room(panel: Panel, held: BlockArray, block: Block) -> None:
    n_labels = len(block.locate(panel.labels.rows)[0])
    held.zeros(block, (n_labels, panel.labels.seeds.n_classes, len(panel.names)))


def _hold_out(
    team: Team, panel: Panel, left_out: LeftOut, chosen: np.ndarray, held: BlockArray
) -> None:
    for at, table in enumerate(panel.consult(left_out)):
        team.each(partial(_hold, panel, chosen, held, at, table))


def _hold(
    panel: Panel, chosen: np.ndarray, held: BlockArray, at: int, table: BlockArray, block: Block
) -> None:
    which, nodes = block.locate(panel.labels.rows)
    held[block][chosen[which], :, at] = panel.log_odds(table[block][nodes[chosen[which]]])


def _weigh(team: Team, panel: Panel, held: BlockArray, judged: np.ndarray) -> Blend:
    labels = panel.labels
    sample = labels.sample(max(_WEIGHED_VALUES // labels.seeds.n_classes, 2000))
    evidence, weights = look_up(team, labels, held, sample), (labels.weights * judged.T).T[sample]
    return agreed(team, lambda: panel.weigh(evidence, labels.values[sample], weights))
