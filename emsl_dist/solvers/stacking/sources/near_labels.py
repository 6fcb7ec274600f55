"""The labels that a short walk on the wide graph meets, with every class's mass made 1."""

from collections.abc import Sequence
from functools import partial

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.distributions import normalise
from emsl_dist.solvers.lgc import balance_classes, one_hot
from emsl_dist.solvers.stacking.source import BatchSource, Training

_ALPHA, _HOPS = 0.85, 10  # after which under a fifth of the mass is left


class NearLabels(BatchSource):
    name = "near labels"
    prior_trust = 0.1
    is_stateless = True

    def __init__(self, wide: WideGraph) -> None:
        self.wide = wide

    def predict_together(
        self, trainings: Sequence[Training], inputs: Sequence[Sequence[BlockArray]]
    ) -> list[BlockArray]:
        team = self.wide.team
        tables = [team.map(partial(one_hot, training.seeds)) for training in trainings]
        self.wide.spread_together(tables, _ALPHA, _HOPS)
        for training, table in zip(trainings, tables, strict=True):
            balance_classes(team, table, training.seeds.n_own_classes, training.columns.shortlist)
        team.each(lambda block: [normalise(table[block]) for table in tables])
        return tables
