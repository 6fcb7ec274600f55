"""The speed and scale figures. Each is a ratio within one run, so keep the machine otherwise idle.

python -m benchmarks.speed ROW --data DIR
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

from benchmarks import peers
from benchmarks.datasets import draw_labels, load, shifted_mnist
from benchmarks.report import print_table
from benchmarks.watch import watch
from emsl_dist import EMS1L, ActiveLearner, build_graph
from emsl_dist.bench.measure import iteration_cost, scoring_rate
from emsl_dist.kernels.primal_dual import primal_dual_pass
from emsl_dist.kernels.simd import padded_width
from emsl_dist.runtime.cluster import embedded_cluster

XRAY_ROWS = 112_120


def timed(work: Callable[[], object], repeats: int = 1) -> tuple[float, object]:
    """The median time, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds)), result


def error(guess: np.ndarray, truth: np.ndarray, y: np.ndarray) -> str:
    return f"{np.mean((guess != truth)[y < 0]):.2%}"


def scipy_iteration_seconds(W: sp.csr_array, n_classes: int) -> float:
    """The same iteration in float32 SciPy, by products with K and Kᵀ, with nodes as given."""
    edges, d = sp.triu(W).tocoo(), W.sum(axis=1).astype(np.float32)[:, None]
    nodes = sp.eye_array(W.shape[0], dtype=np.float32, format="csr")
    K = sp.diags_array(edges.data.astype(np.float32)) @ (nodes[edges.row] - nodes[edges.col])
    K_half, K_transposed, w = K / 2, K.T.tocsr(), edges.data.astype(np.float32)[:, None]
    K_transposed.data = np.sign(K_transposed.data)
    u = np.random.default_rng(0).standard_normal((len(d), n_classes), np.float32)
    z, v_bar, forcing = np.zeros((len(w), n_classes), np.float32), u / d, u * d / 10

    def iterate() -> None:
        np.clip(np.add(z, K_half @ v_bar, out=z), -w, w, out=z)
        new = (u - K_transposed @ z + forcing) / (1 + d / 10)
        new -= new.mean(axis=1, keepdims=True)
        v_bar[:], u[:] = (2 * new - u) / d, new

    return timed(iterate, 15)[0]


def memory_bandwidth() -> float:
    """Bytes read and written a second by two threads, each updating an array far beyond cache."""
    arrays = [np.ones(2**26, np.float32) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        seconds, _ = timed(lambda: list(pool.map(lambda a: np.negative(a, a), arrays)), 7)
    return 4 * arrays[0].nbytes / seconds


def iteration(data: Path, folder: Path) -> None:
    graph = build_graph(load("mnist", data)[0], folder / "g", n_blocks=2)
    bandwidth, rows = memory_bandwidth(), []
    with embedded_cluster(2, threads_per_worker=1) as client:
        for n_classes in (2, 10, 100):
            baseline = scipy_iteration_seconds(graph.to_scipy(), n_classes)
            cost = iteration_cost(graph, n_classes, client)
            # Read and written: the dual, u, v̄ and the divergence. Read: the rest.
            width = padded_width(n_classes)
            traffic = graph.n_edges * (4 * width + 8) + graph.n_samples * (28 * width + 16)
            rows.append(
                [
                    n_classes,
                    f"{1e3 * baseline:.1f}",
                    f"{1e3 * cost['iteration']:.2f}",
                    f"{baseline / cost['iteration']:.1f}",
                    " / ".join(f"{1e3 * cost[k]:.2f}" for k in ("compute", "exchange", "wait")),
                    f"{traffic / cost['iteration'] / bandwidth:.0%}",
                ]
            )
    header = ["Classes", "SciPy ms", "Two workers ms", "Ratio", "Compute / exchange / wait"]
    print_table([*header, f"Share of {bandwidth / 1e9:.0f} GB/s"], rows)
    compiled = type(primal_dual_pass)(primal_dual_pass.py_func, targetoptions={"nopython": True})
    with dask.config.set(num_workers=1):
        iteration_cost(graph, 10, None)
    seconds, _ = timed(lambda: compiled.compile(primal_dual_pass.signatures[0]))
    assembly = compiled.inspect_asm(compiled.signatures[0]).splitlines()
    packed = sorted({w[0] for w in map(str.split, assembly) if w and w[0].endswith("ps")})
    print(f"The kernel compiles in {seconds:.1f} s. Its packed instructions: {' '.join(packed)}")


def workers(data: Path, folder: Path) -> None:
    """One worker against two, taking turns, on MNIST and on augmented MNIST."""
    shifted_mnist(data, folder / "shifted.npy", 4 * 70_000)
    np.save(folder / "mnist.npy", load("mnist", data)[0])

    def rates(name: str, count: int) -> list[float]:
        with dask.config.set({"emsl.max-workers": count}):
            graph = build_graph(folder / f"{name}.npy", folder / "g", overwrite=True)
            return [
                1 / iteration_cost(graph, 10, client)["iteration"],
                graph.n_samples / graph.store.manifest["settings"]["seconds"]["search"],
                scoring_rate(graph, 10, client, 4000),
            ]

    def cell(one: np.ndarray, two: np.ndarray) -> str:
        least, middle, most = np.quantile(two / one, [0, 0.5, 1])
        gain = f"{middle:.2f} × ({least:.2f} to {most:.2f})"
        return f"{np.median(one):,.0f} → {np.median(two):,.0f}: {gain}"

    rows = []
    with embedded_cluster(2, threads_per_worker=1) as client:
        rates("mnist", 2)  # both workers load the kernels
        for name, n_pairs in (("mnist", 7), ("shifted", 3)):
            pairs = np.array([[rates(name, 1), rates(name, 2)] for _ in range(n_pairs)])
            rows.append([f"{name}, {n_pairs} pairs", *(cell(*stage) for stage in pairs.T)])
    print_table(["Data", "Iterations/s", "kNN points/s", "MEGU candidates/s"], rows)


def fit(data: Path, folder: Path) -> None:
    X, truth = load("mnist", data)
    graph, y = build_graph(X, folder / "g"), draw_labels(truth, 5, seed=0)
    EMS1L().fit(graph, y)
    ours, model = timed(lambda: EMS1L().fit(graph, y), 3)
    with embedded_cluster(2):
        EMS1L().fit(graph, y)
        on_workers, distributed_model = timed(lambda: EMS1L().fit(graph, y), 3)
    W, shares = sp.csr_matrix(graph.to_scipy()), np.bincount(truth) / len(truth)
    theirs, guess = timed(lambda: peers.predict("PoissonMBO", W, y, shares))
    estimated = np.array(model.report_.class_prior)
    unaided, unaided_guess = timed(lambda: peers.predict("PoissonMBO", W, y, estimated))
    rows = [
        [name, f"{seconds:.2f}", f"{theirs / seconds:.0f}", error(labels, truth, y)]
        for name, seconds, labels in (
            ("PoissonMBO, true class sizes", theirs, guess),
            ("PoissonMBO, EMS-1L's estimated sizes", unaided, unaided_guess),
            ("EMS-1L, two threads", ours, model.transduction_),
            ("EMS-1L, two workers", on_workers, distributed_model.transduction_),
        )
    ]
    print_table(["Solver", "Seconds", "Ratio", "Error"], rows)


def pipeline(data: Path, folder: Path) -> None:
    X, truth = load("mnist", data)
    y = draw_labels(truth, 5, seed=0)

    def spreading(alpha: float) -> np.ndarray:
        model = LabelSpreading("knn", n_neighbors=10, alpha=alpha, max_iter=10_000, n_jobs=-1)
        return model.fit(normalize(PCA(50).fit_transform(X)), y).transduction_

    first, _ = timed(lambda: EMS1L().fit(X[:25_000], y[:25_000]))
    ours, model = timed(lambda: EMS1L().fit(X, y), 3)
    rows = [["EMS-1L", f"{ours:.1f}", "", error(model.transduction_, truth, y)]]
    for alpha in (0.9, 0.99):
        seconds, guess = timed(lambda alpha=alpha: spreading(alpha))
        name = f"LabelSpreading, α = {alpha}"
        rows.append([name, f"{seconds:.1f}", f"{seconds / ours:.1f}", error(guess, truth, y)])
    print_table(["Method", "Seconds", "Times EMS-1L's", "Error"], rows)
    print(f"A warm-up on 25,000 rows, with imports and any compiling, took {first:.1f} s.")


def graph(data: Path, folder: Path) -> None:
    """Recall of the true 10 nearest in the searched space, and halo rows, in 8 blocks."""
    rows = []
    for name in ("mnist", "fashion"):
        built = build_graph(load(name, data)[0], n_blocks=8)
        order, points = built.sample(built.n_samples)
        true = order[NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1]]
        recall = np.mean(built.to_scipy()[np.repeat(order, 10), true.ravel()] > 0)
        rows.append([name, f"{recall:.4f}", f"{built.n_halo / built.n_samples:.2f} n"])
    print_table(["Data", "Recall at 10", "Halo"], rows)


def rounds(data: Path, folder: Path) -> None:
    """`query(1)` and `teach` with 1,000 candidates, on augmented MNIST."""
    truth = shifted_mnist(data, folder / "x.npy", XRAY_ROWS)
    built, rows = build_graph(folder / "x.npy", folder / "g"), []
    for count in (1, 2):
        with (
            embedded_cluster(count, threads_per_worker=1) as client,
            ActiveLearner(built, draw_labels(truth, 1, seed=0)) as learner,
        ):
            learner.teach(row := learner.query(1), truth[row])
            seconds, _ = timed(lambda: learner.teach(row := learner.query(1), truth[row]), 15)
            rows.append([count, f"{seconds:.2f}", f"{scoring_rate(built, 10, client, 4000):,.0f}"])
    print_table(["Workers", "Seconds a round", "Candidates/s"], rows)


def scale(data: Path, folder: Path) -> None:
    """`emsl run` on augmented MNIST, with two small workers, watched from outside."""
    rows = []
    for n_rows in (XRAY_ROWS, XRAY_ROWS, 1_120_000):  # the first run compiles
        truth = shifted_mnist(data, folder / "x.npy", n_rows)
        y = draw_labels(truth[:70_000], 5, seed=0)
        pd.Series(y, name="label").rename_axis("id")[y >= 0].to_csv(folder / "labels.csv")
        command = "run x.npy labels.csv -o p.csv --workers 2 --memory-limit 1.5GB"
        seconds, driver_peak, child_peaks = watch(*command.split(), folder=folder)
        record = json.loads((folder / "p.csv.run.json").read_text())
        print(record["seconds"], record["n_iter"], file=sys.stderr)
        guess = pd.read_csv(folder / "p.csv", usecols=["label"])["label"]
        rows.append(
            [
                f"{n_rows:,}",
                f"{seconds:.0f}",
                f"{driver_peak / 1e9:.2f}",
                f"{max(child_peaks) / 1e9:.2f}",
                sum(peak > 1e8 for peak in child_peaks) - 2,
                f"{record['seconds']['checkpoints'] / record['seconds']['solve']:.1%}",
                f"{np.mean(guess != truth):.1%}",
            ]
        )
    header = [
        "Rows",
        "Seconds",
        "Driver GB",
        "Worker GB",
        "Restarts",
        "Checkpoints' share of the fit",
    ]
    print_table([*header, "Error"], rows[1:])


def main() -> None:
    rows = {f.__name__: f for f in (iteration, workers, fit, pipeline, graph, rounds, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=rows)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows[args.row](args.data, Path(folder))


if __name__ == "__main__":
    main()
