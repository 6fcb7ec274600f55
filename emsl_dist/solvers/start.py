"""Where the flow starts: smooth potentials of the labels, shifted to meet the class sizes.

Column l of the potentials minimises  Σ_edges w_ij (x_i − x_j)² + Σ_labels m_i (x_i − y_i^l)²,
where m gives every class the same total weight. With few labels this is close to Poisson learning
(Calder et al. 2020), and with many to Laplace learning. A wrong label bends it but is not obeyed.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.backend import neighbour_mean
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.coarse import CoarseLevel
from emsl_dist.solvers.conjugate_gradient import LinearSystem, Solved, solve, solve_together
from emsl_dist.solvers.consensus import agreed, gather_rows, is_sampled
from emsl_dist.solvers.nearest_label import nearest_classes
from emsl_dist.solvers.partitions import cuts, indicate, winners
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.shortlist.nearest import find_shortlist
from emsl_dist.solvers.shortlist.sizes import calibrate_listed, sample_size
from emsl_dist.solvers.sizes import Calibration, calibrate
from emsl_dist.solvers.two_classes import refine_border

_SAMPLED_ROWS = 20_000
TOL, ROUGH_TOL = 1e-3, 1e-2  # for the flow to start from, and for scores that stand in for it
_MAX_ITER = 1000
_PATIENCE = 300  # iterations, after which the graph counts as long
_CLEAR_GAP = 0.3  # a cut this much cheaper outweighs all other evidence on class sizes


class Start(NamedTuple):
    scores: BlockArray  # rows sum to 1, or to 0 where no label reaches
    shares: np.ndarray  # of the classes
    converged: bool
    potentials: BlockArray


def find_start(
    team: Team,
    seeds: Seeds,
    reached: BlockArray,
    shares: np.ndarray | None,
    saver: Saver | None,
    tol: float = TOL,
    guess: BlockArray | None = None,
) -> Start:
    """`guess` holds the potentials of similar labels, which then only need correcting."""
    solved = find_potentials(team, seeds, reached, tol, "Starting point", saver, guess)
    potentials, _, converged = solved
    if seeds.buckets is not None:
        listed = find_shortlist(team, seeds)
        scores, shares = scores_in_buckets(team, seeds, potentials, listed, reached, shares)
        return Start(scores, shares, converged, potentials)
    sample = sample_reached(team, potentials, reached)
    natural, chosen = agreed(team, lambda: calibrate(sample, seeds.counts, shares))

    def cost_of_cut(calibration: Calibration) -> np.ndarray:
        partition = team.map(lambda b: winners(calibration.apply(potentials[b]), seeds, b))
        cut, volume = cuts(team, partition, seeds.n_classes, reached)
        # The cut alone would favour a class that has shrunk to nothing.
        return np.array([cut.sum(), np.sum(cut / volume)])

    if shares is None and np.all(cost_of_cut(natural) <= cost_of_cut(chosen) * [_CLEAR_GAP, 1]):
        chosen = natural  # it follows a gap in the graph that the pooled sizes have left
    if shares is None and seeds.n_classes == 2:
        chosen = refine_border(team, potentials, reached, sample, seeds.counts, chosen)
    scores = team.map(lambda block: chosen.apply(potentials[block]) * reached[block][:, None])
    return Start(scores, chosen.shares, converged, potentials)


def scores_in_buckets(
    team: Team,
    seeds: Seeds,
    potentials: BlockArray,
    shortlist: BlockArray,
    reached: BlockArray,
    shares: np.ndarray | None = None,
) -> tuple[BlockArray, np.ndarray]:
    """The start's scores for the buckets, and its shares of the classes."""
    counts = seeds.unfolded().counts
    samples = [
        sample_reached(team, t, reached, sample_size(len(counts))) for t in (potentials, shortlist)
    ]
    chosen = agreed(team, lambda: calibrate_listed(samples[0], samples[1], counts, shares))
    scores = team.map(lambda b: chosen.apply(potentials[b], shortlist[b]) * reached[b][:, None])
    return scores, chosen.shares


def sample_reached(
    team: Team, table: BlockArray, reached: BlockArray, size: int = _SAMPLED_ROWS
) -> np.ndarray:
    """Some rows of a table, from those that have a path to a label."""
    rate = size / team.sum(lambda block: np.count_nonzero(reached[block]))
    return gather_rows(team, lambda b: reached[b] & is_sampled(b, rate), table.__getitem__)


def find_potentials(
    team: Team,
    seeds: Seeds,
    reached: BlockArray,
    tol: float,
    stage: str = "",
    saver: Saver | None = None,
    guess: BlockArray | None = None,
) -> Solved:
    system = _system_of(team, seeds, reached)
    warm = system._replace(guess=guess.__getitem__) if guess else system
    solved = solve(team, warm, tol, _PATIENCE, stage, saver)
    return _completed(team, seeds, reached, system, solved, tol, stage)


def find_potentials_together(
    team: Team, seeds: Sequence[Seeds], reached: Sequence[BlockArray], tol: float
) -> list[BlockArray]:
    """Return the potentials of several sets of labels, whose solves share their messages."""
    systems = list(map(partial(_system_of, team), seeds, reached))
    folds = zip(seeds, reached, systems, solve_together(team, systems, tol, _PATIENCE), strict=True)
    return [_completed(team, *fold, tol).x for fold in folds]


def _system_of(team: Team, seeds: Seeds, reached: BlockArray) -> LinearSystem:
    weights = seeds.balancing_weights()

    def anchors(block: Block) -> np.ndarray:
        which, nodes = block.locate(seeds.rows)
        values = np.zeros_like(block.degree)
        values[nodes] = weights[which]
        return values

    def diagonal(block: Block) -> np.ndarray:
        return block.degree + anchors(block)

    def sources(block: Block) -> np.ndarray:
        which, nodes = block.locate(seeds.rows)
        values = np.zeros((block.n_rows, seeds.n_classes), np.float32)
        # Less 1 / classes, which is the value far from any label: the solver starts from 0.
        values[nodes] = -weights[which, None] / seeds.n_classes
        values[nodes, seeds.values[which]] += weights[which]
        return values

    coarse = CoarseLevel(team, anchors, reached) if team.store.has("cells") else None
    return LinearSystem(sources, seeds.n_classes, diagonal=diagonal, coarse=coarse)


def _completed(
    team: Team,
    seeds: Seeds,
    reached: BlockArray,
    system: LinearSystem,
    solved: Solved,
    tol: float,
    stage: str = "",
) -> Solved:
    """On a long graph, solve again from each row's nearest label, which is a better start."""
    n_untouched = team.sum(lambda b: np.count_nonzero(reached[b] & ~solved.x[b].any(axis=1)))
    if solved.converged and not n_untouched:
        return solved
    n_classes = seeds.n_classes
    guess = indicate(team, nearest_classes(team, seeds), n_classes)

    def residual(block: Block) -> np.ndarray:
        diagonal, degree = system.diagonal(block)[:, None], block.degree[:, None]
        product = diagonal * guess[block] - degree * neighbour_mean(block, guess)
        # The guess is not yet less 1 / classes, and the operator turns a constant into m times it.
        return system.right_side(block) - product + (diagonal - degree) / n_classes

    def add_guess(block: Block) -> None:
        solved.x[block] += guess[block] - 1 / n_classes

    solved = solve(team, system._replace(right_side=residual), tol, _MAX_ITER, stage)
    team.each(add_guess)
    return solved
