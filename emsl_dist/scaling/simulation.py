"""More workers than there are cores: a real team in one process, whose members take turns.

Only one member runs at any moment, so each one's time is that of its share alone. Its messages are
the real ones, and are counted instead of being sent over a network.
"""

import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from emsl_dist.runtime.layout import Seat, assign_blocks
from emsl_dist.runtime.links import Messages, Stopped
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.team import Team
from emsl_dist.scaling.measure import random_solver
from emsl_dist.solvers.flow import FlowSettings, run_flow
from emsl_dist.solvers.outcome import Report
from emsl_dist.store.graph_store import GraphStore

T = TypeVar("T")
MOST_WORKERS = 64
# The network that `seconds_with_network` assumes. No message overlaps any work there.
BYTES_PER_SECOND, SECONDS_PER_ROUND, SECONDS_PER_MESSAGE = 1.25e9, 1e-4, 1e-5
NETWORK = "10 Gbit/s, 100 µs a round and 10 µs a message"
_STEPS = 3


class _Switch:
    """The queues between all members, and the turn that one of them has."""

    def __init__(self, n_members: int) -> None:
        self.turn = threading.Lock()
        self.queues: dict[tuple[int, int], queue.SimpleQueue[bytes | None]] = {
            (a, b): queue.SimpleQueue() for a in range(n_members) for b in range(n_members)
        }

    def stop(self) -> None:
        for line in self.queues.values():
            line.put(None)


class TurnLinks:
    """A member gives up its turn while it waits for replies."""

    def __init__(self, switch: _Switch, rank: int) -> None:
        self.rounds = 0
        self._switch, self._rank = switch, rank
        self._waited = 0.0

    def clock(self) -> float:
        """Seconds, which pass only during this member's turns."""
        return time.perf_counter() - self._waited

    def swap(self, messages: Messages) -> Callable[[], Messages]:
        self.rounds += bool(messages)
        queues = self._switch.queues
        for peer, message in messages.items():
            queues[self._rank, peer].put(bytes(message))

        def wait() -> Messages:
            start = time.perf_counter()
            self._switch.turn.release()
            replies = {peer: queues[peer, self._rank].get() for peer in messages}
            self._switch.turn.acquire()
            self._waited += time.perf_counter() - start
            if None in replies.values():
                raise Stopped
            return {peer: memoryview(reply or b"") for peer, reply in replies.items()}

        return wait

    def close(self) -> None:
        pass


def run_in_turns(
    store: GraphStore, n_members: int, program: Callable[[Team, TurnLinks], T]
) -> list[T]:
    """Each member's result."""
    switch = _Switch(n_members)

    def play(seat: Seat) -> T:
        links = TurnLinks(switch, seat.rank)
        with switch.turn:
            try:
                team = Team(store, seat, links, Allocator(sys.maxsize, None))
                team.load()
                return program(team, links)
            except BaseException:
                switch.stop()
                raise

    with ThreadPoolExecutor(n_members) as pool:
        members = [pool.submit(play, s) for s in assign_blocks(store.blocks, [1] * n_members)]
    members.sort(key=lambda member: isinstance(member.exception(), Stopped))  # the cause first
    return [member.result() for member in members]


def simulate(store: GraphStore, counts: Sequence[int], n_classes: int) -> list[dict[str, float]]:
    """The cost of a whole outer step of EMS-1L on each number of single-thread workers."""

    def time_steps(team: Team, links: TurnLinks) -> np.ndarray:
        def read() -> None:
            post = team.post
            readings.append((links.clock(), links.rounds, post.messages_sent, post.bytes_sent))

        readings: list[tuple[float, ...]] = []
        settings = replace(FlowSettings(), max_iter=1 + _STEPS, tol=0)  # the first step warms up
        priors = np.full(n_classes, 1 / n_classes)
        run_flow(random_solver(team, n_classes), priors, settings, Report("ems1l"), read)
        return np.median(np.diff(readings, axis=0), axis=0)

    rows = []
    for count in counts:
        seconds, rounds, messages, sent = np.array(run_in_turns(store, count, time_steps)).T
        network = rounds * SECONDS_PER_ROUND + messages * SECONDS_PER_MESSAGE
        rows.append(
            {
                "workers": count,
                "slowest_share_seconds": seconds.max(),
                "mean_share_seconds": seconds.mean(),
                "seconds_with_network": (seconds + network + sent / BYTES_PER_SECOND).max(),
                "rounds": rounds.max(),
                "messages": messages.sum(),
                "bytes": sent.sum(),
            }
        )
    return rows
