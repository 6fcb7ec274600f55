"""The EMS-1L paper's ChestX-ray14 protocol: mean AUC against the share of labelled patients.

    python -m benchmarks.xray --data DIR --features features.zarr --split official --plot auc.png

DIR/chestxray14, or DIR itself, holds NIH's Data_Entry_2017*.csv and split lists. The features come
from `emsl embed`, and may cover only part of the table.
"""

import argparse
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks import report
from emsl_dist import EMS1L, LGC, AutoLabeller, InputError, build_graph
from emsl_dist.cli.options import add_cluster_options, cluster, positive_int
from emsl_dist.graph.reduction import Reduction
from emsl_dist.io.features import read_features
from emsl_dist.io.ids import find_rows
from emsl_dist.io.labels import read_labels
from emsl_dist.io.lists import read_groups, read_id_list

PEER = "Logistic regression, tuned"
AVERAGED_PEER = "Logistic regression, tuned, patient mean"
METHODS = {  # the estimator, and whether it is told the patients
    "Default": (AutoLabeller, True),
    "Default, no patients": (AutoLabeller, False),
    "EMS-1L": (EMS1L, True),
    "LGC, one against rest": (lambda: LGC(one_against_rest=True), False),
    "Plain EMS-1L, one against rest": (lambda: EMS1L(blend=False, one_against_rest=True), False),
}
PEER_STRENGTHS = (0.03, 0.1, 0.3, 1, 3, 10, 30)  # C, for features of total variance 1


def nih_file(data: Path, pattern: str) -> Path:
    found = sorted([*data.glob(pattern), *data.glob(f"chestxray14/{pattern}")])
    if not found:
        raise InputError(f"{data} holds no {pattern}. docs/xray.md says where to get it.")
    return found[-1]


def draw(patients: np.ndarray, allowed: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The rows of a share of all patients, drawn from `allowed`. Larger shares hold the smaller."""
    pool = np.random.default_rng(seed).permutation(np.unique(patients[allowed]))
    count = round(share * len(np.unique(patients)))
    if not 0 < count <= len(pool):
        raise InputError(f"{share:.0%} is {count} patients, and {len(pool)} may be labelled.")
    return np.isin(patients, pool[:count])


def mean_auc(truth: np.ndarray, scores: np.ndarray) -> float:
    both = np.ptp(truth, axis=0) > 0
    return float(roc_auc_score(truth[:, both], scores[:, both]))


def logistic_scores(features: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Log-odds for each of PEER_STRENGTHS. A finding with no positive label scores 0."""
    labelled = y[:, 0] >= 0
    train = features[labelled]
    scores = [np.zeros(y.shape) for _ in PEER_STRENGTHS]
    for finding in np.flatnonzero(np.ptp(y[labelled], axis=0)):
        model = LogisticRegression(max_iter=1000, warm_start=True)
        for table, strength in zip(scores, PEER_STRENGTHS, strict=True):
            model.set_params(C=strength).fit(train, y[labelled, finding])
            table[:, finding] = model.decision_function(features)
    return scores


def peer_aucs(
    views: list[np.ndarray], y: np.ndarray, patients: np.ndarray, auc: Callable[[np.ndarray], float]
) -> dict[str, float]:
    """The peer gets the C and the view that score best on the test rows, which flatters it."""
    candidates = [scores for view in views for scores in logistic_scores(view, y)]

    def averaged(scores: np.ndarray) -> np.ndarray:
        sums = np.stack([np.bincount(patients, column) for column in scores.T], axis=1)
        return 0.3 * scores + 0.7 * (sums / np.bincount(patients)[:, None])[patients]

    return {
        PEER: max(map(auc, candidates)),
        AVERAGED_PEER: max(auc(averaged(s)) for s in candidates),
    }


def standardised(features: np.ndarray) -> np.ndarray:
    return (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0).sum())


def run(args: argparse.Namespace, store: str) -> dict[str, np.ndarray]:
    """For each method, a table of mean AUC with a row for each draw and a column for each share."""
    features = read_features(args.features)
    ids, n = features.ids, len(features.array)
    table = nih_file(args.data, "Data_Entry_2017*")
    truth = read_labels(table, ids, n, skip_unknown=True).y
    if (truth < 0).any():
        raise InputError(f"{args.features} holds images that {table} does not list.")
    patients = read_groups([table], ids, n, group_column="Patient ID")
    print(f"{n:,} images of {patients.max() + 1:,} patients, {args.split} split", file=sys.stderr)
    graph = build_graph(args.features, store=store)
    X = features.array.compute()
    reduced = Reduction.from_arrays(graph.store.read_model()).transform(X)
    views = [standardised(X), standardised(reduced)]

    if args.split == "official":
        listed = find_rows(read_id_list(nih_file(args.data, "test_list.txt*")), ids, n)
        is_test = np.isin(np.arange(n), listed)
    shares = np.array(args.shares) / 100
    results = defaultdict(lambda: np.zeros((args.draws, len(shares))))
    for seed in range(args.draws):
        if args.split == "random":
            is_test = ~draw(patients, np.ones(n, bool), shares.max(), seed)

        def auc(scores: np.ndarray, rows: np.ndarray = is_test) -> float:
            return mean_auc(truth[rows], scores[rows])

        for column, share in enumerate(shares):
            y = np.where(draw(patients, ~is_test, share, seed)[:, None], truth, -1)
            found = {
                name: auc(make().fit(graph, y, patients if grouped else None).label_distributions_)
                for name, (make, grouped) in METHODS.items()
                if not args.quick or name == next(iter(METHODS))
            }
            if not args.quick:
                found |= peer_aucs(views, y, patients, auc)
            for name, value in found.items():
                results[name][seed, column] = value
            print(f"draw {seed + 1} of {args.draws}, {share:.0%} done", file=sys.stderr)
    return dict(results)


def print_table(results: dict[str, np.ndarray], shares: list[float]) -> None:
    """Means over the draws, with their standard errors."""
    rows = dict(results)
    if PEER in results:
        rows["Default minus tuned logistic regression"] = results[next(iter(METHODS))] - rows[PEER]
    print("| Mean AUC |", " | ".join(f"{share:g} %" for share in shares), "|")
    print("| --- " * (len(shares) + 1) + "|")
    for name, table in rows.items():
        cells = [f"{mean:.3f}" for mean in table.mean(axis=0)]
        if len(table) > 1:
            errors = table.std(axis=0, ddof=1) / np.sqrt(len(table))
            cells = [f"{cell} ± {error:.3f}" for cell, error in zip(cells, errors, strict=True)]
        print(f"| {name} |", " | ".join(cells), "|")


def plot(results: dict[str, np.ndarray], shares: list[float], path: Path) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, table in results.items():
        axes.plot(shares, table.mean(axis=0), "o-" if name in METHODS else "s--", label=name, ms=4)
    axes.lines[0].set(linewidth=4, markersize=8)  # or EMS-1L would hide it
    axes.set(xlabel="Patients labelled (%)", ylabel="Mean AUC over the findings", xticks=shares)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--features", required=True, help="the output of `emsl embed`")
    parser.add_argument(
        "--split",
        choices=("official", "random"),
        default="random",
        help="test on NIH's test list, or on the patients that no share labels",
    )
    parser.add_argument("--draws", type=positive_int, default=3, help="draws of the patients")
    parser.add_argument("--shares", type=float, nargs="+", default=[2, 5, 10, 15, 20], metavar="%")
    parser.add_argument("--quick", action="store_true", help="run only the default method")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    add_cluster_options(parser)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*not among the samples")
    try:
        # In the working directory, which a cluster's workers are more likely to share.
        with tempfile.TemporaryDirectory(dir=".") as folder, cluster(args):
            results = run(args, f"{folder}/graph.zarr")
    except InputError as error:
        parser.error(str(error))
    with report.results(f"xray-{args.split}"):
        print_table(results, args.shares)
    if args.plot:
        plot(results, args.shares, args.plot)


if __name__ == "__main__":
    main()
