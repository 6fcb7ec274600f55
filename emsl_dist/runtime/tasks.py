"""Run independent tasks on a cluster or on threads, and yield their results in order."""

import math
import operator
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice, takewhile
from typing import Any, TypeVar

import dask
from distributed import Client, Future, KilledWorker, rejoin, secede, wait
from threadpoolctl import threadpool_limits

from emsl_dist.errors import ClusterError
from emsl_dist.progress import progress
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.cluster import is_in_task, local_threads, resolve_client
from emsl_dist.runtime.recoveries import note_recovery
from emsl_dist.runtime.roster import POLL_SECONDS, Roster, count_threads, silence_limit

T = TypeVar("T")
_TASKS_PER_THREAD = 3
_FETCHED_AT_ONCE = 16
_REVIEW_SECONDS = 2.0


def run_tasks(
    function: Callable[..., T],
    arguments: Iterable[Sequence[Any]],
    client: Client | None = None,
    description: str = "",
    *,
    local: bool = False,
) -> Iterator[T]:
    """Yield `function(*args)` for each of `arguments`, with a few tasks a thread under way.

    A task's first argument may be a dask collection, which is computed where the task runs.
    A task is run again if its worker dies or freezes, so it must be safe to repeat.
    `local` keeps to this process even if there is a client.
    """
    tasks = [tuple(args) for args in arguments]
    if is_in_task() and not any(map(_is_lazy, tasks)) and (local or all(map(_holds_data, tasks))):
        results = _in_turn(function, tasks)  # as under `map_blocks`, which is parallel already
    elif client := None if local else resolve_client(client):
        results = _ClusterTasks(function, client, len(tasks)).run(tasks, description)
    else:
        results = _on_threads(function, tasks)
    with closing(results), progress(description, len(tasks), "task") as bar:  # type: ignore[type-var]
        for result in results:
            bar.update()
            yield result


def _is_lazy(args: tuple[Any, ...]) -> bool:
    return bool(args) and dask.is_dask_collection(args[0])


def _holds_data(args: tuple[Any, ...]) -> bool:
    return bool(args) and hasattr(args[0], "shape")


def _call(function: Callable[..., T], rest: tuple[Any, ...], *first: Any) -> T:
    return function(*first, *rest)


def _on_threads(function: Callable[..., T], tasks: list[tuple[Any, ...]]) -> Iterator[T]:
    def run(args: tuple[Any, ...]) -> T:
        if _is_lazy(args):
            return function(args[0].compute(scheduler="synchronous"), *args[1:])
        return function(*args)

    if len(tasks) == 1:
        yield run(tasks[0])
        return
    waiting = iter(tasks)
    pool = ThreadPoolExecutor(local_threads())
    try:
        with threadpool_limits(1, "blas"):
            window = _TASKS_PER_THREAD * local_threads()
            running = deque(pool.submit(run, args) for args in islice(waiting, window))
            while running:
                result = running.popleft().result()
                running.extend(pool.submit(run, args) for args in islice(waiting, 1))
                yield result
    finally:
        pool.shutdown(cancel_futures=True)


def _in_turn(function: Callable[..., T], tasks: list[tuple[Any, ...]]) -> Iterator[T]:
    return (function(*args) for args in tasks)


@contextmanager
def _off_the_pool() -> Iterator[None]:
    """A task that waits for others must give up its thread, or they may never start."""
    try:
        secede()
    except (ValueError, KeyError):  # this is no task, or it has seceded already
        yield
    else:
        try:
            yield
        finally:
            rejoin()


class _ClusterTasks:
    """Dask reruns the tasks of a dead worker. Those of a frozen or paused one are moved here."""

    def __init__(self, function: Callable[..., Any], client: Client, n_tasks: int) -> None:
        self.function = function
        self.client = client
        self.n_tasks = n_tasks
        self.roster = Roster(client)
        self.running: deque[tuple[tuple[Any, ...], Future]] = deque()
        self.fetched: dict[Any, Any] = {}  # by key
        self.usable: set[str] = set()
        self.allowed: list[str] | None = None
        self.paused_since: dict[str, float] = {}
        self.window = 0

    def run(self, tasks: list[tuple[Any, ...]], stage: str) -> Iterator[Any]:
        waiting = iter(tasks)
        with _off_the_pool(), claim(self.client, len(tasks), stage):
            try:
                reviewed = -math.inf
                for n_left in range(len(tasks), 0, -1):
                    if time.monotonic() - reviewed > _REVIEW_SECONDS:
                        self._review_workers()
                        reviewed = time.monotonic()
                    # Refilling a third of the window at a time lets the tasks travel together.
                    if len(self.running) <= self.window - self.window // _TASKS_PER_THREAD:
                        batch = list(islice(waiting, self.window - len(self.running)))
                        self.running.extend(zip(batch, self._submit(batch), strict=True))
                    result = self._next_result()
                    if n_left == 1:
                        self.roster.answering()
                        self._note_departures()
                    yield result
            finally:
                for _, future in self.running:
                    future.release()

    def _submit(self, batch: list[tuple[Any, ...]]) -> list[Future]:
        name = getattr(self.function, "__name__", "emsl").strip("_")
        keys = [f"{name}-{uuid.uuid4().hex}" for _ in batch]
        # `partial` hides the arguments from Dask, which would search them for keys and futures.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
            if not batch:
                return []
            if not any(map(_is_lazy, batch)):
                calls = [partial(_call, self.function, args) for args in batch]
                return self.client.map(operator.call, calls, key=keys, workers=self.allowed)
            tasks = [
                dask.delayed(partial(_call, self.function, args[1:]), name=key)(
                    *args[:1], dask_key_name=key
                )
                for key, args in zip(keys, batch, strict=True)
            ]
            return self.client.compute(tasks, workers=self.allowed)

    def _review_workers(self) -> None:
        live, now = self.roster.wait_for_any(for_tasks=True), time.monotonic()
        listed = self.roster.listed
        self._note_departures()
        self.window = _TASKS_PER_THREAD * count_threads(live)
        self.paused_since = {
            address: self.paused_since.get(address, now)
            for address in self.usable
            if listed.get(address, {}).get("status") == "paused"
        }
        resting = {a for a, since in self.paused_since.items() if now - since < silence_limit()}
        usable = set(live) | resting
        dropped, self.usable = self.usable - usable, usable
        for address in sorted(dropped & set(self.paused_since)):
            note_recovery(f"Going on without {address}, which Dask has paused")
        was_restricted = self.allowed is not None
        self.allowed = sorted(usable) if usable != set(listed) or self.roster.most else None
        if dropped and (was_restricted or dropped & set(listed)):
            for position, (args, future) in enumerate(list(self.running)):
                future.release()
                self.running[position] = args, self._submit([args])[0]

    def _note_departures(self) -> None:
        if self.n_tasks >= len(self.usable):  # or the worker may have had nothing to do with us
            for address in sorted(self.usable - set(self.roster.listed)):
                note_recovery(f"Going on without {address}, which has left")

    def _next_result(self) -> Any:
        fetch_limit = silence_limit()
        while True:
            future = self.running[0][1]
            try:
                if not future.done():
                    wait(future, POLL_SECONDS)
                fetch_limit *= 1.5  # a slow fetch is tried again with more time
                if future.key not in self.fetched:
                    self._fetch(future, fetch_limit)
            except TimeoutError:
                if future.status == "error":
                    raise
                self._review_workers()
            except KilledWorker as error:
                raise ClusterError(
                    f"Several workers died while running {future.key}, most likely for lack "
                    "of memory. Give each worker more memory or fewer threads."
                ) from error
            except CancelledError as error:
                self.roster.live()
                raise ClusterError(f"The cluster cancelled the job: {error}") from error
            else:
                self.running.popleft()
                return self.fetched.pop(future.key)

    def _fetch(self, first: Future, seconds: float) -> None:
        """Fetch a result, with those after it that are ready: each trip takes milliseconds."""
        finished = takewhile(lambda task: task[1].status == "finished", self.running)
        futures = [future for _, future in islice(finished, _FETCHED_AT_ONCE)]
        if len(futures) < 2:
            self.fetched[first.key] = first.result(seconds)
            return
        gather = partial(self.client.gather, futures, asynchronous=True)
        results = self.client.sync(gather, callback_timeout=seconds)
        self.fetched = {future.key: result for future, result in zip(futures, results, strict=True)}
