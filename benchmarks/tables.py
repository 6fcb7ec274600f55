"""The default on raw tables, against logistic regression, trees and LabelSpreading.

    python -m benchmarks.tables --data DIR --cache DIR

The default gets each table as a data frame, with its categories and gaps. The peers get indicators
of the categories, and standardised numbers with the median in their gaps. The cache keeps finished
trials, so the same command resumes. After a change of the code, `--again Default` redoes ours.
"""

import argparse
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import scale

from benchmarks import datasets, peers
from benchmarks.report import print_table, results
from emsl_dist import AutoLabeller, Graph, build_graph

# Tables of R's mlbench package with categories: the name there, and the column of classes.
_MIXED = {
    "votes": ("HouseVotes84", "Class"),
    "soybean": ("Soybean", "Class"),
    "wisconsin": ("BreastCancer", "Class"),
    "dna": ("DNA", "Class"),
}
TUNED = ("adult", "votes", "shuttle", "pima", "vowel")
UNTUNED = ("soybean", "wisconsin", "dna", "satellite", "vehicle", "ionosphere")
PEERS = ("Logistic", "Forest", "Boosting", "LabelSpreading")
SHARES = (0.01, 0.1)


def load(name: str, data: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a raw table and its class codes from 0."""
    if name == "adult":
        table = pd.read_csv(data / "adult.csv.gz")
        classes = table.pop("label")
    elif name in _MIXED:
        import rdata

        stem, target = _MIXED[name]
        table = rdata.read_rda(data / f"mlbench/{stem}.rda", default_encoding="ascii")[stem]
        table = table.drop(columns="Id", errors="ignore").reset_index(drop=True)
        classes = table.pop(target).astype(str)
        if name == "dna":  # three indicators stand for each base, and none of them for a T
            bases = table.astype(int).to_numpy().reshape(len(table), -1, 3) @ [1, 2, 3]
            table = pd.DataFrame(np.array(list("TACG"))[bases]).add_prefix("base ")
    else:
        X, classes = datasets.load(name, data)
        table = pd.DataFrame(X).add_prefix("x")
    return table, pd.factorize(classes, sort=True)[0]


def one_hot(table: pd.DataFrame) -> np.ndarray:
    """Return the peers' features. An ordered category counts as its rank."""
    ordered = [name for name, cells in table.items() if getattr(cells.dtype, "ordered", False)]
    table = table.astype(dict.fromkeys(ordered, float))
    numbers = table.select_dtypes("number").astype(float)
    parts = [scale(numbers.fillna(numbers.median()))] if numbers.shape[1] else []
    if numbers.shape[1] < table.shape[1]:
        parts.append(pd.get_dummies(table.drop(columns=numbers.columns), dummy_na=True))
    return np.hstack(parts, dtype=np.float32)


def predict(
    method: str, graph: Graph, X: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's class and, where the method has them, its probabilities."""
    if method == "Default":
        model = AutoLabeller().fit(graph, labels)
        return model.transduction_, model.label_distributions_
    if method == "LabelSpreading":
        return peers.predict(method, graph.to_scipy(), labels, np.empty(0)), None
    known = labels >= 0
    peer = {
        "Logistic": LogisticRegression(max_iter=1000),
        "Forest": RandomForestClassifier(random_state=0),
        # With its own 20 rows a leaf it cannot split few labels, and with no penalty it diverges
        # on very rare classes.
        "Boosting": HistGradientBoostingClassifier(
            min_samples_leaf=int(np.clip(known.sum() // 20, 1, 20)),
            l2_regularization=1.0,
            early_stopping=False,
        ),
    }[method]
    chances = peer.fit(X[known], labels[known]).predict_proba(X)
    return chances.argmax(axis=1), chances


def trials(name: str, args: argparse.Namespace) -> Iterator[dict[str, object]]:
    table, truth = load(name, args.data)
    graph, X = build_graph(table), one_hot(table)
    for share in (*SHARES, *[200 / len(truth)] * (name == "adult")):
        regime = f"{share:.0%}" if share in SHARES else "200"
        for seed in range(args.seed, args.seed + args.draws):
            path = args.cache / f"table {name} {regime} {seed}.json"
            done = json.loads(path.read_text()) if path.exists() else {}
            labels = datasets.draw_labels(truth, share, seed)
            hidden = labels < 0
            for method in args.methods:
                if method not in done or method in args.again:
                    start = time.process_time()
                    predicted, chances = predict(method, graph, X, labels)
                    done[method] = {
                        "error": 100 * np.mean(predicted[hidden] != truth[hidden]),
                        "seconds": time.process_time() - start,
                    }
                    if chances is not None and truth.max() == 1:
                        done[method]["AUC"] = roc_auc_score(truth[hidden], chances[hidden, 1])
                    path.write_text(json.dumps(done))
                trial = {"set": name, "labels": regime, "draw": seed, "method": method}
                yield trial | {"count": int((~hidden).sum())} | done[method]


def report(found: pd.DataFrame) -> None:
    methods, rows = list(found["method"].unique()), []
    for (name, regime), some in found.groupby(["set", "labels"], sort=False):
        errors = some.pivot(index="draw", columns="method", values="error")
        best = errors.drop(columns="Default").mean().idxmin()
        behind = errors["Default"] - errors[best]
        rows.append(
            [
                name + " †" * (name in UNTUNED),
                f"{regime} ({some['count'].iloc[0]})",
                *(f"{errors[method].mean():.2f}" for method in methods),
                f"{behind.mean():+.2f} ± {behind.sem():.2f}",
                "yes" if behind.mean() > max(1, behind.sem()) else "",
            ]
        )
    print(f"Error in percent, over {found['draw'].nunique()} draws. † was not tuned on.\n")
    print_table(["Table", "Labels", *methods, "Behind the best", "By over 1 and 1 s.e."], rows)
    adult = found[found["labels"] == "200"].dropna(subset="AUC")
    if len(adult):
        areas = adult.groupby("method", sort=False)["AUC"].agg(["mean", "sem"])
        cells = [[method, f"{mean:.4f} ± {sem:.4f}"] for method, mean, sem in areas.itertuples()]
        print_table(["Adult, 200 labels", "AUC"], cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=[*TUNED, *UNTUNED])
    parser.add_argument("--methods", nargs="+", default=["Default", *PEERS])
    parser.add_argument("--again", nargs="+", default=[], help="methods to run though cached")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="of the first draw; tune from 1000")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    found = pd.DataFrame(trial for name in args.sets for trial in trials(name, args))
    with results("tables"):
        report(found)


if __name__ == "__main__":
    main()
