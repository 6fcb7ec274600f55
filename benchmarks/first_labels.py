"""From no labels, in four batches: our choice against the rows nearest k-means centres.

python -m benchmarks.first_labels --data DIR [--cache DIR] > benchmarks/results/first_labels.md
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin

import emsl_dist
from benchmarks.datasets import load
from benchmarks.report import print_table
from emsl_dist import ActiveLearner, Graph, build_graph

# About five labels a class, and also 40 where the classes are few.
BUDGETS = {
    "banking77": (400,),
    "clinc150": (760,),
    "cifar10": (52, 400),
    "fashion-embedded": (52, 400),
}
BATCHES = 4


def ours(graph: Graph, truth: np.ndarray, budget: int, seed: int) -> np.ndarray:
    with ActiveLearner(graph, random_state=seed) as learner:
        for _ in range(BATCHES):
            rows = learner.query(budget // BATCHES)
            learner.teach(rows, truth[rows])
        return np.flatnonzero(learner.y_ != -1)


def k_means(X: np.ndarray, budget: int, seed: int) -> np.ndarray:
    centres = KMeans(budget, random_state=seed).fit(X).cluster_centers_
    return pairwise_distances_argmin(centres, X)


def error(predictor: str, graph: Graph, truth: np.ndarray, rows: np.ndarray) -> float:
    y = np.full(len(truth), -1)
    y[rows] = truth[rows]
    labels = getattr(emsl_dist, predictor)().fit(graph, y).transduction_
    return 100 * np.mean(labels[y == -1] != truth[y == -1])


def kept(folder: Path | None, name: str, compute: Callable, *args: object) -> np.ndarray:
    if folder is None:
        return compute(*args)
    if not (path := folder / f"{name}.npy").exists():
        np.save(path, compute(*args))
    return np.load(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--predictors", nargs="+", default=["AutoLabeller", "LGC"])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="a folder that keeps finished steps")
    args = parser.parse_args()
    warnings.simplefilter("ignore", emsl_dist.UnreachedWarning)  # such rows count as errors

    table, ratios = [], {predictor: [] for predictor in args.predictors}
    for name in args.sets:
        X, truth = load(name, args.data)
        graph = build_graph(X)
        for budget in BUDGETS[name]:
            errors, found = {predictor: [] for predictor in args.predictors}, []
            for seed in range(args.draws):
                key = f"{name}-{budget}-{seed}"
                chosen = {
                    "ours": kept(args.cache, f"ours-{key}", ours, graph, truth, budget, seed),
                    "kmeans": kept(args.cache, f"kmeans-{key}", k_means, X, budget, seed),
                }
                found.append([len(set(truth[rows])) for rows in chosen.values()])
                for by, results in errors.items():
                    results.append(
                        [
                            kept(args.cache, f"{way}-{key}-{by}", error, by, graph, truth, rows)
                            for way, rows in chosen.items()
                        ]
                    )
            line = [name, budget, "{} / {}".format(*np.min(found, axis=0))]
            for predictor, results in errors.items():
                mine, theirs = np.mean(results, axis=0)
                ratios[predictor].append(mine / theirs)
                line += [f"{mine:.1f} / {theirs:.1f}", f"{mine / theirs:.3f}"]
            table.append(line)
    means = [cell for values in ratios.values() for cell in ("", f"{np.mean(values):.3f}")]
    columns = [cell for predictor in ratios for cell in (f"Error of {predictor}, %", "Ratio")]
    print(
        f"# First labels\n\nEach pair is ours / k-means. Errors are means of {args.draws} draws.\n"
    )
    print_table(
        ["Set", "Labels", "Fewest classes found", *columns], [*table, ["Mean", "", "", *means]]
    )


if __name__ == "__main__":
    main()
