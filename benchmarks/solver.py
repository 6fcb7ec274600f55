"""The cost of a fit. Each figure is a ratio within one run, so keep the machine otherwise idle.

python -m benchmarks.solver refit --data DIR                       after 50 more labels
python -m benchmarks.solver classes                                1,000 classes against 10
python -m benchmarks.solver shortlists --data DIR                  their error on CLINC150
python -m benchmarks.solver bits --data DIR                        16 workers against one
python -m benchmarks.solver versions --data DIR --baseline CHECKOUT

Each writes its table to benchmarks/results/, except the last, which only prints it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import dask
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.datasets import draw_labels, load
from benchmarks.graphs import generated
from benchmarks.report import print_table, results, spread
from benchmarks.scale import peak_bytes
from emsl_dist import EMS1L, LGC, AutoLabeller, build_graph
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.refit import Refitter

_LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
_JOBS = ("wordnet:0.01", "mnist:5")  # a set, and its labels as for `draw_labels`
# Either version runs this. It builds and fits each time that it reads the name of some labels.
_BUILD_AND_FIT = """
import sys, time, numpy as np
from emsl_dist import AutoLabeller, build_graph
X, truth = np.load("x.npy"), np.load("truth.npy")
for line in sys.stdin:
    y, start = np.load(line.strip()), (time.perf_counter(), time.process_time())
    graph = build_graph(X[: len(y)], sys.argv[1], overwrite=True)
    labels = AutoLabeller().fit(graph, y).transduction_
    seconds = time.perf_counter() - start[0], time.process_time() - start[1]
    print(*seconds, 100 * np.mean((labels != truth[: len(y)])[y < 0]), flush=True)
"""


def _generated(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    parts = [
        generated(min(100_000, n_rows - at), at // 100_000) for at in range(0, n_rows, 100_000)
    ]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _jobs(args: argparse.Namespace) -> Iterator[tuple[str, float, np.ndarray, np.ndarray]]:
    for job in args.jobs:
        name, amount = job.split(":")
        data = _generated(args.rows) if name == "generated" else load(name, args.data)
        yield name, float(amount), *data


def versions(args: argparse.Namespace, folder: Path) -> None:
    def start(checkout: Path, store: str) -> subprocess.Popen:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        command, pipe = [sys.executable, "-P", "-c", _BUILD_AND_FIT, store], subprocess.PIPE
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, cwd=folder, env=environment, text=True
        )

    def turn(y: np.ndarray, *processes: subprocess.Popen) -> Iterator[list[float]]:
        np.save(folder / "y.npy", y)
        for process in processes:
            print("y.npy", file=process.stdin, flush=True)
            yield list(map(float, process.stdout.readline().split()))

    rows = []
    for name, amount, X, truth in _jobs(args):
        np.save(folder / "x.npy", X)
        np.save(folder / "truth.npy", truth)
        every = slice(25_000 if name == "generated" else None)  # other sets may be sorted by class
        warm_up = draw_labels(truth[every], amount, 0)
        with start(Path(__file__).parents[1], "ours") as a, start(args.baseline, "theirs") as b:
            list(turn(warm_up, a, b))  # which compiles
            draws = (draw_labels(truth, amount, seed) for seed in range(args.pairs))
            ours, theirs = np.array([list(turn(y, a, b)) for y in draws]).transpose(1, 2, 0)
        ratios = theirs[:2] / ours[:2]
        errors = (f"{version[2].mean():.2f}" for version in (ours, theirs))
        rows.append([name, amount, *map(spread, (ours[0], theirs[0], *ratios)), *errors])
    print(f"The build and the default fit on threads, in {args.pairs} alternating pairs.\n")
    times = "Seconds", "The baseline's", "Times as fast", "By processor time"
    print_table(["Set", "Labels", *times, "Mean error (%)", "The baseline's"], rows)


def refit(args: argparse.Namespace, folder: Path) -> None:
    def timed(refitter: Refitter, y: np.ndarray) -> list[float]:
        start = time.perf_counter(), time.process_time()
        (labels,) = refitter.fit(Seeds.from_codes(y, int(truth.max()) + 1)).read("label")
        seconds = time.perf_counter() - start[0], time.process_time() - start[1]
        return [*seconds, 100 * np.mean((labels != truth)[y < 0])]

    def pair(amount: float, seed: int) -> list[list[float]]:
        y = draw_labels(truth, amount, seed)
        with Refitter(graph.store) as series, Refitter(graph.store) as fresh:
            timed(series, y)
            new = np.random.default_rng(seed).choice(np.flatnonzero(y < 0), 50, replace=False)
            y[new] = truth[new]
            return [timed(series, y), timed(fresh, y)]

    rows = []
    for name, amount, X, truth in _jobs(args):
        graph = build_graph(X, folder / name, overwrite=True)
        seeds = range(args.first_seed, args.first_seed + args.pairs)
        warm, cold = np.array([pair(amount, seed) for seed in seeds]).transpose(1, 2, 0)
        n_labels = np.sum(draw_labels(truth, amount, 0) >= 0)
        errors = (f"{fits[2].mean():.2f}" for fits in (warm, cold))
        times = map(spread, (warm[0], cold[0], *(warm[:2] / cold[:2])))
        rows.append([name, f"{len(X):,}", f"{n_labels:,}", *times, *errors])
    print("A refit after 50 more labels drawn at random, beside a cold fit of the same labels, on")
    print(f"threads. Medians and ranges of {args.pairs} draws; the errors are means.\n")
    times = "Refit (s)", "Cold (s)", "Share", "Of processor time"
    print_table(["Set", "Rows", "Labels before", *times, "Refit's error (%)", "Cold fit's"], rows)


def classes(args: argparse.Namespace, folder: Path) -> None:
    rng, jobs, rows = np.random.default_rng(0), [], []
    for n_classes in (10, 1000):
        truth = rng.integers(n_classes, size=200_000)
        latent = 1.5 * rng.normal(size=(n_classes, 16))[truth] + rng.normal(size=(len(truth), 16))
        X = latent @ np.linalg.qr(rng.random((48, 16)))[0].T
        jobs.append((build_graph(X, folder / str(n_classes)), draw_labels(truth, 0.025, 0), truth))

    def run(kind: type, graph: object, y: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
        start = time.perf_counter()
        labels = kind().fit(graph, y).transduction_
        return time.perf_counter() - start, 100 * np.mean((labels != truth)[y < 0])

    with (
        LocalCluster(n_workers=2, memory_limit="1.5GB", **_LOCAL) as cluster,
        Client(cluster) as client,
    ):
        for kind in (AutoLabeller, EMS1L, LGC):
            few, many = np.array([[run(kind, *job) for _ in range(3)] for job in jobs])
            cells = np.median(np.hstack([few, many, many[:, :1] / few[:, :1]]), axis=0)
            rows.append([kind.__name__, *(f"{cell:.1f}" for cell in cells)])
        peak = max(client.run(peak_bytes).values())
    print("A fit on 200,000 generated rows with 5,000 labels, as the median of three. The two")
    print(f"workers have 1.5 GB each, and used at most {peak / 1e9:.2f}.\n")
    print_table(["", "10 classes (s)", "Error (%)", "1,000 classes (s)", "Error", "Ratio"], rows)


def shortlists(args: argparse.Namespace, folder: Path) -> None:
    X, truth = load("clinc150", args.data)
    graph, rows = build_graph(X, folder / "g"), []

    def error(kind: type, amount: float, dense_values: int) -> str:
        with dask.config.set({"emsl.dense-values": dense_values}):
            draws = (draw_labels(truth, amount, seed) for seed in range(2))
            wrong = [(kind().fit(graph, y).transduction_ != truth)[y < 0] for y in draws]
        return f"{100 * np.mean(wrong):.2f}"

    for kind in (AutoLabeller, EMS1L, LGC):
        for name, amount in {"5/class": 5, "10%": 0.1}.items():
            rows.append([kind.__name__, name, *(error(kind, amount, n) for n in (2**25, 1))])
    print("Error in percent on CLINC150, as the mean of two draws.\n")
    print_table(["", "Labels", "All 150 scores", "Shortlists"], rows)


def bits(args: argparse.Namespace, folder: Path) -> None:
    X, truth = load("usps", args.data)
    graph, y = build_graph(X, folder / "g", n_blocks=32), draw_labels(truth, 5, 0)
    rows = []
    with LocalCluster(n_workers=16, memory_limit=0, **_LOCAL) as cluster, Client(cluster):
        for kind in (AutoLabeller, EMS1L, LGC):
            with dask.config.set({"emsl.max-workers": 1}):
                one = kind().fit(graph, y).label_distributions_
            with dask.config.set({"emsl.worker-timeout": "120s"}):
                sixteen = kind().fit(graph, y).label_distributions_
            rows.append([kind.__name__, one.tobytes() == sixteen.tobytes()])
    print("USPS in 32 blocks.\n")
    print_table(["", "16 worker processes give the bits of one"], rows)


def main() -> None:
    cases = {case.__name__: case for case in (refit, classes, shortlists, bits, versions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--jobs", nargs="+", default=_JOBS, help="SET:LABELS; SET may be generated")
    parser.add_argument("--rows", type=int, default=400_000, help="of the generated set")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=10, help="of the refit's draws")
    args = parser.parse_args()
    kept = nullcontext() if args.case == "versions" else results(f"solver-{args.case}")
    with tempfile.TemporaryDirectory() as folder, kept:
        cases[args.case](args, Path(folder))


if __name__ == "__main__":
    main()
