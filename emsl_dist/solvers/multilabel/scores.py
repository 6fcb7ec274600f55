"""What a multi-label solver leaves on the blocks."""

from collections.abc import Callable

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import mark_reached
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.multilabel.thresholds import scarcity_warning
from emsl_dist.solvers.outcome import Report, decide
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


def publish_findings(
    team: Team, seeds: Seeds, probabilities: Callable[[Block], np.ndarray], report: Report
) -> Report:
    """Leave "scores", the matrix "label", and as "raw" the scores before known labels are put in.

    A row with no path to a label is given none, nor is a finding that no row is labelled for.
    The row keeps its scores: a flat 0.5 would rank it above most cases of a rare finding.
    """
    mark_reached(team, seeds)
    never_known = (seeds.values == UNLABELLED).all(axis=0)

    def finish(block: Block) -> np.ndarray:
        raw = block.put("raw", probabilities(block).astype(np.float32))
        scores, is_given = block.put("scores", raw), np.zeros(raw.shape, bool)
        nodes, values = seeds.within(block)
        is_given[nodes] = values != UNLABELLED
        scores[nodes] = np.where(is_given[nodes], values, scores[nodes])
        make_copies_agree(block, scores, is_given)
        label = block.put("label", decide(scores, True, report.thresholds))
        label[~block["reached"][:, None] | never_known] = UNLABELLED
        guessed = ~is_given & (label != UNLABELLED)
        return np.array([np.sum(~block["reached"]), np.sum(label[guessed]), *guessed.sum(axis=0)])

    report.n_unreached, n_found, *n_guessed = team.count(finish).tolist()
    prevalence = seeds.counts / np.maximum((seeds.values != UNLABELLED).sum(axis=0), 1)
    report.caution = scarcity_warning(n_found, prevalence @ n_guessed) or ""
    return report


publish = publish_findings  # its name in the first release
