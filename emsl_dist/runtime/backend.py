"""Every compiled pass that an algorithm may call, on handles and blocks.

This module and `memory.Allocator` are the seam between the algorithms and the processor: padding,
slots and SIMD lanes end here. All else that the algorithms do to a block's arrays is plain NumPy.
"""

from typing import NamedTuple

import numpy as np

from emsl_dist.kernels import edges, flow, histogram, linear, lookahead, primal_dual, shortlist
from emsl_dist.kernels.histogram import value_of_key
from emsl_dist.kernels.lookahead import Columns, ScaledColumns
from emsl_dist.kernels.rows import divide_by_sums, subtract_maxima
from emsl_dist.kernels.shortlist import picked_products
from emsl_dist.kernels.simd import lanes_of, padded_width
from emsl_dist.runtime.arrays import BlockArray, EdgeField, Field, ScatterField, SharedField
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

__all__ = [
    "Columns",
    "ScaledColumns",
    "divide_by_sums",
    "picked_products",
    "subtract_maxima",
    "value_of_key",
]


def neighbour_mean(block: Block, x: SharedField, factor: float = 1.0) -> np.ndarray:
    """factor · D⁻¹ W x at the block's nodes."""
    product, dot = np.empty((block.n_rows + 1, x.width), np.float32), _row(x)
    nothing = np.zeros_like(block.degree)
    linear.apply_operator(lanes_of(dot), block.edges, nothing, -factor, x.table, product, dot)
    own = product[: block.n_rows]
    return np.divide(own, block.degree[:, None], out=own)[:, : x.n_columns]


def relax(block: Block, lengths: np.ndarray, x: SharedField) -> np.ndarray:
    """At each node, the least of x there and of x at a neighbour plus the edge's length."""
    least = np.vstack([x.padded(block), _row(x)])
    shortlist.relax(lanes_of(least), block.edges, lengths, x.table, least)
    return least[:-1, : x.n_columns]


def local_pieces(team: Team) -> np.ndarray:
    """For each slot, the lowest one that this member's edges connect it to."""
    parents = np.arange(team.halo.n_slots, dtype=np.uint32)
    for block in team.blocks:
        edges.unite(block.edges, parents)
        block.rest()
    edges.point_at_roots(parents)
    return parents


def byte_histogram(
    block: Block, values: Field, weights: np.ndarray, prefixes: np.ndarray, shift: int
) -> np.ndarray:
    """For each column, the weight under each value of one byte of the values' sortable keys."""
    return histogram.byte_histogram(values.padded(block).view(np.uint32), weights, prefixes, shift)


def weights_between(block: Block, region_of_slot: np.ndarray, n_regions: int) -> np.ndarray:
    """The block's part of the weight between regions, with each edge in one direction only."""
    return linear.weights_between(block.edges, region_of_slot, n_regions)


def sum_by_region(block: Block, regions: np.ndarray, n_regions: int, x: Field) -> np.ndarray:
    sums = np.zeros((n_regions, x.width), np.float32)
    linear.sum_by_region(lanes_of(sums), regions, x.padded(block), sums)
    return sums[:, : x.n_columns]


def add_by_region(block: Block, regions: np.ndarray, moves: np.ndarray, x: Field) -> None:
    table = np.zeros((len(moves), x.width), np.float32)
    table[:, : x.n_columns] = moves
    linear.add_by_region(lanes_of(table), regions, table, x.padded(block))


class Descent(NamedTuple):
    """The state of conjugate gradients for (diag(a) − αW) x = b."""

    diagonal: BlockArray
    x: Field
    residual: Field
    direction: SharedField
    product: ScatterField

    def multiply(self, alpha: float, block: Block) -> np.ndarray:
        """Apply the operator to the direction. Returns ⟨direction, product⟩."""
        dot, operator = _row(self.x), (block.edges, self.diagonal[block], float(alpha))
        product = self.product.with_spare(block)
        linear.apply_operator(lanes_of(dot), *operator, self.direction.table, product, dot)
        return self._columns(dot)

    def descend(self, length: np.ndarray, block: Block) -> np.ndarray:
        """Move x along the direction, and update the residual r. Returns ⟨r, r / a⟩."""
        dot, step = _row(self.x), _row(self.x, length)
        inputs = self.direction.padded(block), self.product.padded(block), self.diagonal[block]
        outputs = self.x.padded(block), self.residual.padded(block)
        linear.descend(lanes_of(dot), step, *inputs, *outputs, dot)
        return self._columns(dot)

    def turn(self, memory: np.ndarray, block: Block) -> None:
        """direction = r / a + memory · direction."""
        kept, steepest = _row(self.x, memory), (self.residual.padded(block), self.diagonal[block])
        linear.turn(lanes_of(kept), kept, *steepest, self.direction.padded(block))

    def _columns(self, dot: np.ndarray) -> np.ndarray:
        return dot[0, : self.x.n_columns].astype(np.float64)


class Proximal:
    """The primal update u ← project(damping (u − step div z) + forcing).

    The projection clips the rows that have bounds and, if `coupled`, makes the others sum to 0.
    """

    def __init__(self, n_columns: int, coupled: bool) -> None:
        self.damping, self.forcing = BlockArray(), Field(n_columns)
        self._bound_row, self._limits = BlockArray(), BlockArray()
        self._coupling = _row(self.forcing, coupled / n_columns)

    def bound(self, block: Block, nodes: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
        self._bound_row[block] = np.full(block.n_rows, -1, np.int32)
        self._bound_row[block][nodes] = np.arange(len(nodes))
        limits = self._limits.zeros(block, (2, len(nodes), self.forcing.width))
        limits[:, :, : self.forcing.n_columns] = lower, upper

    def on(self, block: Block) -> primal_dual.Proximal:
        update, (lower, upper) = (
            (self.damping[block], self.forcing.padded(block)),
            self._limits[block],
        )
        bounds = self._bound_row[block], lower, upper
        return primal_dual.Proximal(*update, block.degree, *bounds, self._coupling)


class Iterate(NamedTuple):
    """The state of the primal-dual iteration."""

    u: Field
    dual: EdgeField
    v_bar: SharedField  # the extrapolated u / d
    next_v_bar: SharedField
    divergence: ScatterField

    def advance(self, proximal: Proximal, step: float, block: Block, start: int, stop: int) -> None:
        """Update some nodes and their edges, with τ = step d and σ = w / (2 step)."""
        if start == stop:
            return
        is_whole = stop - start == block.n_rows  # so nothing is carried over to another call
        state = primal_dual.Iterate(
            self.u.padded(block),
            self.v_bar.table,
            self.next_v_bar.padded(block),
            self.dual.padded(block),
            self.divergence.borrow(block) if is_whole else self.divergence.with_spare(block),
        )
        primal_dual.primal_dual_pass(
            lanes_of(state.u), start, stop, block.edges, state, proximal.on(block), step
        )


def total_variation(block: Block, v: SharedField) -> np.ndarray:
    """The block's part of Σ w_e |v_i − v_j|, for each column."""
    return primal_dual.total_variation(lanes_of(v.table), block.edges, v.table)[: v.n_columns]


class Staircase(NamedTuple):
    """floor + slope x + rise_at [x ≥ level] + rise_above [x > level], column by column."""

    x: Field
    floor: np.ndarray | float = 0.0
    slope: np.ndarray | float = 0.0
    level: np.ndarray | float = 0.0
    rise_at: np.ndarray | float = 0.0
    rise_above: np.ndarray | float = 0.0

    def write(self, block: Block, out: Field) -> None:
        stairs = np.vstack([_row(self.x, values) for values in self[1:]])
        flow.staircase(lanes_of(stairs), self.x.padded(block), stairs, out.padded(block))


def products(block: Block, q: Field, u: Field) -> np.ndarray:
    """The block's part of ⟨q, u⟩ and of ⟨q, d⟩, for each column."""
    table = q.padded(block)
    return flow.products(lanes_of(table), table, u.padded(block), block.degree)[:, : q.n_columns]


def ascend(block: Block, u: Field, speed: np.ndarray, shift: np.ndarray, q: Field) -> None:
    """q ← u + speed (q − shift d)."""
    pace = np.vstack([_row(u, speed), _row(u, shift)])
    flow.ascend(lanes_of(pace), u.padded(block), block.degree, pace, q.padded(block))


def scale_rows(block: Block, x: Field, factors: np.ndarray, out: Field) -> None:
    table = x.padded(block)
    flow.scale_rows(lanes_of(table), table, factors, out.padded(block))


def relabel(block: Block, u: Field, labels: BlockArray) -> int:
    """Each node takes its largest column or, of a single one, its sign. Counts the changes."""
    return flow.relabel(u.padded(block), u.n_columns, labels[block])


def push(
    block: Block, own: Columns, received: Columns, factor: np.ndarray
) -> tuple[Columns, Columns]:
    """W diag(factor) (own + received), as its entries in the block and those in its halo."""
    _, indptr, heads, weights, halo_rows, _ = block.adjacency
    return lookahead.push(own, received, indptr, heads, weights, factor, len(halo_rows))


def expected_gains(
    block: Block,
    columns: ScaledColumns,
    shares: Field,
    inverse_mass: Field,
    odds: np.ndarray,
    use_risk: bool,
) -> np.ndarray:
    """For each candidate, the expected fall in the block's entropy or risk.

    `odds` is (candidates, questions, answers).
    """
    n_candidates, n_questions, n_answers = odds.shape
    chances = np.zeros((n_candidates, padded_width(n_questions * n_answers)), np.float32)
    chances[:, : shares.n_columns] = odds.reshape(n_candidates, -1)
    belief = lookahead.Belief(shares.padded(block), inverse_mass.padded(block))
    if use_risk:
        return lookahead.risk_gains(columns, belief, chances, n_questions, n_answers)
    return lookahead.entropy_gains(lanes_of(chances), columns, belief, chances, n_answers)


def _row(like: Field, values: np.ndarray | float = 0.0) -> np.ndarray:
    """One padded row."""
    row = np.zeros((1, like.width), np.float32)
    row[0, : like.n_columns] = values
    return row
