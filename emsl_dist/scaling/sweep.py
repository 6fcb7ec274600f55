"""Strong and weak scaling, measured and simulated, and growth with the rows. All is JSON-ready."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import dask.array as da
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.runtime.internals import MEMORY_LIMIT
from emsl_dist.runtime.roster import Roster
from emsl_dist.scaling import cost_model
from emsl_dist.scaling.job import STEPS, run_job
from emsl_dist.scaling.measure import measure, overheads
from emsl_dist.scaling.simulation import Overheads, SimulatedWorkers
from emsl_dist.scaling.turns import Network
from emsl_dist.store.location import Location
from emsl_dist.version import __version__

# Unless more rows are asked for, the cost model is checked on no more than this.
MOST_CHECKED_ROWS = 2_000_000
LEAST_ROWS_PER_WORKER = 1000
SIMULATED_COUNTS = (4, 16, 64)
_WARM_UP_ROWS = 25_000
# What a fit holds for a row, with its halos on many workers: this, and so much for each class.
_ROW_BYTES, _CLASS_BYTES = 2000, 150
Run = dict[str, Any]
logger = logging.getLogger("emsl_dist")


def measured_sweep(
    client: Client,
    features: da.Array,
    n_rows: int,
    counts: Sequence[int],
    n_classes: int,
    scratch: Location,
) -> dict[str, Any]:
    """Return the results on real workers. With no `counts`, they double up to the cluster's size.

    The most workers get `n_rows`. Any further features serve to check the cost model.
    """
    available = len(Roster(client).wait_for_any())
    counts = sorted(set(counts or [*(2**i for i in range(available.bit_length())), available]))
    if counts[-1] > available:
        raise InputError(
            f"--counts goes up to {counts[-1]}, and the cluster has {available} workers."
        )

    def run(n_workers: int, rows: int) -> Run:
        logger.info("Measuring %s rows on %d of %d workers", f"{rows:,}", n_workers, available)
        return measure(client, n_workers, features[:rows], n_classes, scratch)

    logger.info("Warming up")
    n_warming = max(min(n_rows // 2, _WARM_UP_ROWS), LEAST_ROWS_PER_WORKER * counts[-1])
    measure(client, counts[-1], features[:n_warming], n_classes, scratch)
    result: dict[str, Any] = {"version": __version__, "classes": n_classes}
    result |= _strong_and_weak(run, counts, n_rows)
    result["overheads"] = asdict(overheads(client, scratch))
    result["notes"] = [
        f"{r['workers']} workers have more threads than cores, so no speed-up is claimed for them."
        for r in result["strong"]
        if r["oversubscribed"]
    ]
    with_cores = [r for r in result["strong"] if not r["oversubscribed"]]
    most = with_cores[-1] if with_cores else result["strong"][0]
    n_checked = max(n_rows, min(cost_model.REACH * n_rows, MOST_CHECKED_ROWS, len(features)))
    if n_checked < (needed := cost_model.REACH * cost_model.least_rows(most["threads"])):
        result["notes"].append(
            f"Nothing is projected, as these runs are too small to tell. On {most['threads']} "
            f"threads the cost model must be checked on {needed:,} rows, and this run allows "
            f"{n_checked:,}."
        )
        return result
    try:
        result |= _growth(client, most, features[:n_checked], n_classes, scratch)
    except InputError as error:  # as for memory, which must not cost what has been measured
        note = f"Nothing is projected, as {n_checked:,} rows could not be run. {error}"
        result["notes"].append(note)
    return result


def simulated_sweep(
    features: da.Array, counts: Sequence[int], n_classes: int, costs: Overheads, scratch: Location
) -> dict[str, Any]:
    """Return the results on simulated workers, for as many of the rows as this process can hold.

    A count that would leave a worker too few rows is lowered.
    """
    n_rows = min(len(features), int(0.75 * MEMORY_LIMIT / (_ROW_BYTES + _CLASS_BYTES * n_classes)))
    most, network = max(1, n_rows // LEAST_ROWS_PER_WORKER), Network()
    counts = sorted({1, *(min(count, most) for count in counts)})

    def run(n_workers: int, rows: int) -> Run:
        logger.info("Simulating %s rows on %d workers", f"{rows:,}", n_workers)
        return simulate(n_workers, features[:rows], n_classes, network, costs, scratch)

    warming = features[: min(n_rows // 2, _WARM_UP_ROWS)]
    simulate(2, warming, n_classes, network, costs, scratch)
    return {"assumed_network": str(network)} | _strong_and_weak(run, counts, n_rows)


def simulate(
    n_workers: int,
    features: da.Array,
    n_classes: int,
    network: Network,
    costs: Overheads,
    scratch: Location,
    asks: bool = True,
) -> Run:
    """Return what `run_job` does for simulated workers."""
    workers = SimulatedWorkers(n_workers, network, costs)
    return run_job(workers, features, n_classes, scratch, asks) | {"how": "simulated"}


def with_speed_ups(runs: Sequence[Run]) -> list[Run]:
    """Add each run's rows a second over the first run's, for each step and for build and fit."""

    def rates(run: Run) -> dict[str, float]:
        seconds = {step: run[f"{step}_seconds"] for step in STEPS}
        seconds["build_and_fit"] = seconds["build"] + seconds["fit"]
        return {step: run["rows"] / value for step, value in seconds.items()}

    base = rates(runs[0])
    speed_ups = ({step: rate / base[step] for step, rate in rates(run).items()} for run in runs)
    return [
        run | {"speed_up": None if run.get("oversubscribed") else speed_up}
        for run, speed_up in zip(runs, speed_ups, strict=True)
    ]


def _strong_and_weak(
    run: Callable[[int, int], Run], counts: Sequence[int], n_rows: int
) -> dict[str, list[Run]]:
    once = cache(run)
    return {
        "strong": with_speed_ups([once(count, n_rows) for count in counts]),
        "weak": with_speed_ups([once(count, n_rows * count // counts[-1]) for count in counts]),
    }


def _growth(
    client: Client, done: Run, features: da.Array, n_classes: int, scratch: Location
) -> dict[str, Any]:
    def run(rows: int) -> cost_model.Run:
        found = done
        if rows != done["rows"]:
            logger.info("Measuring the growth: %s rows", f"{rows:,}")
            found = measure(client, done["workers"], features[:rows], n_classes, scratch, False)
        return cost_model.Run(rows, found["build_seconds"], found["fit_seconds"])

    runs = list(map(run, cost_model.ladder(len(features))))
    result = cost_model.judge(runs, run(len(features)))
    result["held_out"]["workers"] = done["workers"]
    return result
