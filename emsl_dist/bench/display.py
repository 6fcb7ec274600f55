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
    yield from (f"\n{note}" for note in result["notes"])
    if held_out := result.get("held_out"):
        yield f"\nThe cost model on a run that it was not fitted to ({held_out['rows']:,} rows):"
        for name in ("graph", "iteration"):
            pair = {k: format_time(v) for k, v in held_out[f"{name}_seconds"].items()}
            yield f"  {name}: predicted {pair['predicted']}, measured {pair['measured']}"
        yield f"\nProjection for {result['projection']['rows']:,} samples (not measured):"
        for row in result["projection"]["by_nodes"]:
            yield (
                f"  {row['nodes']:2} nodes: graph {format_time(row['graph_seconds'])}, iteration "
                f"{format_time(row['iteration_seconds'])}, "
                f"{format_bytes(int(row['bytes_per_node']))} a node"
            )


def plot(result: dict[str, Any], file: IO[bytes]) -> None:
    figure = Figure(figsize=(11, 6), layout="constrained")
    top, (split, memory, projection) = figure.subplots(2, 3)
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

    if rows := result.get("projection", {}).get("by_nodes"):
        nodes = [row["nodes"] for row in rows]
        projection.plot(nodes, [row["iteration_seconds"] for row in rows], "o--", fillstyle="none")
        title = f"PROJECTION for {result['projection']['rows']:,} rows:\nseconds an iteration"
        projection.set(title=title, xlabel="nodes", xticks=nodes, ylim=(0, None))
    else:
        projection.set_axis_off()
    figure.savefig(file, format="png", dpi=90)
