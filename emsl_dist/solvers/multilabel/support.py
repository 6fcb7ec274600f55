"""Where the labels support an answer about a finding. Elsewhere it is unknown."""

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import components
from emsl_dist.solvers.consensus import take_rows
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


def undecided_findings(seeds: Seeds) -> np.ndarray:
    """Return a mask of the findings whose labels cannot tell one row from another.

    Those are the findings with no negative. One with no positive is simply rare if most labelled
    rows were checked for it, and is undecided otherwise.
    """
    n_absent = (seeds.values == 0).sum(axis=0)
    return (n_absent == 0) | ((seeds.counts == 0) & (2 * n_absent <= len(seeds.rows)))


def supported_findings(team: Team, seeds: Seeds) -> BlockArray:
    """Return a (nodes, findings) mask: the finding is decided, and known on a connected row."""
    if not len(seeds.rows):
        return team.map(lambda block: np.zeros((block.n_rows, seeds.n_classes), bool))
    component = components(team)
    is_known = (seeds.values != UNLABELLED) & ~undecided_findings(seeds)

    def look_up(block: Block) -> np.ndarray:
        at = np.searchsorted(names, component[block]).clip(max=len(names) - 1)
        return knows[at] & (names[at] == component[block])[:, None]

    names, homes = np.unique(take_rows(team, component, seeds.rows), return_inverse=True)
    knows = np.zeros((len(names), seeds.n_classes), bool)
    np.logical_or.at(knows, homes, is_known)
    return team.map(look_up)
