"""Exported models: accuracy, and novelty and drift. docs/export.md has the method.

python -m benchmarks.export accuracy|novelty --data DIR
"""

import argparse
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks import datasets
from benchmarks.report import print_table, results
from emsl_dist import Predictor, Project
from emsl_dist.cli.main import main as emsl

SETS = "banking77", "clinc150", "trec", "cifar10", "usps", "mnist", "digits", "cancer", "adult"
TEXT_SETS = "banking77", "clinc150"
MOST_ROWS, PER_CLASS, BATCHES, TRIALS = 15_000, 10, (200, 500), 100


def load(name: str, data: Path) -> tuple[np.ndarray, np.ndarray]:
    if name == "adult":
        table = pd.read_csv(data / "adult.csv.gz")
        y = pd.factorize(table.pop(table.columns[-1]), sort=True)[0]
        X = table.select_dtypes("number").to_numpy(np.float32)
    elif name == "cifar10":
        X = np.load(data / "cifar10-train.features.npy")
        y = np.load(data / "cifar10-train.npz")["labels"].ravel()
    else:
        X, y = datasets.load(name, data)
    return (X[:MOST_ROWS], y[:MOST_ROWS]) if name in ("mnist", "adult") else (X, y)


def exported(folder: Path, X: object, y: np.ndarray, seed: int) -> tuple[Project, np.ndarray, dict]:
    """Return a project with ten labels a class, its labelled rows, and the figures of its model."""
    given = np.flatnonzero(datasets.draw_labels(pd.factorize(y)[0], PER_CLASS, seed) >= 0)
    project = Project.create(folder / "project", X)
    project.add_labels(pd.DataFrame({"id": given, "label": y[given]}))
    return project, given, project.export(folder / "model")


def megabytes(folder: Path) -> str:
    return f"{sum(file.stat().st_size for file in folder.iterdir()) / 1e6:.2f}"


def by_graph(folder: Path, features: Path) -> Path:
    store, output = folder / "project/graph.zarr", folder / "by-graph.parquet"
    assert emsl(["predict", str(store), str(features), "-o", str(output), "--top", "1"]) == 0
    return output


def accuracy(args: argparse.Namespace, scratch: Path) -> None:
    rows = []
    for name in args.sets or SETS:
        X, y = load(name, args.data)
        draws = []
        for seed in range(1, 1 + args.draws * (5 if len(y) < 2000 else 1)):
            folder = scratch / f"{name}-{seed}"
            is_new = np.random.default_rng(seed).random(len(y)) < 0.2
            _, given, figures = exported(folder, X[~is_new], y[~is_new], seed)
            np.save(folder / "new.npy", X[is_new])
            graph = pd.read_parquet(by_graph(folder, folder / "new.npy"))["label"].astype(float)
            model = Predictor.load(folder / "model").predictions(X[is_new])
            centre = X[~is_new].mean(axis=0)
            scale = X[~is_new].std(axis=0) if name in ("cancer", "adult") else X[~is_new].std()
            scaled = (X - centre) / (scale * np.sqrt(X.shape[1]))
            peer = LogisticRegression(C=30, max_iter=500)
            peer.fit(scaled[~is_new][given], y[~is_new][given])
            found = graph, model["label"].astype(float), peer.predict(scaled[is_new])
            errors = [np.mean(labels != y[is_new]) for labels in found]
            draws.append([*errors, figures["agreement"], model["novel"].mean()])
        means = 100 * np.mean(draws, axis=0)
        cells = [f"{value:.1f}" for value in means]
        ratio, size = f"{means[1] / means[2]:.2f}", megabytes(folder / "model")
        rows.append(
            [name, len(draws), *cells[:3], ratio, *cells[3:], figures["n_prototypes"], size]
        )
    errors = ["Graph, % wrong", "Model", "Logistic regression", "Model / regression"]
    print_table(["Set", "Draws", *errors, "Agreement, %", "Novel, %", "Prototypes", "MB"], rows)


def novelty(args: argparse.Namespace, scratch: Path) -> None:
    rows = []
    for name in args.sets or TEXT_SETS:
        X, y = load(name, args.data)
        for seed in range(1, args.draws + 1):
            generator, folder = np.random.default_rng(seed), scratch / f"{name}-{seed}"
            is_withheld = np.isin(y, generator.choice(y.max() + 1, 3, replace=False))
            is_new = ~is_withheld & (generator.random(len(y)) < 0.25)
            exported(folder, X[~is_new & ~is_withheld], y[~is_new & ~is_withheld], seed)
            predictor, pools = Predictor.load(folder / "model"), (X[is_withheld], X[is_new])
            shares = [predictor.predictions(pool)["novel"].mean() for pool in pools]
            for size in BATCHES:
                for counts in (size // 10, size - size // 10), (0, size):
                    shares.append(_drift_rate(predictor, pools, counts, generator))
            rows.append([name, seed, *(f"{100 * share:.1f}" for share in shares)])
    drifts = [f"Drift in {n} rows, {kind}" for n in BATCHES for kind in ("a tenth new", "none")]
    print_table(["Set", "Draw", "Withheld rows novel, %", "Others", *drifts], rows)


def _drift_rate(
    predictor: Predictor, pools: tuple, counts: tuple[int, int], generator: np.random.Generator
) -> float:
    def batch() -> np.ndarray:
        pairs = zip(pools, counts, strict=True)
        return np.concatenate([generator.choice(pool, n, replace=False) for pool, n in pairs])

    return float(np.mean([predictor.drift(batch()).is_drift for _ in range(TRIALS)]))


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, novelty)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--draws", type=int, default=1)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with results(f"export-{args.part}"), tempfile.TemporaryDirectory() as scratch:
        parts[args.part](args, Path(scratch))


if __name__ == "__main__":
    main()
