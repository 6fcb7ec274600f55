"""Nearest neighbours within arrays that fit in memory."""

import logging
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import locket
import numpy as np

from emsl_dist.kernels.nearest import (
    STRIDE,
    improve_lists,
    keep_smallest,
    merge_lists,
    squared_distances,
)
from emsl_dist.kernels.simd import lanes_of

# Matrix products beat NN-descent up to about this many points, without its long start.
EXACT_LIMIT = 30_000
_TILE_ROWS, _TILE_COLUMNS = 192, 1024
_FAR = 1e38  # the score of padding
_SPARE = 3  # further candidates, so that rounding and ties do not decide the last place
_ROUNDING = 1e-5  # more than a product's error, as a share of its two squared lengths
_descent_lock = threading.Lock()
logger = logging.getLogger("emsl_dist")


class Neighbours(NamedTuple):
    """For each query, sorted squared distances and keys. A gap has distance ∞ and key -1."""

    distances: np.ndarray
    keys: np.ndarray

    @classmethod
    def none(cls, n_queries: int, k: int) -> "Neighbours":
        return cls(np.full((n_queries, k), np.inf, np.float32), np.full((n_queries, k), -1))

    def merge(self, owners: np.ndarray, distances: np.ndarray, keys: np.ndarray) -> None:
        merge_lists(owners, np.ascontiguousarray(distances), np.ascontiguousarray(keys), *self)

    def consider(
        self,
        owners: np.ndarray,
        queries: np.ndarray,
        points: np.ndarray,
        point_keys: np.ndarray,
        query_keys: np.ndarray | None = None,
        descent_seed: int | None = None,
    ) -> None:
        """Search `points` for the lists of `owners`. A point with a query's own key is skipped.

        With a `descent_seed` the search is NN-descent, for which the queries must be the points.
        """
        k = self.keys.shape[1]
        if query_keys is None:
            query_keys = np.full(len(queries), -1)
        if descent_seed is not None and len(points) > 4 * k:
            found = _descend(points, k + 1 + _SPARE, descent_seed)
            found[point_keys[found] == query_keys[:, None]] = -1
            self.merge(owners, squared_distances(queries, points, found), point_keys[found])
        elif len(points):
            askers = [np.ascontiguousarray(a) for a in (queries, query_keys, owners)]
            offered = [np.ascontiguousarray(a) for a in (points, point_keys)]
            lanes = lanes_of(np.empty((0, STRIDE)))
            for rows, columns, tile in _tiles(*_lower_bounds(queries, points)):
                some = [a[rows] for a in askers] + [a[columns] for a in offered]
                improve_lists(lanes, tile, *some, *self)


def _lower_bounds(queries: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two tables whose product is ‖q‖² + ‖p‖² − 2 q·p, less what rounding could add to it."""
    centre = points.mean(axis=0)
    left = np.ones((len(queries), queries.shape[1] + 2), np.float32)
    right = np.zeros((-(-len(points) // STRIDE) * STRIDE, left.shape[1]), np.float32)
    for table, values, column in ((left, queries, -1), (right[: len(points)], points, -2)):
        centred = np.subtract(values, centre, out=table[:, :-2])
        table[:, column] = (1 - _ROUNDING) * np.einsum("ij,ij->i", centred, centred)
    right[:, :-2] *= -2
    right[:, -1], right[len(points) :, -2] = 1, _FAR
    return left, right


def _tiles(left: np.ndarray, right: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """`left @ right.T` in pieces that stay in the cache. Each overwrites the last."""
    buffer = np.empty(_TILE_ROWS * _TILE_COLUMNS, np.float32)
    for row in range(0, len(left), _TILE_ROWS):
        for column in range(0, len(right), _TILE_COLUMNS):
            rows, columns = slice(row, row + _TILE_ROWS), slice(column, column + _TILE_COLUMNS)
            a, b = left[rows], right[columns]
            yield (
                rows,
                columns,
                np.matmul(a, b.T, out=buffer[: len(a) * len(b)].reshape(len(a), -1)),
            )


def nearest(queries: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    """The positions of each query's k nearest points, nearest first; -1 where there are fewer."""
    centre = points.mean(axis=0)
    centred = queries - centre
    scores, found = _nearest_by_products(centred, points - centre, k)
    # ‖p‖² − 2 q·p cancels where neighbours are close beside their distance from the centre.
    norms = np.einsum("ij,ij->i", centred, centred)
    if len(doubtful := np.flatnonzero(scores[:, -1] + norms < 1e-3 * norms)):
        precise = points - centre.astype(np.float64)
        lengths = np.einsum("ij,ij->i", precise, precise)
        for rows in np.array_split(doubtful, -(-len(doubtful) // _TILE_ROWS)):
            table = lengths - 2 * (queries[rows] - centre.astype(np.float64)) @ precise.T
            best = np.argpartition(table, k - 1)[:, :k]
            found[rows] = np.take_along_axis(best, np.take_along_axis(table, best, 1).argsort(), 1)
    return found


def _nearest_by_products(
    queries: np.ndarray, points: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    # With a column for ‖p‖², one product gives the distances up to a constant a query.
    left = np.column_stack([queries, np.ones(len(queries), np.float32)])
    right = np.zeros((-(-len(points) // STRIDE) * STRIDE, left.shape[1]), np.float32)
    right[: len(points), :-1] = -2 * points
    right[: len(points), -1] = np.einsum("ij,ij->i", points, points)
    right[len(points) :, -1] = _FAR
    scores = np.full((len(queries), k), np.inf, np.float32)
    found, lanes = np.full((len(queries), k), -1), lanes_of(np.empty((0, STRIDE)))
    for rows, columns, tile in _tiles(left, right):
        keep_smallest(lanes, tile, columns.start, scores[rows], found[rows])
    found[found >= len(points)] = -1
    return scores, found


@cache
def _descent_class() -> Any:
    """Import and compile NN-descent, one process a host at a time: the rest find its cache."""
    logger.info("Loading pynndescent. The first time on a machine, it compiles for minutes.")
    with locket.lock_file(Path(tempfile.gettempdir(), f"emsl-nndescent-{Path.home().name}.lock")):
        from pynndescent import NNDescent

        NNDescent(np.random.default_rng(0).random((200, 4), np.float32), n_neighbors=5, n_jobs=1)
    return NNDescent


def _descend(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    # Its thread pool aborts the process if two threads enter, and a seed holds for one n_jobs.
    with _descent_lock:
        index = _descent_class()(
            np.array(points),
            n_neighbors=max(k, min(30, len(points) - 1)),
            random_state=seed,
            n_jobs=1,
        )
        return index.neighbor_graph[0][:, :k].astype(np.int64)
