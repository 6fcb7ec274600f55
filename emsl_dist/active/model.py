"""The learner's two sets of scores, F = T Y, and their incremental update F += T ΔY.

"near" comes from a short-range T and chooses samples; "far" comes from a long-range T and labels
them. With a long range, the cheapest way to lower the entropy is to let one class flood the graph.

Both have the shape (nodes, questions, answers). A single label is one question whose answers are
the classes. Several labels are a question each, answered by no and yes. With many classes, the
answers are the buckets of `solvers.shortlist`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.outcome import Outcome, Report, decide
from emsl_dist.solvers.seeds import N_BUCKETS, UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.buckets import deal_buckets
from emsl_dist.solvers.shortlist.resolve import resolve

Nodes = np.ndarray | slice

_REMOTE = 1 / 8  # of the mean far score
_LABELS_TO_EXPLORE = 50, 100  # over which exploration spreads from remote rows to all


@dataclass(frozen=True)
class Model:
    near: Propagator
    far: Propagator
    prior: float  # a mean pseudo-count for each score, so that little evidence leaves doubt
    guidance: float  # the pseudo-counts follow the far scores to this power
    class_balance: bool
    exploration: float = 0.0  # the share of the pseudo-counts that is even, whatever "far" says
    n_labels: int = 0


def table_shape(seeds: Seeds) -> tuple[int, int]:
    """With fewer than two classes known, an unseen one stands in, or nothing would be uncertain."""
    return (seeds.n_classes, 2) if seeds.multilabel else (1, max(seeds.n_classes, 2))


class Scores:
    """They stay on the blocks from one program to the next, as `team.kept(Scores)`."""

    def __init__(self, team: Team) -> None:
        self.near, self.far = BlockArray(), BlockArray()
        self.shape = (0, 0)
        self.buckets: np.ndarray | None = None


def fit(
    team: Team, model: Model, shape: tuple[int, int], sources: Impulses, in_buckets: bool
) -> None:
    """Start again from Y = `sources`."""
    team.kept(Scores).buckets = deal_buckets(team, _as_seeds(sources)) if in_buckets else None
    update(team, model, shape, np.full(sources.n_columns, -1), sources)


def update(
    team: Team, model: Model, shape: tuple[int, int], kept: np.ndarray, change: Impulses
) -> None:
    """Add T · change. Column j first takes over the old column `kept[j]`; -1 makes it new.

    In buckets, either all columns are new or none has moved.
    """
    scores = team.kept(Scores)
    if scores.buckets is not None:
        change = change._replace(columns=scores.buckets[change.columns], n_columns=N_BUCKETS)
        shape, kept = (1, N_BUCKETS), kept[:N_BUCKETS]

    def rearrange(block: Block) -> None:
        for array in (scores.near, scores.far):
            table = np.zeros((block.n_rows, len(kept)), np.float32)
            if (kept >= 0).any():
                table[:, kept >= 0] = _flat(array[block])[:, kept[kept >= 0]]
            array[block] = table.reshape(-1, *shape)

    if scores.shape != shape or not np.array_equal(kept, np.arange(len(kept))):
        team.each(rearrange)
        scores.shape = shape
    _add(team, model.near, change, scores.near)
    _add(team, model.far, change, scores.far)


def _add(team: Team, propagator: Propagator, change: Impulses, scores: BlockArray) -> None:
    """Only the columns that change are solved for."""
    touched = np.unique(change.columns)

    def accumulate(block: Block) -> None:
        _flat(scores[block])[:, touched] += rise[block]

    if len(touched):
        rise = propagator.apply(team, change.take(touched))
        team.each(accumulate)


def distributions(evidence: np.ndarray) -> np.ndarray:
    """Normalise over the last axis. No evidence gives a uniform distribution."""
    evidence = np.maximum(evidence, 0)
    totals = np.einsum("...j->...", evidence)[..., None]  # far quicker than sum on short rows
    blank = totals[..., 0] <= 0
    evidence[blank], totals[blank] = 1, evidence.shape[-1]
    evidence /= totals
    return evidence


def predictor(team: Team, model: Model) -> Callable[[Block, Nodes], np.ndarray]:
    """The far scores of some nodes, with the classes balanced."""
    far, factor = team.kept(Scores).far, _balance(team, model)
    return lambda block, nodes: far[block][nodes] * factor


def _balance(team: Team, model: Model) -> np.ndarray:
    """The factor for each column of "far", 0 if it is empty. Findings are not balanced."""
    far = team.kept(Scores).far
    mass = team.sum(lambda block: far[block].sum(axis=0, dtype=np.float64))
    balanced = model.class_balance and len(mass) == 1
    if (buckets := team.kept(Scores).buckets) is not None:
        mass /= np.bincount(buckets)
    return np.where(mass > 0, 1 / np.where(mass > 0, mass, 1) if balanced else 1, 0).astype(
        np.float32
    )


def weigh_evidence(team: Team, model: Model) -> BlockArray:
    """The F that selection works on: the near scores plus pseudo-counts.

    Out of the labels' short reach, a row is then about as uncertain as the predictor is. The even
    share keeps some doubt there, or a region that is confidently wrong would never be visited.
    A few dozen labels leave nearly every row out of reach, and even pseudo-counts everywhere would
    only seek dense regions: then only rows that the far scores hardly reach get them.
    """
    scores, factor = team.kept(Scores), _balance(team, model)
    # A rare finding's small chance is already calibrated, and a lone class says nothing.
    power = min(model.guidance, 1) if len(factor) > 1 else model.guidance * (factor > 0).all()
    exploration = np.float32(model.exploration if len(factor) == 1 else 0)
    everywhere = np.float32(np.interp(model.n_labels, _LABELS_TO_EXPLORE, [0, 1]))
    total = team.sum(lambda block: np.sum(scores.far[block] * factor, dtype=np.float64))
    remote = np.float32(_REMOTE * total / team.n_rows + 1e-30)

    def combine(block: Block) -> np.ndarray:
        far = scores.far[block] * factor
        even = exploration * np.clip(1 - far.sum(axis=2, keepdims=True) / remote, everywhere, 1)
        far = distributions(far)
        guide = distributions((far * far.shape[2]) ** np.float32(power))
        guide = (1 - even) * guide + even / far.shape[2]
        return scores.near[block] + np.float32(model.prior * far.shape[2]) * guide

    return team.map(combine)


def publish_guesses(team: Team, model: Model, seeds: Seeds, sources: Impulses) -> None:
    """Make the scores and labels the team's results, as a fit does. `sources` is Y."""
    reached, predicted = reached_from(team, sources.rows), predictor(team, model)
    outcome = Outcome(Report("lgc"), BlockArray(), BlockArray(), reached)
    if (buckets := team.kept(Scores).buckets) is not None:
        seeds = seeds.in_buckets(buckets)
    has_negative = _balance(team, model)[:, 0] > 0  # of each finding

    def finish(block: Block) -> None:
        evidence = predicted(block, slice(None)) * reached[block][:, None, None]
        nodes, values = seeds.within(block)
        if seeds.multilabel:
            scores = np.where(has_negative, distributions(evidence)[:, :, 1], np.float32(0.5))
            scores[nodes] = np.where(values == UNLABELLED, scores[nodes], values)
            is_given = np.zeros(scores.shape, bool)
            is_given[nodes] = values != UNLABELLED
            make_copies_agree(block, scores, is_given)
            is_known = is_given | (reached[block][:, None] & has_negative)
            labels = np.where(is_known, decide(scores, True), UNLABELLED)
        else:
            evidence[nodes] = values[:, None, None] == np.arange(evidence.shape[2])
            labels = np.where(evidence[:, 0].max(axis=1) > 0, evidence[:, 0].argmax(1), UNLABELLED)
            known = evidence[:, 0, : seeds.n_classes]
            scores = distributions(known) if seeds.n_classes else known
            if seeds.n_classes:
                is_given = np.zeros((block.n_rows, 1), bool)
                is_given[nodes] = True
                make_copies_agree(block, scores, is_given)
                labels = np.where(labels < 0, UNLABELLED, scores.argmax(axis=1))
        outcome.scores[block], outcome.label[block] = scores, labels

    team.each(finish)
    if buckets is not None:
        outcome = resolve(team, _as_seeds(sources).in_buckets(buckets), outcome)
    team.results = outcome.arrays()


def _as_seeds(sources: Impulses) -> Seeds:
    """A sample from outside the graph labels its neighbours."""
    return Seeds(sources.rows, sources.columns.astype(np.int32), sources.n_columns)


def _flat(table: np.ndarray) -> np.ndarray:
    return table.reshape(len(table), -1)
