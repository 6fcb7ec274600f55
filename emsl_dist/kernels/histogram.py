"""Histograms over the bytes of float32 values, from which exact quantiles follow."""

import numpy as np

from emsl_dist.kernels.simd import kernel

_SIGN = 0x80000000
_ALL = 0xFFFFFFFF


@kernel
def byte_histogram(
    bits: np.ndarray, weights: np.ndarray, prefixes: np.ndarray, shift: int
) -> np.ndarray:
    """For each column, the weight under each value of the key's byte at `shift`.

    `bits` is the uint32 view of the values. A key is an integer that sorts as the value does.
    Only keys whose higher bytes equal the column's prefix count.
    """
    counts = np.zeros((len(prefixes), 256), np.int64)
    for i in range(len(weights)):
        for column in range(len(prefixes)):
            word = np.int64(bits[i, column])
            key = (word ^ (_ALL if word > _SIGN else _SIGN * (word != _SIGN))) >> shift
            if key >> 8 == prefixes[column]:
                counts[column, key & 255] += weights[i]
    return counts


def value_of_key(keys: np.ndarray) -> np.ndarray:
    return (keys ^ np.where(keys >= _SIGN, _SIGN, _ALL)).astype(np.uint32).view(np.float32)
