"""The cost of a row as graphs grow, and the build beside FAISS. docs/speed.md reports these.

python -m benchmarks.scale runs --rows 400000 10000000            `emsl run` on generated rows
python -m benchmarks.scale faiss                                  400,000 generated rows
python -m benchmarks.scale faiss --data DIR                       sentence embeddings, all columns

Each writes its tables to benchmarks/results/. `runs` needs Linux, and 2.5 kB of disk a row.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from pyarrow import csv

from benchmarks.graphs import generated, listed_recall, true_neighbours
from benchmarks.report import print_table, results
from emsl_dist import Graph, build_graph
from emsl_dist.graph.recall import TARGET
from emsl_dist.runtime.cluster import local_threads

PART_ROWS = 100_000
LABELLED_SHARE = 0.001
BUILD = ("reduce", "cells", "partition", "route", "copies", "sample", "search", "weigh", "write")


def write_job(folder: Path, n_rows: int) -> np.ndarray:
    """Parquet parts with text ids, and labels. Returns the true classes."""
    (folder / "features").mkdir(parents=True)
    truth = []
    for part, start in enumerate(range(0, n_rows, PART_ROWS)):
        X, classes = generated(min(PART_ROWS, n_rows - start), part)
        ids = [f"row-{row:09}" for row in range(start, start + len(X))]
        table = pa.table({"id": ids, "x": pa.FixedSizeListArray.from_arrays(X.ravel(), 48)})
        path = folder / f"features/{part}.parquet"
        pq.write_table(table, path, use_dictionary=False, compression="none")
        truth.append(classes.astype(np.int8))
    y = np.concatenate(truth)
    lines = (f"row-{row:09},{y[row]}\n" for row in range(0, n_rows, round(1 / LABELLED_SHARE)))
    (folder / "labels.csv").write_text("id,label\n" + "".join(lines))
    return y


def peak_bytes(pid: int | str = "self") -> int:
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(peak[1]) if peak else 0


def run_job(folder: Path, truth: np.ndarray, client: Client, method: str) -> dict[str, Any]:
    command = f"run features labels.csv --store g.zarr -o p.csv --method {method} --scheduler"
    start, peak = time.perf_counter(), 0
    driver = subprocess.Popen(
        [sys.executable, "-m", "emsl_dist", *command.split(), client.scheduler.address], cwd=folder
    )
    while driver.poll() is None:
        peak = max(peak, peak_bytes(driver.pid))
        time.sleep(0.2)
    if driver.returncode:
        raise RuntimeError(f"emsl run ended with status {driver.returncode}")
    whole = time.perf_counter() - start
    record = json.loads((folder / "p.csv.run.json").read_text())
    only = csv.ConvertOptions(include_columns=["label"])
    with csv.open_csv(folder / "p.csv", convert_options=only) as batches:
        labels = np.concatenate([batch[0].to_numpy(zero_copy_only=False) for batch in batches])
    graph, seconds = Graph.open(folder / "g.zarr"), record["seconds"]
    measured = {
        "build": sum(seconds[stage] for stage in BUILD),
        "whole": whole,
        "driver": peak,
        "worker": max(client.run(peak_bytes).values()),
        "recall": listed_recall(graph),
        "recorded": graph.recall,
        "probes": record["graph"]["n_probes"],
        "halo": graph.n_halo / len(graph),
        "error": 100 * np.mean(labels != truth),
    }
    shutil.rmtree(folder / "g.zarr")
    return seconds | measured


def runs(sizes: list[int], repeats: int, method: str, folder: Path) -> None:
    """On one cluster, warmed by a small job. The smallest size is the median of some repeats."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    measured: dict[int, dict[str, Any]] = {}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="3GB", **local) as cluster,
        Client(cluster) as client,
    ):
        run_job(folder / "warm", write_job(folder / "warm", 150_000), client, method)
        for n_rows in sizes:
            truth = write_job(job := folder / str(n_rows), n_rows)
            some = [run_job(job, truth, client, method) for _ in range(1 if measured else repeats)]
            measured[n_rows] = {key: np.median([run[key] for run in some]) for key in some[0]}
            shutil.rmtree(job)
            with results(f"scale-runs-{method}-{sizes[-1]}"):  # in case the next size is cut short
                report_runs(measured)


def report_runs(measured: dict[int, dict[str, Any]]) -> None:
    def cost(key: str) -> list[float]:
        return [1e6 * run[key] / n_rows for n_rows, run in measured.items()]

    def row(name: str, key: str, form: str, unit: float = 1) -> list[str]:
        return [name, *(format(run[key] / unit, form) for run in measured.values())]

    print("Generated data: 48 columns on 12 dimensions, 10 classes, text ids, 0.1 % labelled.")
    print("Two workers of 3 GB and one thread. The scheduler is not in the driver's process.\n")
    sizes = [f"{n_rows:,} rows" for n_rows in measured]
    totals = {"build": "Build", "solve": "Fit", "predictions": "Writing", "whole": "Whole command"}
    print_table(
        ["µs a row (ratio to the first)", *sizes],
        [
            [name, *(f"{c:.1f} ({c / cost(key)[0]:.2f})" for c in cost(key))]
            for key, name in (totals | {stage: f"Build: {stage}" for stage in BUILD}).items()
        ],
    )
    print_table(
        ["", *sizes],
        [
            row("Whole command (s)", "whole", ".0f"),
            row("Driver's peak (GB)", "driver", ".2f", 1e9),
            row("A worker's peak so far (GB)", "worker", ".2f", 1e9),
            row("Recall of 1,000 other rows, by NumPy", "recall", ".3f"),
            row("Recall that the build recorded", "recorded", ".3f"),
            row("Cells probed", "probes", ".0f"),
            row("Halo (n)", "halo", ".2f"),
            row("Error (%)", "error", ".2f"),
        ],
    )


def faiss_indexes(n_rows: int, n_columns: int) -> dict[str, list[str]]:
    """Each index, with its search settings from the cheapest on."""
    lists = 2 ** round(np.log2(2 * n_rows**0.5))
    probes = [f"nprobe={n}" for n in (4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128)]
    refined = [f"{probe},k_factor_rf={factor}" for probe in probes for factor in (3, 6)]
    return {
        "HNSW16": [f"efSearch={n}" for n in (12, 16, 20, 24, 32, 40, 48, 64, 96, 128, 256)],
        f"IVF{lists},Flat": probes,
        f"IVF{lists},PQ{n_columns // 2}x4fs,RFlat": refined,
        f"IVF{lists},PQ{n_columns}x4fs,RFlat": refined,
    }


def time_faiss(X: np.ndarray, name: str, settings: list[str]) -> tuple[str, float, float, float]:
    """The cheapest setting that reaches the target, its recall, and the seconds of both phases.

    Finding the setting is not timed.
    """
    import faiss

    index, start = faiss.index_factory(X.shape[1], name), time.perf_counter()
    if (inverted := faiss.try_extract_index_ivf(index)) is not None:
        inverted.cp.max_points_per_centroid = 64  # the default trains four times as long
    index.train(X)
    index.add(X)
    built = time.perf_counter() - start
    rows = np.random.default_rng(0).choice(len(X), 1000, replace=False)
    true = true_neighbours(X[rows], rows, [(np.arange(len(X)), X)])
    for setting in settings:
        faiss.ParameterSpace().set_index_parameters(index, setting)
        found = index.search(X[rows], 11)[1]
        if (recall := (true[:, :, None] == found[:, None]).any(axis=2).mean()) >= TARGET:
            break
    return setting, recall, built, seconds_of(lambda: index.search(X, 11))


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def beside_faiss(data: Path | None, n_rows: int, folder: Path) -> None:
    if data:
        X = np.vstack(
            [np.load(data / f"{name}.features.npy") for name in ("banking77", "clinc150")]
        )
        X = X[np.sort(np.unique(X, axis=0, return_index=True)[1])]
    else:
        X = generated(n_rows)[0]

    def build() -> Graph:
        return build_graph(X, folder / "g", metric="euclidean", n_components=None, overwrite=True)

    graph = build()  # which also loads the kernels
    recall, own, rivals = listed_recall(graph), [], []
    for name, settings in faiss_indexes(*X.shape).items():
        own.append(seconds_of(build))
        rivals.append((name, *time_faiss(X, name, settings)))
    whole, stages = np.median(own), Graph.open(folder / "g").store.manifest["settings"]["seconds"]
    with results("scale-faiss-" + ("sentences" if data else "generated")):
        kind = "distinct sentence embeddings (Banking77 and CLINC150)" if data else "generated rows"
        print(f"{len(X):,} {kind} of {X.shape[1]} columns, on {local_threads()} threads.")
        print("FAISS finds 10 neighbours in memory. The build finds 30, and stores the graph.\n")
        print_table(
            ["", "Setting", "Recall", "Train and add (s)", "Search (s)", "All (s)", "Ratio"],
            [
                [
                    f"build_graph, median of {len(own)}",
                    "",
                    f"{recall:.3f}",
                    "",
                    "",
                    f"{whole:.1f}",
                    1,
                ],
                *(
                    [name, how, f"{r:.3f}", *(f"{s:.1f}" for s in (a, b, a + b, (a + b) / whole))]
                    for name, how, r, a, b in rivals
                ),
            ],
        )
        print_table(["Stage", *stages], [["Seconds", *(f"{s:.2f}" for s in stages.values())]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("runs", "faiss"))
    parser.add_argument("--rows", type=int, nargs="+", default=[400_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.case == "runs":
            runs(args.rows, args.repeats, args.method, Path(folder))
        else:
            beside_faiss(args.data, args.rows[0], Path(folder))


if __name__ == "__main__":
    main()
