"""The labels that a short walk on the wide graph meets, with every class's mass made 1."""

from collections.abc import Sequence
from functools import partial

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.distributions import normalise
from emsl_dist.solvers.lgc import balance_classes, one_hot
from emsl_dist.solvers.stacking.source import Source, Training

_ALPHA, _HOPS = 0.85, 10  # after which under a fifth of the mass is left


class NearLabels(Source):
    name = "near labels"
    prior_trust = 0.1

    def __init__(self, wide: WideGraph) -> None:
        self.wide = wide

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team, seeds = training.team, training.seeds
        near = team.map(partial(one_hot, seeds))
        self.wide.spread(near, _ALPHA, _HOPS)
        balance_classes(team, near, seeds.n_own_classes, training.columns.shortlist)
        team.each(lambda block: normalise(near[block]))
        return near
