"""What a multi-label solver returns."""

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.multilabel.thresholds import scarcity_warning
from emsl_dist.solvers.outcome import Outcome, Report, decide
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


def publish_findings(team: Team, seeds: Seeds, probabilities: Values, report: Report) -> Outcome:
    """Put the known labels into the scores, and decide each finding.

    A row with no path to a label is given none, nor is a finding that no row is labelled for.
    The row keeps its scores: a flat 0.5 would rank it above most cases of a rare finding.
    """
    reached = reached_from(team, seeds.rows)
    never_known = (seeds.values == UNLABELLED).all(axis=0)
    raw = team.map(lambda block: probabilities(block).astype(np.float32))
    outcome = Outcome(report, BlockArray(), team.map(raw.__getitem__), reached, raw)

    def finish(block: Block) -> np.ndarray:
        scores, is_given = outcome.scores[block], np.zeros(raw[block].shape, bool)
        nodes, values = seeds.within(block)
        is_given[nodes] = values != UNLABELLED
        scores[nodes] = np.where(is_given[nodes], values, scores[nodes])
        make_copies_agree(block, scores, is_given)
        label = decide(scores, True, report.thresholds)
        label[~reached[block][:, None] | never_known] = UNLABELLED
        outcome.label[block] = label
        guessed = ~is_given & (label != UNLABELLED)
        return np.array([np.sum(~reached[block]), np.sum(label[guessed]), *guessed.sum(axis=0)])

    report.n_unreached, n_found, *n_guessed = team.sum(finish).tolist()
    prevalence = seeds.counts / np.maximum((seeds.values != UNLABELLED).sum(axis=0), 1)
    report.caution = scarcity_warning(n_found, prevalence @ n_guessed) or ""
    return outcome
