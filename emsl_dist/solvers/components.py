"""Connected components across blocks, and which of them hold a label."""

import numpy as np

from emsl_dist.runtime import backend
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.team import Team


def components(team: Team) -> BlockArray:
    """Return each node's component, named by the lowest row in it."""
    return team.kept(_find_components)


def reached_from(team: Team, rows: np.ndarray) -> BlockArray:
    """Return a mask of the nodes that have a path to one of these rows."""
    component = components(team)
    labelled = np.concatenate(team.gather(lambda b: np.unique(component[b][b.locate(rows)[1]])))
    return team.map(lambda block: np.isin(component[block], labelled))


def features_reach_all(team: Team) -> bool:
    """Return whether a node with no path to a label can still be judged by its features.

    It can if the edges were given. Among nearest neighbours, such a node is unlike every label.
    """
    return team.store.has("features") and "edges" in team.store.manifest["settings"]


def _find_components(team: Team) -> BlockArray:
    """Return each node's component, by passing on the lowest row until nothing changes.

    Each member first joins what its own edges connect, so one round crosses all of its blocks.
    """
    piece, lowest = backend.local_pieces(team), team.halo.table((), np.int32)
    own = slice(team.halo.n_own)
    team.each(lambda block: np.copyto(lowest[block.slots], block.rows))
    has_changed = True
    while has_changed:
        team.halo.send(lowest)()
        of_piece = np.full(len(piece), np.iinfo(np.int32).max, np.int32)
        np.minimum.at(of_piece, piece, lowest)
        before, lowest[own] = lowest[own].copy(), of_piece[piece[own]]
        has_changed = bool(team.peers) and any(team.share((before != lowest[own]).any()))
    return team.map(lambda block: lowest[block.slots])
