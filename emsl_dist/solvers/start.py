"""Where the flow starts: smooth potentials of the labels, shifted to meet the class sizes.

Column l of the potentials minimises  Σ_edges w_ij (x_i − x_j)² + Σ_labels m_i (x_i − y_i^l)²,
where m gives every class the same total weight. With few labels this is close to Poisson learning
(Calder et al. 2020), and with many to Laplace learning. A wrong label bends it but is not obeyed.
"""

from typing import cast

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve
from emsl_dist.solvers.partitions import cuts, walk, winners
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.sizes import Calibration, calibrate

_SAMPLED_ROWS = 20_000
_TOL, _MAX_ITER = 1e-3, 1000
_CLEAR_GAP = 0.3  # a cut this much cheaper outweighs all other evidence on class sizes


def find_start(team: Team, seeds: Seeds, shares: np.ndarray | None, saver: Saver) -> np.ndarray:
    """Leave "start" on each block: scores whose rows sum to 1. Returns the class shares.

    Needs "reached". The scores are all 0 at a node that the labels' influence did not get to.
    """
    _find_potentials(team, seeds, saver)
    _mark_informed(team)
    sample = _sample(team, seeds.n_classes)
    # One member decides, so that all use the same numbers whatever their BLAS.
    options = calibrate(sample, seeds.counts, shares) if team.rank == 0 else None
    natural, chosen = cast(tuple[Calibration, Calibration], team.share(options)[0])
    if shares is None and _cuts_much_less(team, seeds, natural, chosen):
        chosen = natural

    def rescale(block: Block) -> None:
        block.put("start", chosen.apply(block["potentials"]) * block["informed"][:, None])
        block.drop("potentials", "informed")

    team.each(rescale)
    return chosen.shares


def _cuts_much_less(team: Team, seeds: Seeds, first: Calibration, second: Calibration) -> bool:
    """Whether the first follows a gap in the graph that the second has left."""

    def measure(calibration: Calibration) -> np.ndarray:
        def partition(block: Block) -> np.ndarray:
            return winners(calibration.apply(block["potentials"]), seeds, block)

        cut, volume = cuts(team, partition, seeds.n_classes)
        # The cut alone would favour a class that has shrunk to nothing.
        return np.array([cut.sum(), np.sum(cut / volume)])

    return bool(np.all(measure(first) <= measure(second) * [_CLEAR_GAP, 1]))


def _find_potentials(team: Team, seeds: Seeds, saver: Saver) -> None:
    weights = seeds.counts.mean() / seeds.counts

    def diagonal(block: Block) -> np.ndarray:
        nodes, classes = seeds.within(block)
        values = block.degree.copy()
        values[nodes] += weights[classes]
        return values

    def sources(block: Block) -> np.ndarray:
        nodes, classes = seeds.within(block)
        values = np.zeros((block.n_rows, seeds.n_classes), np.float32)
        # Less 1 / classes, which is the value far from any label: the solver starts from 0.
        values[nodes] = -weights[classes, None] / seeds.n_classes
        values[nodes, classes] += weights[classes]
        return values

    system = LinearSystem(sources, seeds.n_classes, diagonal=diagonal)
    solve(team, system, "potentials", _TOL, _MAX_ITER, "Starting point", saver)


def _mark_informed(team: Team) -> None:
    """Leave "informed": whether the solve, which spreads one edge an iteration, got to a node.

    Neighbours count too, because a node midway between two classes has potentials of 0.
    """

    def begin(block: Block) -> None:
        moved = block.put("informed", np.any(block["potentials"], axis=1))
        block.field("walk", 1, halo=True)[: block.n_rows, 0] = moved

    def widen(block: Block) -> None:
        block["informed"][block["walk"][: block.n_rows, 0] > 0] = True
        block.drop("walk")

    team.each(begin)
    walk(team, 1)
    team.each(widen)


def _sample(team: Team, n_classes: int) -> np.ndarray:
    """Potentials of reached rows, chosen by row number so that any blocks give the same ones."""
    rate = _SAMPLED_ROWS / team.count(lambda block: np.count_nonzero(block["reached"]))

    def choose(block: Block) -> tuple[np.ndarray, np.ndarray]:
        # Multiples of the golden ratio fall evenly, whatever period the rows' order has.
        chosen = block["reached"] & (block.rows * ((5**0.5 - 1) / 2) % 1 < rate)
        return block.rows[chosen], block["potentials"][chosen, :n_classes]

    rows, potentials = map(np.concatenate, zip(*team.gather(choose), strict=True))
    return potentials[np.argsort(rows)]
