"""A linear discriminant of all the rows, with the classes that two other sources guess."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.solvers.linear import Linear
from emsl_dist.solvers.partitions import winners
from emsl_dist.solvers.stacking.discriminant import discriminate
from emsl_dist.solvers.stacking.features import LinearFeatures
from emsl_dist.solvers.stacking.source import Source, Training

_SHRINKAGE = 0.05


class SelfTaught(Source):
    name = "self-taught"
    prior_trust = 0.1
    model: Linear  # of the latest fit

    def __init__(self, features: LinearFeatures, first: Source, second: Source) -> None:
        self.inputs = first.name, second.name
        self.rows = features.rows
        self._moments = features.moments()

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        first, second = inputs
        floor = np.float32(0.01 / training.seeds.n_classes)

        def guesses(block: Block) -> np.ndarray:
            both = (first[block] + floor) * (second[block] + floor)
            return training.columns.classes_at(block, winners(both, training.seeds, block))

        self.model, table = discriminate(training, self.rows, guesses, self._moments, _SHRINKAGE)
        return table
