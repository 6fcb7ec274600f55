"""The signs of novelty: how little label mass reaches a row, and how far it lies from labels."""

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve
from emsl_dist.solvers.consensus import take_rows, values_at
from emsl_dist.solvers.seeds import Seeds

_N_FOLDS = 7  # with the column of all labels, they fill a register of 8
_REFERENCES = 4096
_REACH, _SMOOTHING = 0.95, 0.9
_LEAST_MASS = 1e-3  # of the mean
_TILE_VALUES = 2**21


class References:
    """The labels' folds, and a class-balanced sample of the labels to compare rows with."""

    def __init__(self, team: Team, seeds: Seeds) -> None:
        units = seeds.rows.copy()
        copies, originals = team.store.read_copies()
        _, among_seeds, among_copies = np.intersect1d(seeds.rows, copies, return_indices=True)
        units[among_seeds] = originals[among_copies]
        units = units if seeds.groups is None else seeds.groups[units]
        kinds = _rarest_finding(seeds) if seeds.multilabel else seeds.values
        kinds = np.unique(kinds, return_inverse=True)[1]
        chance = np.random.default_rng(0).random(len(kinds))
        order = np.lexsort((chance, kinds))
        # Dealing in the order of the classes spreads each over the folds.
        _, first, unit = np.unique(units[order], return_index=True, return_inverse=True)
        self.all_folds, turns = np.empty((2, len(order)), int)
        self.all_folds[order] = np.argsort(np.argsort(first))[unit] % _N_FOLDS
        turns[order] = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
        sample = np.argsort(turns + chance)[: max(_REFERENCES, 2 * (kinds.max() + 1))]
        self.rows, self.kinds, self.folds = (a[sample] for a in (seeds.rows, kinds, self.all_folds))
        counts = np.zeros((kinds.max() + 1, _N_FOLDS), int)
        np.add.at(counts, (self.kinds, self.folds), 1)
        # Without its fold, a class's only label would itself be novel.
        self.is_judged = counts.sum(axis=1)[self.kinds] > counts[self.kinds, self.folds]


def measure(
    team: Team, seeds: Seeds, references: References
) -> tuple[BlockArray, np.ndarray, np.ndarray | None]:
    """Return each node's remoteness and, if there are features, its distances.

    Also returns the same columns for the references, each measured without its own fold, and the
    classes' centres.
    """
    signs, centres = [_remoteness(team, seeds, references)], None
    if team.store.has("features"):
        table, held_out, centres = _distances(team, references)
        signs.append((table, held_out))
    of_nodes = team.map(lambda block: np.column_stack([table[block] for table, _ in signs]))
    return of_nodes, np.column_stack([held_out for _, held_out in signs]), centres


def distances_of(
    features: np.ndarray, radii: np.ndarray, centres: np.ndarray, on_sphere: bool
) -> np.ndarray:
    """Return each row's distances to the nearest centre of a class and to its k-th neighbour."""
    return np.column_stack([_nearest(_placed(features, on_sphere), centres), radii])


def _placed(points: np.ndarray, on_sphere: bool) -> np.ndarray:
    if not on_sphere:
        return points
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)


def _rarest_finding(seeds: Seeds) -> np.ndarray:
    """Return each label's rarest finding, which stands in for its class, or -1 for none."""
    order, present = np.argsort(seeds.counts, kind="stable"), seeds.values == 1
    return np.where(present.any(axis=1), present[:, order].argmax(axis=1), -1)


def _remoteness(team: Team, seeds: Seeds, references: References) -> tuple[BlockArray, np.ndarray]:
    """Return the remoteness of every node, and that of the references without their own fold.

    Remoteness is −log of the mass that diffuses from the labels. It is smoothed on the graph, so
    that it depends little on where each label happens to lie.
    """
    width = _N_FOLDS + 1
    takes_part = references.all_folds[:, None] != np.arange(width)
    amounts = takes_part * ((1 - _REACH) * team.n_rows / np.maximum(takes_part.sum(axis=0), 1))

    def sources(block: Block) -> np.ndarray:
        which, nodes = block.locate(seeds.rows)
        right_side = np.zeros((block.n_rows, width), np.float32)
        right_side[nodes] = block.degree[nodes, None] * amounts[which]
        return right_side

    def scarcity(block: Block) -> np.ndarray:
        floored = np.maximum(mass[block], 0) + _LEAST_MASS
        return -(1 - _SMOOTHING) * block.degree[:, None] * np.log(floored)

    mass = solve(team, LinearSystem(sources, width, _REACH), 1e-5, 200, "Novelty").x
    remoteness = solve(team, LinearSystem(scarcity, width, _SMOOTHING), 1e-2, 100, "Novelty").x
    held_out = take_rows(team, remoteness, references.rows)
    held_out = held_out[np.arange(len(held_out)), references.folds]
    return team.map(lambda block: remoteness[block][:, _N_FOLDS]), held_out


def _distances(team: Team, references: References) -> tuple[BlockArray, np.ndarray, np.ndarray]:
    """Return the `distances_of` the nodes and of the references, and the centres."""
    on_sphere = bool(team.store.read_model()["unit_output"].item())

    def look_up(block: Block, nodes: np.ndarray) -> np.ndarray:
        radii = team.store.read("radii", block.index)[nodes]
        return np.column_stack([_placed(block.features()[nodes], on_sphere), radii])

    def centres_of(chosen: np.ndarray) -> np.ndarray:
        kinds = np.unique(references.kinds[chosen], return_inverse=True)[1]
        shares = (1 / np.bincount(kinds)[kinds]).astype(np.float32)
        means = sp.csr_array((shares, (kinds, np.flatnonzero(chosen))), (kinds.max() + 1, n))
        return _placed(means @ points, on_sphere)

    def compare(block: Block) -> np.ndarray:
        radii = team.store.read("radii", block.index)
        return distances_of(block.features(), radii, centres, on_sphere)

    table, n = values_at(team, references.rows, look_up), len(references.rows)
    points, held_out = table[:, :-1], np.zeros((n, 2), np.float32)
    centres, held_out[:, 1] = centres_of(np.ones(n, bool)), table[:, -1]
    for fold in np.unique(references.folds[references.is_judged]):
        inside = references.folds == fold
        held_out[inside, 0] = _nearest(points[inside], centres_of(~inside))
    return team.map(compare), held_out, centres


def _nearest(points: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Return each point's distance to the nearest of the `marks`."""
    half_squares, closest = np.square(marks).sum(axis=1) / 2, np.empty(len(points), np.float32)
    step = _TILE_VALUES // max(len(marks), 1) + 1
    for start in range(0, len(points), step):
        products = points[start : start + step] @ marks.T
        products -= half_squares
        closest[start : start + step] = products.max(axis=1, initial=-1e30)
    return np.sqrt(np.maximum(np.einsum("ij,ij->i", points, points) - 2 * closest, 0))
