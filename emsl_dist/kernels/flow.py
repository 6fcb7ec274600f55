"""The passes that the outer flow makes between two inner solves."""

import numpy as np

from emsl_dist.kernels.simd import exceeds, kernel, load, reaches, store, zeros

_RUN = 256  # rows, so that float32 sums stay short


@kernel
def staircase(lanes: np.ndarray, x: np.ndarray, stairs: np.ndarray, q: np.ndarray) -> None:
    """q = floor + slope x + rise_at [x ≥ level] + rise_above [x > level], the rows of `stairs`."""
    floor, slope, level = load(stairs, 0, lanes), load(stairs, 1, lanes), load(stairs, 2, lanes)
    rise_at, rise_above = load(stairs, 3, lanes), load(stairs, 4, lanes)
    for i in range(len(x)):
        here = load(x, i, lanes)
        rise = rise_at * reaches(here, level) + rise_above * exceeds(here, level)
        store(q, i, floor + slope * here + rise)


@kernel
def products(lanes: np.ndarray, q: np.ndarray, u: np.ndarray, degree: np.ndarray) -> np.ndarray:
    """⟨q, u⟩ and ⟨q, d⟩, for each column."""
    totals, partial = np.zeros((2, q.shape[1])), np.zeros((2, q.shape[1]), np.float32)
    for start in range(0, len(q), _RUN):
        with_u, with_degree = zeros(lanes), zeros(lanes)
        for i in range(start, min(start + _RUN, len(q))):
            here = load(q, i, lanes)
            with_u += here * load(u, i, lanes)
            with_degree += here * degree[i]
        store(partial, 0, with_u)
        store(partial, 1, with_degree)
        for column in range(q.shape[1]):
            totals[0, column] += partial[0, column]
            totals[1, column] += partial[1, column]
    return totals


@kernel
def ascend(
    lanes: np.ndarray, u: np.ndarray, degree: np.ndarray, pace: np.ndarray, q: np.ndarray
) -> None:
    """q ← u + speed (q − shift d). Speed and shift are the rows of `pace`."""
    speed, shift = load(pace, 0, lanes), load(pace, 1, lanes)
    for i in range(len(u)):
        store(q, i, load(u, i, lanes) + speed * (load(q, i, lanes) - shift * degree[i]))


@kernel
def scale_rows(lanes: np.ndarray, x: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        store(out, i, load(x, i, lanes) * factors[i])


@kernel
def relabel(u: np.ndarray, n_columns: int, labels: np.ndarray) -> int:
    """Each row takes its largest column or, if it has one, its sign. Counts those that changed."""
    n_changed = 0
    for i in range(len(labels)):
        best, largest = 0, u[i, 0]
        for column in range(1, n_columns):
            best = column if u[i, column] > largest else best
            largest = max(largest, u[i, column])
        if n_columns == 1 and largest > 0:
            best = 1
        n_changed += best != labels[i]
        labels[i] = best
    return n_changed
