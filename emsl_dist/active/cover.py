"""Choose rows that represent the whole data or, with weights, its doubtful parts.

They are the rows nearest the centres of k-means, in which each labelled row is a centre that stays
where it is. The k-means sees a sample of the rows, whose size does not depend on the graph's.
"""

import numpy as np
import scipy.sparse as sp

from emsl_dist.active.neighbours import coordinates
from emsl_dist.runtime.backend import neighbour_mean
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import take_rows

_TRIES_PER_CENTRE = 8
_LLOYD_ROUNDS = 15
_DISTANCES_AT_ONCE = 2**22
_NOISE_COLUMNS = 48
_MOST_SMOOTHING_STEPS = 200


def sample_size(n_centres: int) -> int:
    """Return how many rows k-means needs to place each centre and to have a row near it."""
    return max(int(np.clip(100 * n_centres, 15_000, 50_000)), 2 * n_centres)


def cover(
    team: Team, sample: np.ndarray, weights: np.ndarray, fixed: np.ndarray, n: int, seed: int
) -> np.ndarray:
    """Return n rows of `sample` for the regions far from `fixed`, heaviest cluster first."""
    rows = np.concatenate([sample, fixed])
    if team.store.has("features"):
        points = coordinates(team, rows)
    else:
        points = _smoothed_noise(team, rows, n + len(fixed), seed)
    picks = None
    if team.rank == 0:  # BLAS may round otherwise on another worker, and all must agree
        picks = _central_points(points[: len(sample)], weights, points[len(sample) :], n, seed)
    return sample[team.share(picks)[0]]


def _central_points(
    points: np.ndarray, weights: np.ndarray, fixed: np.ndarray, n: int, seed: int
) -> np.ndarray:
    middle = np.median(points, axis=0)
    points, fixed = points - middle, fixed - middle
    # No point costs more than this, so that a wild outlier cannot claim a centre.
    cost = np.full(len(points), 4 * np.quantile(_squares(points), 0.95) + 1e-20, np.float32)
    if len(fixed):
        cost = np.minimum(cost, _nearest(points, fixed)[1])

    centres = points[_first_centres(points, weights, cost, n, np.random.default_rng(seed))]
    for _ in range(_LLOYD_ROUNDS):
        homes, distances = _nearest(points, centres)
        won = np.flatnonzero(distances < cost)
        members = sp.csr_array((weights[won], (homes[won], won)), (n, len(points)))
        sizes = members.sum(axis=1)
        centres[sizes > 0] = (members @ points)[sizes > 0] / sizes[sizes > 0, None]

    squares, picks = _squares(points), []
    for centre in centres[np.argsort(-sizes, kind="stable")]:
        best = np.argmin(squares - 2 * (points @ centre))
        picks.append(best)
        squares[best] = np.inf
    return np.array(picks)


def _first_centres(
    points: np.ndarray, weights: np.ndarray, cost: np.ndarray, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the positions of n starting centres, by greedy k-means++."""
    squares, chosen = _squares(points), np.empty(n, int)
    for centre in range(n):
        totals = np.cumsum(weights * cost, dtype=np.float64)
        tries = np.searchsorted(totals, rng.random(_TRIES_PER_CENTRE) * totals[-1])
        distances = squares[tries, None] - 2 * points[tries] @ points.T + squares
        costs = np.clip(distances, 0, cost)
        best = (costs @ weights).argmin()
        chosen[centre], cost = tries[best], costs[best]
    return chosen


def _nearest(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest centre, and the squared distance to it."""
    step, lengths = max(_DISTANCES_AT_ONCE // len(centres), 1), _squares(centres)
    homes = np.concatenate(
        [
            (lengths - 2 * points[start : start + step] @ centres.T).argmin(axis=1)
            for start in range(0, len(points), step)
        ]
    )
    return homes, _squares(points - centres[homes])


def _squares(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _smoothed_noise(team: Team, rows: np.ndarray, n_centres: int, seed: int) -> np.ndarray:
    """Return coordinates for rows with no features: random signs, smoothed by a lazy walk.

    They are a random projection of the walk's distributions. Their mean square is one over the
    number of rows that a walk has spread to, so it tells when a walk fills half a centre's share.
    """

    def step(block: Block) -> np.ndarray:
        return 0.25 * noise[block] + neighbour_mean(block, noise, 0.75)

    def mean_square(block: Block) -> float:
        return float(_squares(noise[block]).sum(dtype=np.float64)) / _NOISE_COLUMNS

    noise = team.shared(_NOISE_COLUMNS, lambda block: _signs(block.rows, seed))
    for _ in range(_MOST_SMOOTHING_STEPS):
        noise = team.shared(_NOISE_COLUMNS, step)
        if team.sum(mean_square) <= 2 * max(n_centres, 8):
            break
    points = take_rows(team, noise, rows)
    return points / (np.sqrt(_squares(points))[:, None] + np.float32(1e-30))


def _signs(rows: np.ndarray, seed: int) -> np.ndarray:
    """Return random ±1 that depend on each row's number and not on its block (SplitMix64)."""
    x = (rows.astype(np.uint64) + np.uint64(seed + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    bits = np.unpackbits(x.view(np.uint8).reshape(-1, 8), axis=1, count=_NOISE_COLUMNS)
    return 2 * bits.astype(np.float32) - 1
