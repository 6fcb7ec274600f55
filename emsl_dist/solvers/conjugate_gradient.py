"""Block conjugate gradients for the graph's linear systems, all classes at once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.arrays import Field, ScatterField
from emsl_dist.runtime.backend import Descent
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.coarse import CoarseLevel

_ITERATIONS_BETWEEN_OFFERS = 10


class LinearSystem(NamedTuple):
    """(diag(a) − αW) x = b, which must be positive definite."""

    right_side: Values
    n_columns: int
    alpha: float = 1.0
    diagonal: Values = lambda block: block.degree
    coarse: CoarseLevel | None = None


class Solved(NamedTuple):
    x: Field
    n_iter: int
    converged: bool


def solve(
    team: Team,
    system: LinearSystem,
    tol: float,
    max_iter: int,
    stage: str = "",
    saver: Saver | None = None,
) -> Solved:
    """Stops when each column's residual, in the norm of the preconditioner, is `tol` times its
    first. Progress and checkpoints go by the name `stage`."""
    n_columns, coarse = system.n_columns, system.coarse
    diagonal = team.map(lambda block: system.diagonal(block).astype(np.float32))
    x, residual, direction = Field(n_columns), Field(n_columns), team.shared(n_columns)
    descent = Descent(diagonal, x, residual, direction, ScatterField(n_columns))

    def descend(length: np.ndarray, block: Block) -> np.ndarray:
        fine = descent.descend(length, block)[None]
        return np.vstack([fine, coarse.restrict(block, residual)]) if coarse else fine

    def step(length: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns ⟨r, M⁻¹r⟩ and the coarse part of M⁻¹r."""
        fine, sums = np.split(team.sum(partial(descend, length)), [1])
        moves = coarse.solve(sums) if coarse else sums
        return fine[0] + (sums * moves).sum(axis=0), moves

    def turn(memory: np.ndarray, moves: np.ndarray, block: Block) -> None:
        descent.turn(memory, block)
        if coarse:
            coarse.prolong(block, moves, direction)

    team.each(lambda block: residual.__setitem__(block, system.right_side(block)))
    error, moves = step(np.zeros(n_columns))
    goal, n_iter = max(tol, 1e-12) ** 2 * error, 0
    team.each(partial(turn, np.zeros(n_columns), moves))
    arrays = {"x": x, "residual": residual, "direction": direction}
    if saver and (saved := saver.restore(stage, **arrays)):
        n_iter, error = saved["n_iter"], np.array(saved["error"])
    while (active := error > goal).any() and n_iter < max_iter:
        team.exchange(direction)
        length = _ratio(error, team.sum(partial(descent.multiply, system.alpha)), active)
        previous, (error, moves) = error, step(length)
        team.each(partial(turn, _ratio(error, previous, active), moves))
        n_iter += 1
        team.report(stage, n_iter)
        if saver and n_iter % _ITERATIONS_BETWEEN_OFFERS == 0:
            saver.offer(stage, {"n_iter": n_iter, "error": error.tolist()}, **arrays)
    return Solved(x, n_iter, not active.any())


def _ratio(top: np.ndarray, bottom: np.ndarray, active: np.ndarray) -> np.ndarray:
    """A column that has converged stands still."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=active & (bottom > 0))
