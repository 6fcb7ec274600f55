"""One Chambolle-Pock iteration for total variation on a graph, fused into a single pass."""

from typing import NamedTuple

import numpy as np

from emsl_dist.kernels.edges import Edges, local, look_ahead
from emsl_dist.kernels.simd import kernel, lane_sum, load, maximum, minimum, rounded, store, zeros

# The dual z_e lies in [-w_e, w_e]. It is kept as round(DUAL_UNIT z_e / w_e) in 16 bits, which
# halves the largest array of a pass that is bound by memory.
DUAL_UNIT = 32767.0


class Iterate(NamedTuple):
    """What an iteration changes. Rows are padded to `padded_width`, and the padding stays 0."""

    u: np.ndarray  # own nodes
    v_bar: np.ndarray  # all slots: the extrapolated u / d, which is only read
    next_v_bar: np.ndarray  # own nodes
    dual: np.ndarray  # edges, int16
    divergence: np.ndarray  # own nodes and a spare row: scratch, which is 0 between passes


class Proximal(NamedTuple):
    """The primal update u ← project(damping (u − step div z) + forcing)."""

    damping: np.ndarray  # one number a node
    forcing: np.ndarray
    degree: np.ndarray
    bound_row: np.ndarray  # a node's row in `lower` and `upper`, or -1 if it has no bounds
    lower: np.ndarray
    upper: np.ndarray
    coupling: np.ndarray  # one row: 1 / classes makes unbounded rows sum to 0, and 0 frees them


@kernel
def primal_dual_pass(
    lanes: np.ndarray,
    start: int,
    stop: int,
    edges: Edges,
    iterate: Iterate,
    proximal: Proximal,
    step: float,
) -> None:
    """Advance nodes `start` to `stop` and their edges, with τ = step d and σ = w / (2 step).

    Edges point to higher numbers. So when a node's turn ends, all its edges are updated: the dual
    and primal halves share one pass.
    """
    indptr, heads, weights, first = edges
    u, v_bar, next_v_bar, dual, divergence = iterate
    damping, forcing, degree, bound_row, lower, upper, coupling = proximal
    dual_step = np.float32(DUAL_UNIT / (2 * step))
    flux_step = np.float32(step / DUAL_UNIT)
    for i in range(np.uint32(start), np.uint32(stop)):
        here = load(v_bar, first + i, lanes)
        outflow = load(divergence, i, lanes)
        for e in range(indptr[i], indptr[i + 1]):
            look_ahead(lanes, edges, e, v_bar, divergence)
            j = local(heads[e], first, len(u))
            z = load(dual, e, lanes) + (here - load(v_bar, heads[e], lanes)) * dual_step
            z = rounded(minimum(maximum(z, -DUAL_UNIT), DUAL_UNIT))
            store(dual, e, z)
            outflow += z * weights[e]
            store(divergence, j, load(divergence, j, lanes) - z * weights[e])
        store(divergence, i, zeros(lanes))

        old = load(u, i, lanes)
        new = (old - outflow * flux_step) * damping[i] + load(forcing, i, lanes)
        row = bound_row[i]
        if row < 0:
            new -= load(coupling, 0, lanes) * lane_sum(new)
        else:
            new = minimum(maximum(new, load(lower, row, lanes)), load(upper, row, lanes))
        store(u, i, new)
        store(next_v_bar, i, (new + new - old) * (np.float32(1) / degree[i]))


@kernel
def total_variation(lanes: np.ndarray, edges: Edges, v: np.ndarray) -> np.ndarray:
    """Σ w_e |v_i − v_j| for each column. A cut edge counts half, as both its blocks list it."""
    indptr, heads, weights, first = edges
    n_rows = len(indptr) - 1
    total = np.zeros(v.shape[1])
    partial = np.zeros((1, v.shape[1]), np.float32)
    for start in range(0, n_rows, 256):  # float32 sums stay short
        running = zeros(lanes)
        for i in range(start, min(start + 256, n_rows)):
            here = load(v, first + i, lanes)
            for e in range(indptr[i], indptr[i + 1]):
                look_ahead(lanes, edges, e, v, partial)
                there = load(v, heads[e], lanes)
                share = np.float32(1.0 if local(heads[e], first, n_rows) < n_rows else 0.5)
                running += maximum(here - there, there - here) * (weights[e] * share)
        store(partial, 0, running)
        for column in range(len(total)):
            total[column] += partial[0, column]
    return total
