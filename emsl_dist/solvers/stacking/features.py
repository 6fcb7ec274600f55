"""The stored features on the blocks, in the space of the linear models."""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.consensus import agreed, gather_rows, is_sampled, take_rows
from emsl_dist.solvers.linear import MOST_FEATURES, Space
from emsl_dist.solvers.stacking.discriminant import second_moments

_SAMPLED_VALUES = 2**19


class LinearFeatures:
    def __init__(self, team: Team) -> None:
        self.team = team
        self._moments: np.ndarray | None = None
        self.rows = rows = team.map(Block.features)
        gains = agreed(team, lambda: _gains(team))
        n_features = rows[team.blocks[0]].shape[1]
        if gains is not None and n_features <= MOST_FEATURES:
            sample = np.empty((0, n_features))  # the gains say all
        else:
            rate = max(_SAMPLED_VALUES // n_features, 1000) / team.n_rows
            sample = gather_rows(team, lambda block: is_sampled(block, rate), rows.__getitem__)
        self.space = space = agreed(team, lambda: Space.fit(sample, gains))
        team.each(lambda block: rows.__setitem__(block, space.transform(rows[block])))

    def moments(self) -> np.ndarray:
        """Return XᵀX over all the rows."""
        # Not a cached_property, whose lock members in one process would share and wait on for ever.
        if self._moments is None:
            self._moments = self.team.sum(lambda block: second_moments(self.rows[block]))
        return self._moments

    def at(self, rows: np.ndarray) -> np.ndarray:
        """The features of some of the user's rows, on every member."""
        return take_rows(self.team, self.rows, rows)


def weighed_wide_graph(team: Team) -> WideGraph:
    """Return the wide graph, weighed by the features if there are any. Call it by `team.reused`."""
    wide = WideGraph(team)
    if team.store.has("features"):
        wide.reweigh(team.reused(LinearFeatures).rows)
    return wide


def _gains(team: Team) -> np.ndarray | None:
    """The length of each principal axis; None if the features are the user's own columns."""
    components = team.store.read_model()["components"]
    return np.linalg.norm(components, axis=0) if components.size else None
