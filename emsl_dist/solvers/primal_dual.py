"""The inner solver: Chambolle and Pock's iteration, with diagonal preconditioning.

It minimises  J(u) + Σ_i ‖u_i − f_i‖² / (2 t_i)  over a set C, where
J(u) = Σ_edges w_ij ‖u_i / d_i − u_j / d_j‖₁. Both blocks of a cut edge keep its dual variable,
so an iteration needs one exchange.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.kernels.primal_dual import Iterate, Proximal, primal_dual_pass, total_variation
from emsl_dist.kernels.simd import lanes_of, padded_width
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

STATE = ("u", "dual")  # all else follows from these


class Bounds(NamedTuple):
    """lower ≤ u ≤ upper at some of a block's nodes, with a row for each."""

    nodes: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def begin(block: Block, start: np.ndarray) -> None:
    """Set u, and a dual of zero."""
    u = block.field("u", start.shape[1])
    u[:, : start.shape[1]] = start
    block.zeros("dual", (len(block.edges.heads), u.shape[1]), np.int16)


class PrimalDual:
    """Iterates on the blocks' "u" and "dual", which `begin` or a checkpoint has set.

    C holds the `bounds` and, if `coupled`, makes every other row sum to zero.
    `step` scales the primal steps up and the dual steps down; any positive value converges.
    """

    def __init__(
        self,
        team: Team,
        n_columns: int,
        coupled: bool,
        bounds: Callable[[Block], Bounds] | None = None,
        step: float = 1.0,
    ) -> None:
        self.team = team
        self.n_columns = n_columns
        self.step = float(step)
        self._coupling = np.zeros((1, padded_width(n_columns)), np.float32)
        self._coupling[0, :n_columns] = coupled / n_columns
        self._lanes = lanes_of(self._coupling)
        team.each(partial(self._allocate, bounds))

    def restart(self) -> None:
        """Set "v_bar" to u / d, halo included. Call it whenever u was changed from outside."""

        def divide(block: Block) -> None:
            inverse = block["inverse_degree"][:, None]
            np.multiply(block["u"], inverse, out=block["v_bar"][: block.n_rows])

        self.team.each(divide)
        self.team.exchange("v_bar")

    def total_variation(self, block: Block) -> np.ndarray:
        """The block's part of J(u) for each column, straight after a `restart`."""
        return total_variation(self._lanes, block.edges, block["v_bar"])[: self.n_columns]

    def aim(self, block: Block, target: np.ndarray, time: float | np.ndarray) -> None:
        """Set the block's f, and its t: one number, or one for each node."""
        pull = (self.step * block.degree / time).astype(np.float32)
        block["damping"][:] = 1 / (1 + pull)
        block["forcing"][:, : self.n_columns] = target * (pull / (1 + pull))[:, None]

    def iterate(self, n_iter: int) -> None:
        for _ in range(n_iter):
            self.team.sweep("v_bar", self._advance)

    def release(self) -> None:
        """Free all but u."""
        names = {*Iterate._fields, *Proximal._fields} - {"u"}
        self.team.each(lambda block: block.drop(*names))

    def _advance(self, block: Block, start: int, stop: int) -> None:
        iterate = Iterate(*(block[name] for name in Iterate._fields))
        proximal = Proximal(*(block[name] for name in Proximal._fields))
        primal_dual_pass(self._lanes, start, stop, block.edges, iterate, proximal, self.step)

    def _allocate(self, bounds: Callable[[Block], Bounds] | None, block: Block) -> None:
        block.field("v_bar", self.n_columns, halo=True)
        block.field("divergence", self.n_columns, halo=True)
        block.field("forcing", self.n_columns)
        block.zeros("damping", (block.n_rows,))
        block.put("inverse_degree", 1 / block.degree)
        block.put("coupling", self._coupling)
        nothing = np.empty((0, self.n_columns))
        nodes, *limits = bounds(block) if bounds else (np.empty(0, int), nothing, nothing)
        block.put("bound_row", np.full(block.n_rows, -1, np.int32))[nodes] = np.arange(len(nodes))
        for name, limit in zip(("lower", "upper"), limits, strict=True):
            block.zeros(name, (len(nodes), self._coupling.shape[1]))[:, : self.n_columns] = limit
