"""Connected components across blocks, and which of them hold a label."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import Seeds


def find_components(team: Team) -> None:
    """Leave "component" on each block: the lowest row that a node is connected to."""
    if "component" in team.blocks[0]:
        return

    def start(block: Block) -> None:
        indptr, heads, weights = block.edges
        size = block.n_rows + block.n_halo
        indptr = np.pad(indptr, (0, block.n_halo), "edge")
        local = sp.csr_array(
            (weights, heads.astype(np.int32), indptr.astype(np.int32)), (size, size)
        )
        block.put("piece", connected_components(local, directed=False)[1])
        block.put("component", np.concatenate([block.rows, block.adjacency.halo_rows]))

    def lower(block: Block) -> int:
        component, piece = block["component"], block["piece"]
        lowest = np.full(piece.max() + 1, np.iinfo(np.int32).max, np.int32)
        np.minimum.at(lowest, piece, component)
        changed = np.count_nonzero((lowest[piece] != component)[: block.n_rows])
        component[:] = lowest[piece]
        return int(changed)

    team.each(start)
    team.each(lower)
    team.exchange("component")
    while team.count(lower):
        team.exchange("component")
    team.each(lambda block: block.drop("piece"))


def mark_reached(team: Team, seeds: Seeds | np.ndarray) -> None:
    """Leave "reached" on each block: whether a node has a path to a label."""
    find_components(team)
    rows = seeds.rows if isinstance(seeds, Seeds) else seeds
    labelled = np.concatenate(
        team.gather(lambda block: np.unique(block["component"][block.locate(rows)[1]]))
    )
    team.each(
        lambda block: block.put("reached", np.isin(block["component"][: block.n_rows], labelled))
    )
