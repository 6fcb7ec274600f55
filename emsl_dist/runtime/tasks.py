"""Run independent tasks on a cluster or on threads, and yield their results in order."""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import dask
from distributed import Client, Future, KilledWorker, wait
from threadpoolctl import threadpool_limits

from emsl_dist.errors import ClusterError
from emsl_dist.progress import progress
from emsl_dist.runtime.cluster import local_threads, resolve_client
from emsl_dist.runtime.roster import POLL_SECONDS, Roster, silence_limit

T = TypeVar("T")
_TASKS_PER_THREAD = 3
logger = logging.getLogger("emsl_dist")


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
    client = None if local else resolve_client(client)
    results = _ClusterTasks(function, client).run(tasks) if client else _on_threads(function, tasks)
    with closing(results), progress(description, len(tasks), "task") as bar:  # type: ignore[type-var]
        for result in results:
            bar.update()
            yield result


def _is_lazy(args: tuple[Any, ...]) -> bool:
    return bool(args) and dask.is_dask_collection(args[0])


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


class _ClusterTasks:
    """Dask reruns the tasks of a dead worker. Those of a frozen one are moved here."""

    def __init__(self, function: Callable[..., Any], client: Client) -> None:
        self.function = function
        self.client = client
        self.roster = Roster(client)
        self.running: deque[tuple[tuple[Any, ...], Future]] = deque()
        self.allowed: list[str] | None = None
        self.window = 0

    def run(self, tasks: list[tuple[Any, ...]]) -> Iterator[Any]:
        waiting = iter(tasks)
        try:
            self._review_workers()
            for _ in tasks:
                for args in islice(waiting, max(0, self.window - len(self.running))):
                    self.running.append((args, self._submit(args)))
                yield self._next_result()
        finally:
            for _, future in self.running:
                future.release()

    def _submit(self, args: tuple[Any, ...]) -> Future:
        key = f"{getattr(self.function, '__name__', 'emsl').strip('_')}-{uuid.uuid4().hex}"
        # `partial` hides the arguments from Dask, which would search them for keys and futures.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
            if _is_lazy(args):
                task = dask.delayed(partial(_call, self.function, args[1:]), name=key)
                return self.client.compute(task(args[0], dask_key_name=key), workers=self.allowed)
            call = partial(_call, self.function, args)
            return self.client.submit(call, key=key, workers=self.allowed)

    def _review_workers(self) -> None:
        live = self.roster.wait_for_any()
        self.window = _TASKS_PER_THREAD * sum(worker["nthreads"] for worker in live.values())
        allowed = list(live) if self.roster.silent or self.roster.most else None
        if allowed != self.allowed:
            self.allowed = allowed
            if self.roster.silent:
                logger.warning("Going on without %s", ", ".join(sorted(self.roster.silent)))
            for position, (args, future) in enumerate(list(self.running)):
                future.release()
                self.running[position] = args, self._submit(args)

    def _next_result(self) -> Any:
        fetch_limit = silence_limit()
        while True:
            future = self.running[0][1]
            try:
                if not future.done():
                    wait(future, POLL_SECONDS)
                fetch_limit *= 1.5  # a slow fetch is tried again with more time
                result = future.result(fetch_limit)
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
                return result
