"""The cost of a fit. Each figure is a ratio within one run, so keep the machine otherwise idle.

python -m benchmarks.solver step --data DIR                        beside SciPy, and on two workers
python -m benchmarks.solver fit --data DIR --baseline CHECKOUT     beside another version
python -m benchmarks.solver classes                                1,000 classes against 10
python -m benchmarks.solver shortlists --data DIR                  their error on CLINC150
python -m benchmarks.solver bits --data DIR                        16 workers against one

Each writes its table to benchmarks/results/.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
import scipy.sparse as sp
from distributed import Client, LocalCluster

from benchmarks.datasets import draw_labels, load, shifted_mnist
from benchmarks.report import print_table, results, spread
from benchmarks.scale import peak_bytes
from emsl_dist import EMS1L, LGC, AutoLabeller, build_graph

_LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
# Run by either version, so it uses only what the first release had.
_FIT = """
import os, sys, time, numpy as np
from emsl_dist import EMS1L, Graph, build_graph
y, truth, store = np.load("y.npy"), np.load("truth.npy"), sys.argv[1]
graph = Graph.open(store) if os.path.exists(store) else build_graph("x.npy", store)
EMS1L().fit(np.load("x.npy", "r")[:2000], truth[:2000])
start = time.perf_counter()
labels = EMS1L().fit(graph, y).transduction_
print(time.perf_counter() - start, 100 * np.mean(labels != truth))
"""


def scipy_iteration_seconds(W: sp.csr_array, n_classes: int) -> float:
    """The inner iteration in float32 SciPy, by products with K and Kᵀ, with nodes as given."""
    edges, d = sp.triu(W).tocoo(), W.sum(axis=1).astype(np.float32)[:, None]
    nodes = sp.eye_array(W.shape[0], dtype=np.float32, format="csr")
    K = sp.diags_array(edges.data.astype(np.float32)) @ (nodes[edges.row] - nodes[edges.col])
    K_half, K_transposed, w = K / 2, K.T.tocsr(), edges.data.astype(np.float32)[:, None]
    K_transposed.data = np.sign(K_transposed.data)
    u = np.random.default_rng(0).standard_normal((len(d), n_classes), np.float32)
    z, v_bar, forcing = np.zeros((len(w), n_classes), np.float32), u / d, u * d / 10
    seconds = []
    for _ in range(15):
        start = time.perf_counter()
        np.clip(np.add(z, K_half @ v_bar, out=z), -w, w, out=z)
        new = (u - K_transposed @ z + forcing) / (1 + d / 10)
        new -= new.mean(axis=1, keepdims=True)
        v_bar[:], u[:] = (2 * new - u) / d, new
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def step(args: argparse.Namespace, folder: Path) -> None:
    X, truth = load("mnist", args.data)
    graph, y = build_graph(X, folder / "g"), draw_labels(truth, 5, seed=0)
    W = graph.to_scipy()

    def seconds(n_workers: int) -> list[float]:
        with dask.config.set({"emsl.max-workers": n_workers}):
            model = EMS1L().fit(graph, y)
        spent = model.report_.seconds
        return [spent["step"] / model.inner_iter, spent["iteration"]]

    with LocalCluster(n_workers=2, **_LOCAL) as cluster, Client(cluster):
        seconds(2)
        turns = [[scipy_iteration_seconds(W, 10), *seconds(1), *seconds(2)] for _ in range(11)]
    scipy, *ours = 1e3 * np.array(turns).T
    print("MNIST, 50 labels, through `EMS1L.fit` on a plain LocalCluster. Medians and ranges of 11")
    print(f"turns. An iteration in SciPy, on one core, takes {spread(scipy)} ms.\n")
    names = "A whole outer step, divided by its iterations", "The inner iteration alone"
    print_table(
        ["", "One worker (ms)", "Two (ms)", "SciPy / two", "One / two"],
        [
            [name, *map(spread, (one, two, scipy / two, one / two))]
            for name, one, two in zip(names, ours[:2], ours[2:], strict=True)
        ],
    )


def fit(args: argparse.Namespace, folder: Path) -> None:
    np.save(folder / "truth.npy", truth := shifted_mnist(args.data, folder / "x.npy"))

    def run(checkout: Path, store: str) -> list[float]:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        command = [sys.executable, "-c", _FIT, store]
        printed = subprocess.check_output(command, cwd=folder, env=environment)
        return list(map(float, printed.split()))

    rows = []
    for seed in range(3):
        np.save(folder / "y.npy", draw_labels(truth, 5, seed))
        ours, theirs = run(Path(__file__).parents[1], "ours"), run(args.baseline, "theirs")
        rows.append([seed, *(f"{x:.2f}" for x in (*ours, *theirs, theirs[0] / ours[0]))])
    print("`EMS1L.fit` with 50 labels on 1,120,000 rows of shifted MNIST, which is augmented data.")
    print("Each version runs on threads, and on the graph that it built.\n")
    print_table(["Draw", "Seconds", "Error (%)", "Baseline's seconds", "Its error", "Ratio"], rows)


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
    cases = {case.__name__: case for case in (step, fit, classes, shortlists, bits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--baseline", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, results(f"solver-{args.case}"):
        cases[args.case](args, Path(folder))


if __name__ == "__main__":
    main()
