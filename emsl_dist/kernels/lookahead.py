"""What one more label would do: sparse columns of the propagator, and the losses they lower.

A batch of columns is (indptr, nodes, values), grouped by candidate. A node may repeat, and its
values then add up.
"""

from typing import Any, NamedTuple

import numpy as np

from emsl_dist.kernels.simd import frexp, kernel, lane_sum, load


class Columns(NamedTuple):
    indptr: np.ndarray
    nodes: np.ndarray
    values: np.ndarray


class ScaledColumns(NamedTuple):
    """A block's rows of some columns: scale · (own + received)."""

    own: Columns
    received: Columns
    scale: np.ndarray


class Belief(NamedTuple):
    """Each node's scores, normalised, and one over their sum. A lane a question and answer."""

    shares: np.ndarray
    inverse_mass: np.ndarray


@kernel
def _accumulate(
    columns: Columns, candidate: int, dense: np.ndarray, support: np.ndarray, size: int
) -> int:
    """Add a column to `dense`, listing the nodes that become positive. Returns their new count."""
    indptr, nodes, values = columns
    for entry in range(indptr[candidate], indptr[candidate + 1]):
        node = nodes[entry]
        support[size] = node
        size += (dense[node] == 0) & (values[entry] > 0)
        dense[node] += max(values[entry], 0)
    return size


@kernel
def push(
    own: Columns,
    received: Columns,
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    factor: np.ndarray,
    n_halo: int,
) -> tuple[Columns, Columns]:
    """W diag(factor) (own + received), as its entries in the block and those in the halo."""
    n_rows, n_candidates = len(factor), len(own.indptr) - 1
    source, target = np.zeros(n_rows, np.float32), np.zeros(n_rows + n_halo, np.float32)
    sources, targets = np.empty(n_rows + 1, np.uint32), np.empty(len(target) + 1, np.uint32)
    most = 0
    for columns in (own, received):
        for node in columns.nodes:
            most += indptr[node + 1] - indptr[node]
    inside = _empty(n_candidates, min(most, n_candidates * n_rows))
    outside = _empty(n_candidates, min(most, n_candidates * n_halo))
    n_inside = n_outside = 0
    for candidate in range(n_candidates):
        n_sources = _accumulate(own, candidate, source, sources, 0)
        n_sources = _accumulate(received, candidate, source, sources, n_sources)
        n_targets = 0
        for i in sources[:n_sources]:
            value = source[i] * factor[i]
            source[i] = 0
            for e in range(np.uint32(indptr[i]), np.uint32(indptr[i + 1])):
                j, share = np.uint32(indices[e]), value * weights[e]
                targets[n_targets] = j
                n_targets += (target[j] == 0) & (share > 0)
                target[j] += share
        for j in targets[:n_targets]:
            if j < n_rows:
                inside.nodes[n_inside], inside.values[n_inside] = j, target[j]
                n_inside += 1
            else:
                outside.nodes[n_outside], outside.values[n_outside] = j - n_rows, target[j]
                n_outside += 1
            target[j] = 0
        inside.indptr[candidate + 1], outside.indptr[candidate + 1] = n_inside, n_outside
    return (
        Columns(inside.indptr, inside.nodes[:n_inside], inside.values[:n_inside]),
        Columns(outside.indptr, outside.nodes[:n_outside], outside.values[:n_outside]),
    )


@kernel
def _empty(n_candidates: int, room: int) -> Columns:
    """Room that is never written takes no memory."""
    indptr = np.zeros(n_candidates + 1, np.int64)
    return Columns(indptr, np.empty(room, np.uint32), np.empty(room, np.float32))


@kernel
def _log(x: Any) -> Any:
    """To float32 precision, by the series of 2 artanh((m − 1) / (m + 1)). Finite at 0."""
    mantissa, exponent = frexp(x)
    z = (mantissa - 1) / (mantissa + 1)
    square = z * z
    series = ((square * (2 / 7) + 2 / 5) * square + 2 / 3) * square + 2
    return z * series + exponent * np.log(2)


@kernel
def entropy_gains(
    lanes: np.ndarray, columns: ScaledColumns, belief: Belief, odds: np.ndarray, n_answers: int
) -> np.ndarray:
    """For each candidate, the expected fall in the block's entropy, in bits.

    Answer j, whose chance is in `odds`, turns a row π into (π + ρ e_j) / (1 + ρ). That changes
    one term of Σ π log π, so all outcomes together cost as much as one.
    """
    own, received, scale = columns
    shares, inverse_mass = belief
    dense, support = np.zeros(len(scale), np.float32), np.empty(len(scale) + 1, np.uint32)
    gains = np.zeros(len(odds))
    for candidate in range(len(odds)):
        size = _accumulate(own, candidate, dense, support, 0)
        size = _accumulate(received, candidate, dense, support, size)
        chances = load(odds, candidate, lanes)
        for i in support[:size]:
            rise = load(inverse_mass, i, lanes) * (dense[i] * scale[i])
            dense[i] = 0
            share = load(shares, i, lanes)
            term = share * _log(share)
            expected = term + chances * ((share + rise) * _log(share + rise) - term)
            gain = expected / (rise + 1) - term - _log(rise + 1) * (1 / n_answers)
            gains[candidate] += lane_sum(gain)
    return gains / np.log(2)


@kernel
def risk_gains(
    columns: ScaledColumns, belief: Belief, odds: np.ndarray, n_questions: int, n_answers: int
) -> np.ndarray:
    """For each candidate, the expected fall in the block's Σ (1 − max π)."""
    own, received, scale = columns
    shares, inverse_mass = belief
    dense, support = np.zeros(len(scale), np.float32), np.empty(len(scale) + 1, np.uint32)
    gains = np.zeros(len(odds))
    for candidate in range(len(odds)):
        size = _accumulate(own, candidate, dense, support, 0)
        size = _accumulate(received, candidate, dense, support, size)
        for i in support[:size]:
            for first in range(0, n_questions * n_answers, n_answers):
                rise = inverse_mass[i, first] * dense[i] * scale[i]
                top = expected_top = 0.0
                for j in range(first, first + n_answers):
                    top = max(top, shares[i, j])
                for j in range(first, first + n_answers):
                    expected_top += odds[candidate, j] * max(top, shares[i, j] + rise)
                gains[candidate] += expected_top / (1 + rise) - top
            dense[i] = 0
    return gains
