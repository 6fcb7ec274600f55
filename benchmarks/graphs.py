"""Adding rows against rebuilding, and the memory of a sparse build. docs/graphs.md reports these.

python -m benchmarks.graphs --data DIR few      3 % more rows of Fashion-MNIST
python -m benchmarks.graphs million             1,000 rows more than a million generated ones
python -m benchmarks.graphs --data DIR double   ten appends that double Fashion-MNIST
python -m benchmarks.graphs sparse              100,000 generated rows of 500,000 columns
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.neighbors import NearestNeighbors

from benchmarks.datasets import load
from benchmarks.report import print_table
from emsl_dist import EMS1L, LGC, Graph, build_graph
from emsl_dist.graph.reduction import Reduction


def timed(work: Callable[[], object]) -> np.ndarray:
    """Seconds on the clock and of the processor."""
    start = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - start


def compare_times(X: np.ndarray, n_new: int, folder: Path) -> None:
    """The build of the old rows stands in for a rebuild, which has slightly more to do."""
    build_graph(X[:500], n_blocks=2).append(X[500:600])  # compiles
    build = timed(lambda: build_graph(X[:-n_new], folder / "g"))
    append = timed(lambda: Graph.open(folder / "g").append(X[-n_new:]))
    print_table(
        ["Seconds", f"Build {len(X) - n_new:,}", f"Add {n_new:,}", "Ratio"],
        [
            [name, f"{b:.1f}", f"{a:.1f}", f"{a / b:.3f}"]
            for name, b, a in zip(("Clock", "Processor"), build, append, strict=True)
        ],
    )


def generated(n_rows: int) -> np.ndarray:
    """Ten classes on a subspace of 12 dimensions in 48."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((n_rows, 12), np.float32)
    latent += 1.5 * rng.standard_normal((10, 12), np.float32)[rng.integers(10, size=n_rows)]
    return latent @ rng.standard_normal((12, 48), np.float32)


def recall(graph: Graph, X: np.ndarray) -> float:
    """The share of 2,000 rows' true 10 neighbours, in the searched space, that they chose."""
    reduction = Reduction.from_arrays(graph.store.read_model())
    points = reduction.transform(X)[:, : reduction.n_searched]
    chosen = np.empty((len(X), 10), int)
    for block in range(graph.n_blocks):
        chosen[graph.store.read("rows", block)] = graph.store.read_candidates(block).rows[:, :10]
    rows = np.random.default_rng(0).choice(len(X), 2000, replace=False)
    true = NearestNeighbors(n_neighbors=11).fit(points).kneighbors(points[rows])[1][:, 1:]
    return float((true[:, :, None] == chosen[rows, None]).any(axis=2).mean())


def error(model: EMS1L | LGC, graph: Graph, truth: np.ndarray, share: float, draws: int) -> float:
    errors = []
    for seed in range(draws):
        y = np.where(np.random.default_rng(seed).random(len(truth)) < share, truth, -1)
        errors.append(np.mean((model.fit(graph, y).transduction_ != truth)[y < 0]))
    return 100 * float(np.mean(errors))


def double(X: np.ndarray, truth: np.ndarray, folder: Path, draws: int) -> None:
    grown = build_graph(X[: len(X) // 2], folder / "grown")
    for batch in np.array_split(X[len(X) // 2 :], 10):
        grown = grown.append(batch)
    graphs = {"Ten appends": grown, "Rebuild": build_graph(X, folder / "rebuilt")}
    print_table(
        ["Graph", "Recall", "EMS1L's error (%), 1 % labelled"],
        [
            [name, f"{recall(graph, X):.3f}", f"{error(EMS1L(), graph, truth, 0.01, draws):.2f}"]
            for name, graph in graphs.items()
        ],
    )


def sparse(folder: Path) -> None:
    """Each row has 100 words from a Zipf law. A quarter are from its own class's vocabulary."""
    rng, (n_rows, n_columns) = np.random.default_rng(0), (100_000, 500_000)
    truth = rng.integers(10, size=n_rows)
    words = (n_columns ** rng.random((n_rows, 100), np.float32)).astype(np.int32)
    words[:, :25] += (1 + truth[:, None]) * 40_000
    entries = np.ones(words.size, np.float32), (words % n_columns).ravel()
    X = sp.csr_array((*entries, np.arange(0, words.size + 1, 100)), (n_rows, n_columns))
    del words
    seconds = timed(lambda: build_graph(X, folder / "g"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    wrong = error(LGC(), Graph.open(folder / "g"), truth, 0.001, 1)
    print_table(
        ["Processor seconds", "Peak memory of the process (GB)", "LGC's error (%)"],
        [[f"{seconds[1]:.0f}", f"{peak / 1e9:.2f}", f"{wrong:.1f}"]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=("few", "million", "double", "sparse"))
    parser.add_argument("--data")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.case == "few":
            X = load("fashion", args.data)[0]
            compare_times(X, round(len(X) * 3 / 103), folder)
        elif args.case == "million":
            compare_times(generated(1_001_000), 1000, folder)
        elif args.case == "double":
            double(*load("fashion", args.data), folder, args.draws)
        else:
            sparse(folder)


if __name__ == "__main__":
    main()
