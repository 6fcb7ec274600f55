"""Fit every source without each fold, weigh them by the labels left out, then fit them on all."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds, LeftOut
from emsl_dist.solvers.stacking.trust import Blend

HELD = "held"  # on each block: (its labels, classes, sources), from fits that did not see them
_WEIGHED_VALUES = 500_000  # labels × classes: a sample of this many settles a few weights
_REPORTED_VALUES = 2**23
_CURVE = ((1, 2, 3, 4), (2, 3, 4), (3, 4))


class Panel(Protocol):
    """Some sources of evidence, and the likelihood that joins them."""

    labels: Folds
    names: list[str]

    def consult(self, left_out: LeftOut) -> None:
        """Leave each source's (nodes, classes) table on the blocks, under its name."""

    def log_odds(self, table: np.ndarray) -> np.ndarray:
        """Rows of a source's table, as evidence that adds up."""

    def judged(self, left_out: LeftOut) -> np.ndarray:
        """The labels, or their findings, by which such a fit can be judged."""

    def weigh(self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Blend: ...

    def probabilities(self, odds: np.ndarray) -> np.ndarray: ...


def stack(
    team: Team, panel: Panel, n_done: int, after_fold: Callable[[int], None]
) -> tuple[Blend, np.ndarray]:
    """Leave "odds" and HELD. Returns the blend, and which labels were judged.

    A fit resumes with the HELD of the first `n_done` folds.
    """
    labels = panel.labels
    judged = np.logical_or.reduce([panel.judged((fold,)) for fold in range(N_FOLDS)])
    is_judged = judged.reshape(len(judged), -1).any(axis=1)
    if not n_done:
        team.each(partial(_make_room, panel))
    for fold in range(n_done, N_FOLDS):
        if (chosen := is_judged & (labels.folds == fold)).any():
            team.report("Held-out fits", fold, N_FOLDS)
            panel.consult((fold,))
            team.each(partial(_hold, panel, chosen))
            after_fold(fold + 1)
    blend = _weigh(team, panel, judged)
    panel.consult(())
    team.each(partial(_hold, panel, ~is_judged))

    def combine(block: Block) -> None:
        odds = block.zeros("odds", block[panel.names[0]].shape)
        odds += blend.offset.astype(np.float32)
        for trust, name in zip(blend.trust.astype(np.float32), panel.names, strict=True):
            odds += trust * panel.log_odds(block[name])
        block.drop(*panel.names)

    team.each(combine)
    return blend, judged


def report_held_out(team: Team, panel: Panel, blend: Blend, judged: np.ndarray) -> HeldOut:
    """Turn HELD into "doubt": the chance that a row's label, or the least likely of its findings,
    is another than was given. It is NaN in rows with no label."""
    labels = panel.labels

    def doubt(block: Block) -> None:
        which, nodes = block.locate(labels.rows)
        odds = block[HELD] @ blend.trust + blend.offset
        chances, values = block.put(HELD, panel.probabilities(odds)), labels.values[which]
        if labels.seeds.multilabel:
            against = (np.abs(values - chances) * (values != UNLABELLED)).max(axis=1)
        else:
            against = 1 - chances[np.arange(len(nodes)), values]
        block.put("doubt", np.full(block.n_rows, np.nan, np.float32))[nodes] = against

    team.each(doubt)
    sample = labels.sample(_REPORTED_VALUES // labels.seeds.n_classes)
    probabilities = _look_up(team, labels, sample).astype(np.float32)
    team.each(lambda block: block.drop(HELD))
    rows, values, weights = labels.rows[sample], labels.values[sample], labels.weights[sample]
    return HeldOut(rows, values, probabilities, judged[sample], weights)


def learning_curve(team: Team, panel: Panel) -> list[tuple[int, HeldOut]]:
    """For one, two and three fifths of the labels: their number, and the fit's view of the rest."""
    points: list[tuple[int, HeldOut]] = []
    labels = panel.labels
    for left_out in _CURVE:
        if (judged := panel.judged(left_out)).any():
            team.report("Learning curve", len(points), len(_CURVE))
            team.each(partial(_make_room, panel))
            panel.consult(left_out)
            team.each(partial(_hold, panel, np.ones(len(judged), bool)))
            held_out = report_held_out(team, panel, _weigh(team, panel, judged), judged)
            points.append((int(labels.taught(left_out).sum()), held_out))
    team.each(lambda block: block.drop(*panel.names))
    return points


def _make_room(panel: Panel, block: Block) -> None:
    n_labels = len(block.locate(panel.labels.rows)[0])
    block.zeros(HELD, (n_labels, panel.labels.seeds.n_classes, len(panel.names)))


def _hold(panel: Panel, chosen: np.ndarray, block: Block) -> None:
    which, nodes = block.locate(panel.labels.rows)
    for at, name in enumerate(panel.names):
        block[HELD][chosen[which], :, at] = panel.log_odds(block[name][nodes[chosen[which]]])


def _weigh(team: Team, panel: Panel, judged: np.ndarray) -> Blend:
    labels = panel.labels
    sample = labels.sample(max(_WEIGHED_VALUES // labels.seeds.n_classes, 2000))
    evidence, weights = _look_up(team, labels, sample), (labels.weights * judged.T).T[sample]
    return agreed(team, lambda: panel.weigh(evidence, labels.values[sample], weights))


def _look_up(team: Team, labels: Folds, sample: np.ndarray) -> np.ndarray:
    """The rows of HELD for some labels, in their order."""

    def take(block: Block) -> tuple[np.ndarray, np.ndarray]:
        which = block.locate(labels.rows)[0]
        wanted = np.isin(which, sample)
        return which[wanted], block[HELD][wanted]

    which, held = map(np.concatenate, zip(*team.gather(take), strict=True))
    return held[np.argsort(which)]
