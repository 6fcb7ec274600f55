"""Strong and weak scaling, a cost model, and its projection, as one JSON-ready result."""

import logging
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

import dask.array as da
from distributed import Client

from emsl_dist.bench.cost_model import ASSUMPTIONS, PROJECTED_NODES, PROJECTED_ROWS, CostModel
from emsl_dist.bench.measure import Measurement, measure
from emsl_dist.errors import InputError
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.source import Source
from emsl_dist.progress import hushed
from emsl_dist.runtime.roster import Roster
from emsl_dist.store.location import Location
from emsl_dist.version import __version__

logger = logging.getLogger("emsl_dist")


def sweep(
    client: Client, features: da.Array, counts: Sequence[int], n_classes: int, folder: Location
) -> dict[str, Any]:
    """The most workers get all the rows. With no `counts`, they double up to the cluster's size."""
    available = len(Roster(client).wait_for_any())
    counts = sorted(set(counts or [*(2**i for i in range(available.bit_length())), available]))
    if counts[-1] > available:
        raise InputError(
            f"--counts goes up to {counts[-1]}, and the cluster has {available} workers."
        )
    n_rows, scratch = len(features), folder / f"emsl-bench-{uuid.uuid4().hex}"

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
    result: dict[str, Any] = {
        "version": __version__,
        "classes": n_classes,
        "warm_up_seconds": warm_up,
        "strong": _describe(strong),
        "weak": _describe(weak),
        "notes": [
            f"{r.workers} workers have more threads than cores, so no speed-up is claimed for them."
            for r in strong
            if r.oversubscribed
        ],
    }
    usable = [r for r in dict.fromkeys(strong + weak) if not r.oversubscribed]
    most = max((r.workers for r in usable), default=0)
    if most < 2:
        result["notes"].append("A cost model needs two workers with cores of their own.")
        return result

    model = CostModel.fit([*usable, run(most, n_rows // 2)])
    held_out = run(most, n_rows * 3 // 4)
    try:
        with hushed():
            settings = GraphSettings(n_blocks=PROJECTED_NODES[-1])
            store = build_store(Source(features), scratch.url, settings, client)
        projected = model.project(store, n_classes, held_out.threads / held_out.workers)
    finally:
        scratch.remove()
    return result | {
        "cost_model": asdict(model),
        "held_out": {"workers": most, "rows": held_out.rows, **model.check(held_out)},
        "projection": {"assumptions": ASSUMPTIONS, "rows": PROJECTED_ROWS, "by_nodes": projected},
    }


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
