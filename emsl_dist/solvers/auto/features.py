"""The stored features on the blocks, in the space of the linear models."""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto.linear import Space
from emsl_dist.solvers.consensus import agreed, gather_rows, is_sampled

_NAME = "features"
_SAMPLED_VALUES = 2**21


class LinearFeatures:
    def __init__(self, team: Team) -> None:
        self.team = team
        team.each(lambda block: block.put(_NAME, block.features()))
        rate = max(_SAMPLED_VALUES // self.width, 1000) / team.n_rows
        sample = gather_rows(team, lambda block: is_sampled(block, rate), self.of)
        self.space = agreed(team, lambda: Space.fit(sample, _gains(team)))
        team.each(lambda block: block.put(_NAME, self.space.transform(self.of(block))))

    @property
    def width(self) -> int:
        return self.of(self.team.blocks[0]).shape[1]

    def of(self, block: Block) -> np.ndarray:
        return block[_NAME]

    def at(self, rows: np.ndarray) -> np.ndarray:
        """The features of some of the user's rows, on every member."""
        found = gather_rows(self.team, lambda block: block.locate(rows)[1], self.of)
        return found[np.argsort(np.argsort(rows))]

    def release(self) -> None:
        self.team.each(lambda block: block.drop(_NAME))


def _gains(team: Team) -> np.ndarray | None:
    """The length of each principal axis; None if the features are the user's own columns."""
    components = team.store.read_model()["components"]
    return np.linalg.norm(components, axis=0) if components.size else None
