"""Find small groups of points that lie far closer to one another than to any other point."""

import numpy as np

from emsl_dist.kernels.nearest import squared_distance
from emsl_dist.kernels.simd import kernel

# Squared distances are counted in octaves, which are the exponents of their float32 values.
_OCTAVES = 256
_LEAST_GAP = 3
# Among points spread over d dimensions, m − 1 lie g octaves inside the next with a chance of
# 2^(−g (m − 1) d / 2). A group must be too tight to arise by chance in a million points.
_LEAST_SURPRISE = 40
_ASSUMED_DIMENSIONS = 3


@kernel
def lead_groups(
    points: np.ndarray, counts: np.ndarray, first_open: int, widest: float, horizon: float
) -> np.ndarray:
    """For each point from `first_open` on, the first point of its group, or else itself.

    A point stands for `counts` of them. No group is wider than `widest`, and the nearest point
    that is not given lies at `horizon`. Both are squared distances.
    """
    leaders = np.arange(len(points))
    distances = np.empty(len(points) + 2, np.float32)
    distances[-2], distances[-1] = widest, horizon
    bits = distances.view(np.int32)
    dimensions = min(points.shape[1], _ASSUMED_DIMENSIONS)
    histogram = np.empty(_OCTAVES, np.int64)
    for i in range(first_open, len(points)):
        if leaders[i] != i:
            continue
        n_close = 0
        for j in range(len(points)):
            distances[j] = squared_distance(points[i], points[j])
            n_close += counts[j] * (distances[j] < widest)
        if n_close < 3:
            continue
        histogram[:] = 0
        for j in range(len(points)):
            histogram[bits[j] >> 23] += counts[j]
        edge = _first_gap(histogram, bits[-2] >> 23, bits[-1] >> 23, dimensions)
        first = -1
        for j in range(len(points)):
            if bits[j] >> 23 <= edge:
                first = j if first < 0 else first
                if j >= first_open and leaders[j] == j:
                    leaders[j] = first
    return leaders


@kernel
def _first_gap(histogram: np.ndarray, widest: int, horizon: int, dimensions: int) -> int:
    """The last octave of the smallest group, or -1 if there is none."""
    inside, last = 0, -1
    for octave in range(_OCTAVES):
        if histogram[octave] == 0 and (octave < horizon or inside < histogram.sum()):
            continue
        gap = octave - last - 1
        if inside >= 3 and gap >= _LEAST_GAP and gap * (inside - 1) * dimensions >= _LEAST_SURPRISE:
            return last
        if octave > widest or histogram[octave] == 0:
            break
        inside, last = inside + histogram[octave], octave
    return -1
