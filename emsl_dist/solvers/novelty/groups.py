"""Communities among the novel rows.

The rows are first gathered into a bounded number of cells, which grow along their edges. Only the
graph of those cells leaves the blocks, and it is clustered by merging.
"""

import heapq
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.novelty.scores import Novelty, score_novelty
from emsl_dist.solvers.seeds import Seeds

_KNOWN, _FREE = -2, -1
_MOST_CELLS = 3000
_MOST_ROUNDS = 100
# Cells take a row's heavy edges first: one that crosses a light edge can join two classes.
_STRENGTHS = 0.5, 0.0
_LEAST_TIE = 0.06
_LEAST_BORDER = 0.45
_LEAST_COHESION = 0.5  # of a group's edge weight, which must stay within it
_LEAST_SIZE = 8
_MOST_GROUPS, _TYPICAL_ROWS = 30, 6


class Group(NamedTuple):
    size: int
    typical: list[int]  # the rows that are tied most strongly to the others, best first


def survey_novelty(team: Team, seeds: Seeds) -> tuple[int, list[Group]]:
    """Return the number of novel rows, and their largest groups.

    It also adds "novelty", "novel" and "novel_group" to the team's results.
    """
    novelty = score_novelty(team, seeds)
    groups, places = _find_groups(team, seeds, novelty)
    team.results |= {"novelty": novelty.scores, "novel": novelty.is_novel, "novel_group": places}
    return novelty.n_novel, groups


def _find_groups(team: Team, seeds: Seeds, novelty: Novelty) -> tuple[list[Group], BlockArray]:
    """Return the largest groups of novel rows, and each node's index in that list, or -1."""
    cells, n_cells = _grow_cells(team, seeds, novelty)
    ties, volumes, sizes = _graph_of_cells(team, cells, n_cells)
    part = _merge(ties, volumes)
    inner = part[ties.row] == part[ties.col]
    inside = np.bincount(part[ties.row[inner]], ties.data[inner], n_cells)
    sizes = np.bincount(part, sizes, n_cells).astype(int)
    is_group = inside >= _LEAST_COHESION * np.bincount(part, volumes, n_cells)
    found = np.flatnonzero(is_group & (sizes >= _LEAST_SIZE))
    found = found[np.argsort(-sizes[found], kind="stable")][:_MOST_GROUPS]
    place = np.full(n_cells, -1, np.int32)
    place[found] = range(len(found))
    group_of_cell = np.append(place[part], [-1, -1])  # for _KNOWN and _FREE

    def best_members(block: Block) -> list[tuple[int, float, int]]:
        tails, heads, weights = _edges(block, cells(block) >= 0)
        group = group_of_cell[cells(block)]
        tie = np.bincount(tails, weights * (group[tails] == group[heads]), block.n_rows)
        group = places[block] = group[: block.n_rows].astype(np.int32)
        nodes = np.flatnonzero(group >= 0)
        nodes = nodes[np.lexsort((-tie[nodes], group[nodes]))]
        ranks = np.arange(len(nodes)) - np.searchsorted(group[nodes], group[nodes])
        best = nodes[ranks < _TYPICAL_ROWS]
        return [(int(group[i]), -tie[i], int(block.rows[i])) for i in best]

    groups, places = [Group(int(size), []) for size in sizes[found]], BlockArray()
    for at, _, row in sorted(member for piece in team.gather(best_members) for member in piece):
        if len(groups[at].typical) < _TYPICAL_ROWS:
            groups[at].typical.append(row)
    return groups, places


def _edges(block: Block, from_nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tails, heads and weights of the edges that leave the marked nodes."""
    adjacency, from_nodes = block.adjacency, from_nodes[: block.n_rows]
    counts = np.diff(adjacency.indptr)
    chosen = np.repeat(from_nodes, counts)
    tails = np.repeat(np.flatnonzero(from_nodes), counts[from_nodes])
    return tails, adjacency.indices[chosen], adjacency.weights[chosen]


def _grow_cells(team: Team, seeds: Seeds, novelty: Novelty) -> tuple[Values, int]:
    """Return each novel row's cell, halo rows included, and the number of cells."""

    def begin(block: Block) -> np.ndarray:
        cell = np.where(novelty.scores[block] > novelty.group_threshold, _FREE, _KNOWN)
        cell[block.locate(seeds.rows)[1]] = _KNOWN
        return cell.astype(np.int32)

    def plant(block: Block) -> None:
        nodes = np.flatnonzero(cells[block] == _FREE)
        chosen = np.random.default_rng(block.index).permutation(nodes)[: quotas[block.index]]
        cells[block][chosen] = quotas[: block.index].sum() + np.arange(len(chosen))

    def grow(block: Block, strength: float) -> int:
        cell = so_far(block)
        tails, heads, weights = _edges(block, cell == _FREE)
        heaviest = np.zeros(block.n_rows, weights.dtype)
        np.maximum.at(heaviest, tails, weights)
        offers = np.flatnonzero((cell[heads] >= 0) & (weights >= strength * heaviest[tails]))
        offers = offers[np.argsort(-weights[offers], kind="stable")]
        nodes, strongest = np.unique(tails[offers], return_index=True)
        cells[block][nodes] = cell[heads[offers[strongest]]]
        return len(nodes)

    cells = team.map(begin)
    counts = np.array(team.gather(lambda block: np.sum(cells[block] == _FREE)))
    quotas = np.ceil(counts * min(_MOST_CELLS / max(counts.sum(), 1), 1)).astype(int)
    team.each(plant)
    so_far = team.with_halo(cells)
    for strength in _STRENGTHS:
        for _ in range(_MOST_ROUNDS):
            if not team.sum(partial(grow, strength=strength)):
                break
            so_far = team.with_halo(cells)
    return so_far, int(quotas.sum())


def _graph_of_cells(
    team: Team, cells: Values, n_cells: int
) -> tuple[sp.coo_array, np.ndarray, np.ndarray]:
    """Return the edge weight between cells, and each cell's volume and number of rows."""

    def ties(block: Block) -> sp.csr_array:
        cell = cells(block)
        tails, heads, weights = _edges(block, cell >= 0)
        inner = cell[heads] >= 0
        ends = cell[tails[inner]], cell[heads[inner]]
        return sp.csr_array((weights[inner].astype(np.float64), ends), (n_cells, n_cells))

    def totals(block: Block) -> np.ndarray:
        nodes = np.flatnonzero(cells(block)[: block.n_rows] >= 0)
        amounts = block.degree[nodes], np.ones(len(nodes))
        return np.stack([np.bincount(cells(block)[nodes], each, n_cells) for each in amounts])

    volumes, sizes = team.sum(totals)
    return team.sum(ties).tocoo(), volumes, sizes


def _merge(ties: sp.coo_array, volumes: np.ndarray) -> np.ndarray:
    """Merge cells greedily by edge weight relative to volume, and return each cell's cluster."""
    neighbours: dict[int, dict[int, float]] = {cell: {} for cell in range(len(volumes))}
    volume, parents = volumes.tolist(), list(range(len(volumes)))
    boundary = (volumes - ties.diagonal()).tolist()
    enough = list(map(_enough, volume, boundary))
    queue: list[tuple[float, int, int]] = []

    def link(a: int, b: int, weight: float) -> None:
        neighbours[a][b] = neighbours[b][a] = weight
        if weight >= min(enough[a], enough[b]):
            heapq.heappush(queue, (-weight / (volume[a] * volume[b]), a, b))

    for a, b, weight in zip(ties.row.tolist(), ties.col.tolist(), ties.data.tolist(), strict=True):
        if a < b:
            link(a, b, weight)
    while queue:
        _, a, b = heapq.heappop(queue)
        if a not in neighbours or b not in neighbours:
            continue
        parents[a] = parents[b] = merged = len(parents)
        parents.append(merged)
        volume.append(volume[a] + volume[b])
        boundary.append(boundary[a] + boundary[b] - 2 * neighbours[a][b])
        enough.append(_enough(volume[merged], boundary[merged]))
        neighbours[merged] = {}
        for old in a, b:
            for other, weight in neighbours.pop(old).items():
                if other not in (a, b):
                    del neighbours[other][old]
                    link(other, merged, weight + neighbours[merged].get(other, 0))
    for node in reversed(range(len(parents))):
        parents[node] = parents[parents[node]]
    return np.unique(np.array(parents[: len(volumes)], int), return_inverse=True)[1]


def _enough(volume: float, boundary: float) -> float:
    """Return the edge weight that a cluster needs with another for the two to merge."""
    return min(_LEAST_TIE * volume, _LEAST_BORDER * boundary)
