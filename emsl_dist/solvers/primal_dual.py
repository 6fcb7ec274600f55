"""The inner solver: Chambolle and Pock's iteration, with diagonal preconditioning.

It minimises  J(u) + Σ_i ‖u_i − f_i‖² / (2 t_i)  over a set C, where
J(u) = Σ_edges w_ij ‖u_i / d_i − u_j / d_j‖₁. Both blocks of a cut edge keep its dual variable,
so an iteration needs one exchange.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.runtime import backend
from emsl_dist.runtime.arrays import EdgeField, Field, ScatterField, SharedField
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team


class Bounds(NamedTuple):
    """lower ≤ u ≤ upper at some of a block's nodes, with a row for each."""

    nodes: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class PrimalDual:
    """Iterates on `u` in place. With `dual`, which starts at 0, that is all of its state.

    C holds the `bounds` and, if `coupled`, makes every other row sum to zero.
    `step` scales the primal steps up and the dual steps down; any positive value converges.
    """

    def __init__(
        self,
        team: Team,
        u: Field,
        coupled: bool,
        bounds: Callable[[Block], Bounds] | None = None,
        step: float = 1.0,
        dual: EdgeField | None = None,
    ) -> None:
        self.team, self.u, self.step = team, u, float(step)
        n_columns = u.n_columns
        v_bars = team.shared(n_columns), team.shared(n_columns)
        dual = dual or EdgeField(n_columns)
        self._iterate = backend.Iterate(u, dual, *v_bars, ScatterField(n_columns))
        self._proximal = proximal = backend.Proximal(n_columns, coupled)
        free = Bounds(np.empty(0, int), *np.empty((2, 0, n_columns)))
        team.each(lambda block: proximal.bound(block, *(bounds(block) if bounds else free)))

    @property
    def scratch(self) -> Field:
        """Room in which to prepare the next f. Writing to it undoes the last `aim`."""
        return self._proximal.forcing

    def restart(self) -> SharedField:
        """Call it whenever u was changed from outside. Returns u / d, until the next iteration."""
        v = self._iterate.v_bar
        self.team.each(lambda block: backend.scale_rows(block, self.u, 1 / block.degree, v))
        self.team.exchange(v)
        return v

    def aim(self, block: Block, target: Field, time: float | np.ndarray) -> None:
        """Set the block's f, and its t: one number, or one for each node."""
        pull = (self.step * block.degree / time).astype(np.float32)
        self._proximal.damping[block] = 1 / (1 + pull)
        backend.scale_rows(block, target, pull / (1 + pull), self._proximal.forcing)

    def iterate(self, n_iter: int) -> None:
        for _ in range(n_iter):
            state = self._iterate
            self.team.sweep(state.next_v_bar, partial(state.advance, self._proximal, self.step))
            self._iterate = state._replace(v_bar=state.next_v_bar, next_v_bar=state.v_bar)
