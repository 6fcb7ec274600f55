"""softmax(q kᵀ) v in float32, for heads of 64 values and a few hundred tokens, on AVX-512.

One head's keys and values then stay in the cache, and need none of the blocking that torch does.
"""

from typing import Any

import numpy as np

from emsl_dist.kernels.rounding import LANES, PIECE, lane_max
from emsl_dist.kernels.simd import kernel, lane_sum, lanes_of, load, maximum, store, zeros

HEAD = 64
_QUERIES, _KEYS = 6, 32  # in a tile
_HEAD_LANES, _KEY_LANES = (lanes_of(np.empty((0, width))) for width in (HEAD, _KEYS))


def attend(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float) -> np.ndarray:
    """All three, and the result, are float32 of shape (samples, tokens, heads, 64)."""
    if not q.shape == k.shape == v.shape == (*q.shape[:3], HEAD):  # The kernel checks no bounds.
        raise ValueError(f"q, k and v need one shape that ends in {HEAD}; q has {q.shape}.")
    result = np.empty(q.shape, np.float32)
    _attend(*map(np.ascontiguousarray, (q, k, v)), np.float32(scale), result)
    return result


@kernel
def _attend(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, result: np.ndarray) -> None:
    n_samples, n_tokens, n_heads, _ = q.shape
    n_tiles = -(-n_tokens // _KEYS)
    keys, values = _aligned(n_tiles * HEAD, _KEYS), _aligned(n_tokens, HEAD)
    queries, scores = _aligned(_QUERIES, HEAD), _aligned(_QUERIES, n_tiles * _KEYS)
    tiles, shares = scores.reshape(-1, _KEYS), np.empty(_QUERIES, np.float32)
    for sample, head in np.ndindex(n_samples, n_heads):
        for token in range(n_tokens):
            store(values, token, load(v[sample, token], head, _HEAD_LANES))
            for column in range(HEAD):
                keys[token // _KEYS * HEAD + column, token % _KEYS] = k[sample, token, head, column]
        for first in range(0, n_tokens, _QUERIES):
            count = min(_QUERIES, n_tokens - first)
            for row in range(count):
                store(queries, row, load(q[sample, first + row], head, _HEAD_LANES) * scale)
            for tile in range(n_tiles):
                sums = _six_rows(queries, keys, tile * HEAD, HEAD, _KEY_LANES)
                for row in range(_QUERIES):
                    store(tiles, row * n_tiles + tile, sums[row])
            scores[:, n_tokens:] = -np.inf
            for row in range(count):
                shares[row] = 1 / _exponentiate(scores[row].reshape(-1, PIECE))
            means = _six_rows(scores, values, 0, n_tokens, _HEAD_LANES)
            for row in range(count):
                store(result[sample, first + row], head, means[row] * shares[row])


@kernel
def _aligned(n_rows: int, width: int) -> np.ndarray:
    raw = np.zeros(n_rows * width + PIECE, np.float32)
    start = -np.int64(raw.ctypes.data // 4) % PIECE
    return raw[start : start + n_rows * width].reshape(n_rows, width)


@kernel
def _six_rows(left: np.ndarray, right: np.ndarray, first: int, count: int, lanes: Any) -> Any:
    """The rows of left[:6, :count] @ right[first : first + count], in registers."""
    a = b = c = d = e = f = zeros(lanes)
    for i in range(np.uintp(count)):
        row = load(right, first + np.intp(i), lanes)
        a, b, c = a + row * left[0, i], b + row * left[1, i], c + row * left[2, i]
        d, e, f = d + row * left[3, i], e + row * left[4, i], f + row * left[5, i]
    return a, b, c, d, e, f


@kernel
def _exponentiate(pieces: np.ndarray) -> float:
    """Replace each x by exp(x − the greatest), as the 32nd power of a short series, and add up."""
    greatest, total = load(pieces, 0, LANES), zeros(LANES)
    for piece in range(len(pieces)):
        greatest = maximum(greatest, load(pieces, piece, LANES))
    peak = lane_max(greatest)
    for piece in range(len(pieces)):
        x = maximum(load(pieces, piece, LANES) - peak, -30) * (1 / 32)
        power = (((x * (1 / 24) + 1 / 6) * x + 0.5) * x + 1) * x + 1
        for _ in range(5):
            power = power * power
        store(pieces, piece, power)
        total += power
    return lane_sum(total)
