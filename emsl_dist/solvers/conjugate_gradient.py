"""Block conjugate gradients for the graph's linear systems, all classes at once."""

from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.arrays import Field, ScatterField
from emsl_dist.runtime.backend import Descent
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team, Values

_ITERATIONS_BETWEEN_OFFERS = 10


class LinearSystem(NamedTuple):
    """(diag(a) − αW) x = b, which must be positive definite."""

    right_side: Values
    n_columns: int
    alpha: float = 1.0
    diagonal: Values = lambda block: block.degree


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
    """Stops when each column's residual, in the norm of the Jacobi preconditioner, is `tol` times
    its first. Progress and checkpoints go by the name `stage`."""
    n_columns = system.n_columns
    diagonal = team.map(lambda block: system.diagonal(block).astype(np.float32))
    x, residual, direction = Field(n_columns), Field(n_columns), team.shared(n_columns)
    descent = Descent(diagonal, x, residual, direction, ScatterField(n_columns))

    def start(block: Block) -> np.ndarray:
        residual[block] = system.right_side(block)
        return descent.descend(np.zeros(n_columns), block)

    error = team.sum(start)
    goal, n_iter = max(tol, 1e-12) ** 2 * error, 0
    team.each(partial(descent.turn, np.zeros(n_columns)))
    arrays = {"x": x, "residual": residual, "direction": direction}
    if saver and (saved := saver.restore(stage, **arrays)):
        n_iter, error = saved["n_iter"], np.array(saved["error"])
    while (active := error > goal).any() and n_iter < max_iter:
        team.exchange(direction)
        length = _ratio(error, team.sum(partial(descent.multiply, system.alpha)), active)
        previous, error = error, team.sum(partial(descent.descend, length))
        team.each(partial(descent.turn, _ratio(error, previous, active)))
        n_iter += 1
        team.report(stage, n_iter)
        if saver and n_iter % _ITERATIONS_BETWEEN_OFFERS == 0:
            saver.offer(stage, {"n_iter": n_iter, "error": error.tolist()}, **arrays)
    return Solved(x, n_iter, not active.any())


def _ratio(top: np.ndarray, bottom: np.ndarray, active: np.ndarray) -> np.ndarray:
    """A column that has converged stands still."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=active & (bottom > 0))
