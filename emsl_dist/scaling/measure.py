"""Time each stage of a job on some of a cluster's workers."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT
from distributed import Client, Worker

from emsl_dist.estimators.learner import ActiveLearner
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.source import Source
from emsl_dist.runtime.arrays import Field
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.roster import Roster
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.primal_dual import PrimalDual
from emsl_dist.store.graph_store import remove_store
from emsl_dist.store.location import Location

_COLUMNS, _LATENT, _CHUNK_ROWS = 128, 10, 2**14
_REPEATS = 5
_ROW_ITERATIONS = 10**7  # in a repeat


@dataclass(frozen=True)
class Measurement:
    workers: int
    threads: int
    oversubscribed: bool  # some host has more worker threads than cores
    rows: int
    edges: int
    graph_seconds: float
    search_seconds: float
    iteration_seconds: float
    compute_seconds: float  # this and the next two split an iteration, as a mean over workers
    exchange_seconds: float
    wait_seconds: float
    halo_bytes: float  # sent by all workers in an iteration
    candidates_per_second: float
    peak_memory: int  # of the fullest worker, sampled by Dask twice a second

    @property
    def throughput(self) -> dict[str, float]:
        return {
            "graph_points_per_second": self.rows / self.graph_seconds,
            "search_points_per_second": self.rows / self.search_seconds,
            "edge_updates_per_second": self.edges / self.iteration_seconds,
            "candidates_per_second": self.candidates_per_second,
        }


def generated_features(n_rows: int) -> da.Array:
    """Overlapping clusters on a 10-dimensional subspace, made on the workers."""
    starts = range(0, n_rows, _CHUNK_ROWS)
    chunks = tuple(min(_CHUNK_ROWS, n_rows - start) for start in starts), (_COLUMNS,)
    return da.map_blocks(_generate, chunks=chunks, meta=np.empty((0, 0), np.float32))


def _generate(block_info: Any = None) -> np.ndarray:
    shared = np.random.default_rng(0)
    centres, axes = shared.normal(size=(30, _LATENT)), shared.normal(size=(_LATENT, _COLUMNS))
    n_rows = block_info[None]["chunk-shape"][0]
    rng = np.random.default_rng(1 + block_info[None]["chunk-location"][0])
    latent = 1.5 * rng.choice(centres, n_rows) + rng.normal(size=(n_rows, _LATENT))
    return (latent @ axes + 0.3 * rng.normal(size=(n_rows, _COLUMNS))).astype(np.float32)


def random_solver(team: Team, n_classes: int) -> PrimalDual:
    """Its start is arbitrary: time is the aim."""
    u = Field(n_classes)

    def fill(block: Block) -> None:
        u[block] = np.random.default_rng(block.index).standard_normal(u[block].shape, np.float32)

    team.each(fill)
    return PrimalDual(team, u, coupled=True)


def time_iterations(team: Team, n_classes: int, n_iter: int) -> list[dict[str, float]]:
    """A program: the cost of a primal-dual iteration to this member, in each of some repeats."""
    solver = random_solver(team, n_classes)
    solver.restart()
    team.each(lambda block: solver.aim(block, solver.u, 10.0))
    solver.iterate(3)
    repeats = []
    for _ in range(_REPEATS):
        team.share(None)  # all start together
        team.post.seconds.clear()
        sent, start = team.post.bytes_sent, time.perf_counter()
        solver.iterate(n_iter)
        totals = {
            "iteration": time.perf_counter() - start,
            "bytes": team.post.bytes_sent - sent,
        } | {activity: team.post.seconds[activity] for activity in ("compute", "exchange", "wait")}
        repeats.append({name: total / n_iter for name, total in totals.items()})
    return repeats


def iteration_cost(graph: Graph, n_classes: int, client: Client | None) -> dict[str, float]:
    """The median repeat: its slowest member's time, its members' mean split, and all its bytes."""
    n_iter = int(np.clip(_ROW_ITERATIONS // graph.n_samples, 5, 30))
    with Session(graph.store, n_classes, client) as session:
        repeats = list(zip(*session.run_on_all(time_iterations, n_classes, n_iter), strict=True))
    members = sorted(repeats, key=lambda r: max(m["iteration"] for m in r))[_REPEATS // 2]
    return {name: float(np.mean([m[name] for m in members])) for name in members[0]} | {
        "iteration": max(member["iteration"] for member in members),
        "bytes": sum(member["bytes"] for member in members),
    }


def scoring_rate(graph: Graph, n_classes: int, client: Client | None, n_candidates: int) -> float:
    """MEGU candidates a second, the median of three. The labels are arbitrary: time is the aim."""
    rng = np.random.default_rng(0)
    y = np.full(graph.n_samples, -1)
    y[rng.choice(len(y), n_classes, replace=False)] = np.arange(n_classes)
    seconds = []
    with ActiveLearner(graph, y, client=client) as learner:
        learner.score_rows([0])
        for _ in range(3):
            start = time.perf_counter()
            learner.score_rows(rng.integers(len(y), size=n_candidates))
            seconds.append(time.perf_counter() - start)
    return n_candidates / float(np.median(seconds))


@contextmanager
def built(
    client: Client, features: da.Array, scratch: Location, n_blocks: int | None = None
) -> Iterator[tuple[Graph, float]]:
    """A graph that is deleted afterwards, and the seconds that it took to build."""
    start = time.perf_counter()
    try:
        store = build_store(Source(features), scratch.url, GraphSettings(n_blocks=n_blocks), client)
        yield Graph(store), time.perf_counter() - start
    finally:
        remove_store(scratch)


def measure(
    client: Client, n_workers: int, features: da.Array, n_classes: int, scratch: Location
) -> Measurement:
    with dask.config.set({"emsl.max-workers": n_workers}):
        workers = Roster(client).wait_for_any()
        marks = client.run(_monitor_count, workers=list(workers))
        with built(client, features, scratch) as (graph, graph_seconds):
            cost = iteration_cost(graph, n_classes, client)
            rate = scoring_rate(graph, n_classes, client, 2000)
    cores = client.run(_cores, workers=list(workers))
    return Measurement(
        workers=len(workers),
        threads=sum(worker["nthreads"] for worker in workers.values()),
        oversubscribed=any(
            sum(w["nthreads"] for w in workers.values() if w["host"] == worker["host"])
            > cores[name]
            for name, worker in workers.items()
        ),
        rows=graph.n_samples,
        edges=graph.n_edges,
        graph_seconds=graph_seconds,
        search_seconds=graph.store.manifest["settings"]["seconds"]["search"],
        iteration_seconds=cost["iteration"],
        compute_seconds=cost["compute"],
        exchange_seconds=cost["exchange"],
        wait_seconds=cost["wait"],
        halo_bytes=cost["bytes"],
        candidates_per_second=rate,
        peak_memory=max(client.run(_peak_memory, marks, workers=list(workers)).values()),
    )


def _cores(dask_worker: Worker) -> int:
    """Workers on loopback share this process's allowance of cores; others, their host's."""
    return CPU_COUNT if "127.0.0.1" in dask_worker.address else os.cpu_count() or 1


def _monitor_count(dask_worker: Worker) -> int:
    return dask_worker.monitor.count


def _peak_memory(marks: dict[str, int], dask_worker: Worker) -> int:
    dask_worker.monitor.update()
    samples = dask_worker.monitor.range_query(marks[dask_worker.address])["memory"]
    return max(int(sample or 0) for sample in samples)
