"""Error and macro F1 of EMS-1L, LGC and their peers, on the same graphs and the same labels.

    python -m benchmarks.accuracy --data DIR --cache DIR [--sets NAME ...] [--methods NAME ...]

The cache keeps each set's graph and the peers' answers. Empty it after changing how graphs are
built. Seeds from 1000 on are for tuning; reported figures use those from 0.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.metrics import f1_score

from benchmarks import datasets, peers
from emsl_dist import EMS1L, LGC, Graph, build_graph
from emsl_dist.errors import UnreachedWarning

# name: (labels a class or share of the rows, share of the labels that are wrong)
REGIMES = {
    "1/class": (1, 0.0),
    "5/class": (5, 0.0),
    "1%": (0.01, 0.0),
    "10%": (0.1, 0.0),
    "5/class noisy": (5, 0.1),
}
OURS = {
    "EMS-1L": lambda shares: EMS1L(),
    "EMS-1L true sizes": lambda shares: EMS1L(class_prior=shares),
    "Start": lambda shares: EMS1L(max_iter=0),
    "LGC": lambda shares: LGC(),
}
METHODS = (*OURS, "LabelSpreading", "Laplace", "Poisson", "PoissonMBO")
_SLOW_PEERS = ("Laplace", "Poisson", "PoissonMBO")
_LARGE_SET = 5000  # rows


def weights_of(name: str, X: np.ndarray, cache: Path) -> sp.csr_matrix:
    path = cache / f"{name}.npz"
    if not path.exists():
        sp.save_npz(path, build_graph(X).to_scipy())
    return sp.csr_matrix(sp.load_npz(path))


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
        # Ties are broken at random, because some sets list their rows by class.
        ties = np.random.default_rng(0).random(len(wrong))
        order = np.lexsort((ties, -confidence[hidden]))
        scores["confident error"] = 100 * wrong[order[: len(order) // 2]].mean()
    return scores


def trials(name: str, args: argparse.Namespace) -> Iterator[dict[str, object]]:
    X, truth = datasets.load(name, args.data)
    W, shares = weights_of(name, X, args.cache), np.bincount(truth) / len(truth)
    graph = Graph.from_scipy(W)
    for regime in args.regimes:
        amount, share_wrong = REGIMES[regime]
        for draw in range(args.draws):
            labels = datasets.draw_labels(truth, amount, args.seed + draw, share_wrong)
            for method in args.methods:
                if method in OURS:
                    model = OURS[method](shares).fit(graph, labels)
                    answer = model.transduction_, model.label_distributions_.max(axis=1)
                elif method in _SLOW_PEERS and len(X) > _LARGE_SET and draw >= args.slow_draws:
                    continue
                else:
                    answer = peers.predict(method, W, labels, shares, args.cache), None
                trial = {"set": name, "labels": regime, "draw": draw, "method": method}
                yield trial | score(truth, labels, *answer)


def summary(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Mean ± standard deviation over draws, with a column for each method."""
    groups = results.groupby(["set", "labels", "method"], sort=False)[measure]
    cells = groups.agg(lambda draws: f"{draws.mean():.1f} ± {draws.std():.1f}")
    return cells.unstack(sort=False)


def shortfalls(results: pd.DataFrame) -> pd.DataFrame:
    """Points of error by which EMS-1L is behind each other method, on the draws both ran."""
    errors = results.set_index(["set", "labels", "draw", "method"])["error"].unstack(sort=False)
    behind = errors.drop(columns="EMS-1L").rsub(errors["EMS-1L"], axis=0)
    if {"EMS-1L true sizes", "PoissonMBO"} <= set(errors):
        behind["Both with true sizes"] = errors["EMS-1L true sizes"] - errors["PoissonMBO"]
    behind = behind.drop(columns="EMS-1L true sizes", errors="ignore")
    return behind.groupby(["set", "labels"], sort=False).mean().map("{:+.2f}".format)


def confidence_table(results: pd.DataFrame) -> pd.DataFrame:
    """EMS-1L's error on its more confident half, as a share of its whole error."""
    ours = results[results["method"] == "EMS-1L"].groupby(["set", "labels"], sort=False)
    ratio = ours["confident error"].mean() / ours["error"].mean()
    return ratio.map("{:.2f}".format).unstack(sort=False)


def markdown(table: pd.DataFrame) -> str:
    table = table.reset_index()
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def report(results: pd.DataFrame) -> None:
    tables = {f"{measure}, %": summary(results, measure) for measure in ("error", "macro F1")}
    if "EMS-1L" in set(results["method"]):
        tables["points behind (+) or ahead (-)"] = shortfalls(results)
        tables["error of the confident half / whole error"] = confidence_table(results)
    vanished = results.groupby("method", sort=False)["vanished"]
    tables["fits that lost a class"] = vanished.agg(lost=np.count_nonzero, fits="size")
    for title, table in tables.items():
        print(f"\n## {title}\n\n{markdown(table)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder of data sets")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=datasets.NAMES)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=list(REGIMES))
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument(
        "--slow-draws",
        type=int,
        default=2,
        help=f"draws for GraphLearning on sets of more than {_LARGE_SET} rows",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the first draw")
    parser.add_argument("--csv", type=Path, help="write every trial here")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", UnreachedWarning)
    results = pd.DataFrame(trial for name in args.sets for trial in trials(name, args))
    if args.csv:
        results.to_csv(args.csv, index=False)
    report(results)


if __name__ == "__main__":
    main()
