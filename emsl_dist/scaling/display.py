"""A sweep's result as text and as a plot."""

from collections.abc import Iterator
from typing import IO, Any

from dask.utils import format_bytes, format_time
from matplotlib.figure import Figure

_TITLES = {
    "build": "build",
    "fit": "default fit",
    "build_and_fit": "build and fit",
    "query": "MEGU's query",
}
_SCALINGS = {"strong": "the same rows", "weak": "rows in proportion to the workers"}


def lines(result: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of the report."""
    yield f"Data: {result['data']}. In brackets, the rows a second over those of the first line."
    for how, sweep in ("Measured", result), ("Simulated", result["simulation"]):
        for scaling, meaning in _SCALINGS.items():
            yield f"\n{how}, {scaling} scaling: {meaning}"
            yield from table_lines(sweep[scaling])
    costs = {name: f"{1e3 * seconds:.1f} ms" for name, seconds in result["overheads"].items()}
    yield f"\nThe simulated network is assumed: {result['simulation']['assumed_network']}."
    yield (
        f"Dask's own costs were measured: {costs['stage']} a stage, {costs['task']} a task, "
        f"{costs['session']} to open a team and {costs['program']} a program."
    )
    if "held_out" in result:
        yield from _growth_lines(result)
    yield from (f"\n{note}" for note in result["notes"])


def table_lines(runs: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a header, and a line for each run."""
    yield (
        "workers        rows"
        + "".join(f"{title:>19}" for title in _TITLES.values())
        + "  fit's messages and bytes"
        + ("  peak memory" if "peak_memory" in runs[0] else "")
    )
    for run in runs:
        seconds = run | {"build_and_fit_seconds": run["build_seconds"] + run["fit_seconds"]}
        cells = (
            f"{seconds[f'{step}_seconds']:.2f} s"
            + (f" ({run['speed_up'][step]:.2f}x)" if run["speed_up"] else "")
            for step in _TITLES
        )
        yield (
            f"{run['workers']:7}{run['rows']:12,}{''.join(f'{cell:>19}' for cell in cells)}"
            f"{run['fit_messages']:14,}{format_bytes(run['fit_bytes']):>12}"
            + (f"{format_bytes(run['peak_memory']):>13}" if "peak_memory" in run else "")
        )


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
    """Write a PNG of every speed-up, with measured and simulated ones told apart."""
    figure = Figure(figsize=(13, 6), layout="constrained")
    sweeps = {"measured": (result, "o-"), "SIMULATED": (result["simulation"], "s--")}
    counts = sorted({run["workers"] for sweep, _ in sweeps.values() for run in sweep["strong"]})
    for axes, scaling in zip(figure.subplots(2, len(_TITLES)), _SCALINGS, strict=True):
        for axis, (step, title) in zip(axes, _TITLES.items(), strict=True):
            axis.plot(counts, counts, color="0.8", label="ideal")
            for how, (sweep, style) in sweeps.items():
                runs = [run for run in sweep[scaling] if run["speed_up"]]
                # A sweep that starts with several workers takes their speed-up as ideal.
                speed_ups = [run["speed_up"][step] * runs[0]["workers"] for run in runs]
                axis.plot([run["workers"] for run in runs], speed_ups, style, label=how)
            axis.set(title=f"{title}, {scaling}", xlabel="workers", xscale="log", yscale="log")
            for scale in (axis.xaxis, axis.yaxis):
                scale.set_ticks(counts, labels=list(map(str, counts)))
            axis.minorticks_off()
        axes[0].set(ylabel="speed-up")
        axes[0].legend()
    figure.savefig(file, format="png", dpi=90)
