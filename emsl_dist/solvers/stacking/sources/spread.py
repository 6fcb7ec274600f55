"""Another source, sharpened and with the labels put in, smoothed on the wide graph."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.distributions import normalise
from emsl_dist.solvers.stacking.source import Source, Training


class Spread(Source):
    """The source's probabilities are raised to `power`, and take `hops` steps damped by `alpha`."""

    prior_trust = 0.1

    def __init__(
        self, source: Source, wide: WideGraph, power: int, alpha: float, hops: int
    ) -> None:
        self.name, self.inputs = f"{source.name} spread", (source.name,)
        self.wide, self.power, self.alpha, self.hops = wide, power, alpha, hops

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team, chances = training.team, inputs[0]

        def begin(block: Block) -> np.ndarray:
            table = normalise(chances[block] ** self.power)
            nodes, classes = training.seeds.within(block)
            table[nodes] = 0
            table[nodes, classes] = 1
            return table

        smoothed = team.map(begin)
        self.wide.spread(smoothed, self.alpha, self.hops)
        team.each(lambda block: normalise(smoothed[block]))
        return smoothed
