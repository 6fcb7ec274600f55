"""From no labels, in eight batches: a project's questions against other ways to choose.

python -m benchmarks.first_labels --data DIR [--cache DIR] > benchmarks/results/first_labels.md
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin

from benchmarks.datasets import load
from benchmarks.report import print_table
from benchmarks.steps import Steps, add_cache_option, open_steps
from emsl_dist import Graph, Project, UnreachedWarning
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit

# The size of a batch: a little over one label a class, and 50 where the classes are few.
BATCH = {"banking77": 100, "clinc150": 190, "trec": 50, "cifar10": 50, "fashion-embedded": 50}
JUDGED_AFTER = 4, 8
FIRST_SEED = 100  # the strategy was chosen on draws below this
_LEAST_ERROR = 0.5  # in percent; below it, a ratio would rest on a handful of rows
# Run in another checkout, with the arguments: features, truth, batch, output, seeds.
_OTHER_VERSION = """
import sys
import numpy as np
from emsl_dist import ActiveLearner, build_graph
graph, truth, asked = build_graph(np.load(sys.argv[1])), np.load(sys.argv[2]), []
for seed in sys.argv[5:]:
    with ActiveLearner(graph, random_state=int(seed)) as learner:
        for _ in range(8):
            asked.append(learner.query(int(sys.argv[3])))
            learner.teach(asked[-1], truth[asked[-1]])
np.save(sys.argv[4], np.reshape(asked, (len(sys.argv[5:]), -1)))
"""


def subset(name: str, args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the features, the classes and the size of a batch, within the options' limits."""
    X, truth = load(name, args.data)
    rng, n_classes = np.random.default_rng(0), truth.max() + 1
    classes = rng.permutation(n_classes)[: args.classes]
    rows = np.sort(rng.permutation(np.flatnonzero(np.isin(truth, classes)))[: args.rows])
    codes = np.unique(truth[rows], return_inverse=True)[1]
    return X[rows], codes, round(BATCH[name] * len(classes) / n_classes)


def ours(empty: Project, truth: np.ndarray, batch: int, seed: int) -> np.ndarray:
    """Return the rows that a project asks about, in order. One in ten is a random one."""
    asked = []
    with tempfile.TemporaryDirectory() as folder:
        project = Project.open(shutil.copytree(empty.folder.path, Path(folder) / "project"))
        for _ in range(max(JUDGED_AFTER)):
            asked.append(project.suggest(batch, seed=seed)["id"].astype(int).to_numpy())
            project.add_labels(pd.Series(truth[asked[-1]], asked[-1]))
    return np.concatenate(asked)


def other_version(
    checkout: Path, X: np.ndarray, truth: np.ndarray, batch: int, seeds: range
) -> np.ndarray:
    """Return the rows that `ActiveLearner` asks about in another checkout, a line for each seed."""
    with tempfile.TemporaryDirectory() as folder:
        features, classes, output = (f"{folder}/{name}.npy" for name in ("x", "y", "asked"))
        np.save(features, X)
        np.save(classes, truth)
        arguments = map(str, [features, classes, batch, output, *seeds])
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-P", "-c", _OTHER_VERSION, *arguments]
        subprocess.run(command, env=environment, check=True)
        return np.load(output)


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


def compare(steps: Steps, name: str, args: argparse.Namespace) -> Iterator[tuple[list, np.ndarray]]:
    """Yield the first cells of a line for each budget, and the (draws, ways) errors."""
    X, truth, batch = subset(name, args)
    key, seeds = f"{name}-{len(X)}-{batch}", range(FIRST_SEED, FIRST_SEED + args.draws)
    project = Project.create(steps.folder / f"{key}.emsl", X)
    if args.against:
        other = steps(
            f"{key}-other-{args.draws}", other_version, args.against, X, truth, batch, seeds
        )
    for budget in np.multiply(JUDGED_AFTER, batch):
        errors = []
        for seed in seeds:
            chosen = {
                "ours": steps(f"{key}-ours-{seed}", ours, project, truth, batch, seed),
                "kmeans": steps(f"{key}-kmeans-{budget}-{seed}", k_means, X, budget, seed),
                "random": np.random.default_rng(seed).permutation(len(X)),
            } | ({"other": other[seed - FIRST_SEED]} if args.against else {})
            errors.append(
                [
                    steps(
                        f"{key}-{way}-{budget}-{seed}-error",
                        error,
                        project.graph,
                        truth,
                        rows[:budget],
                    )
                    for way, rows in chosen.items()
                ]
            )
        yield [name, f"{len(X):,}", truth.max() + 1, budget], np.array(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=BATCH, default=list(BATCH))
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, help="the most rows taken from a set")
    parser.add_argument("--classes", type=int, help="the most classes taken from a set")
    parser.add_argument("--against", type=Path, help="a checkout of another version, to compare")
    add_cache_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnreachedWarning)

    with open_steps(args.cache) as steps:
        found = [line for name in args.sets for line in compare(steps, name, args)]
    lines, ratios = [], []
    for cells, errors in found:
        means, spreads = errors.mean(axis=0), errors.std(axis=0, ddof=1) / np.sqrt(args.draws)
        has_ratio = means.min() >= _LEAST_ERROR
        ratios += [means[0] / means[1:]] if has_ratio else []
        shown = map("{:.2f}".format, ratios[-1]) if has_ratio else [""] * len(means[1:])
        figures = map("{:.1f} ± {:.1f}".format, means, spreads)
        lines.append([*cells, *figures, *shown])
    limits = "".join(
        f" --{n} {vars(args)[n]}" for n in ("rows", "classes", "draws") if vars(args)[n]
    )
    print(
        f"# First labels\n\nWritten by `python -m benchmarks.first_labels --data DIR{limits}`. "
        "Each way of choosing is judged by the error of the default method on the other rows, in "
        f"percent, as the mean and standard error of {args.draws} draws. Ours is `Project.suggest` "
        "after four and after eight batches, with its random questions. k-means has all the "
        f"columns, and chooses at once. Errors under {_LEAST_ERROR} % give no ratio.\n"
    )
    peers = ["k-means", "Random"] + ["Other version"] * bool(args.against)
    header = ["Set", "Rows", "Classes", "Labels", "Ours", *peers, *(f"Ours / {p}" for p in peers)]
    mean = ["Mean", *[""] * (4 + len(peers)), *map("{:.2f}".format, np.mean(ratios, axis=0))]
    print_table(header, [*lines, mean])


if __name__ == "__main__":
    main()
