"""Another source, sharpened and with the labels put in, smoothed on the wide graph."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.distributions import normalise
from emsl_dist.solvers.stacking.source import BatchSource, Source, Training


class Spread(BatchSource):
    """The source's probabilities are raised to `power`, and take `hops` steps damped by `alpha`."""

    prior_trust = 0.1
    is_stateless = True

    def __init__(
        self, source: Source, wide: WideGraph, power: int, alpha: float, hops: int
    ) -> None:
        self.name, self.inputs = f"{source.name} spread", (source.name,)
        self.wide, self.power, self.alpha, self.hops = wide, power, alpha, hops

    def predict_together(
        self, trainings: Sequence[Training], inputs: Sequence[Sequence[BlockArray]]
    ) -> list[BlockArray]:
        team = self.wide.team

        def begin(training: Training, chances: BlockArray, block: Block) -> np.ndarray:
            table = normalise(chances[block] ** self.power)
            nodes, classes = training.seeds.within(block)
            table[nodes] = 0
            table[nodes, classes] = 1
            return table

        folds = zip(trainings, inputs, strict=True)
        tables = [team.map(partial(begin, training, chances)) for training, (chances,) in folds]
        self.wide.spread_together(tables, self.alpha, self.hops)
        team.each(lambda block: [normalise(table[block]) for table in tables])
        return tables
