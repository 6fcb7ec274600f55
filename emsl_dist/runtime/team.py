"""What a solver sees: some blocks, and ways to combine them with all the others.

A program is a function of a `Team`. Every worker runs the same one on its own blocks, and all
must make the same calls in the same order. On threads there is one member, which has every block.
"""

import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np

from emsl_dist.kernels.nearest import sorted_distinct
from emsl_dist.runtime.arrays import BlockArray, SharedField
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.halo import Halo
from emsl_dist.runtime.layout import Seat
from emsl_dist.runtime.links import Links, Stopped
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.post import Post, TreeSum
from emsl_dist.store.graph_store import GraphStore

T = TypeVar("T")
Values = Callable[[Block], np.ndarray]  # usually a row for each of the block's nodes
Foreign = tuple[np.ndarray, np.ndarray]  # the user's rows that a block reads, and their blocks


class Team:
    """One member's blocks of a graph, and its links to the members that hold the others.

    A program keeps its arrays in `BlockArray` handles, and fills them with functions of a `Block`.
    `each` and `map` stay within the member. Every other method waits for other members, so all of
    them must call it at the same point.

    Parameters
    ----------
    store : GraphStore
        The graph.
    seat : Seat
        This member's rank and threads, and the member that holds each block.
    links : Links
        The connections to the other members.
    allocator : Allocator
        Where the blocks' arrays get their memory.

    Attributes
    ----------
    blocks : list of Block
        This member's, once `load` has read them.
    n_rows : int
        Of the whole graph.
    most_rows : int
        Of the fullest member. All know it, so they can choose alike how much to hold at once.
    rank, peers : int and list of int
        The numbers of this member and of the others.
    results : dict of BlockArray
        What the driver and later programs may read.
    """

    def __init__(self, store: GraphStore, seat: Seat, links: Links, allocator: Allocator) -> None:
        self.store = store
        self.n_rows = store.n_rows
        self.rank = seat.rank
        self.owners = np.asarray(seat.owners)  # the member that holds each block
        self.peers = [rank for rank in range(max(seat.owners) + 1) if rank != seat.rank]
        self.most_rows = int(np.bincount(self.owners, [b.n_rows for b in store.blocks]).max())
        self.post = Post(links, self.rank, len(self.peers) + 1)
        self.blocks: list[Block] = []
        self.results: dict[str, BlockArray] = {}
        self.on_progress: Callable[[str, int, int | None], None] = lambda *_: None
        self.is_attended: Callable[[], bool] = lambda: True  # whether the driver is still there
        self._kept: dict[Callable[..., Any], Any] = {}
        self._in_use: WeakValueDictionary[Callable[..., Any], Any] = WeakValueDictionary()
        self._allocator = allocator
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(seat.threads) if seat.threads > 1 else None

    def load(self) -> None:
        """Read this member's blocks and agree with the others on the halo traffic."""
        indices = np.flatnonzero(self.owners == self.rank).tolist()
        firsts = np.cumsum([0] + [self.store.blocks[index].n_rows for index in indices]).tolist()

        def read(at: int) -> Block:
            block = Block(self.store, indices[at], firsts[at], self._allocator)
            block.rest()
            return block

        self.blocks = self._map(read, range(len(indices)))
        self.halo = self.halo_of(lambda block: (block.halo_rows, block.halo_blocks))
        slots_of = self.halo.take_index()
        self.each(lambda block: block.join(slots_of(block.halo_rows)))

    def halo_of(self, foreign: Callable[[Block], Foreign]) -> Halo:
        """Return the halo of any graph on these blocks, from the rows that each block reads."""

        def keys(block: Block) -> np.ndarray:
            """Return holder × n_rows + row, which sorts by holder."""
            rows, blocks = foreign(block)
            if not self.peers:
                return np.empty(0, np.int64)
            holders = self.owners[blocks]
            is_foreign = holders != self.rank
            return sorted_distinct(holders[is_foreign] * self.n_rows + rows[is_foreign])

        holders, rows = np.divmod(sorted_distinct(np.concatenate(self.each(keys))), self.n_rows)
        firsts = np.searchsorted(holders, np.arange(len(self.peers) + 2))
        rows = rows.astype(self.blocks[0].rows.dtype)
        wanted = {peer: rows[firsts[peer] : firsts[peer + 1]] for peer in self.peers}
        halo = Halo(self.blocks, wanted, self.post, self._allocator)
        self.each(lambda block: None)  # their rows were read, so spilled blocks rest again
        return halo

    def close(self) -> None:
        self._stop.set()
        if self._pool:
            self._pool.shutdown(wait=False)

    def each(self, function: Callable[[Block], T]) -> list[T]:
        """Return the function's result for each of this member's blocks, using all its threads."""
        with self.post.timed("compute"):
            return self._map(partial(_visit, function), self.blocks)

    def map(self, values: Values) -> BlockArray:
        """Return a handle to a copy of the array that `values` gives for each block."""
        array = BlockArray()
        self.each(lambda block: array.__setitem__(block, values(block)))
        return array

    def shared(self, n_columns: int, values: Values | None = None) -> SharedField:
        """Return a (nodes, columns) field that neighbours read: zeros, or `values` exchanged."""
        field = SharedField(n_columns, self.halo)
        if values:
            self.each(lambda block: field.__setitem__(block, values(block)))
            self.exchange(field)
        return field

    def with_halo(self, array: BlockArray) -> Values:
        """Return a function for a block's part and then its halo, as in `Block.adjacency`."""
        like = array[self.blocks[0]]
        table = self.halo.table(like.shape[1:], like.dtype)
        self.each(lambda block: table.__setitem__(block.slots, array[block]))
        self.halo.send(table)()
        return lambda block: table[block.slots_with_halo]

    def exchange(self, *fields: SharedField) -> None:
        """Bring the rows of other members up to date. Fields of one shape travel together."""
        fields[0].halo.send([field.table for field in fields], fields[0].n_columns)()

    def sweep(self, field: SharedField, update: Callable[[Block, int, int], None]) -> None:
        """Call `update(block, start, stop)` on all nodes in order, and `exchange` what it writes.

        Boundary nodes go first, and their rows travel while the interior is worked on.
        """

        def pause(block: Block) -> int:
            overlaps = self.peers and not block.is_spilled  # which would be read twice
            return block.n_boundary if overlaps else block.n_rows

        pauses = {block.index: pause(block) for block in self.blocks}
        self.each(lambda block: update(block, 0, pauses[block.index]))
        receive = field.halo.send(field.table, field.n_columns)
        if self.peers:
            self.each(lambda block: update(block, pauses[block.index], block.n_rows))
        receive()

    def sum(self, function: Callable[[Block], Any]) -> Any:
        """Return the sum of a number or an array over all blocks, rounded alike on any workers."""
        lock, tree = threading.Lock(), TreeSum(len(self.owners))

        def add(block: Block) -> None:
            value = function(block)
            with lock:
                tree.add(block.index, value)

        self.each(add)
        return self.post.combine(tree, TreeSum.merge).total

    def gather(self, function: Callable[[Block], T]) -> list[T]:
        """Return the function's small result for every block of the graph, in block order."""
        own = dict(zip((block.index for block in self.blocks), self.each(function), strict=True))
        results = self.post.combine(own, operator.or_)
        return [results[index] for index in range(len(self.owners))]

    def share(self, value: T) -> list[T]:
        """Return every member's value, in rank order."""
        values = self.post.combine({self.rank: value}, operator.or_)
        return [values[rank] for rank in sorted(values)]

    def deliver(self, letters: Mapping[tuple[int, int], T]) -> dict[int, list[T]]:
        """Carry messages between neighbouring blocks, keyed by (sending block, receiving block).

        Returns what each of this member's blocks received, in the order of the senders.
        """
        sacks: dict[int, dict[tuple[int, int], T]] = {r: {} for r in (*self.halo.peers, self.rank)}
        for route, letter in letters.items():
            sacks[self.owners[route[1]]][route] = letter
        arrived = sacks.pop(self.rank)
        for sack in self.post.trade(sacks).values():
            arrived |= sack
        inboxes: dict[int, list[T]] = {block.index: [] for block in self.blocks}
        for route in sorted(arrived):
            inboxes[route[1]].append(arrived[route])
        return inboxes

    def kept(self, kind: Callable[["Team"], T]) -> T:
        """Return `kind(team)`, which is made once and then serves all programs on these blocks."""
        if kind not in self._kept:
            self._kept[kind] = kind(self)
        return self._kept[kind]

    def reused(self, kind: Callable[["Team"], T]) -> T:
        """Return `kind(team)`, which is made anew unless something still refers to the last one."""
        found = self._in_use.get(kind)
        if not all(self.share(found is not None)):  # members collect their garbage at other times
            found = self._in_use[kind] = kind(self)
        return cast(T, found)

    def report(self, stage: str, done: int, total: int | None = None) -> None:
        """Tell the driver how far the program has come."""
        self.on_progress(stage, done, total)

    def _map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        def run(item: Any) -> T:
            if self._stop.is_set():
                raise Stopped
            return function(item)

        return list(self._pool.map(run, items) if self._pool and items[1:] else map(run, items))


def _visit(function: Callable[[Block], T], block: Block) -> T:
    try:
        return function(block)
    finally:
        block.rest()
