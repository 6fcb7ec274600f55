"""Where the flow starts: smooth potentials of the labels, shifted to meet the class sizes.

Column l of the potentials minimises  Σ_edges w_ij (x_i − x_j)² + Σ_labels m_i (x_i − y_i^l)²,
where m gives every class the same total weight. With few labels this is close to Poisson learning
(Calder et al. 2020), and with many to Laplace learning. A wrong label bends it but is not obeyed.
"""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve
from emsl_dist.solvers.consensus import agreed, gather_rows, is_sampled
from emsl_dist.solvers.nearest_label import indicate_nearest
from emsl_dist.solvers.partitions import cuts, neighbour_mean, winners
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.sizes import Calibration, calibrate

_SAMPLED_ROWS = 20_000
_TOL, _MAX_ITER = 1e-3, 1000
_CLEAR_GAP = 0.3  # a cut this much cheaper outweighs all other evidence on class sizes


def find_start(
    team: Team, seeds: Seeds, shares: np.ndarray | None, saver: Saver
) -> tuple[np.ndarray, bool]:
    """Leave "start" on each block: scores whose rows sum to 1, or to 0 where no label reaches.

    Needs "reached". Returns the class shares, and whether the solve met its tolerance.
    """
    converged = find_potentials(team, seeds, saver, _TOL, "Starting point")
    sample = sample_reached(team, "potentials", seeds.n_classes)
    natural, chosen = agreed(team, lambda: calibrate(sample, seeds.counts, shares))
    if shares is None and _cuts_much_less(team, seeds, natural, chosen):
        chosen = natural

    def rescale(block: Block) -> None:
        block.put("start", chosen.apply(block["potentials"]) * block["reached"][:, None])
        block.drop("potentials")

    team.each(rescale)
    return chosen.shares, converged


def sample_reached(team: Team, name: str, n_columns: int) -> np.ndarray:
    """Some rows of a table, from those that have a path to a label."""
    rate = _SAMPLED_ROWS / team.count(lambda block: np.count_nonzero(block["reached"]))
    return gather_rows(
        team, lambda b: b["reached"] & is_sampled(b, rate), lambda b: b[name][:, :n_columns]
    )


def _cuts_much_less(team: Team, seeds: Seeds, first: Calibration, second: Calibration) -> bool:
    """Whether the first follows a gap in the graph that the second has left."""

    def measure(calibration: Calibration) -> np.ndarray:
        def partition(block: Block) -> np.ndarray:
            return winners(calibration.apply(block["potentials"]), seeds, block)

        cut, volume = cuts(team, partition, seeds.n_classes)
        # The cut alone would favour a class that has shrunk to nothing.
        return np.array([cut.sum(), np.sum(cut / volume)])

    return bool(np.all(measure(first) <= measure(second) * [_CLEAR_GAP, 1]))


def find_potentials(team: Team, seeds: Seeds, saver: Saver, tol: float, stage: str = "") -> bool:
    """Leave "potentials". Needs "reached". Returns whether the solve met its tolerance."""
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

    def count_untouched(block: Block) -> int:
        return int(np.count_nonzero(block["reached"] & ~block["potentials"].any(axis=1)))

    def residual(block: Block) -> np.ndarray:
        guess = block["guess"]
        pull = (block.degree[:, None] * neighbour_mean(block, guess))[:, columns]
        product = diagonal(block)[:, None] * guess[: block.n_rows, columns] - pull
        # The guess is not yet less 1 / classes, and the operator turns a constant into m times it.
        return sources(block) - product + (diagonal(block) - block.degree)[:, None] / n_classes

    def add_guess(block: Block) -> None:
        block["potentials"][:, columns] += block["guess"][: block.n_rows, columns] - 1 / n_classes
        block.drop("guess")

    n_classes, columns = seeds.n_classes, slice(seeds.n_classes)
    system = LinearSystem(sources, n_classes, diagonal=diagonal)
    converged = solve(team, system, "potentials", tol, _MAX_ITER, stage, saver)[1]
    if team.count(count_untouched):
        # An iteration spreads one edge, so on a long graph start from each row's nearest label.
        indicate_nearest(team, seeds, "guess")
        system = system._replace(right_side=residual)
        converged = solve(team, system, "potentials", tol, _MAX_ITER, stage)[1]
        team.each(add_guess)
    return converged
