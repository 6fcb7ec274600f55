"""The two ways to run a program on a graph's blocks: on threads, and on Dask workers."""

import asyncio
import itertools
import logging
import math
import pickle
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import dask
from dask.utils import parse_timedelta

from emsl_dist.errors import ClusterError
from emsl_dist.runtime import host, internals
from emsl_dist.runtime.claims import Claim, claim
from emsl_dist.runtime.cluster import local_threads
from emsl_dist.runtime.internals import MEMORY_LIMIT
from emsl_dist.runtime.layout import assign_blocks, plan_memory, useful_workers
from emsl_dist.runtime.links import SocketLinks
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.preflight import check_workers
from emsl_dist.runtime.roster import POLL_SECONDS, Roster, WorkerLost, count_threads, start_on_loop
from emsl_dist.runtime.team import Team
from emsl_dist.store.graph_store import GraphStore

Program = Callable[[Team], Any]
OnProgress = Callable[[str, int, int | None], None]
_IDLE_TIMEOUTS_LOADED = 30
_POLLS_PER_LOOK = 4
_YOUNG_SECONDS = 10
logger = logging.getLogger("emsl_dist")


class ThreadExecutor:
    def __init__(self, store: GraphStore, n_columns: int) -> None:
        folder = dask.config.get("temporary-directory", None)
        (seat,) = assign_blocks(store.blocks, [local_threads()])
        seat, budget = plan_memory(store, seat, n_columns, MEMORY_LIMIT, folder)
        self._team = Team(store, seat, SocketLinks({}), Allocator(budget, folder))

    def load(self) -> None:
        self._team.load()

    def run(self, program: Program, on_progress: OnProgress) -> list[Any]:
        self._team.on_progress = on_progress
        return [program(self._team)]

    def rest(self) -> None:
        """Threads hold nothing that others could use."""

    def wake(self) -> bool:
        return True

    def close(self) -> None:
        self._team.close()

    def wait_closed(self) -> None:
        pass


class Outgrown(Exception):
    """Enough workers have arrived to be worth starting again."""


class ClusterExecutor:
    """One layout of the blocks on the workers that are live now. Losing one ends it."""

    def __init__(self, store: GraphStore, n_columns: int, roster: Roster) -> None:
        self._store = store
        self._n_columns = n_columns
        self._roster = roster
        self._run_id = uuid.uuid4().hex
        self._addresses: list[str] = []
        self._claim = self._stake_claim()
        self._dropped_at = math.inf  # when an idle run's blocks may go
        self._lease: Future[None] = Future()
        self._may_grow = True

    def load(self) -> None:
        workers = self._roster.wait_for_any(len(self._store.blocks))
        self._known, self._began = set(self._roster.listed), time.monotonic()
        threads = [worker["nthreads"] for worker in workers.values()]
        self._seats = assign_blocks(self._store.blocks, threads, self._n_columns)
        self._claim.workers = self._addresses = list(workers)[: len(self._seats)]
        self._lease = start_on_loop(self._roster.client, self._renew_lease)
        check_workers(self._roster, self._addresses, [self._store.data / "zarr.json"])
        install = partial(self._roster.client.run, workers=self._addresses, asynchronous=True)
        self._roster.call(partial(install, host.install), self._addresses)
        if obstacle := self._link(on_sockets=True):
            logger.warning(
                "The workers cannot use their sockets directly (%s), so halos go through Dask's "
                "own comms, which is slower.",
                obstacle,
            )
            self._tell(self._addresses, "release")
            self._run_id = uuid.uuid4().hex
            self._link(on_sockets=False)
        self._call(partial(host.take_seat, self._store, self._seats, self._n_columns), None)

    def run(self, program: Program, on_progress: OnProgress) -> list[Any]:
        results = self._call(partial(host.run_program, program), on_progress)
        self._may_grow = False  # later programs build on this one's work
        self._claim.stage = "loaded"
        return results

    def rest(self) -> None:
        """Unless `wake` comes first, let go of the workers, and much later of the blocks."""
        seconds = parse_timedelta(dask.config.get("emsl.idle-timeout", "20s"))
        self._claim.expires = time.monotonic() + seconds
        self._dropped_at = time.monotonic() + _IDLE_TIMEOUTS_LOADED * seconds

    def wake(self) -> bool:
        """Whether the blocks are still loaded."""
        self._dropped_at = math.inf
        if self._claim.expires > time.monotonic() + POLL_SECONDS:
            self._claim.expires = math.inf
            return True
        self._claim.release()
        self._claim = self._stake_claim()
        self._claim.workers = self._addresses
        if self._lease.done() or not set(self._addresses) <= set(self._roster.answering()):
            return False
        with suppress(WorkerLost):
            return all(self._tell(self._addresses, "renew").values())
        return False

    def close(self) -> None:
        self._lease.cancel()
        self._claim.release()
        # Workers that this does not reach drop the run when its lease ends.
        with suppress(ClusterError, OSError):
            release = partial(self._broadcast, self._addresses, "release")
            client = self._roster.client
            start_on_loop(client, lambda: asyncio.wait_for(release(), host.LEASE_SECONDS))

    def wait_closed(self) -> None:
        self._claim.wait()

    def _stake_claim(self) -> Claim:
        return claim(self._roster.client, len(self._store.blocks), "loading")

    def _link(self, on_sockets: bool) -> str | None:
        self._tell(self._addresses, "open", addresses=self._addresses)
        obstacles = self._tell(self._addresses, "link", on_sockets=on_sockets)
        return next(filter(None, obstacles.values()), None)

    def _broadcast(self, addresses: list[str], op: str, /, **message: Any) -> Awaitable[Any]:
        client = self._roster.client
        return internals.broadcast(client, addresses, op, run_id=self._run_id, **message)

    def _tell(self, addresses: list[str], op: str, /, **message: Any) -> dict[str, Any]:
        call = partial(self._broadcast, addresses, op, **message)
        replies = self._roster.call(call, self._addresses)
        if lost := set(addresses) - set(replies):
            raise WorkerLost(f"{', '.join(sorted(lost))} left")
        return replies

    def _call(self, call: Callable[..., Any], on_progress: OnProgress | None) -> list[Any]:
        results = {}
        replies = self._tell(self._addresses, "call", call=cloudpickle.dumps(call))
        for n_polls in itertools.count(1):
            outcomes = {address: pickle.loads(reply) for address, reply in replies.items()}
            for address, outcome in outcomes.items():
                if "error" in outcome:
                    raise outcome["error"]
                if "result" in outcome:
                    results[address] = outcome["result"]
            if any("lost" in outcome for outcome in outcomes.values()):
                raise WorkerLost("a link between workers broke")
            if on_progress and (progress := outcomes.get(self._addresses[0], {}).get("progress")):
                self._claim.stage = progress[0]
                on_progress(*progress)
            if not (busy := [address for address in self._addresses if address not in results]):
                break
            if self._may_grow and not results and n_polls % _POLLS_PER_LOOK == 0:
                self._look_for_newcomers()
            replies = self._tell(busy, "poll")
        return [results[address] for address in self._addresses]

    def _look_for_newcomers(self) -> None:
        """Start again at twice the threads: even with no checkpoint, at most doubling the time."""
        if len(self._seats) == useful_workers(self._store.blocks, self._n_columns):
            return
        n_blocks, live = len(self._store.blocks), self._roster.live()
        now = min(n_blocks, sum(seat.threads for seat in self._seats))
        new = count_threads({a: worker for a, worker in live.items() if a not in self._known})
        then = min(n_blocks, now + new, count_threads(live))
        if then >= 2 * now or (then > now and time.monotonic() - self._began < _YOUNG_SECONDS):
            raise Outgrown

    async def _renew_lease(self) -> None:
        period = host.LEASE_SECONDS / 5
        while True:
            await asyncio.sleep(period)
            if self._roster.client.status != "running" or time.monotonic() > self._dropped_at:
                return
            with suppress(OSError):
                await asyncio.wait_for(self._broadcast(self._addresses, "renew"), period)
