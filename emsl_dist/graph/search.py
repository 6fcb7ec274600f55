"""Nearest neighbours within arrays that fit in memory."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from emsl_dist.kernels.nearest import group_rows, merge_lists
from emsl_dist.kernels.probing import PIECE, lane_count, room_for, search_cells
from emsl_dist.kernels.simd import aligned_zeros, lanes_of


class Neighbours(NamedTuple):
    """For each query, sorted squared distances and keys. A gap has distance ∞ and key -1."""

    distances: np.ndarray
    keys: np.ndarray

    @classmethod
    def none(cls, n_queries: int, k: int) -> Self:
        return cls(np.full((n_queries, k), np.inf, np.float32), np.full((n_queries, k), -1))

    @classmethod
    def joined(cls, parts: Iterable["Neighbours"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def merge(self, owners: np.ndarray, distances: np.ndarray, keys: np.ndarray) -> None:
        merge_lists(owners, np.ascontiguousarray(distances), np.ascontiguousarray(keys), *self)


class ByCell(NamedTuple):
    """Positions in a table. Those of cell c are `positions[starts[c] : starts[c + 1]]`."""

    positions: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, n_cells: int) -> Self:
        """`cells` holds one cell, or several, for each position. -1 is none."""
        table = cells if cells.ndim == 2 else cells[:, None]
        return cls(*group_rows(np.ascontiguousarray(table, np.int32), n_cells))

    @classmethod
    def in_runs(cls, sizes: np.ndarray | list[int]) -> Self:
        """For a table that is sorted by cell."""
        starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
        return cls(np.arange(starts[-1], dtype=np.int32), starts)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)


class Search:
    """The k nearest of the points that have been offered to each query, except its own key.

    Each pair may be offered once. With `limits`, only points nearer than these are kept.
    """

    def __init__(
        self,
        queries: np.ndarray,
        k: int,
        own_keys: np.ndarray | None = None,
        limits: np.ndarray | None = None,
    ) -> None:
        self.k = k
        self._queries = _plain(queries, np.float32)
        self._own_keys = (
            np.full(len(queries), -1) if own_keys is None else _plain(own_keys, np.int64)
        )
        self._limits = np.full(len(queries), np.inf if limits is None else limits, np.float32)
        shape = len(queries), -(-k // PIECE) * PIECE
        self._lists = Neighbours(aligned_zeros(shape), aligned_zeros(shape, np.int64))
        self._lists.distances[:], self._lists.keys[:] = self._limits[:, None], -1
        self._room = tuple(map(aligned_zeros, room_for(queries.shape[1], lane_count())))

    def offer(self, points: np.ndarray, keys: np.ndarray) -> None:
        """Offer every point to every query."""
        everyone = ByCell.in_runs([len(self._queries)])
        self.offer_by_cell(points, keys, ByCell.in_runs([len(points)]), everyone)

    def offer_by_cell(
        self,
        points: np.ndarray,
        keys: np.ndarray,
        members: ByCell,
        askers: ByCell,
        cells: np.ndarray | None = None,
    ) -> None:
        """Offer each cell's members to its askers. `members` may be of only some `cells`."""
        cells = np.arange(len(members.starts) - 1) if cells is None else cells
        bounds = members.starts[:-1], members.starts[1:], *askers.starts[[cells, cells + 1]]
        search_cells(
            lanes_of(self._room[0]),
            np.column_stack(bounds),
            (_plain(points, np.float32), _plain(keys, np.int64), members.positions),
            (self._queries, self._own_keys, askers.positions),
            (*self._lists, self._limits),
            self.k,
            self._room,
        )

    def found(self) -> Neighbours:
        distances, keys = (values[:, : self.k].copy() for values in self._lists)
        distances[keys < 0] = np.inf
        return Neighbours(distances, keys)


def nearest(queries: np.ndarray, points: np.ndarray, k: int) -> Neighbours:
    """Each query's k nearest points, with their positions as keys."""
    search = Search(queries, k)
    search.offer(points, np.arange(len(points)))
    return search.found()


def _plain(values: np.ndarray, dtype: type) -> np.ndarray:
    """numba would compile again for a read-only or strided array."""
    return np.require(values, dtype, ["C", "W", "E"])
