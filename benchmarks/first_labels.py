"""From no labels, in four batches: our choice against the rows nearest k-means centres.

python -m benchmarks.first_labels --data DIR [--cache DIR] > benchmarks/results/first_labels.md
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

from benchmarks.datasets import load
from benchmarks.report import print_table
from benchmarks.steps import Steps, add_cache_option, open_steps
from emsl_dist import ActiveLearner, Graph, UnreachedWarning
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit

# About five labels a class, and also 40 where the classes are few.
BUDGETS = {
    "banking77": (400,),
    "clinc150": (760,),
    "cifar10": (52, 400),
    "fashion-embedded": (52, 400),
}
BATCHES = 4
FIRST_SEED = 100  # the constants were chosen on draws below this


def ours(graph: Graph, truth: np.ndarray, budget: int, seed: int) -> np.ndarray:
    with ActiveLearner(graph, random_state=seed) as learner:
        for _ in range(BATCHES):
            rows = learner.query(budget // BATCHES)
            learner.teach(rows, truth[rows])
        return np.flatnonzero(learner.y_ != -1)


def k_means(X: np.ndarray, budget: int, seed: int) -> np.ndarray:
    # scikit-learn's default start, which on float32 would convert the rows again for each centre.
    start = kmeans_plusplus(X.astype(np.float64), budget, random_state=seed)[0]
    centres = KMeans(budget, init=start.astype(np.float32)).fit(X).cluster_centers_
    return pairwise_distances_argmin(centres, X)


def error(graph: Graph, truth: np.ndarray, rows: np.ndarray) -> float:
    """Of the default method on the other rows, in percent. A row with no label is an error."""
    rows = np.unique(rows)
    classes, codes = np.unique(truth[rows], return_inverse=True)
    seeds = Seeds(rows, codes.astype(np.int32), len(classes))
    with fit(graph.store, seeds, AutoSettings(), None) as result:
        labels = np.append(classes, -1)[result.read("label")[0]]
    return 100 * np.delete(labels != truth, rows).mean()


def compare(steps: Steps, name: str, data: Path, draws: int) -> Iterator[tuple[list, float]]:
    """A line of the table for each budget, and its ratio."""
    X, truth = load(name, data)
    graph = steps.graph(name, lambda: X)
    for budget in BUDGETS[name]:
        errors, found = [], []
        for seed in range(FIRST_SEED, FIRST_SEED + draws):
            key = f"{name}-{budget}-{seed}"
            chosen = {
                "ours": steps(f"ours-{key}", ours, graph, truth, budget, seed),
                "kmeans": steps(f"kmeans-{key}", k_means, X, budget, seed),
            }
            found.append([len(set(truth[rows])) for rows in chosen.values()])
            errors.append(
                [steps(f"{by}-{key}-error", error, graph, truth, chosen[by]) for by in chosen]
            )
        means, spreads = np.mean(errors, axis=0), np.std(errors, axis=0, ddof=1) / np.sqrt(draws)
        cells = map("{:.1f} ± {:.1f}".format, means, spreads)
        fewest = "{} and {} of {}".format(*np.min(found, axis=0), truth.max() + 1)
        yield [name, budget, *cells, f"{means[0] / means[1]:.3f}", fewest], means[0] / means[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--draws", type=int, default=5)
    add_cache_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnreachedWarning)

    with open_steps(args.cache) as steps:
        found = [line for name in args.sets for line in compare(steps, name, args.data, args.draws)]
    lines, ratios = zip(*found, strict=True)
    print(
        "# First labels\n\nWritten by `python -m benchmarks.first_labels --data DIR`. Both ways "
        "of choosing are judged by the error of the default method, in percent, as the mean and "
        f"standard error of {args.draws} draws. Ours takes {BATCHES} batches; k-means has all the "
        "columns, and chooses at once.\n"
    )
    header = ["Set", "Labels", "Ours", "k-means", "Ratio", "Fewest classes found"]
    print_table(header, [*lines, ["Mean", "", "", "", f"{np.mean(ratios):.3f}", ""]])


if __name__ == "__main__":
    main()
