"""Convert out-of-fold scores from class buckets to classes."""

from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.shortlist.nearest import find_shortlist
from emsl_dist.solvers.shortlist.resolve import as_distributions, as_sparse
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds, LeftOut, look_up


def by_class(
    team: Team, labels: Folds, held_out: HeldOut, doubt: BlockArray, left_out: LeftOut
) -> HeldOut:
    """Return `held_out` with a column for each class.

    A label whose class was not on its out-of-fold shortlist gets a `doubt` of 1.
    """
    classes, n_buckets = labels.seeds.own_classes, labels.seeds.n_classes

    def copy(shortlist: BlockArray, chosen: np.ndarray, block: Block) -> None:
        which, nodes = block.locate(labels.rows)
        listed[block][chosen[which]] = shortlist[block][nodes[chosen[which]]]

    def doubt_unlisted(block: Block) -> None:
        which, nodes = block.locate(labels.rows)
        in_own_bucket = listed[block][np.arange(len(which)), labels.values[which]]
        doubt[block][nodes[in_own_bucket != classes[which]]] = 1

    listed = team.map(lambda b: np.zeros((len(b.locate(labels.rows)[0]), n_buckets), int))
    for folds in [left_out] if left_out else [(fold,) for fold in range(N_FOLDS)]:
        chosen = np.isin(labels.folds, folds) | bool(left_out)
        team.each(partial(copy, find_shortlist(team, labels.seeds_without(folds)), chosen))
    team.each(doubt_unlisted)
    sample = np.flatnonzero(np.isin(labels.rows, held_out.rows))
    shortlists = look_up(team, labels, listed, sample)
    chances = as_sparse(held_out.probabilities, shortlists, labels.seeds.n_own_classes)
    return held_out._replace(values=classes[sample], probabilities=as_distributions(chances))
