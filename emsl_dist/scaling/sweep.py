"""Strong and weak scaling, growth with the rows and a simulation, as one JSON-ready result."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import dask
import dask.array as da
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.progress import hushed
from emsl_dist.runtime.roster import Roster
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.scaling import cost_model, simulation
from emsl_dist.scaling.measure import Measurement, built, iteration_cost, measure
from emsl_dist.store.location import Location
from emsl_dist.version import __version__

# Unless more rows are asked for, the cost model is checked on no more than this.
MOST_CHECKED_ROWS = 2_000_000
_LEAST_SHARE_ROWS = 2_000
_MOST_SIMULATED_VALUES = 2**23  # rows times classes, which one worker must hold
logger = logging.getLogger("emsl_dist")


def sweep(
    client: Client,
    features: da.Array,
    n_rows: int,
    counts: Sequence[int],
    n_classes: int,
    scratch: Location,
) -> dict[str, Any]:
    """The most workers get `n_rows`; any further features serve to check the cost model.

    With no `counts`, they double up to the cluster's size.
    """
    available = len(Roster(client).wait_for_any())
    counts = sorted(set(counts or [*(2**i for i in range(available.bit_length())), available]))
    if counts[-1] > available:
        raise InputError(
            f"--counts goes up to {counts[-1]}, and the cluster has {available} workers."
        )

    @cache
    def run(n_workers: int, rows: int) -> Measurement:
        logger.info("Measuring %s rows on %d of %d workers", f"{rows:,}", n_workers, available)
        with hushed():
            return measure(client, n_workers, features[:rows], n_classes, scratch)

    start = time.perf_counter()
    run(counts[-1], n_rows // 4)
    warm_up = time.perf_counter() - start
    run.cache_clear()
    strong = [run(count, n_rows) for count in counts]
    weak = [run(count, n_rows * count // counts[-1]) for count in counts]
    notes = [
        f"{r.workers} workers have more threads than cores, so no speed-up is claimed for them."
        for r in strong
        if r.oversubscribed
    ]
    result: dict[str, Any] = {
        "version": __version__,
        "classes": n_classes,
        "warm_up_seconds": warm_up,
        "strong": _describe(strong),
        "weak": _describe(weak),
        "notes": notes,
        "simulation": _simulate(client, features[:n_rows], n_classes, scratch),
    }
    most = next((r for r in reversed(strong) if not r.oversubscribed), strong[0])
    n_checked = max(n_rows, min(cost_model.REACH * n_rows, MOST_CHECKED_ROWS, len(features)))
    if n_checked < (needed := cost_model.REACH * cost_model.least_rows(most.threads)):
        notes.append(
            f"Nothing is projected, as these runs are too small to tell. On {most.threads} threads "
            f"the cost model must be checked on {needed:,} rows, and this run allows {n_checked:,}."
        )
        return result
    try:
        return result | _growth(client, most, features[:n_checked], n_classes, scratch)
    except InputError as error:  # as for memory, which must not cost what has been measured
        notes.append(f"Nothing is projected, as {n_checked:,} rows could not be run. {error}")
        return result


def _growth(
    client: Client, done: Measurement, features: da.Array, n_classes: int, scratch: Location
) -> dict[str, Any]:
    def run(rows: int) -> cost_model.Run:
        if rows == done.rows:
            return cost_model.Run(rows, done.graph_seconds, done.iteration_seconds)
        logger.info("Measuring the growth: %s rows", f"{rows:,}")
        with hushed(), built(client, features[:rows], scratch) as (graph, seconds):
            cost = iteration_cost(graph, n_classes, client)
        return cost_model.Run(rows, seconds, cost["iteration"])

    with dask.config.set({"emsl.max-workers": done.workers}):
        runs = list(map(run, cost_model.ladder(len(features))))
        result = cost_model.judge(runs, run(len(features)))
    result["held_out"]["workers"] = done.workers
    return result


def _simulate(
    client: Client, features: da.Array, n_classes: int, scratch: Location
) -> dict[str, Any]:
    features = features[: max(_MOST_SIMULATED_VALUES // n_classes, 2 * _LEAST_SHARE_ROWS)]
    most = min(simulation.MOST_WORKERS, len(features) // _LEAST_SHARE_ROWS)
    counts = [2**i for i in range(most.bit_length())]
    logger.info("Simulating up to %d workers", counts[-1])
    with hushed(), built(client, features, scratch, counts[-1]) as (graph, _):
        (rows,) = run_tasks(simulation.simulate, [(graph.store, counts, n_classes)], client)
    return {"rows": len(features), "assumed_network": simulation.NETWORK, "by_workers": rows}


def _describe(runs: list[Measurement]) -> list[dict[str, Any]]:
    base = runs[0].throughput
    return [
        asdict(run)
        | run.throughput
        | {
            "speed_up": None
            if run.oversubscribed
            else {name: rate / base[name] for name, rate in run.throughput.items()}
        }
        for run in runs
    ]
