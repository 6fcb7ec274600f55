"""Which workers can be relied on, and waiting on them without ever hanging."""

import asyncio
import concurrent.futures
import logging
import math
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import Client

from emsl_dist.errors import ClusterError
from emsl_dist.runtime import internals
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.recoveries import note_recovery

T = TypeVar("T")
Workers = dict[str, dict[str, Any]]
POLL_SECONDS = 0.5
_GATHERING_SECONDS = 2.0
_MOST_PATIENCE = 16
_SCHEDULER_LOST = "The scheduler does not answer. Once it is back, the same command resumes."
logger = logging.getLogger("emsl_dist")


class WorkerLost(Exception):
    """A worker died, froze or dropped its blocks. The job can go on without it."""


def silence_limit() -> float:
    """Seconds without a heartbeat after which a worker counts as frozen."""
    return parse_timedelta(dask.config.get("emsl.worker-timeout", "10s"))


def _wait_limit() -> float:
    return parse_timedelta(dask.config.get("emsl.cluster-timeout", "120s"))


def count_threads(workers: Workers) -> int:
    return sum(worker["nthreads"] for worker in workers.values())


def start_on_loop(client: Client, call: Callable[[], Awaitable[T]]) -> concurrent.futures.Future[T]:
    async def run() -> T:
        return await call()

    if client.status != "running":
        raise ClusterError(_SCHEDULER_LOST)
    return asyncio.run_coroutine_threadsafe(run(), internals.event_loop(client))


class _Pulse:
    """The heartbeats that one client has seen, through all its stages and jobs."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard: dict[str, tuple[float, float]] = {}
        self._overdue_since: dict[str, float] = {}
        self._silent: set[str] = set()
        self._patience = 1

    def find_silent(self, workers: Workers) -> set[str]:
        # The scheduler's clock is only ever compared with itself.
        now, limit = time.monotonic(), silence_limit() * self._patience
        newest = max((worker["last_seen"] for worker in workers.values()), default=0)
        with self._lock:
            overdue = {}
            for address, worker in workers.items():
                beat = worker["last_seen"]
                if self._heard.get(address, (None,))[0] != beat:
                    self._heard[address] = beat, now
                if max(now - self._heard[address][1], newest - beat) > limit:
                    overdue[address] = self._overdue_since.get(address, now)
            self._overdue_since = overdue
            # After a stall of the scheduler's own, heartbeats are waiting: look a second time.
            silent = {a for a, since in overdue.items() if now - since > 2 * POLL_SECONDS}
            silent |= self._silent & set(overdue)
            if (self._silent - silent) & set(workers):
                # It was only slow. Work that stalls any worker would be moved about for ever.
                self._patience = min(2 * self._patience, _MOST_PATIENCE)
            for address in sorted(silent - self._silent):
                note_recovery(f"Going on without {address}, silent for over {limit:.0f} s")
            self._silent = silent
        return silent


_pulses: weakref.WeakKeyDictionary[Client, _Pulse] = weakref.WeakKeyDictionary()


class Roster:
    """The workers whose heartbeats reach the scheduler."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.most: int | None = dask.config.get("emsl.max-workers", None)
        self.listed: Workers = {}  # all that the scheduler knew when it was last asked
        self._pulse = _pulses.setdefault(client, _Pulse())

    def answering(self) -> Workers:
        call = start_on_loop(self.client, lambda: internals.describe_workers(self.client))
        try:
            self.listed = call.result(3 * silence_limit())
        except (OSError, concurrent.futures.CancelledError) as error:
            call.cancel()
            raise ClusterError(_SCHEDULER_LOST) from error
        silent = self._pulse.find_silent(self.listed)
        return {
            address: worker
            for address, worker in sorted(self.listed.items())
            if address not in silent and worker["status"] in ("running", "paused")
        }

    def live(self, for_tasks: bool = False) -> Workers:
        """The workers to use. A paused one runs no task, and programs only if there is no other."""
        workers = self.answering()
        running = {a: worker for a, worker in workers.items() if worker["status"] == "running"}
        return dict(list((running if running or for_tasks else workers).items())[: self.most])

    def wait_for_any(self, threads: int = 1, for_tasks: bool = False) -> Workers:
        """`live`, once there is one. An adaptive cluster is asked for so many threads."""
        if workers := self.live(for_tasks):
            return workers
        logger.info("Waiting up to %.0f s for a worker", _wait_limit())
        deadline, arrival, n_seen = time.monotonic() + _wait_limit(), math.inf, 0
        with claim(self.client, count_threads(self.listed) + threads, "waiting"):
            while True:
                workers, now = self.live(for_tasks), time.monotonic()
                if len(workers) > n_seen:
                    arrival, n_seen = now, len(workers)
                # Workers tend to arrive together.
                is_due = count_threads(workers) >= threads or now - arrival > _GATHERING_SECONDS
                if workers and (is_due or now > deadline):
                    return workers
                if now > deadline:
                    raise ClusterError(self._why_none())
                time.sleep(POLL_SECONDS / 2)

    def call(self, call: Callable[[], Awaitable[T]], needs: Collection[str]) -> T:
        """Await a request to the cluster for as long as the workers that it needs are live."""
        future = start_on_loop(self.client, call)
        try:
            while not concurrent.futures.wait([future], 2 * POLL_SECONDS).done:
                if lost := set(needs) - set(self.answering()):
                    raise WorkerLost(f"{', '.join(sorted(lost))} stopped answering")
            return future.result()
        except (OSError, concurrent.futures.CancelledError) as error:
            raise WorkerLost(str(error)) from error
        finally:
            future.cancel()

    def _why_none(self) -> str:
        remedy = "Start one"
        if paused := [a for a, worker in self.listed.items() if worker["status"] == "paused"]:
            remedy = (
                f"Dask has paused {', '.join(sorted(paused))}, which it does when a worker's "
                "memory is nearly full. Free some memory or raise the limit,"
            )
        return (
            f"The cluster has had no working worker for {_wait_limit():.0f} s. {remedy} and run "
            "the same command again, or wait longer with DASK_EMSL__CLUSTER_TIMEOUT=30m."
        )
