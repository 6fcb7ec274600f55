"""The labelled rows that lie nearest to some others."""

import numpy as np

from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import take_rows

_WALK = Propagator(0.9, 16)


def nearest_labelled(team: Team, rows: np.ndarray, labelled: np.ndarray, k: int) -> np.ndarray:
    """Return each row's k nearest other rows among `labelled`, nearest first, padded with -1.

    With no features, the nearest are those that a short random walk reaches most.
    """
    has_features = team.store.has("features")
    if has_features:
        points = coordinates(team, rows)
    else:
        walked = _WALK.apply(team, Impulses.at(rows))

    def best(block: Block) -> tuple[np.ndarray, np.ndarray]:
        found, nodes = block.locate(labelled)
        if has_features:
            others = team.kept(_searched_features)[block][nodes]
            distances = np.stack([np.square(others - point).sum(axis=1) for point in points])
        else:
            reach = walked[block][nodes].T
            distances = np.where(reach > 0, -reach, np.inf)
        distances[rows[:, None] == labelled[found]] = np.inf
        order = np.argsort(distances, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, order, axis=1), labelled[found][order]

    padding = np.full((len(rows), k), np.inf), np.full((len(rows), k), -1)
    distances, found = map(np.hstack, zip(padding, *team.gather(best), strict=True))
    return np.take_along_axis(found, np.argsort(distances, axis=1, kind="stable")[:, :k], axis=1)


def coordinates(team: Team, rows: np.ndarray) -> np.ndarray:
    """Return the rows' coordinates in the space where neighbours were sought."""
    return take_rows(team, team.kept(_searched_features), rows)


def _searched_features(team: Team) -> BlockArray:
    n_searched = team.store.read_model()["n_searched"].item()
    return team.map(lambda block: block.features()[:, :n_searched])
