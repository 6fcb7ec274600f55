"""Nearest neighbours within arrays that fit in memory."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from emsl_dist.kernels.bounds import Room, Rounded, round_all, tilings
from emsl_dist.kernels.nearest import group_rows, merge_lists, positions_in
from emsl_dist.kernels.probing import PIECE, Asking, Hits, Offered, search_cells, unpack_lists
from emsl_dist.kernels.simd import count_token

_JUDGED_QUERIES = 256
_MOST_SPREAD = 2  # from a query to the mean of all, over that to the end of its list; both squared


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

    The upper half of a key must tell its point from all others, and breaks ties. Each pair may be
    offered once. With `limits`, only points nearer than these are kept.
    """

    def __init__(
        self,
        queries: np.ndarray,
        k: int,
        own_keys: np.ndarray | None = None,
        limits: np.ndarray | None = None,
    ) -> None:
        self.k = k
        own_ids = np.full(len(queries), -1 if own_keys is None else own_keys >> 32, np.int32)
        limits = np.full(len(queries), np.inf if limits is None else limits, np.float32)
        width = -(-k // PIECE) * PIECE
        room = np.empty(len(queries) * width + PIECE, np.int64)  # a piece is one cache line
        lists = room[-room.ctypes.data // 8 % PIECE :][: len(queries) * width].reshape(-1, width)
        lists[:] = limits.view(np.int32)[:, None].astype(np.int64) << 32
        self._asking = Asking(_plain(queries, np.float32), own_ids, lists, limits)
        self._tiling = tilings()[0]
        self._room = Room.of(queries.shape[1], self._tiling)
        self._hits = Hits.of(self._room)
        self._ready = Rounded.of(0, self._room)
        self._met_keys = [np.array([-1])]

    def prepare_for_many_cells(self) -> None:
        """Round the queries once for all cells, if the lists so far show that this will pay.

        In many dimensions a row lies hardly farther from the mean of all than from its neighbours.
        Bounds about that mean are then nearly as tight as those about each cell. Either way the
        result is exact.
        """
        queries, limits = self._asking.queries, self._asking.limits
        some = slice(None, None, len(queries) // _JUDGED_QUERIES + 1)
        if not len(queries):
            return
        origin = queries[some].mean(axis=0)
        spreads = np.square(queries[some] - origin).sum(axis=1)
        if np.mean((spreads < _MOST_SPREAD * limits[some]) & (limits[some] < np.inf)) > 0.8:
            self._room.origin.ravel()[: len(origin)] = origin
            self._ready = Rounded.of(len(queries), self._room)
            round_all(queries, np.arange(len(queries), dtype=np.int32), self._room, self._ready)

    def offer(self, points: np.ndarray, keys: np.ndarray) -> None:
        """Offer every point to every query."""
        everyone = ByCell.in_runs([len(self._asking.queries)])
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
        ids, is_met = (keys >> 32).astype(np.int32), np.zeros(len(keys), bool)
        search_cells(
            count_token(self._tiling.width),
            count_token(self._tiling.batch),
            np.column_stack(bounds),
            Offered(_plain(points, np.float32), ids, members.positions, is_met),
            askers.positions,
            self._asking,
            self.k,
            self._room,
            self._hits,
            self._ready,
        )
        self._met_keys.append(keys[is_met])

    def found_ids(self) -> Neighbours:
        """`found`, with only the upper half of each key."""
        return Neighbours(*unpack_lists(self._asking.lists, self.k))

    def answered(self) -> np.ndarray:
        """Return the queries whose lists are not empty."""
        return np.flatnonzero(self._asking.lists[:, 0].astype(np.int32))

    def found(self, queries: np.ndarray | slice = slice(None)) -> Neighbours:
        """Return the lists of all queries, or of some."""
        distances, ids = unpack_lists(self._asking.lists[queries], self.k)
        keys = np.concatenate(self._met_keys)
        return Neighbours(distances, keys[positions_in(keys >> 32, ids.ravel())].reshape(ids.shape))


def position_keys(n_points: int) -> np.ndarray:
    """Keys that `Search.found_ids` turns into the points' positions."""
    return np.arange(n_points, dtype=np.int64) << 32


def nearest(queries: np.ndarray, points: np.ndarray, k: int) -> Neighbours:
    """Each query's k nearest points, with their positions as keys."""
    search = Search(queries, k)
    search.offer(points, position_keys(len(points)))
    return search.found_ids()


def _plain(values: np.ndarray, dtype: type) -> np.ndarray:
    """numba would compile again for a read-only or strided array."""
    return np.require(values, dtype, ["C", "W", "E"])
