"""The predictor of the paper: F = T Y with a long-range T.

Unlike the classifiers it takes any Y: labels of one class, none at all, or a sample from outside
the graph that enters at its neighbours.
"""

import numpy as np

from emsl_dist.active.model import Model, distributions, table_shape
from emsl_dist.active.propagator import Impulses
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.outcome import Outcome, Report, decide
from emsl_dist.solvers.seeds import N_BUCKETS, UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.buckets import deal_buckets
from emsl_dist.solvers.shortlist.resolve import resolve


def spread_labels(
    team: Team, model: Model, seeds: Seeds, sources: Impulses, in_buckets: bool
) -> None:
    """Make the scores and labels the team's results, as a fit does. `sources` is Y."""
    entering = Seeds(sources.rows, sources.columns.astype(np.int32), sources.n_columns)
    classes_per_column: np.ndarray | int = 1
    if in_buckets:
        buckets = deal_buckets(team, entering)
        seeds, entering = seeds.in_buckets(buckets), entering.in_buckets(buckets)
        sources = sources._replace(columns=entering.values, n_columns=N_BUCKETS)
        classes_per_column = np.bincount(buckets)
    shape = table_shape(seeds)
    far, reached = model.far.apply(team, sources), reached_from(team, sources.rows)
    mass = team.sum(lambda block: far[block].sum(axis=0, dtype=np.float64)) / classes_per_column
    factor = (mass > 0).astype(np.float32)
    if model.class_balance and not seeds.multilabel:
        factor /= np.where(mass > 0, mass, 1)
    outcome = Outcome(Report("lgc"), BlockArray(), BlockArray(), reached)

    def finish(block: Block) -> None:
        evidence = (far[block] * factor * reached[block][:, None]).reshape(-1, *shape)
        if seeds.multilabel:
            found = _findings(block, seeds, evidence, reached[block], mass[::2] > 0)
        else:
            found = _classes(block, seeds, evidence[:, 0])
        outcome.scores[block], outcome.label[block] = found

    team.each(finish)
    team.results = (resolve(team, entering, outcome) if in_buckets else outcome).arrays()


def _classes(block: Block, seeds: Seeds, evidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nodes, values = seeds.within(block)
    evidence[nodes] = values[:, None] == np.arange(evidence.shape[1])
    if not seeds.n_classes:
        return evidence[:, :0], np.full(block.n_rows, UNLABELLED)
    scores, is_given = distributions(evidence[:, : seeds.n_classes]), np.zeros(block.n_rows, bool)
    is_given[nodes] = True
    make_copies_agree(block, scores, is_given[:, None])
    return scores, np.where(evidence.max(axis=1) > 0, scores.argmax(axis=1), UNLABELLED)


def _findings(
    block: Block, seeds: Seeds, evidence: np.ndarray, reached: np.ndarray, has_negative: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    nodes, values = seeds.within(block)
    scores = np.where(has_negative, distributions(evidence)[:, :, 1], np.float32(0.5))
    scores[nodes] = np.where(values == UNLABELLED, scores[nodes], values)
    is_given = np.zeros(scores.shape, bool)
    is_given[nodes] = values != UNLABELLED
    make_copies_agree(block, scores, is_given)
    is_known = is_given | (reached[:, None] & has_negative)
    return scores, np.where(is_known, decide(scores, True), UNLABELLED)
