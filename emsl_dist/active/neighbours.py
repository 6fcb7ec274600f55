"""The labelled rows that lie nearest to some others."""

import numpy as np

from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

_WALK = Propagator(0.9, 16)


def nearest_labelled(team: Team, rows: np.ndarray, labelled: np.ndarray, k: int) -> np.ndarray:
    """For each row, the k nearest of `labelled` but itself, nearest first; -1 for none.

    With no features, the nearest are those that a short random walk reaches most.
    """
    has_features = team.store.has("features")
    if has_features:
        points = coordinates(team, rows)
    else:
        _WALK.apply(team, Impulses.at(rows), "reach")

    def best(block: Block) -> tuple[np.ndarray, np.ndarray]:
        found, nodes = block.locate(labelled)
        if has_features:
            others = block["coordinates"][nodes]
            distances = np.stack([np.square(others - point).sum(axis=1) for point in points])
        else:
            reach = block["reach"][nodes].T
            distances = np.where(reach > 0, -reach, np.inf)
            block.drop("reach")
        distances[rows[:, None] == labelled[found]] = np.inf
        order = np.argsort(distances, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, order, axis=1), labelled[found][order]

    padding = np.full((len(rows), k), np.inf), np.full((len(rows), k), -1)
    distances, found = map(np.hstack, zip(padding, *team.gather(best), strict=True))
    return np.take_along_axis(found, np.argsort(distances, axis=1, kind="stable")[:, :k], axis=1)


def coordinates(team: Team, rows: np.ndarray) -> np.ndarray:
    """The rows' places in the space where neighbours were sought. Leaves "coordinates"."""
    if "coordinates" not in team.blocks[0]:
        n_searched = team.store.read_model()["n_searched"].item()
        team.each(lambda block: block.put("coordinates", block.features()[:, :n_searched]))
    return take_rows(team, "coordinates", rows)


def take_rows(team: Team, name: str, rows: np.ndarray) -> np.ndarray:
    def read(block: Block) -> tuple[np.ndarray, np.ndarray]:
        found, nodes = block.locate(rows)
        return found, block[name][nodes]

    positions, values = map(np.concatenate, zip(*team.gather(read), strict=True))
    return values[np.argsort(positions)]
