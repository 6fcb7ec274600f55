"""The time of a batch of 50 questions beside that of one default fit, on two workers.

python -m benchmarks.suggest_speed [--rows 1000000] > benchmarks/results/suggest_speed.md
"""

import argparse
import tempfile
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
from sklearn.datasets import make_blobs

from benchmarks.report import print_table
from emsl_dist import build_graph
from emsl_dist.io.labels import Labels
from emsl_dist.project.adviser import Adviser
from emsl_dist.runtime.cluster import embedded_cluster
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit

N_CLASSES, N_LABELS, BATCH = 10, 1000, 50


def measured(work: Callable[[], None]) -> tuple[float, float]:
    """Return the seconds, and the most megabytes that the driver allocated."""
    tracemalloc.start()
    start = time.perf_counter()
    work()
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--pairs", type=int, default=1, help="how often to take turns")
    args = parser.parse_args()
    X, truth = make_blobs(args.rows, 16, centers=N_CLASSES, cluster_std=5, random_state=0)
    labels = Labels.among(
        np.arange(N_LABELS), truth[:N_LABELS].astype(np.int32), len(X), range(N_CLASSES)
    )

    def one_fit() -> None:
        with fit(store, Seeds(labels.rows, labels.values, N_CLASSES), AutoSettings(), client):
            pass

    def batch() -> None:
        with Adviser(store, client, refit=False) as adviser:
            adviser.learn(labels)
            adviser.guesses(adviser.next(BATCH).rows)

    def search() -> None:
        with Adviser(store, client) as adviser:
            adviser.learn(labels)
            adviser.find("0", BATCH)

    jobs = {"One fit": one_fit, "A batch with its fit": batch, "A search, with no guesses": search}
    with (
        tempfile.TemporaryDirectory() as folder,
        embedded_cluster(2, threads_per_worker=1) as client,
    ):
        store = build_graph(X[: 5 * N_LABELS], f"{folder}/small", client=client).store
        batch()  # so that imports and compiling are not timed
        store = build_graph(X.astype(np.float32), f"{folder}/graph", client=client).store
        runs = [[measured(job) for job in jobs.values()] for _ in range(args.pairs)]
    print(
        f"# The time of a batch\n\nWritten by `python -m benchmarks.suggest_speed`. {BATCH} "
        f"questions among {args.rows:,} generated rows in {N_CLASSES} classes, with {N_LABELS:,} "
        "labels, on two workers of one thread. Each job loads the graph. A table of all rows by "
        f"all classes would take {4e-6 * args.rows * N_CLASSES:.0f} MB.\n"
    )
    figures = zip(jobs, np.median(runs, axis=0), strict=True)
    lines = [[name, f"{seconds:.1f}", f"{peak:.1f}"] for name, (seconds, peak) in figures]
    print_table(["Job", "Seconds", "Driver's peak allocations, MB"], lines)


if __name__ == "__main__":
    main()
