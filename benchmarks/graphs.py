"""Adding rows against rebuilding, and the memory of a sparse build. docs/speed.md reports these.

python -m benchmarks.graphs million             1,000 rows more than a million generated ones
python -m benchmarks.graphs --data DIR double   ten appends that double Fashion-MNIST
python -m benchmarks.graphs sparse              100,000 generated rows of 500,000 columns

Each writes its table to benchmarks/results/.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from benchmarks.datasets import load
from benchmarks.report import print_table, results
from emsl_dist import LGC, AutoLabeller, Graph, build_graph
from emsl_dist.runtime.cluster import local_threads


def timed(work: Callable[[], object]) -> np.ndarray:
    """Seconds on the clock and of the processor."""
    start = np.array([time.perf_counter(), time.process_time()])
    work()
    return np.array([time.perf_counter(), time.process_time()]) - start


def compare_times(X: np.ndarray, n_new: int, folder: Path, repeats: int) -> None:
    """The build of the old rows stands in for a rebuild, which has slightly more to do."""
    build_graph(X[:21_000], n_blocks=2).append(X[21_000:21_100])  # loads the kernels
    pairs = [
        (
            timed(lambda: build_graph(X[:-n_new], folder / "g", overwrite=True)),
            timed(lambda: Graph.open(folder / "g").append(X[-n_new:])),
        )
        for _ in range(repeats)
    ]
    build, append = np.median(pairs, axis=0)
    print(f"Medians of {repeats} alternating pairs, on {local_threads()} threads.\n")
    print_table(
        ["Seconds", f"Build {len(X) - n_new:,}", f"Add {n_new:,}", "Ratio"],
        [
            [name, f"{b:.2f}", f"{a:.2f}", f"{a / b:.3f}"]
            for name, b, a in zip(("Clock", "Processor"), build, append, strict=True)
        ],
    )


def in_a_row(X: np.ndarray, n_new: int, store: Path) -> None:
    """Patches grow with each append, until their blocks are written anew."""
    batches = np.split(X, len(X) // n_new)
    seconds = [timed(lambda b=batch: Graph.open(store).append(b))[0] for batch in batches]
    print(
        f"{len(batches)} more such appends in a row took {np.mean(seconds):.2f} s each on average, "
        f"and the slowest {max(seconds):.2f} s."
    )


def generated(n_rows: int, part: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Ten classes on a subspace of 12 dimensions in 48. All parts come from one distribution."""
    shared, rng = np.random.default_rng(0), np.random.default_rng([1, part])
    means, axes = 1.5 * shared.standard_normal((10, 12)), np.linalg.qr(shared.random((48, 12)))[0]
    classes = rng.integers(10, size=n_rows)
    latent = rng.standard_normal((n_rows, 12), np.float32) + means.astype(np.float32)[classes]
    return latent @ axes.T.astype(np.float32), classes


def true_neighbours(
    queries: np.ndarray, own_rows: np.ndarray, pieces: Iterable[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The 10 nearest rows to each query, among pieces of (rows, points), by NumPy alone."""
    limits = np.full((len(queries), 1), np.inf, np.float32)
    found = np.empty((3, 0))
    for rows, points in pieces:
        for some in np.array_split(np.arange(len(rows)), -(-len(rows) // 4096)):
            table = queries @ (-2 * points[some].T)
            table += (points[some] ** 2).sum(axis=1)
            table[np.intersect1d(own_rows, rows[some], True, True)[1:]] = np.inf
            if not found.size:
                limits = np.nextafter(np.partition(table, 9)[:, 9:10], np.inf)
            who, which = np.nonzero(table < limits)
            found = np.hstack([found, [who, table[who, which], rows[some][which]]])
            found = found[:, np.lexsort(found[1::-1])]
            found = found[:, np.arange(len(found[0])) - np.searchsorted(found[0], found[0]) < 10]
            limits[:, 0] = found[1, 9::10]
    return found[2].reshape(-1, 10).astype(int)


def listed_recall(graph: Graph) -> float:
    """The share of 1,000 rows' true 10 neighbours, in the searched space, that they chose."""
    store, blocks = graph.store, range(graph.n_blocks)
    n_searched = store.read_model()["n_searched"].item()

    def piece(block: int) -> tuple[np.ndarray, np.ndarray]:
        return store.read("rows", block), store.read("features", block)[:, :n_searched]

    drawn, sample = np.random.default_rng(0).choice(len(graph), 1000, replace=False), []
    for block, (rows, points) in enumerate(map(piece, blocks)):
        own = np.isin(rows, drawn)
        sample.append((rows[own], points[own], store.read("candidate_rows", block)[own, :10]))
    rows, queries, chosen = map(np.concatenate, zip(*sample, strict=True))
    true = true_neighbours(queries, rows, map(piece, blocks))
    return float((true[:, :, None] == chosen[:, None]).any(axis=2).mean())


def error(model: Any, graph: Graph, truth: np.ndarray, share: float, draws: int) -> float:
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
    print(f"Fashion-MNIST, 1 % labelled, mean of {draws} draws.\n")
    print_table(
        ["Graph", "Recall", "AutoLabeller's error (%)"],
        [
            [
                name,
                f"{listed_recall(graph):.3f}",
                f"{error(AutoLabeller(), graph, truth, 0.01, draws):.2f}",
            ]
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
    parser.add_argument("case", choices=("million", "double", "sparse"))
    parser.add_argument("--data")
    parser.add_argument("--draws", type=int, default=3, help="or repeats of a timing")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, results(f"graphs-{args.case}"):
        folder = Path(name)
        if args.case == "million":
            compare_times(generated(1_001_000)[0], 1000, folder, args.draws)
            in_a_row(generated(12_000, part=1)[0], 1000, folder / "g")
        elif args.case == "double":
            double(*load("fashion", args.data), folder, args.draws)
        else:
            sparse(folder)


if __name__ == "__main__":
    main()
