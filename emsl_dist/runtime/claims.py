"""Show Dask's scheduler a job that is not made of tasks.

Adaptive scaling, `idle_timeout` and the dashboard count only tasks. So a job stands in for itself
with two kinds. A *hold* sleeps on a worker, off its thread pool, and is named after the stage:
Dask never chooses such a worker to retire. A *request* can run nowhere, and so asks for one thread.
"""

import asyncio
import logging
import math
import queue
import re
import threading
import time
import uuid
from collections.abc import Awaitable, Collection
from contextlib import suppress
from typing import Any, NamedTuple, Self, TypeVar

import dask
from distributed import Client, Future, secede

from emsl_dist.runtime import internals

T = TypeVar("T")
_TICK_SECONDS = 0.25
_REVIEW_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0
# A hold ends by itself, so that a driver that has frozen does not keep a cluster.
_HOLD_SECONDS = 120.0
_REQUEST = "emsl-request"
_LEAST_REQUESTS = 64
logger = logging.getLogger("emsl_dist")


class Claim:
    """One piece of work's need of a cluster, until it is released or `expires` has passed.

    A client keeps the most that any claim has needed for as long as it has any. So a claim on no
    threads, around a whole job, keeps the workers of one stage for the next.
    """

    def __init__(self, client: Client | None, threads: int, stage: str) -> None:
        self.threads = threads
        self.stage = stage
        self.workers: Collection[str] = ()
        self.expires = math.inf  # on the monotonic clock
        self._keeper = _Keeper.admit(client, self) if client else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self.wait()

    @property
    def is_active(self) -> bool:
        return time.monotonic() < self.expires

    def release(self) -> None:
        """Takes no lock, so that a finalizer may call it."""
        self.expires = -math.inf
        if self._keeper:
            self._keeper.wakeups.put(None)

    def wait(self) -> None:
        """Let the holds end, if this was the last claim: a worker that closes on one complains."""
        if self._keeper and not self._keeper.active_claims():
            self._keeper.has_let_go.wait(_PATIENCE_SECONDS)


def claim(client: Client | None, threads: int = 0, stage: str = "") -> Claim:
    """Ask for workers with so many threads in all, and hold them. With no client, do nothing."""
    return Claim(client, threads, stage)


class _Hold(NamedTuple):
    task: Future
    stage: str
    since: float


class _Keeper:
    """A thread that keeps one client's holds and requests in line with its claims."""

    _of_client: dict[str, "_Keeper"] = {}  # noqa: RUF012
    _lock = threading.Lock()

    @classmethod
    def admit(cls, client: Client, claim: Claim) -> "_Keeper":
        with cls._lock:
            if not (keeper := cls._of_client.get(client.id)):
                keeper = cls._of_client[client.id] = cls(client)
                threading.Thread(target=keeper._keep, daemon=True).start()
            keeper.claims = [*keeper.active_claims(), claim]
            keeper.threads = max(keeper.threads, claim.threads)
        return keeper

    def __init__(self, client: Client) -> None:
        self.client = client
        self.claims: list[Claim] = []
        self.threads = 1
        self.wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.has_let_go = threading.Event()
        self._most_workers = dask.config.get("emsl.max-workers", None) or math.inf
        self._holds: dict[str, _Hold] = {}
        self._requests: list[Future] = []
        self._began = time.monotonic()

    def active_claims(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.is_active]

    def _keep(self) -> None:
        reviewed = -math.inf
        while True:
            with suppress(queue.Empty):
                self.wakeups.get(timeout=_TICK_SECONDS)
            with self._lock:
                if not (claims := self.active_claims()) or self.client.status == "closed":
                    del self._of_client[self.client.id]
                    break
            if time.monotonic() - reviewed > _REVIEW_SECONDS * bool(self._holds):
                reviewed = time.monotonic()
                self._attempt(self._review, claims)
        self._attempt(self._let_go)
        self.has_let_go.set()

    def _attempt(self, step: Any, *args: Any) -> None:
        try:
            if self.client.status == "running":
                step(*args)
        except Exception:  # the job meets a failing cluster too, and reports it better
            logger.debug("Could not update the claim on the cluster", exc_info=True)

    def _review(self, claims: list[Claim]) -> None:
        workers = self._await(internals.describe_workers(self.client))
        named = next((claim.stage for claim in reversed(claims) if claim.stage), "driver")
        stage = "-".join(re.findall("[a-z]+", named.lower()))
        now, chosen = time.monotonic(), self._choose(workers, claims)
        ending = {
            address: self._holds.pop(address)
            for address, hold in list(self._holds.items())
            if address not in chosen or hold.stage != stage or now - hold.since > _HOLD_SECONDS / 2
        }
        for address in chosen - set(self._holds):
            key = f"emsl-{stage}-{uuid.uuid4().hex}"
            task = self.client.submit(_hold, key, key=key, workers=[address], priority=10**6)
            self._holds[address] = _Hold(task, stage, now)
        if not workers or now - self._began > _REVIEW_SECONDS:
            self._request(self._threads_to_request(workers))
        self._end({address: hold for address, hold in ending.items() if address in workers})

    def _threads_to_request(self, workers: dict[str, dict[str, Any]]) -> int:
        """All that are needed, and not just the missing: Dask does not count holds as work."""
        sizes = [worker["nthreads"] for worker in workers.values()]
        wanted = min(self.threads, self._most_workers * max(sizes, default=1))
        # A cluster that cannot grow is not to be flooded.
        return int(min(wanted, max(_LEAST_REQUESTS, 4 * sum(sizes)))) if sum(sizes) < wanted else 0

    def _choose(self, workers: dict[str, dict[str, Any]], claims: list[Claim]) -> set[str]:
        """The workers that are in use or were, and others up to the threads that are needed."""
        usable = {a: w["nthreads"] for a, w in workers.items() if w["status"] == "running"}
        kept = {a for a in self._holds if workers.get(a, {}).get("status") in ("running", "paused")}
        chosen = kept | {address for claim in claims for address in claim.workers} & set(usable)
        missing = self.threads - sum(usable.get(address, 0) for address in chosen)
        for address in sorted(set(usable) - chosen):
            if missing > 0 and len(chosen) < self._most_workers:
                chosen.add(address)
                missing -= usable[address]
        return chosen

    def _request(self, count: int) -> None:
        if count and not self._requests:
            with suppress(ImportError):  # the scheduler may lack emsl_dist
                self._await(self.client.run_on_scheduler(_set_request_length, asynchronous=True))
        del self._requests[count:]
        if keys := [f"{_REQUEST}-{uuid.uuid4().hex}" for _ in range(count - len(self._requests))]:
            self._requests += self.client.map(len, keys, key=keys, resources={_REQUEST: 1})

    def _end(self, holds: dict[str, _Hold]) -> None:
        """A hold that finishes, unlike one that is cancelled, shows in the task stream."""
        if not holds:
            return
        keys = [hold.task.key for hold in holds.values()]
        options: dict[str, Any] = {
            "workers": list(holds),
            "on_error": "ignore",
            "asynchronous": True,
        }
        begun = self._await(self.client.run(_wake, keys, **options))
        deadline = time.monotonic() + _PATIENCE_SECONDS / 2
        for address in filter(begun.get, holds):
            while not holds[address].task.done() and time.monotonic() < deadline:
                time.sleep(0.005)

    def _let_go(self) -> None:
        holds, self._holds, self._requests = self._holds, {}, []
        workers = self._await(internals.describe_workers(self.client)) if holds else {}
        self._end({address: hold for address, hold in holds.items() if address in workers})

    def _await(self, call: Awaitable[T]) -> T:
        limited = asyncio.wait_for(call, 5 * _PATIENCE_SECONDS)
        return asyncio.run_coroutine_threadsafe(limited, internals.event_loop(self.client)).result()


_sleepers: dict[str, threading.Event] = {}


def _hold(key: str) -> None:
    woken = _sleepers.setdefault(key, threading.Event())
    secede()
    woken.wait(_HOLD_SECONDS)
    _sleepers.pop(key, None)


def _wake(keys: list[str]) -> bool:
    """Whether any of these holds had begun here."""
    events = [event for key in keys if (event := _sleepers.get(key))]
    for event in events:
        event.set()
    return bool(events)


def _set_request_length() -> None:
    """Adaptive scaling gives a thread to each `target-duration` of work that is waiting."""
    length = dask.config.get("distributed.adaptive.target-duration")
    dask.config.set({f"distributed.scheduler.default-task-durations.{_REQUEST}": length})
