"""Reductions along short rows, which numpy takes several times as long for."""

import numpy as np

from emsl_dist.kernels.simd import kernel


@kernel
def subtract_maxima(table: np.ndarray) -> None:
    """Values end no lower than −60, because subnormal exponentials would slow all later work."""
    for i in range(len(table)):
        largest = table[i, 0]
        for j in range(table.shape[1]):
            largest = max(largest, table[i, j])
        for j in range(table.shape[1]):
            table[i, j] = max(table[i, j] - largest, np.float32(-60))


@kernel
def divide_by_sums(table: np.ndarray) -> None:
    for i in range(len(table)):
        total = np.float32(0)
        for j in range(table.shape[1]):
            total += table[i, j]
        for j in range(table.shape[1]):
            table[i, j] = table[i, j] / total if total > 0 else 1 / table.shape[1]
