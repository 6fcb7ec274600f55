"""More workers than there are cores: the real job in this process, on simulated clocks.

A build's tasks run one by one, and are then dealt to the workers by what each took. Programs run on
a team that takes turns. All that the driver does between them counts as serial.
"""

import gc
import heapq
import pickle
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.array as da
from threadpoolctl import threadpool_limits

from emsl_dist.graph.build import Build, GraphSettings
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.partition import Capacity
from emsl_dist.graph.source import Source
from emsl_dist.runtime.executors import OnProgress, Program
from emsl_dist.runtime.internals import MEMORY_LIMIT
from emsl_dist.runtime.layout import assign_blocks
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.session import executor_factory
from emsl_dist.runtime.team import Team
from emsl_dist.scaling.job import Cost, Workers
from emsl_dist.scaling.turns import Network, Switch
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location, traffic
from emsl_dist.store.writer import StoreWriter

MOST_WORKERS = 64


@dataclass(frozen=True)
class Overheads:
    """The seconds that Dask adds, as `measure.overheads` finds them on real workers."""

    stage: float  # from submitting a task to having its result
    task: float  # for each further task. The scheduler takes them one at a time.
    session: float  # to connect a team and to release it
    program: float  # to start one and to fetch its results


class SimulatedWorkers(Workers):
    """Workers of one thread, each with this machine's processor and memory."""

    def __init__(self, n_workers: int, network: Network, overheads: Overheads) -> None:
        self.n_workers, self.network, self.overheads = n_workers, network, overheads
        self.client = None
        self._cost = Cost()
        self._playing_seconds = 0.0  # of this process, which were not the driver's

    def build(self, features: da.Array, scratch: Location) -> Graph:
        source, settings = Source(features), GraphSettings()
        writer = StoreWriter(scratch.url, settings.fingerprint(source), overwrite=False)
        with writer.attempt():
            return Graph(_SimulatedBuild(source, writer, settings, self).run(None))

    @contextmanager
    def timed(self) -> Iterator[Cost]:
        self._cost, self._playing_seconds = Cost(), 0.0
        token = executor_factory.set(partial(_SimulatedExecutor, self))
        try:
            with threadpool_limits(1):
                start = time.process_time()
                yield self._cost
                self._cost.seconds += time.process_time() - start - self._playing_seconds
        finally:
            executor_factory.reset(token)

    def run_tasks(self, task: Callable[..., Any], arguments: list[Sequence[Any]]) -> list[Any]:
        """Return the results, and add the time that the workers would take for them."""
        results, free_at, submitted = [], [0.0] * self.n_workers, 0.0
        with self.playing():
            for first, *rest in arguments:
                n_bytes, stored, start = len(pickle.dumps(rest)), _stored(), time.thread_time()
                if dask.is_dask_collection(first):
                    first = first.compute(scheduler="synchronous")
                results.append(task(first, *rest))
                seconds = time.thread_time() - start + self.store_seconds(stored)
                n_bytes += len(pickle.dumps(results[-1]))
                submitted += self.overheads.task + self.seconds_to_send(n_bytes)
                heapq.heapreplace(free_at, max(free_at[0], submitted) + seconds)
        self._cost.seconds += self.overheads.stage - self.overheads.task + max(free_at)
        return results

    def play(self, switch: Switch, parts: Sequence[Callable[[], Any]], n_bytes: int) -> list[Any]:
        """Return the members' results for a call of `n_bytes`, and add what it costs."""

        def with_store(rank: int) -> Any:
            stored = _stored()
            result = parts[rank]()
            switch.members[rank].clock += self.store_seconds(stored)
            return result

        with self.playing():
            results, seconds = switch.play([partial(with_store, r) for r in range(len(parts))])
        n_bytes = n_bytes * len(parts) + sum(len(result or b"") for result in results)
        self._cost.seconds += seconds + self.seconds_to_send(n_bytes)
        return results

    def add_seconds(self, seconds: float) -> None:
        self._cost.seconds += seconds

    def seconds_to_send(self, n_bytes: int) -> float:
        return n_bytes / self.network.bytes_per_second

    def store_seconds(self, since: tuple[int, int]) -> float:
        """Return the network's time for this thread's files. One worker has them on its disk."""
        if self.n_workers == 1 or not self.network.holds_store:
            return 0.0
        n_bytes, n_files = (now - then for now, then in zip(_stored(), since, strict=True))
        return self.seconds_to_send(n_bytes) + n_files * 2 * self.network.delay

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Keep this time out of the driver's.

        A garbage collection would visit all workers' objects, and charge that to one of them.
        """
        start = time.process_time()
        gc.disable()
        try:
            yield
        finally:
            gc.enable()
        gc.collect(0)
        self._playing_seconds += time.process_time() - start


def _stored() -> tuple[int, int]:
    return traffic.n_bytes, traffic.n_files


class _SimulatedBuild(Build):
    def __init__(
        self, source: Source, writer: StoreWriter, settings: GraphSettings, on: SimulatedWorkers
    ) -> None:
        super().__init__(source, writer, settings, None)
        self._workers = on

    def capacity(self) -> Capacity:
        return Capacity(self._workers.n_workers, MEMORY_LIMIT, 1)

    def run_tasks(
        self, task: Callable[..., Any], arguments: list[Sequence[Any]], *_: Any
    ) -> Iterator[Any]:
        return iter(self._workers.run_tasks(task, arguments))


def seated(
    store: GraphStore, n_workers: int, n_columns: int, network: Network
) -> tuple[list[Team], Switch]:
    """Return the members that so many real workers would have, and the switch between them."""
    seats = assign_blocks(store.blocks, [1] * n_workers, n_columns)
    switch = Switch(len(seats), network)
    members = zip(seats, switch.members, strict=True)
    return [Team(store, *member, Allocator(sys.maxsize, None)) for member in members], switch


class _SimulatedExecutor:
    """Takes the place of a session's `ClusterExecutor`."""

    def __init__(self, workers: SimulatedWorkers, store: GraphStore, n_columns: int) -> None:
        self._workers = workers
        self._teams, self._switch = seated(store, workers.n_workers, n_columns, workers.network)

    def load(self) -> None:
        self._workers.add_seconds(self._workers.overheads.session)
        self._workers.play(self._switch, [team.load for team in self._teams], 0)

    def run(self, program: Program, on_progress: OnProgress) -> list[Any]:
        def run_on(team: Team) -> bytes:
            return cloudpickle.dumps(pickle.loads(call)(team))  # so members share nothing

        call = cloudpickle.dumps(program)
        self._workers.add_seconds(self._workers.overheads.program)
        parts = [partial(run_on, team) for team in self._teams]
        return list(map(pickle.loads, self._workers.play(self._switch, parts, len(call))))

    def rest(self) -> None:
        pass

    def wake(self) -> bool:
        return True

    def close(self) -> None:
        for team in self._teams:
            team.close()

    def wait_closed(self) -> None:
        pass
