"""Messages between the members of a team: to some, to all, and combined along a tree."""

import pickle
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from emsl_dist.runtime.links import Links, Messages

T = TypeVar("T")
_RADIX = 4  # a round costs more than a small message, so each takes three


class Post:
    """Counts what it sends. `seconds` is split into "compute", "exchange" and "wait"."""

    def __init__(self, links: Links, rank: int, n_members: int) -> None:
        self.rank, self.n_members = rank, n_members
        self.seconds: Counter[str] = Counter()
        self.bytes_sent = self.messages_sent = 0
        self._links = links
        self._rounds = list(_rounds_of(rank, n_members))
        self._envelope = np.empty(0, np.uint8)

    def envelope(self, n_bytes: int) -> np.ndarray:
        """Return room for the next swap's messages. New memory would fault in page by page."""
        if len(self._envelope) < n_bytes:
            self._envelope = np.empty(n_bytes, np.uint8)
        return self._envelope[:n_bytes]

    def swap(self, messages: Messages) -> Callable[[], Messages]:
        """Start to send bytes to some members. Call the result for those that they sent here."""
        self.bytes_sent += sum(message.nbytes for message in messages.values())
        self.messages_sent += len(messages)
        with self.timed("exchange"):
            replies = self._links.swap(messages)

        def wait() -> Messages:
            with self.timed("wait"):
                return replies()

        return wait

    def trade(self, messages: Mapping[int, Any]) -> dict[int, Any]:
        """Send each of some members its message, and return the one that each sent here."""
        sent = {peer: memoryview(pickle.dumps(value, 5)) for peer, value in messages.items()}
        return {peer: pickle.loads(reply) for peer, reply in self.swap(sent)().items()}

    def combine(self, value: T, merge: Callable[[T, T], T]) -> T:
        """Return the merger of all members' values, after about log₄ members rounds.

        Runs of members that already agree join four at a time. Each member merges in its own
        order, so the order must not matter to `merge`.
        """
        for sources, partners in self._rounds:
            message = memoryview(pickle.dumps(value, 5))
            replies = self.swap(dict.fromkeys(partners, message))()
            for source in sources:
                value = merge(value, pickle.loads(replies[source]))
        return value

    @contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start  # type: ignore[assignment]


def _rounds_of(rank: int, n_members: int) -> Iterator[tuple[list[int], list[int]]]:
    """Yield, for each round of `combine`, whose values a member takes, and all it swaps with."""
    size = 1
    while size < n_members:
        first = rank - rank % (size * _RADIX)
        joined = range(first, min(first + size * _RADIX, n_members))
        runs = [joined[start : start + size] for start in range(0, len(joined), size)]
        own = runs.pop((rank - first) // size)
        # A member reads from its own place in each other run. The last run may be short.
        sources = [run[own.index(rank) % len(run)] for run in runs]
        readers = [reader for run in runs for reader in run[own.index(rank) :: len(own)]]
        if runs:
            yield sources, sorted({*sources, *readers})
        size *= _RADIX


class TreeSum:
    """A sum over blocks along one fixed binary tree, so that it rounds alike on any members.

    It holds the sums of whole subtrees, by their place in a heap. Two siblings are added as soon
    as both are there, so a run of blocks never takes more than a few values.
    """

    def __init__(self, n_blocks: int) -> None:
        self._n_blocks = n_blocks
        self._first_leaf = 1 << (n_blocks - 1).bit_length()
        self._sums: dict[int, Any] = {}

    @property
    def total(self) -> Any:
        return self._sums[1]

    def add(self, block: int, value: Any) -> None:
        self._insert(self._first_leaf + block, value)

    def merge(self, other: "TreeSum") -> "TreeSum":
        for place, value in other._sums.items():
            self._insert(place, value)
        return self

    def _insert(self, place: int, value: Any) -> None:
        while place > 1:
            if (sibling := place ^ 1) in self._sums:
                value = self._sums.pop(sibling) + value
            elif not self._is_empty(sibling):
                break
            place >>= 1
        self._sums[place] = value

    def _is_empty(self, place: int) -> bool:
        leftmost = place << (self._first_leaf.bit_length() - place.bit_length())
        return leftmost - self._first_leaf >= self._n_blocks
