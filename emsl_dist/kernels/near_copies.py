"""Find small groups of points that lie far closer to one another than to any other point."""

import numpy as np

from emsl_dist.kernels.compiling import inner
from emsl_dist.kernels.nearest import squared_distance
from emsl_dist.kernels.simd import kernel

# Squared distances are counted in bins, four to an octave, by the leading bits of their values.
_SHIFT, _OCTAVE = 21, 4
_N_BINS, _WIDEST_BIN = 32 * _OCTAVE, 20 * _OCTAVE
_LEAST_GAP, _LEAST_LOOSE_GAP = 3, 1  # octaves
_LOOSE_SLACK = 3  # octaves beyond the widest
# Among points spread over d dimensions, m − 1 lie g octaves inside the next with a chance of
# 2^(−g (m − 1) d / 2). A group must be too tight to arise by chance in a million points.
_LEAST_SURPRISE = 40
_ASSUMED_DIMENSIONS = 3
_LEAST_GROUP, _LEAST_HEAD = 3, 16


@kernel
def lead_groups(
    points: np.ndarray,
    counts: np.ndarray,
    first_open: int,
    widest: float,
    horizon: float,
    most_loose: int,
) -> np.ndarray:
    """For each point from `first_open` on, the first point of its group, or else itself.

    A point stands for `counts` of them. No group is wider than `widest`, and the nearest point
    that is not given lies at `horizon`. Both are squared distances. A group of up to `most_loose`
    may be wider, and stand less far apart.
    """
    leaders = np.arange(len(points))
    distances = np.empty(len(points) + 2, np.float32)
    distances[-2], distances[-1] = widest, horizon
    bits, bins = distances.view(np.int32), np.empty(len(distances), np.int64)
    lowest = (bits[-2] >> _SHIFT) - _WIDEST_BIN
    dimensions = min(points.shape[1], _ASSUMED_DIMENSIONS)
    histogram = np.empty(_N_BINS, np.int64)
    # This lies beyond the last bin of any group, even if `widest` is 0.
    farthest = np.float32(max(widest, 1e-37) * 2 ** (_LOOSE_SLACK + 0.5))
    for i in range(first_open, len(points)):
        if leaders[i] != i or not _has_company(points, counts, i, farthest):
            continue
        _measure(points, i, distances)
        for j in range(len(bins)):
            bins[j] = min(max((bits[j] >> _SHIFT) - lowest, 0), _N_BINS - 1)
        histogram[:] = 0
        for j in range(len(points)):
            histogram[bins[j]] += counts[j]
        edge, first = _first_gap(histogram, bins[-1], dimensions, most_loose), -1
        for j in range(len(points) if edge >= 0 else 0):
            if bins[j] <= edge:
                first = j if first < 0 else first
                if j >= first_open and leaders[j] == j:
                    leaders[j] = first
    return leaders


@inner
def _measure(points: np.ndarray, i: int, distances: np.ndarray) -> None:
    for j in range(len(points)):
        distances[j] = squared_distance(points[i], points[j])


@inner
def _has_company(points: np.ndarray, counts: np.ndarray, i: int, farthest: float) -> bool:
    """Whether enough points for a group lie near point i. A few columns rule out most."""
    head, inside = points[i, : max(points.shape[1] // 8, _LEAST_HEAD)], 0
    for j in range(len(points)):
        is_possible = squared_distance(head, points[j]) <= farthest
        if is_possible and squared_distance(points[i], points[j]) <= farthest:
            inside += counts[j]
            if inside >= _LEAST_GROUP:
                return True
    return False


@kernel
def _first_gap(histogram: np.ndarray, horizon: int, dimensions: int, most_loose: int) -> int:
    """The last bin of the smallest group, or -1 if there is none."""
    inside, last, total = 0, -1, histogram.sum()
    for place in range(_N_BINS):
        if histogram[place] == 0 and (inside < total or place < horizon):
            continue
        gap = (place - last - 1) / _OCTAVE
        if inside <= most_loose:
            is_apart = gap >= _LEAST_LOOSE_GAP
        else:
            is_apart = gap >= _LEAST_GAP and last <= _WIDEST_BIN
        if (
            is_apart
            and inside >= _LEAST_GROUP
            and gap * (inside - 1) * dimensions >= _LEAST_SURPRISE
        ):
            return last
        if inside == total or place > _WIDEST_BIN + _LOOSE_SLACK * _OCTAVE:
            break
        inside, last = inside + histogram[place], place
    return -1


@kernel
def digest_rows(rows: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Return the sum of each row's scrambled values, as `graph.copies` defines it for any row."""
    digests, words = np.empty(len(rows), np.uint64), rows.view(np.uint64)
    for i in range(len(rows)):
        total = np.uint64(0)
        for j in range(len(salts)):
            bits = words[i, j] if words[i, j] << np.uint64(1) else np.uint64(0)  # -0 is 0
            bits = (bits ^ bits >> np.uint64(32)) * salts[j]
            total += bits ^ bits >> np.uint64(29)
        digests[i] = total
    return digests
