"""Copies between tables and messages."""

import numpy as np

from emsl_dist.kernels.simd import kernel, load, store


@kernel
def pack(table: np.ndarray, slots: np.ndarray, message: np.ndarray, start: int, stop: int) -> None:
    """Copy the first words of some rows of a table to a range of the message's columns."""
    for i in range(len(slots)):
        source, target = table[slots[i]], message[i, start:stop]
        for word in range(len(target)):
            target[word] = source[word]


@kernel
def convert(lanes: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Copy rows to a table of another type."""
    for i in range(len(source)):
        store(target, i, load(source, i, lanes))
