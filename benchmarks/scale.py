"""The build and the whole job as rows and workers grow. docs/speed.md and bench.md report these.

python -m benchmarks.scale runs --rows 400000 10000000   `emsl run` on generated rows
python -m benchmarks.scale workers                       two real workers against one
python -m benchmarks.scale simulated --rows 400000       64 simulated workers against one
python -m benchmarks.scale faiss --data DIR              the build on all columns of WordNet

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
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from pyarrow import csv

from benchmarks.graphs import generated, listed_recall, true_neighbours
from benchmarks.report import print_table, results, spread
from emsl_dist import Graph, build_graph
from emsl_dist.graph.reading import open_source
from emsl_dist.graph.recall import TARGET
from emsl_dist.runtime.cluster import embedded_cluster, local_threads
from emsl_dist.scaling.job import generated_features
from emsl_dist.scaling.measure import measure, overheads
from emsl_dist.scaling.simulation import MOST_WORKERS
from emsl_dist.scaling.sweep import simulate
from emsl_dist.scaling.turns import Network
from emsl_dist.store.location import Location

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


def new_index(X: np.ndarray, name: str) -> Any:
    import faiss

    index = faiss.index_factory(X.shape[1], name)
    if (inverted := faiss.try_extract_index_ivf(index)) is not None:
        inverted.cp.max_points_per_centroid = 64  # the default trains four times as long
    index.train(X)
    index.add(X)
    return index


def search_all(index: Any, setting: str, X: np.ndarray) -> np.ndarray:
    import faiss

    faiss.ParameterSpace().set_index_parameters(index, setting)
    return index.search(X, 11)[1]


class Rival(NamedTuple):
    seconds: float  # to build the index, and to search all rows as judged by one in twenty
    name: str
    setting: str
    recall: float


def tuned(X: np.ndarray, name: str, settings: list[str]) -> Rival:
    """The index with its cheapest setting that reaches the target. Finding that is not timed."""
    start, index = time.perf_counter(), new_index(X, name)
    built = time.perf_counter() - start
    rows = np.random.default_rng(0).choice(len(X), 1000, replace=False)
    true = true_neighbours(X[rows], rows, [(np.arange(len(X)), X)])
    for setting in settings:
        found = search_all(index, setting, X[rows])
        recall = (true[:, :, None] == found[:, None]).any(axis=2).mean()
        if recall >= TARGET:
            break
    searched = 20 * seconds_of(lambda: search_all(index, setting, X[::20]))
    return Rival(built + searched, name, setting, recall)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def beside_faiss(data: Path, repeats: int, folder: Path) -> None:
    """The quickest index that reaches the target, and HNSW, take turns with the build."""
    X = np.load(data / "wordnet.features.npy")

    def build() -> Graph:
        return build_graph(X, folder / "g", metric="euclidean", n_components=None, overwrite=True)

    def with_faiss(rival: Rival) -> float:
        return seconds_of(lambda: search_all(new_index(X, rival.name), rival.setting, X))

    recall = listed_recall(build())  # which also loads the kernels
    rivals = sorted(tuned(X, *index) for index in faiss_indexes(*X.shape).items())
    best = next((rival for rival in rivals if rival.recall >= TARGET), rivals[0])
    timed = [rival for rival in rivals if rival == best or rival.name.startswith("HNSW")]
    own, *theirs = np.array(
        [[seconds_of(build), *map(with_faiss, timed)] for _ in range(repeats)]
    ).T
    rows = [["build_graph", "", f"{recall:.3f}", spread(own), 1]]
    for rival, seconds in zip(timed, theirs, strict=True):
        rows.append([*rival[1:3], f"{rival.recall:.3f}", spread(seconds), spread(seconds / own)])
    for rival in rivals:
        if rival not in timed:
            rows.append([*rival[1:3], f"{rival.recall:.3f}", f"about {rival.seconds:.0f}", ""])
    stages = Graph.open(folder / "g").store.manifest["settings"]["seconds"]
    with results("scale-faiss-wordnet"):
        shape = f"{len(X):,} embedded WordNet glosses of {X.shape[1]} columns"
        print(f"{shape}, on {local_threads()} threads.")
        print("FAISS finds 10 neighbours in memory. The build finds 30, and stores the graph.")
        print(f"Medians of {repeats} turns. An index with no ratio searched a twentieth, once.\n")
        print_table(["", "Setting", "Recall", "Seconds", "Ratio"], rows)
        print_table(["Stage", *stages], [["Seconds", *(f"{s:.2f}" for s in stages.values())]])


def print_pairs(pairs: list[list[dict[str, Any]]]) -> None:
    """Each pair has a run on one worker, and one on more."""
    steps = {"Build": ["build"], "Default fit": ["fit"], "Build and fit": ["build", "fit"]}
    rows, last = [], pairs[0][1]
    if last["query_seconds"]:
        steps["MEGU's query"] = ["query"]
    for title, names in steps.items():
        seconds = [[sum(run[f"{name}_seconds"] for name in names) for run in two] for two in pairs]
        one, more = np.array(seconds).T
        rows.append([title, spread(one), spread(more), spread(one / more)])
    print(f"Medians of {len(pairs)} alternating pairs, with 0.1 % of the rows labelled.\n")
    print_table(["Seconds", "1 worker", f"{last['workers']} workers", "Speed-up"], rows)
    print(f"The fit sent {last['fit_messages']:,} messages and {last['fit_bytes'] / 1e6:,.0f} MB.")


def two_workers(n_rows: int, repeats: int, folder: Path) -> None:
    np.save(folder / "x.npy", generated(n_rows)[0])
    features, scratch = open_source(folder / "x.npy")[0].array, Location.of(folder / "g")
    with embedded_cluster(2, threads_per_worker=1) as client:
        measure(client, 2, features[:30_000], 10, scratch)  # loads the kernels
        pairs = [
            [measure(client, n, features, 10, scratch) for n in (1, 2)] for _ in range(repeats)
        ]
    with results("scale-workers"):
        print(f"Measured on {n_rows:,} generated rows of 48 columns, read from a .npy file.")
        print(f"Workers of one thread share {local_threads()} cores with driver and scheduler.")
        print_pairs(pairs)


def simulated(n_rows: int, repeats: int, folder: Path) -> None:
    features, scratch, network = generated_features(n_rows), Location.of(folder / "g"), Network()
    with embedded_cluster(2, threads_per_worker=1) as client:
        costs = overheads(client, scratch)
    simulate(2, features[:25_000], 10, network, costs, scratch)  # loads the kernels
    asks = n_rows <= 1_000_000  # beyond that, the learner's own fit would take minutes more
    pairs = [
        [simulate(n, features, 10, network, costs, scratch, asks) for n in (1, MOST_WORKERS)]
        for _ in range(repeats)
    ]
    with results(f"scale-simulated-{n_rows}"):
        print(
            f"A SIMULATION of the job of `emsl bench` on {n_rows:,} generated rows of 128 columns."
        )
        print(f"The network is assumed: {network}.")
        named = (f"{1e3 * seconds:.1f} ms a {name}" for name, seconds in vars(costs).items())
        print(f"Dask's own costs were measured on two workers: {', '.join(named)}.")
        print_pairs(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("runs", "workers", "simulated", "faiss"))
    parser.add_argument("--rows", type=int, nargs="+", default=[400_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.case == "runs":
            runs(args.rows, args.repeats, args.method, Path(folder))
        elif args.case == "faiss":
            beside_faiss(args.data, args.repeats, Path(folder))
        else:
            compare = two_workers if args.case == "workers" else simulated
            compare(args.rows[0], args.repeats, Path(folder))


if __name__ == "__main__":
    main()
