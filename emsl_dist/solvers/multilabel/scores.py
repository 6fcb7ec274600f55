"""What a multi-label solver leaves on the blocks."""

from collections.abc import Callable

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import mark_reached
from emsl_dist.solvers.outcome import Report, decide
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


def publish(
    team: Team, seeds: Seeds, probabilities: Callable[[Block], np.ndarray], report: Report
) -> Report:
    """Leave "scores", the matrix "label", and as "raw" the scores before known labels are put in.

    A row with no path to a label is given none, nor is a finding that no row is labelled for.
    The row keeps its scores: a flat 0.5 would rank it above most cases of a rare finding.
    """
    mark_reached(team, seeds)
    never_known = (seeds.values == UNLABELLED).all(axis=0)

    def finish(block: Block) -> int:
        raw = block.put("raw", probabilities(block).astype(np.float32))
        scores = block.put("scores", raw)
        nodes, values = seeds.within(block)
        scores[nodes] = np.where(values == UNLABELLED, scores[nodes], values)
        label = block.put("label", decide(scores, multilabel=True))
        label[~block["reached"][:, None] | never_known] = UNLABELLED
        return int(np.sum(~block["reached"]))

    report.n_unreached = team.count(finish)
    return report
