"""Time beside other libraries, and of a round of active learning. Keep the machine otherwise idle.

python -m benchmarks.speed fit|pipeline|rounds --data DIR
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

from benchmarks import peers
from benchmarks.datasets import draw_labels, load, shifted_mnist
from benchmarks.report import print_table, results
from emsl_dist import EMS1L, ActiveLearner, AutoLabeller, build_graph
from emsl_dist.runtime.cluster import embedded_cluster
from emsl_dist.scaling.measure import scoring_rate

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

    first, _ = timed(lambda: AutoLabeller().fit(X[:25_000], y[:25_000]))
    ours, model = timed(lambda: AutoLabeller().fit(X, y), 3)
    rows = [["AutoLabeller", f"{ours:.1f}", "", error(model.transduction_, truth, y)]]
    for alpha in (0.9, 0.99):
        seconds, guess = timed(lambda alpha=alpha: spreading(alpha))
        name = f"LabelSpreading, α = {alpha}"
        rows.append([name, f"{seconds:.1f}", f"{seconds / ours:.1f}", error(guess, truth, y)])
    print_table(["Method", "Seconds", "Times ours", "Error"], rows)
    print(f"A warm-up on 25,000 rows, with imports and any compiling, took {first:.1f} s.")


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


def main() -> None:
    rows = {f.__name__: f for f in (fit, pipeline, rounds)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=rows)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, results(f"speed-{args.row}"):
        rows[args.row](args.data, Path(folder))


if __name__ == "__main__":
    main()
