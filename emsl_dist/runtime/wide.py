"""A second graph on the same blocks: each row's longer, directed list of neighbours."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from emsl_dist.kernels.packing import convert
from emsl_dist.kernels.simd import BFLOAT16, lanes_of
from emsl_dist.kernels.wide import Lists, add_squared_distances, hop
from emsl_dist.runtime.arrays import BlockArray, Field, SharedField
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Foreign, Team, Values

# Columns go through a cache line at a time, so memory does not follow their number. A member with
# few rows takes two lines, and sends half as many messages.
_LANES, _HALF_LANES, _FEW_ROWS = 16, 32, 2**17


class WideGraph:
    """The transition matrix P, whose rows sum to 1. A store with no longer lists gives D⁻¹W."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self._indptr, self._slots, self._weights = BlockArray(), BlockArray(), BlockArray()
        self._halo = team.halo_of(self._read_lists)
        slots_of = self._halo.take_index()

        def join(block: Block) -> None:
            self._slots[block][:] = slots_of(self._slots[block])
            self._normalise(block)

        team.each(join)

    def reweigh(self, features: BlockArray) -> None:
        """Weigh the lists anew, by exp(−5 clip(d² / (r_i r_j), 0.5, 1.5)) as the graph's edges
        are, where d is the distance between `features` and r reaches the farthest of a list."""
        field = SharedField(_LANES, self._halo)

        def measure(block: Block) -> None:
            lists, table = self._lists(block), field.table
            add_squared_distances(lanes_of(table), lists, table, block.slots.start)

        def radii(block: Block) -> np.ndarray:
            return np.sqrt(self._by_node(np.maximum, block))[:, None]

        def weigh(block: Block) -> None:
            indptr, slots, weights = self._lists(block)
            reach = np.repeat(radius[block][:, 0], np.diff(indptr)) * radius.table[:, 0].take(slots)
            weights[:] = np.exp(-5 * np.clip(weights / np.maximum(reach, 1e-30), 0.5, 1.5))
            self._normalise(block)

        self.team.each(lambda block: self._weights[block].fill(0))
        for columns in _slices(features[self.team.blocks[0]].shape[1]):
            self._fill(field, features.__getitem__, columns)
            self.team.each(measure)
        radius = SharedField(1, self._halo)
        self._fill(radius, radii, slice(1))
        self.team.each(weigh)

    def spread(self, table: BlockArray, alpha: float, n_hops: int) -> None:
        """Replace the table Y by Σ (αP)^t Y, for t up to `n_hops`."""
        self.spread_together([table], alpha, n_hops)

    def spread_together(self, tables: Sequence[BlockArray], alpha: float, n_hops: int) -> None:
        """`spread` tables of one shape, in shared passes and messages and with the same result.

        Between hops the values have 16 bits. That halves the messages and the cache misses, and
        its error of 0.2 % in a term averages out over a row's neighbours.
        """
        team, n_each = self.team, tables[0][self.team.blocks[0]].shape[1]
        most = _HALF_LANES * (2 if team.most_rows <= _FEW_ROWS else 1)
        n_columns = n_each * len(tables)
        seeds = Field(math.ceil(n_columns / math.ceil(n_columns / most)))
        pair = [self._halo.table((seeds.width,), BFLOAT16) for _ in range(2)]
        lanes = lanes_of(pair[0])

        def pieces(first: int, block: Block) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            """Yield the tables' columns of this pass, each with its place in `seeds`."""
            for at, table in enumerate(tables):
                offset = at * n_each - first
                start, stop = max(offset, 0), min(offset + n_each, seeds.n_columns)
                if start < stop:
                    yield (
                        table[block][:, start - offset : stop - offset],
                        seeds[block][:, start:stop],
                    )

        def begin(first: int, block: Block) -> None:
            for own, place in pieces(first, block):
                place[:] = own
            convert(lanes, seeds.padded(block), pair[0][block.slots])

        def advance(block: Block) -> None:
            now, then = pair
            hop(lanes, self._lists(block), alpha, now, seeds.padded(block), then[block.slots])

        def finish(first: int, block: Block) -> None:
            result = seeds.padded(block)
            hop(lanes, self._lists(block), alpha, pair[0], result, result)
            for own, place in pieces(first, block):
                own[:] = place

        for first in range(0, n_columns, seeds.n_columns):
            team.each(partial(begin, first))
            for n_left in reversed(range(n_hops)):
                self._halo.send(pair[0], min(seeds.n_columns, n_columns - first))()
                team.each(advance if n_left else partial(finish, first))
                pair.reverse()

    def _read_lists(self, block: Block) -> Foreign:
        """Keep the user's rows where the slots will be."""
        if block.store.has("candidate_rows"):
            candidates = block.store.read_candidates(block.index)
            listed = candidates.rows >= 0
            indptr = np.concatenate([[0], np.cumsum(listed.sum(axis=1))])
            rows, weights = candidates.rows[listed], np.ones(indptr[-1], np.float32)
            foreign = rows, candidates.blocks[listed]
        else:
            own, indptr, heads, weights, halo_rows, halo_blocks = block.adjacency
            rows, foreign = np.concatenate([own, halo_rows])[heads], (halo_rows, halo_blocks)
        self._indptr[block], self._slots[block] = indptr.astype(np.uint32), rows.astype(np.uint32)
        self._weights[block] = weights
        return foreign

    def _fill(self, field: SharedField, values: Values, columns: slice) -> None:
        def write(block: Block) -> None:
            some = values(block)[:, columns]
            field[block][:, : some.shape[1]] = some
            field[block][:, some.shape[1] :] = 0

        self.team.each(write)
        self.team.exchange(field)

    def _lists(self, block: Block) -> Lists:
        return Lists(self._indptr[block], self._slots[block], self._weights[block])

    def _by_node(self, operation: np.ufunc, block: Block) -> np.ndarray:
        """Reduce each node's weights. An empty list gives 0."""
        indptr, _, weights = self._lists(block)
        result, listed = np.zeros(block.n_rows, np.float32), indptr[1:] > indptr[:-1]
        result[listed] = operation.reduceat(weights, indptr[:-1][listed])
        return result

    def _normalise(self, block: Block) -> None:
        totals = np.maximum(self._by_node(np.add, block), 1e-30)
        self._weights[block] /= np.repeat(totals, np.diff(self._indptr[block]))


def _slices(n_columns: int) -> Iterator[slice]:
    return (slice(first, first + _LANES) for first in range(0, n_columns, _LANES))
