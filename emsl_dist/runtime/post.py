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


class Post:
    """Counts what it sends. `seconds` is split into "compute", "exchange" and "wait"."""

    def __init__(self, links: Links, rank: int, n_members: int) -> None:
        self.rank, self.n_members = rank, n_members
        self.seconds: Counter[str] = Counter()
        self.bytes_sent = self.messages_sent = 0
        self._links = links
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
        """Merge all members' values, by recursive doubling: about log₂ members messages each.

        Partners merge the same pair from opposite sides, so the order must not matter to `merge`.
        """

        def trade(peer: int, sent: T | None) -> T:
            return self.trade({peer: sent})[peer]

        # Only a power of two takes part. Each of the others leaves it to the member before it.
        n_active = 1 << (self.n_members.bit_length() - 1)
        n_paired = 2 * (self.n_members - n_active)
        active = [*range(0, n_paired, 2), *range(n_paired, self.n_members)]
        if self.rank not in active:
            trade(self.rank - 1, value)
            return trade(self.rank - 1, None)
        if self.rank < n_paired:
            value = merge(value, trade(self.rank + 1, None))
        place = active.index(self.rank)
        for level in range(n_active.bit_length() - 1):
            value = merge(value, trade(active[place ^ (1 << level)], value))
        if self.rank < n_paired:
            trade(self.rank + 1, value)
        return value

    @contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - start  # type: ignore[assignment]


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
