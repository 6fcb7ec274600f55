"""The stored features on the blocks, in the space of the linear models."""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed, gather_rows, is_sampled, take_rows
from emsl_dist.solvers.linear import Space

_SAMPLED_VALUES = 2**21


class LinearFeatures:
    def __init__(self, team: Team) -> None:
        self.team = team
        self.rows = rows = team.map(Block.features)
        rate = max(_SAMPLED_VALUES // rows[team.blocks[0]].shape[1], 1000) / team.n_rows
        sample = gather_rows(team, lambda block: is_sampled(block, rate), rows.__getitem__)
        self.space = space = agreed(team, lambda: Space.fit(sample, _gains(team)))
        team.each(lambda block: rows.__setitem__(block, space.transform(rows[block])))

    def at(self, rows: np.ndarray) -> np.ndarray:
        """The features of some of the user's rows, on every member."""
        return take_rows(self.team, self.rows, rows)


def _gains(team: Team) -> np.ndarray | None:
    """The length of each principal axis; None if the features are the user's own columns."""
    components = team.store.read_model()["components"]
    return np.linalg.norm(components, axis=0) if components.size else None
