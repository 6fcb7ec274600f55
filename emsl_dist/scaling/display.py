"""A sweep's result as text and as a plot."""

from collections.abc import Iterator
from typing import IO, Any

from dask.utils import format_bytes, format_time
from matplotlib.figure import Figure

_RATES = {
    "graph_points_per_second": "graph: points/s",
    "edge_updates_per_second": "solver: edge updates/s",
    "candidates_per_second": "MEGU: candidates/s",
}
_SIMULATED = {"slowest_share_seconds": "no network", "seconds_with_network": "assumed network"}
_ACTIVITIES = ("compute", "exchange", "wait")


def lines(result: dict[str, Any]) -> Iterator[str]:
    yield f"Data: {result['data']}. Warm-up, not counted: {result['warm_up_seconds']:.1f} s."
    for scaling in ("strong", "weak"):
        yield f"\n{scaling.capitalize()} scaling"
        yield (
            "workers        rows"
            + "".join(f"{title:>25}" for title in _RATES.values())
            + ("  compute/exchange/wait   halo/iter  peak memory")
        )
        for run in result[scaling]:
            rates = (
                f"{run[name]:,.0f}"
                + (f" ({run['speed_up'][name]:.2f}x)" if run["speed_up"] else "")
                for name in _RATES
            )
            split = "/".join(f"{1e3 * run[f'{name}_seconds']:.1f}" for name in _ACTIVITIES)
            yield (
                f"{run['workers']:7}{run['rows']:12,}{''.join(f'{rate:>25}' for rate in rates)}"
                f"{split:>20} ms{format_bytes(int(run['halo_bytes'])):>12}"
                f"{format_bytes(run['peak_memory']):>13}"
            )
    yield from _simulation_lines(result["simulation"])
    if "held_out" in result:
        yield from _growth_lines(result)
    yield from (f"\n{note}" for note in result["notes"])


def _simulation_lines(simulation: dict[str, Any]) -> Iterator[str]:
    yield f"\nSimulation of one outer step on {simulation['rows']:,} rows, each share timed alone"
    yield "workers  slowest share  speed-up  with a network  messages        sent"
    base = simulation["by_workers"][0]["slowest_share_seconds"]
    for row in simulation["by_workers"]:
        share = row["slowest_share_seconds"]
        yield (
            f"{row['workers']:7}{1e3 * share:12.1f} ms{base / share:9.1f}x"
            f"{base / row['seconds_with_network']:15.1f}x{row['messages']:10,.0f}"
            f"{format_bytes(int(row['bytes'])):>12}"
        )
    yield f"The network is assumed, not measured: {simulation['assumed_network']}."


def _growth_lines(result: dict[str, Any]) -> Iterator[str]:
    held_out, projection = result["held_out"], result["projection"]
    yield (
        f"\nCost model for {held_out['workers']} workers, fitted to runs of up to "
        f"{result['fitted_to'][-1]['rows']:,} rows and checked on {held_out['rows']:,}"
    )
    for cost, model in result["cost_model"].items():
        predicted, measured = (format_time(held_out[cost][x]) for x in ("predicted", "measured"))
        yield (
            f"  {cost.removesuffix('_seconds')}: grows as rows^{model['exponent']:.2f}; "
            f"predicted {predicted}, measured {measured}"
        )
        if cost in projection:
            yield (
                f"    projected (not measured) for {projection['rows']:,} rows, given the memory: "
                f"{format_time(projection[cost])}"
            )
        else:
            yield f"    not projected: {result['refusals'][cost]}"


def plot(result: dict[str, Any], file: IO[bytes]) -> None:
    figure = Figure(figsize=(11, 6), layout="constrained")
    top, (split, memory, simulation) = figure.subplots(2, 3)
    counts = [run["workers"] for run in result["strong"]]
    for axis, (name, title) in zip(top, _RATES.items(), strict=True):
        for scaling in ("strong", "weak"):
            axis.plot(counts, [run[name] for run in result[scaling]], "o-", label=scaling)
        crowded = [run for run in result["strong"] if run["oversubscribed"]]
        if crowded:
            axis.axvspan(
                crowded[0]["workers"] - 0.2, counts[-1] + 0.2, color="0.9", label="too few cores"
            )
        axis.set(title=title, xlabel="workers", xticks=counts, ylim=(0, None))
        axis.legend()

    names, floor = list(map(str, counts)), [0.0] * len(counts)
    for activity in _ACTIVITIES:
        heights = [1e3 * run[f"{activity}_seconds"] for run in result["strong"]]
        split.bar(names, heights, bottom=floor, label=activity)
        floor = [a + b for a, b in zip(floor, heights, strict=True)]
    split.set(title="one iteration, strong scaling (ms)", xlabel="workers")
    split.legend()
    memory.bar(names, [run["peak_memory"] / 2**20 for run in result["strong"]])
    memory.set(title="peak memory of a worker (MiB)", xlabel="workers")

    rows = result["simulation"]["by_workers"]
    workers, base = [row["workers"] for row in rows], rows[0]["slowest_share_seconds"]
    simulation.plot(workers, workers, color="0.8", label="ideal")
    for name, label in _SIMULATED.items():
        simulation.plot(workers, [base / r[name] for r in rows], "o--", mfc="none", label=label)
    simulation.set(
        title="SIMULATED speed-up of a step", xlabel="workers", xscale="log", yscale="log"
    )
    for scale in (simulation.xaxis, simulation.yaxis):
        scale.set_ticks(workers, labels=list(map(str, workers)))
    simulation.minorticks_off()
    simulation.legend()
    figure.savefig(file, format="png", dpi=90)
