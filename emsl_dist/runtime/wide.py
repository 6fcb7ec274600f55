"""A second graph on the same blocks: each row's longer, directed list of neighbours."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from emsl_dist.kernels.simd import aligned_zeros, lanes_of
from emsl_dist.kernels.wide import Lists, add_squared_distances, hop
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

_LANES = 16  # columns go through a cache line at a time, so memory does not follow their number
_NAMES = tuple(f"wide.{name}" for name in Lists._fields)

Values = Callable[[Block], np.ndarray]  # a row for each of the block's nodes


class WideGraph:
    """The transition matrix P, whose rows sum to 1. A store with no longer lists gives D⁻¹W.

    The lists reach beyond the halos. So each member keeps a table of its own rows, followed by
    those that it needs from its peers, and the kernels read neighbours straight from there.
    """

    def __init__(self, team: Team) -> None:
        self.team = team
        starts = np.cumsum([0] + [block.n_rows for block in team.blocks]).tolist()
        self._own = {b.index: slice(*starts[at : at + 2]) for at, b in enumerate(team.blocks)}
        holder = np.full(team.n_rows, team.rank, np.int32)
        team.each(partial(self._read_lists, holder))

        wanted = {peer: np.flatnonzero(holder == peer) for peer in team.peers}
        rows = np.concatenate([*(block.rows for block in team.blocks), *wanted.values()])
        slot_of = np.empty(team.n_rows, np.uint32)
        slot_of[rows] = np.arange(len(rows))
        team.each(lambda block: block.put("wide.slots", slot_of[block["wide.slots"]]))
        self._imports = {peer: slot_of[some] for peer, some in wanted.items()}
        self._exports = {peer: slot_of[some] for peer, some in team.trade(wanted).items()}
        self._tables = [aligned_zeros((len(rows), _LANES)) for _ in range(2)]
        self._lanes = lanes_of(self._tables[0])
        team.each(_normalise)

    def reweigh(self, features: Values, n_features: int) -> None:
        """Weigh the lists anew, by exp(−5 clip(d² / (r_i r_j), 0.5, 1.5)) as the graph's edges
        are, where d is the distance between `features` and r reaches the farthest of a list."""
        table = self._tables[0]

        def measure(block: Block) -> None:
            add_squared_distances(self._lanes, _lists(block), table, self._own[block.index].start)

        def radii(block: Block) -> np.ndarray:
            return np.sqrt(_by_node(np.maximum, block))[:, None]

        def weigh(block: Block) -> None:
            indptr, slots, weights = _lists(block)
            reach = np.repeat(table[self._own[block.index], 0], np.diff(indptr)) * table[slots, 0]
            weights[:] = np.exp(-5 * np.clip(weights / np.maximum(reach, 1e-30), 0.5, 1.5))
            _normalise(block)

        self.team.each(lambda block: block["wide.weights"].fill(0))
        for columns in _slices(n_features):
            self._fill(features, columns)
            self.team.each(measure)
        self._fill(radii, slice(1))
        self.team.each(weigh)

    def spread(self, name: str, alpha: float, n_hops: int) -> None:
        """Replace the blocks' table Y, under `name`, by Σ (αP)^t Y for t up to `n_hops`."""
        tables = self._tables

        def keep_seeds(block: Block) -> None:
            block.put("wide.seeds", tables[0][self._own[block.index]])

        def advance(block: Block) -> None:
            result = tables[1][self._own[block.index]]
            hop(self._lanes, _lists(block), alpha, tables[0], block["wide.seeds"], result)

        def finish(columns: slice, block: Block) -> None:
            target = block[name][:, columns]
            target[:] = tables[0][self._own[block.index], : target.shape[1]]
            block.drop("wide.seeds")

        for columns in _slices(self.team.blocks[0][name].shape[1]):
            self._fill(lambda block: block[name], columns)
            self.team.each(keep_seeds)
            for done in range(n_hops):
                if done:
                    self._exchange()
                self.team.each(advance)
                tables.reverse()
            self.team.each(partial(finish, columns))

    def release(self) -> None:
        self._tables = []
        self.team.each(lambda block: block.drop(*_NAMES))

    def _read_lists(self, holder: np.ndarray, block: Block) -> None:
        """Leave the user's rows where the slots will be, and note which member holds each."""
        if block.store.has("candidate_rows"):
            candidates = block.store.read_candidates(block.index)
            listed = candidates.rows >= 0
            indptr = np.concatenate([[0], np.cumsum(listed.sum(axis=1))])
            rows, weights = candidates.rows[listed], np.ones(indptr[-1], np.float32)
            if self.team.peers:
                holder[rows] = self.team.owners[candidates.blocks[listed]]
        else:
            own, indptr, heads, weights, halo_rows, halo_blocks = block.adjacency
            rows = np.concatenate([own, halo_rows])[heads]
            holder[halo_rows] = self.team.owners[halo_blocks]
        for name, values in zip(_NAMES, (indptr.astype(np.uint32), rows, weights), strict=True):
            block.put(name, values)

    def _fill(self, values: Values, columns: slice) -> None:
        def write(block: Block) -> None:
            some, target = values(block)[:, columns], self._tables[0][self._own[block.index]]
            target[:, : some.shape[1]] = some
            target[:, some.shape[1] :] = 0

        self.team.each(write)
        self._exchange()

    def _exchange(self) -> None:
        table = self._tables[0]
        sent = {peer: table.take(slots, axis=0) for peer, slots in self._exports.items()}
        for peer, rows in self.team.trade(sent).items():
            table[self._imports[peer]] = rows


def _lists(block: Block) -> Lists:
    return Lists(*(block[name] for name in _NAMES))


def _slices(n_columns: int) -> Iterator[slice]:
    return (slice(first, first + _LANES) for first in range(0, n_columns, _LANES))


def _by_node(operation: np.ufunc, block: Block) -> np.ndarray:
    """Reduce each node's weights. An empty list gives 0."""
    indptr, _, weights = _lists(block)
    result, listed = np.zeros(block.n_rows, np.float32), indptr[1:] > indptr[:-1]
    result[listed] = operation.reduceat(weights, indptr[:-1][listed])
    return result


def _normalise(block: Block) -> None:
    indptr, _, weights = _lists(block)
    weights /= np.repeat(np.maximum(_by_node(np.add, block), 1e-30), np.diff(indptr))
