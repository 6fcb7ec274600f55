"""Time the job, and what Dask adds to it, on some of a cluster's workers."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, Worker

from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.source import Source
from emsl_dist.progress import hushed
from emsl_dist.runtime.roster import Roster
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.scaling.job import Cost, Workers, generated_features, run_job
from emsl_dist.scaling.simulation import MOST_WORKERS, Overheads
from emsl_dist.store.graph_store import remove_store
from emsl_dist.store.location import Location

_REPEATS = 3


class RealWorkers(Workers):
    def __init__(self, client: Client, n_workers: int) -> None:
        self.client, self.n_workers = client, n_workers

    def build(self, features: da.Array, scratch: Location) -> Graph:
        return Graph(build_store(Source(features), scratch.url, GraphSettings(), self.client))

    @contextmanager
    def timed(self) -> Iterator[Cost]:
        cost, start = Cost(), time.perf_counter()
        yield cost
        cost.seconds = time.perf_counter() - start


def measure(
    client: Client,
    n_workers: int,
    features: da.Array,
    n_classes: int,
    scratch: Location,
    asks: bool = True,
) -> dict[str, Any]:
    """Return what `run_job` does for so many of the workers, with their threads and memory."""
    with dask.config.set({"emsl.max-workers": n_workers}):
        workers = Roster(client).wait_for_any()
        marks = client.run(_monitor_count, workers=list(workers))
        run = run_job(RealWorkers(client, len(workers)), features, n_classes, scratch, asks)
    cores = client.run(_cores, workers=list(workers))
    return run | {
        "how": "measured",
        "threads": sum(worker["nthreads"] for worker in workers.values()),
        "oversubscribed": any(  # some host has more worker threads than cores
            sum(w["nthreads"] for w in workers.values() if w["host"] == worker["host"])
            > cores[name]
            for name, worker in workers.items()
        ),
        # Of the fullest worker, which Dask samples twice a second.
        "peak_memory": max(client.run(_peak_memory, marks, workers=list(workers)).values()),
    }


def overheads(client: Client, scratch: Location) -> Overheads:
    """Return the times of tasks and programs that do nothing."""

    def median(work: Callable[[], object]) -> float:
        seconds = []
        for _ in range(_REPEATS):
            start = time.perf_counter()
            work()
            seconds.append(time.perf_counter() - start)
        return float(np.median(seconds))

    def run_in_session() -> None:
        with Session(store, 2, client) as session:
            session.run(_nothing)

    n_tasks = MOST_WORKERS
    with hushed():
        one = median(lambda: list(run_tasks(_nothing, [(0,)], client)))
        # With many workers, all the tasks of a stage are submitted together.
        many = median(lambda: client.gather(client.map(_nothing, range(n_tasks), pure=False)))
        try:
            source = Source(generated_features(2000)[:, :4])
            store = build_store(source, scratch.url, GraphSettings(), client)
            with Session(store, 2, client) as session:
                session.run(_nothing)
                program = median(lambda: session.run(_nothing))
            opening = median(run_in_session) - program
        finally:
            remove_store(scratch)
    return Overheads(one, max(many - one, 0) / (n_tasks - 1), max(opening, 0), program)


def _nothing(_: object) -> None:
    pass


def _cores(dask_worker: Worker) -> int:
    """Workers on loopback share this process's allowance of cores; others, their host's."""
    return CPU_COUNT if "127.0.0.1" in dask_worker.address else os.cpu_count() or 1


def _monitor_count(dask_worker: Worker) -> int:
    return dask_worker.monitor.count


def _peak_memory(marks: dict[str, int], dask_worker: Worker) -> int:
    dask_worker.monitor.update()
    samples = dask_worker.monitor.range_query(marks[dask_worker.address])["memory"]
    return max(int(sample or 0) for sample in samples)
