"""Error and calibration of the default and its peers, on the same graphs and the same labels.

    python -m benchmarks.accuracy --data DIR --cache DIR

The cache keeps each set's graph and every finished trial, so the same command resumes. Empty it
after changing the code. Seeds from 1000 on are for tuning; reported figures use those from 0.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from benchmarks import datasets, peers
from benchmarks.report import results as saved_results
from emsl_dist import EMS1L, LGC, AutoLabeller, Graph, build_graph

# name: (labels a class or share of the rows, share of the labels that are wrong)
REGIMES = {
    "1/class": (1, 0.0),
    "5/class": (5, 0.0),
    "1%": (0.01, 0.0),
    "10%": (0.1, 0.0),
    "5/class noisy": (5, 0.1),
}
OURS = {
    "Default": lambda shares: AutoLabeller(),
    "EMS-1L": lambda shares: EMS1L(),
    "EMS-1L true sizes": lambda shares: EMS1L(class_prior=shares),
    "LGC": lambda shares: LGC(),
}
RIVALS = ("EMS-1L", "LGC", "LabelSpreading", "Logistic")
METHODS = (*OURS, "Logistic", "LabelSpreading", "Laplace", "Poisson", "PoissonMBO")
_CALIBRATION_BINS = 15


def graph_of(name: str, X: np.ndarray, cache: Path) -> Graph:
    path = cache / f"{name}.zarr"
    return Graph.open(path) if (path / "zarr.json").exists() else build_graph(X, path)


def score(
    truth: np.ndarray, labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
) -> dict[str, float]:
    """Percentages over the unlabelled rows. A row that gets no class counts as wrong."""
    hidden = labels < 0
    truth, predicted, classes = truth[hidden], predicted[hidden], np.unique(truth)
    wrong = predicted != truth
    scores = {
        "error": 100 * wrong.mean(),
        "macro F1": 100 * f1_score(truth, predicted, labels=classes, average="macro"),
        "vanished": len(np.setdiff1d(classes, predicted)),
    }
    if confidence is not None:
        bins = np.minimum(confidence[hidden] * _CALIBRATION_BINS, _CALIBRATION_BINS - 1)
        gaps = np.bincount(bins.astype(int), confidence[hidden] - ~wrong)
        scores["calibration error"] = 100 * np.abs(gaps).sum() / len(wrong)
    return scores


def trials(name: str, args: argparse.Namespace) -> Iterator[dict[str, object]]:
    X, truth = datasets.load(name, args.data)
    graph, shares = graph_of(name, X, args.cache), np.bincount(truth) / len(truth)
    W = graph.to_scipy()

    def answer(method: str, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if method in OURS:
            model = OURS[method](shares).fit(graph, labels)
            return model.transduction_, model.label_distributions_.max(axis=1)
        if method == "Logistic":
            return peers.logistic_regression(X, labels), None
        return peers.predict(method, W, labels, shares), None

    for regime in args.regimes:
        for seed in range(args.seed, args.seed + args.draws):
            path = args.cache / f"{name} {regime.replace('/', ' a ')} {seed}.json"
            done = json.loads(path.read_text()) if path.exists() else {}
            if missing := [method for method in args.methods if method not in done]:
                amount, share_wrong = REGIMES[regime]
                labels = datasets.draw_labels(truth, amount, seed, share_wrong)
                done |= {m: score(truth, labels, *answer(m, labels)) for m in missing}
                path.write_text(json.dumps(done))
            for method in args.methods:
                yield {"set": name, "labels": regime, "draw": seed, "method": method} | done[method]


def summary(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Mean ± standard deviation over draws, with a column for each method."""
    groups = results.dropna(subset=measure).groupby(["set", "labels", "method"], sort=False)
    cells = groups[measure].agg(lambda draws: f"{draws.mean():.1f} ± {draws.std():.1f}")
    return cells.unstack(sort=False)


def against_rivals(results: pd.DataFrame) -> pd.DataFrame:
    """The default against each setting's best rival, with the standard error of the pairs."""

    def compare(errors: pd.DataFrame) -> pd.Series:
        best = errors[list(RIVALS)].mean().idxmin()
        behind = errors["Default"] - errors[best]
        ratio = errors["Default"].mean() / errors[["EMS-1L", "Logistic"]].mean().min()
        return pd.Series(
            {
                "best rival": best,
                "points behind": f"{behind.mean():+.2f} ± {behind.sem():.2f}",
                "by over 0.5 and 1 s.e.": "yes" if behind.mean() > max(0.5, behind.sem()) else "",
                "errors / better of EMS-1L and Logistic": f"{ratio:.3f}",
            }
        )

    errors = results.set_index(["set", "labels", "draw", "method"])["error"].unstack(sort=False)
    return errors.groupby(["set", "labels"], sort=False).apply(compare)


def markdown(table: pd.DataFrame) -> str:
    table = table.reset_index()
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def report(results: pd.DataFrame) -> None:
    means = results.groupby(["set", "method", "labels"], sort=False)["error"].mean()
    cells = means.groupby(["set", "method"], sort=False).agg(
        lambda errors: " / ".join(f"{error:.1f}" for error in errors)
    )
    tables = {
        f"Mean error, %, at {' / '.join(results['labels'].unique())}": cells.unstack(sort=False)
    }
    if {"Default", *RIVALS} <= set(results["method"]):
        tables["The default against its rivals"] = against_rivals(results)
    for measure in ("error", "calibration error", "macro F1"):
        if measure in results:
            tables[f"{measure[0].upper()}{measure[1:]}, %"] = summary(results, measure)
    vanished = results.groupby("method", sort=False)["vanished"]
    tables["Fits that lost a class"] = vanished.agg(lost=np.count_nonzero, fits="size")
    with saved_results("accuracy"):
        print(f"Means and standard deviations over {results['draw'].nunique()} draws of labels.")
        for title, table in tables.items():
            print(f"\n## {title}\n\n{markdown(table)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder of data sets")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=datasets.REPORTED)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["Default", *RIVALS])
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=["5/class", "10%"])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="of the first draw")
    parser.add_argument("--csv", type=Path, help="write every trial here")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    results = pd.DataFrame(trial for name in args.sets for trial in trials(name, args))
    if args.csv:
        results.to_csv(args.csv, index=False)
    report(results)


if __name__ == "__main__":
    main()
