"""A real team in one process, whose members take turns and each keep a simulated clock.

A clock advances by its member's own processor time, and jumps ahead when the member waits for a
message that has not yet arrived. So work that overlaps a message is free, and work that every
member repeats, or that one does while the others wait, is paid in full.
"""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from emsl_dist.runtime.links import Messages, Stopped

T = TypeVar("T")


@dataclass(frozen=True)
class Network:
    """Each worker's link, to the others and to the store. The switch between them has no limit."""

    bytes_per_second: float = 1.25e9
    delay: float = 1e-4  # seconds, one way
    seconds_per_message: float = 1e-5  # of its sender's time
    holds_store: bool = True  # or else the store lies on a disk that all workers have

    def __str__(self) -> str:
        return (
            f"{8e-9 * self.bytes_per_second:g} Gbit/s, a delay of {1e6 * self.delay:,.0f} µs "
            f"and {1e6 * self.seconds_per_message:g} µs a message"
        )


class _Packet(NamedTuple):
    first_byte_arrives: float
    content: bytes


class Switch:
    """The queues between all members, and the turn that one of them has."""

    def __init__(self, n_members: int, network: Network) -> None:
        self.network = network
        self.turn = threading.Lock()
        self.queues: dict[tuple[int, int], queue.SimpleQueue[_Packet | None]] = {
            (a, b): queue.SimpleQueue() for a in range(n_members) for b in range(n_members)
        }
        self.members = [TurnLinks(self, rank) for rank in range(n_members)]

    def play(self, parts: Sequence[Callable[[], T]]) -> tuple[list[T], float]:
        """Run each member's part. Returns their results, and the seconds until the last ends."""
        with ThreadPoolExecutor(len(parts)) as pool:
            played = [
                pool.submit(m.play, part) for m, part in zip(self.members, parts, strict=True)
            ]
            try:
                errors = [error for part in played if (error := part.exception())]
            except BaseException:  # such as Ctrl-C
                self.stop()
                raise
        if errors:
            raise min(errors, key=lambda error: isinstance(error, Stopped))  # the cause first
        return [part.result() for part in played], max(member.clock for member in self.members)

    def stop(self) -> None:
        for line in self.queues.values():
            line.put(None)


class TurnLinks:
    """One member's `Links`. It gives up its turn while it waits for replies."""

    def __init__(self, switch: Switch, rank: int) -> None:
        self.clock = 0.0
        self._switch, self._rank = switch, rank
        self._resumed = self._sent_until = self._received_until = 0.0

    def play(self, part: Callable[[], T]) -> T:
        with self._switch.turn:
            self.clock = self._sent_until = self._received_until = 0.0
            self._resumed = time.thread_time()
            try:
                return part()
            except BaseException:
                self._switch.stop()
                raise
            finally:
                self._pause()

    def swap(self, messages: Messages) -> Callable[[], Messages]:
        network, queues = self._switch.network, self._switch.queues
        copies = {peer: bytes(message) for peer, message in messages.items()}  # as a socket does
        self._pause()
        for peer, content in copies.items():
            self.clock += network.seconds_per_message
            leaves = max(self.clock, self._sent_until)
            self._sent_until = leaves + len(content) / network.bytes_per_second
            queues[self._rank, peer].put(_Packet(leaves + network.delay, content))
        peers, self._resumed = list(copies), time.thread_time()
        return lambda: self._receive(peers)

    def close(self) -> None:
        pass

    def _receive(self, peers: list[int]) -> Messages:
        self._pause()
        switch, packets = self._switch, {}
        for peer in peers:
            line = switch.queues[peer, self._rank]
            if must_wait := line.empty():
                switch.turn.release()
            packet = line.get()
            if must_wait:
                switch.turn.acquire()
            if packet is None:
                raise Stopped
            packets[peer] = packet
        for arrives, content in sorted(packets.values(), key=lambda packet: packet[0]):
            begins = max(arrives, self._received_until)
            self._received_until = begins + len(content) / switch.network.bytes_per_second
        self.clock, self._resumed = max(self.clock, self._received_until), time.thread_time()
        return {peer: memoryview(packet.content) for peer, packet in packets.items()}

    def _pause(self) -> None:
        """Add the processor time since the member resumed. The simulation's own is left out."""
        self.clock += time.thread_time() - self._resumed
