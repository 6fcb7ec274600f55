"""What a solver sees: some blocks, and ways to combine them with all the others.

A program is a function of a `Team`. Every worker runs the same one on its own blocks, and all
must make the same calls in the same order. On threads there is one member, which has every block.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import Any, Protocol, TypeVar

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.layout import Seat
from emsl_dist.runtime.memory import Allocator
from emsl_dist.store.graph_store import GraphStore

T = TypeVar("T")


class Stopped(Exception):
    """The run was closed, or lost a member, while a program was under way."""


class Links(Protocol):
    """Ordered channels to the other members."""

    bytes_sent: int

    def send(self, peer: int, message: Any) -> None: ...

    def receive(self, peer: int) -> Any: ...

    def is_attended(self) -> bool: ...


class Team:
    def __init__(self, store: GraphStore, seat: Seat, links: Links, allocator: Allocator) -> None:
        self.store = store
        self.n_rows = store.n_rows
        self.rank = seat.rank
        self.owners = np.asarray(seat.owners)  # the member that holds each block
        self.peers = [rank for rank in range(max(seat.owners) + 1) if rank != seat.rank]
        self.links = links
        self.allocator = allocator
        self.blocks: list[Block] = []
        self.state: dict[str, Any] = {}  # for what a program leaves to later ones
        self.stop = threading.Event()
        self.seconds: Counter[str] = Counter()
        self.on_progress: Callable[[str, int, int | None], None] = lambda *_: None
        self._pool = ThreadPoolExecutor(seat.threads) if seat.threads > 1 else None

    def load(self) -> None:
        """Read this member's blocks and agree with the others on the halo traffic."""

        def read(index: int) -> Block:
            block = Block(self.store, index, self.allocator)
            block.rest()
            return block

        self.blocks = self._map(read, np.flatnonzero(self.owners == self.rank).tolist())
        self._route_halos()

    def close(self) -> None:
        self.stop.set()
        if self._pool:
            self._pool.shutdown(wait=False)

    def each(self, function: Callable[[Block], T]) -> list[T]:
        """Apply a function to this member's blocks, on all its threads."""

        def visit(block: Block) -> T:
            try:
                return function(block)
            finally:
                block.rest()

        with self._timed("compute"):
            return self._map(visit, self.blocks)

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
            for peer in self.peers:
                self.links.send(peer, messages[peer])
        with self._timed("wait"):
            return {peer: self.links.receive(peer) for peer in self.peers}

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
        with self.exchanging(name):
            pass

    @contextmanager
    def exchanging(self, name: str) -> Iterator[None]:
        """Send an array's boundary rows on entry and fill its halo rows on exit.

        Work on interior nodes goes in between, while the messages travel.
        """
        with self._timed("exchange"):
            like = self.blocks[0][name]
            frontier = self._frontier(like.shape[1:], like.dtype)
            for block, start in zip(self.blocks, self._boundary_starts, strict=False):
                frontier[start : start + block.n_boundary] = block[name][: block.n_boundary]
                block.rest()
            for peer, slots in self._exports.items():
                self.links.send(peer, frontier.take(slots, axis=0))
        yield
        with self._timed("wait"):
            for peer, span in self._imports.items():
                frontier[span] = self.links.receive(peer)

        def fill(block: Block) -> None:
            frontier.take(block["halo_slots"], 0, block[name][block.n_rows :], "clip")
            block.rest()

        with self._timed("exchange"):
            for block in self.blocks:
                fill(block)

    def report(self, stage: str, done: int, total: int | None = None) -> None:
        """Tell the driver how far the program has come."""
        self.on_progress(stage, done, total)

    def _frontier(self, row_shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """A buffer for this member's boundary rows, followed by the rows that peers send."""
        buffer = self.state.get("frontier")
        if buffer is None or (buffer.shape[1:], buffer.dtype) != (row_shape, dtype):
            buffer = self.state["frontier"] = np.empty((self._n_frontier, *row_shape), dtype)
        return buffer

    def _route_halos(self) -> None:
        boundary = np.concatenate([block.rows[: block.n_boundary] for block in self.blocks])
        self._boundary_starts = np.cumsum([0] + [block.n_boundary for block in self.blocks])
        halo_rows = np.concatenate([block.adjacency.halo_rows for block in self.blocks])
        holders = self.owners[np.concatenate([b.adjacency.halo_blocks for b in self.blocks])]
        wanted = {peer: np.unique(halo_rows[holders == peer]) for peer in self.peers}
        frontier_rows = np.concatenate([boundary, *wanted.values()])
        order = np.argsort(frontier_rows)
        self._n_frontier = len(frontier_rows)

        def slots(rows: np.ndarray) -> np.ndarray:
            return order[np.searchsorted(frontier_rows, rows, sorter=order)]

        self._exports = {
            peer: slots(rows) for peer, rows in self.trade(wanted).items() if len(rows)
        }
        stops = len(boundary) + np.cumsum([len(rows) for rows in wanted.values()], dtype=int)
        self._imports = {
            peer: slice(stop - len(rows), stop)
            for (peer, rows), stop in zip(wanted.items(), stops, strict=True)
            if len(rows)
        }
        self.each(lambda block: block.put("halo_slots", slots(block.adjacency.halo_rows)))

    def _map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        def run(item: Any) -> T:
            if self.stop.is_set():
                raise Stopped
            return function(item)

        return list(self._pool.map(run, items) if self._pool and items[1:] else map(run, items))

    @contextmanager
    def _timed(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start  # type: ignore[assignment]
