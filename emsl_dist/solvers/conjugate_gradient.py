"""Block conjugate gradients for the graph's linear systems, all classes at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from emsl_dist.kernels.linear import apply_operator, descend, turn
from emsl_dist.kernels.simd import lanes_of, padded_width
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team

_ITERATIONS_BETWEEN_OFFERS = 10


class LinearSystem(NamedTuple):
    """(diag(a) − αW) x = b, which must be positive definite."""

    right_side: Callable[[Block], np.ndarray]  # b: a row for each of the block's nodes
    n_columns: int
    alpha: float = 1.0
    diagonal: Callable[[Block], np.ndarray] = lambda block: block.degree


def solve(
    team: Team,
    system: LinearSystem,
    name: str,
    tol: float,
    max_iter: int,
    stage: str = "",
    saver: Saver | None = None,
) -> tuple[int, bool]:
    """Leave x on each block under `name`, padded. Returns the iterations and whether they sufficed.

    Stops when each column's residual, in the norm of the Jacobi preconditioner, is `tol` times its
    first.
    """
    n_columns = system.n_columns
    width = padded_width(n_columns)

    def start(block: Block) -> np.ndarray:
        diagonal = block.put("cg.diagonal", system.diagonal(block).astype(np.float32))
        residual = block.field("cg.residual", n_columns)
        residual[:, :n_columns] = system.right_side(block)
        block.field(name, n_columns)
        block.field("cg.product", n_columns, halo=True)
        direction = block.field("cg.direction", n_columns, halo=True)[: block.n_rows]
        np.divide(residual, diagonal[:, None], out=direction)
        return np.einsum("ij,ij->j", residual, direction).astype(np.float64)

    def multiply(block: Block) -> np.ndarray:
        direction, dot = block["cg.direction"], np.empty((1, width), np.float32)
        operator = block.edges, block["cg.diagonal"], float(system.alpha)
        apply_operator(lanes_of(direction), *operator, direction, block["cg.product"], dot)
        return dot[0].astype(np.float64)

    def advance(block: Block) -> np.ndarray:
        dot = np.empty((1, width), np.float32)
        arrays = "cg.direction", "cg.product", "cg.diagonal", name, "cg.residual"
        descend(lanes_of(dot), length, *(block[array] for array in arrays), dot)
        return dot[0].astype(np.float64)

    def redirect(block: Block) -> None:
        arrays = block["cg.residual"], block["cg.diagonal"], block["cg.direction"]
        turn(lanes_of(memory), memory, *arrays)

    error = team.sum(start)
    goal = max(tol, 1e-12) ** 2 * error
    n_iter = 0
    if saver and (saved := saver.restore(name)):
        n_iter, error = saved["n_iter"], np.array(saved["error"])
    while (active := error > goal).any() and n_iter < max_iter:
        team.exchange("cg.direction")
        length = _ratio(error, team.sum(multiply), active)
        previous, error = error, team.sum(advance)
        memory = _ratio(error, previous, active)
        team.each(redirect)
        n_iter += 1
        team.report(stage, n_iter)
        if saver and n_iter % _ITERATIONS_BETWEEN_OFFERS == 0:
            state = {"n_iter": n_iter, "error": error.tolist()}
            saver.offer(name, (name, "cg.residual", "cg.direction"), state)
    team.each(lambda block: block.drop("cg.diagonal", "cg.residual", "cg.product", "cg.direction"))
    return n_iter, not active.any()


def _ratio(top: np.ndarray, bottom: np.ndarray, active: np.ndarray) -> np.ndarray:
    """One row for the kernels. A column that has converged stands still."""
    ratio = np.divide(top, bottom, out=np.zeros_like(top), where=active & (bottom > 0))
    return ratio.astype(np.float32)[None]
