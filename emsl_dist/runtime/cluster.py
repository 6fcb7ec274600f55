"""Start an embedded Dask cluster, or find an existing one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster, get_client, get_worker
from distributed.system import MEMORY_LIMIT

from emsl_dist.errors import ClusterError, InputError, require

_LEAST_MEMORY = 400 * 10**6
_WORKER_SETTINGS = {
    # Sampling stacks every 10 ms takes the GIL from the threads that exchange halos.
    "distributed.worker.profile.enabled": False,
    # Timing the event loop every 20 ms takes 1 to 3 % of a core in each process.
    "distributed.admin.tick.interval": "500ms",
    # Dask has glibc give back every freed buffer, so each temporary array would fault in new pages.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**24,
}


def resolve_client(client: Client | None) -> Client | None:
    """The given client, else the current one, else None, which means threads."""
    if client is not None:
        return client
    try:
        return get_client()
    except ValueError:
        return None


def is_in_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def local_threads() -> int:
    """How many threads work when there is no cluster. Dask's `num_workers` setting caps it."""
    return dask.config.get("num_workers", None) or CPU_COUNT


@contextmanager
def loopback_cluster(
    n_workers: int,
    memory_limit: str | int | None = None,
    threads_per_worker: int | None = None,
    dashboard: bool = False,
) -> Iterator[LocalCluster]:
    """Worker processes on this machine that share its cores and listen on loopback only."""
    if dashboard:
        require("bokeh", "dashboard")
    most = max(1, MEMORY_LIMIT // _LEAST_MEMORY)
    if n_workers > most:
        raise InputError(
            f"This machine's {format_bytes(MEMORY_LIMIT)} of memory can hold the libraries of "
            f"{most:,} workers, not {n_workers:,}. Ask for fewer --workers."
        )
    try:
        limit = parse_bytes(memory_limit) if memory_limit else "auto"
    except (ValueError, OverflowError) as error:
        raise InputError(f"The memory limit {memory_limit!r} is not a size such as 2GB.") from error
    if isinstance(limit, int) and limit < _LEAST_MEMORY:
        raise InputError(
            f"A worker needs a memory limit of at least {_LEAST_MEMORY // 10**6}MB for its "
            f"libraries alone; got {memory_limit}."
        )
    with (
        dask.config.set(_WORKER_SETTINGS),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=threads_per_worker or max(1, CPU_COUNT // n_workers),
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def embedded_cluster(
    n_workers: int,
    memory_limit: str | int | None = None,
    threads_per_worker: int | None = None,
    dashboard: bool = False,
) -> Iterator[Client]:
    """The current client, on a `loopback_cluster` of its own."""
    with (
        loopback_cluster(n_workers, memory_limit, threads_per_worker, dashboard) as cluster,
        Client(cluster) as client,
    ):
        try:
            yield client
        finally:
            # A worker whose last heartbeat meets the closing scheduler would log a traceback.
            with suppress(OSError, RuntimeError):
                client.run(logging.disable, on_error="ignore", callback_timeout=2)


@contextmanager
def join_cluster(address: str) -> Iterator[Client]:
    try:
        client = Client(address)
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot use the scheduler address {address!r}: {error}") from error
    except OSError as error:
        raise ClusterError(f"No scheduler answers at {address}: {error}") from error
    # Dask logs a long traceback when it loses its scheduler, and a ClusterError says it better.
    logs = [logging.getLogger(f"distributed.{name}") for name in ("client", "batched")]
    for log in logs:
        log.addFilter(_is_brief)
    try:
        with client:
            yield client
    finally:
        for log in logs:
            log.removeFilter(_is_brief)


def _is_brief(record: logging.LogRecord) -> bool:
    return not record.exc_info
