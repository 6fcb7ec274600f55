"""Which workers can be relied on, and waiting on them without ever hanging."""

import asyncio
import concurrent.futures
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import Client

from emsl_dist.errors import ClusterError

T = TypeVar("T")
POLL_SECONDS = 0.5
logger = logging.getLogger("emsl_dist")


class WorkerLost(Exception):
    """A worker died, froze or dropped its blocks. The job can go on without it."""


def silence_limit() -> float:
    """Seconds without a heartbeat after which a worker counts as frozen."""
    return parse_timedelta(dask.config.get("emsl.worker-timeout", "10s"))


def _wait_limit() -> float:
    return parse_timedelta(dask.config.get("emsl.cluster-timeout", "120s"))


def start_on_loop(client: Client, call: Callable[[], Awaitable[T]]) -> concurrent.futures.Future[T]:
    async def run() -> T:
        return await call()

    if client.status != "running":
        raise ClusterError(_SCHEDULER_LOST)
    return asyncio.run_coroutine_threadsafe(run(), client.loop.asyncio_loop)  # type: ignore[union-attr]


_SCHEDULER_LOST = "The scheduler does not answer. Once it is back, the same command resumes."


class Roster:
    """The workers whose heartbeats reach the scheduler."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.most: int | None = dask.config.get("emsl.max-workers", None)
        self.silent: set[str] = set()
        self._heard: dict[str, tuple[float, float]] = {}

    def live(self) -> dict[str, dict[str, Any]]:
        call = start_on_loop(self.client, lambda: self.client.scheduler.identity(n_workers=-1))
        try:
            workers = call.result(3 * silence_limit())["workers"]
        except (OSError, concurrent.futures.CancelledError) as error:
            call.cancel()
            raise ClusterError(_SCHEDULER_LOST) from error
        # The scheduler's clock is only ever compared with itself.
        now = time.monotonic()
        newest = max((worker["last_seen"] for worker in workers.values()), default=0)
        self.silent = set()
        for address, worker in workers.items():
            beat = worker["last_seen"]
            if self._heard.get(address, (None,))[0] != beat:
                self._heard[address] = beat, now
            if max(now - self._heard[address][1], newest - beat) > silence_limit():
                self.silent.add(address)
        usable = [
            (address, worker)
            for address, worker in sorted(workers.items())
            if address not in self.silent and worker["status"] in ("running", "paused")
        ]
        return dict(usable[: self.most])

    def wait_for_any(self) -> dict[str, dict[str, Any]]:
        if workers := self.live():
            return workers
        logger.info("Waiting up to %.0f s for a worker", _wait_limit())
        deadline = time.monotonic() + _wait_limit()
        while not (workers := self.live()):
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster has had no working worker for {_wait_limit():.0f} s. Start "
                    "one and run the same command again, or wait longer with "
                    "DASK_EMSL__CLUSTER_TIMEOUT=30m."
                )
            time.sleep(POLL_SECONDS)
        return workers

    def call(self, call: Callable[[], Awaitable[T]], needs: Collection[str]) -> T:
        """Await a request to the cluster for as long as the workers that it needs are live."""
        future = start_on_loop(self.client, call)
        try:
            while not concurrent.futures.wait([future], 2 * POLL_SECONDS).done:
                if lost := set(needs) - set(self.live()):
                    raise WorkerLost(f"{', '.join(sorted(lost))} stopped answering")
            return future.result()
        except (OSError, concurrent.futures.CancelledError) as error:
            raise WorkerLost(str(error)) from error
        finally:
            future.cancel()
