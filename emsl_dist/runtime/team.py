"""What a solver sees: some blocks, and ways to combine them with all the others.

A program is a function of a `Team`. Every worker runs the same one on its own blocks, and all
must make the same calls in the same order. On threads there is one member, which has every block.
"""

import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.halo import Frontier
from emsl_dist.runtime.layout import Seat
from emsl_dist.runtime.links import Links, Messages, Stopped
from emsl_dist.runtime.memory import Allocator
from emsl_dist.store.graph_store import GraphStore

T = TypeVar("T")
_BYTES_WORTH_THREADS = 2**20


class Team:
    def __init__(self, store: GraphStore, seat: Seat, links: Links, allocator: Allocator) -> None:
        self.store = store
        self.n_rows = store.n_rows
        self.rank = seat.rank
        self.owners = np.asarray(seat.owners)  # the member that holds each block
        self.peers = [rank for rank in range(max(seat.owners) + 1) if rank != seat.rank]
        self.blocks: list[Block] = []
        self.seconds: Counter[str] = Counter()
        self.bytes_sent = 0
        self.on_progress: Callable[[str, int, int | None], None] = lambda *_: None
        self.is_attended: Callable[[], bool] = lambda: True  # whether the driver is still there
        self._links = links
        self._allocator = allocator
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(seat.threads) if seat.threads > 1 else None

    def load(self) -> None:
        """Read this member's blocks and agree with the others on the halo traffic."""

        def read(index: int) -> Block:
            block = Block(self.store, index, self._allocator)
            block.rest()
            return block

        self.blocks = self._map(read, np.flatnonzero(self.owners == self.rank).tolist())
        self._frontier = Frontier(self.blocks, self.owners, self.peers, self.trade)

    def close(self) -> None:
        self._stop.set()
        if self._pool:
            self._pool.shutdown(wait=False)

    def each(self, function: Callable[[Block], T]) -> list[T]:
        """Apply a function to this member's blocks, on all its threads."""
        with self._timed("compute"):
            return self._map(partial(_visit, function), self.blocks)

    def gather(self, function: Callable[[Block], T]) -> list[T]:
        """The function's small result for every block of the graph, in block order."""
        indices = (block.index for block in self.blocks)
        members = self.share(dict(zip(indices, self.each(function), strict=True)))
        results = {index: result for member in members for index, result in member.items()}
        return [results[index] for index in range(len(self.owners))]

    def sum(self, function: Callable[[Block], Any]) -> Any:
        """Add over all blocks in block order, so that rounding is the same on any workers."""
        return reduce(add, self.gather(function))

    def count(self, function: Callable[[Block], Any]) -> Any:
        """`sum` for integers, such as histograms. Order is no matter, so it sends less."""
        lock, total = threading.Lock(), 0

        def accumulate(block: Block) -> None:
            nonlocal total
            counts = function(block)
            with lock:
                total = total + counts

        self.each(accumulate)
        return reduce(add, self.share(total))

    def share(self, value: T) -> list[T]:
        """Every member's value, in rank order."""
        values = self.trade(dict.fromkeys(self.peers, value)) | {self.rank: value}
        return [values[rank] for rank in sorted(values)]

    def trade(self, messages: Mapping[int, T]) -> dict[int, T]:
        """Send a message to each of `peers`, and return the one that each sent here."""
        with self._timed("exchange"):
            sent = {peer: memoryview(pickle.dumps(messages[peer], 5)) for peer in self.peers}
            replies = self._swap(sent)
        with self._timed("wait"):
            return {peer: pickle.loads(reply) for peer, reply in replies().items()}

    def deliver(self, letters: Mapping[tuple[int, int], T]) -> dict[int, list[T]]:
        """Carry messages keyed by (sending block, receiving block).

        Returns what each of this member's blocks received, in the order of the senders.
        """
        sacks: dict[int, dict[tuple[int, int], T]] = {r: {} for r in (*self.peers, self.rank)}
        for route, letter in letters.items():
            sacks[self.owners[route[1]]][route] = letter
        arrived = sacks[self.rank]
        for sack in self.trade(sacks).values():
            arrived |= sack
        inboxes: dict[int, list[T]] = {block.index: [] for block in self.blocks}
        for route in sorted(arrived):
            inboxes[route[1]].append(arrived[route])
        return inboxes

    def exchange(self, name: str) -> None:
        """Fill the halo rows of an array from the blocks that own them."""
        self._frontier.prepare(self.blocks[0].unpadded(name))
        self._copy(partial(self._frontier.collect, name))
        self._spread(name, meanwhile=None)

    def sweep(self, name: str, update: Callable[[Block, int, int], None]) -> None:
        """Call `update(block, start, stop)` on all nodes in order, and `exchange` what it changes.

        Boundary nodes go first, and their rows travel while the interior is worked on.
        """

        def overlaps(block: Block) -> bool:
            return bool(self.peers) and not block.is_spilled  # which would be read twice

        def boundary(block: Block) -> None:
            update(block, 0, block.n_boundary)
            self._frontier.collect(name, block)
            if not overlaps(block):
                update(block, block.n_boundary, block.n_rows)

        def interior(block: Block) -> None:
            if overlaps(block):
                update(block, block.n_boundary, block.n_rows)

        self._frontier.prepare(self.blocks[0].unpadded(name))
        self.each(boundary)
        self._spread(name, meanwhile=interior if self.peers else None)

    def report(self, stage: str, done: int, total: int | None = None) -> None:
        """Tell the driver how far the program has come."""
        self.on_progress(stage, done, total)

    def _spread(self, name: str, meanwhile: Callable[[Block], None] | None) -> None:
        """Send the boundary rows that the frontier has collected, and fill the halos."""
        with self._timed("exchange"):
            replies = self._swap(self._frontier.exports())
        if meanwhile:
            self.each(meanwhile)
        with self._timed("wait"):
            imports = replies()
        with self._timed("exchange"):
            self._frontier.accept(imports)
        self._copy(partial(self._frontier.fill, name))

    def _swap(self, messages: Messages) -> Callable[[], Messages]:
        self.bytes_sent += sum(message.nbytes for message in messages.values())
        return self._links.swap(messages)

    def _copy(self, function: Callable[[Block], None]) -> None:
        with self._timed("exchange"):
            if self._frontier.n_bytes > _BYTES_WORTH_THREADS:
                self._map(partial(_visit, function), self.blocks)
            else:
                for block in self.blocks:
                    _visit(function, block)

    def _map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        def run(item: Any) -> T:
            if self._stop.is_set():
                raise Stopped
            return function(item)

        return list(self._pool.map(run, items) if self._pool and items[1:] else map(run, items))

    @contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start  # type: ignore[assignment]


def _visit(function: Callable[[Block], T], block: Block) -> T:
    try:
        return function(block)
    finally:
        block.rest()
