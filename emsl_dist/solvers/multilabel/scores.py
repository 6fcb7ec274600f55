"""From a multi-label solver's probabilities to its outcome: scores, labels and unknowns."""

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.multilabel.support import supported_findings, undecided_findings
from emsl_dist.solvers.multilabel.thresholds import scarcity_warning
from emsl_dist.solvers.outcome import Outcome, Report, decide
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.views import copies_may_differ


def publish_findings(
    team: Team,
    seeds: Seeds,
    probabilities: Values,
    report: Report,
    is_guessed: np.ndarray | None = None,
) -> Outcome:
    """Return the outcome, with known labels in the scores and each supported finding decided.

    An undecided finding has the score 0.5. A row with no path to a label keeps its scores, since a
    flat 0.5 would rank it above most cases of a rare finding. Findings that are
    `is_guessed`, by names or hints, need no label.
    """
    reached, supported = reached_from(team, seeds.rows), supported_findings(team, seeds)
    is_undecided = undecided_findings(seeds)
    if is_guessed is not None and is_guessed.any():
        is_undecided &= ~is_guessed
        team.each(lambda block: np.logical_or(supported[block], is_guessed, out=supported[block]))
        team.each(lambda block: reached[block].fill(True))
    raw = team.map(lambda b: np.where(is_undecided, 0.5, probabilities(b)).astype(np.float32))
    outcome = Outcome(report, BlockArray(), team.map(raw.__getitem__), reached, raw)

    def finish(block: Block) -> np.ndarray:
        scores, is_given = outcome.scores[block], np.zeros(raw[block].shape, bool)
        nodes, values = seeds.within(block)
        is_given[nodes] = values != UNLABELLED
        scores[nodes] = np.where(is_given[nodes], values, scores[nodes])
        is_told = is_given.astype(np.float32)  # by the row's own label or by a copy's
        if not copies_may_differ(report.trust):
            make_copies_agree(block, scores, is_given)
            make_copies_agree(block, is_told, is_given)
        label = decide(scores, True, report.thresholds)
        label[~supported[block] & (is_told == 0)] = UNLABELLED
        outcome.label[block] = label
        guessed = ~is_given & supported[block]
        return np.array([np.sum(~reached[block]), np.sum(label[guessed]), *guessed.sum(axis=0)])

    report.n_unreached, n_found, *n_guessed = team.sum(finish).tolist()
    report.undecided = np.flatnonzero(is_undecided).tolist()
    report.caution = scarcity_warning(n_found, seeds.prevalence @ n_guessed) or ""
    return outcome
