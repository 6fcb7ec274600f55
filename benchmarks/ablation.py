"""What each hand-made rule of the graph and of EMS-1L is worth: the error without it, less with it.

    python -m benchmarks.ablation --data DIR

The rules were made on handwritten digits, Fashion-MNIST, PneumoniaMNIST and scikit-learn's tables.
"""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.report import print_table, results
from emsl_dist import EMS1L, build_graph
from emsl_dist.graph import reduction
from emsl_dist.solvers import blend, sizes, start

SETS = ("cifar10", "words", "shuttle", "vowel", "glass", "sonar", "pima", "blobs")
SETS += ("fashion-embedded", "rare")  # chosen to show the failures that two rules guard against
AMOUNTS = (1, 5, 0.1)
_MOST_ROWS = 6000
_fit_dense, _prepared, _pool_sizes = reduction._fit_dense, reduction._prepared, sizes.pool_sizes
_variance = sizes.variance_of_sizes

GRAPH_RULES = {
    "square roots": patch.object(
        reduction, "_prepared", lambda x, _, *a, **k: _prepared(x, False, *a, **k)
    ),
    "columns' units": patch.object(reduction, "_column_scale", lambda *_: None),
    "logarithms": patch.object(reduction, "log_knees", lambda _: np.zeros(0)),
    "fewer components": patch.object(
        reduction,
        "_fit_dense",
        lambda x, m, n, *rest: _fit_dense(x, m, 50 if x.shape[1] > 50 else n, *rest),
    ),
    "whitening": patch.object(reduction, "_evened", lambda axes, _: axes),
    "rows of length 1": patch.object(
        reduction, "_lengths", lambda rows: np.full((len(rows), 1), 2, rows.dtype)
    ),
}
SOLVER_RULES = {
    "sizes from the graph": patch.object(
        sizes, "pool_sizes", lambda s, v, n: _pool_sizes(s, v + 1e4, n)
    ),
    "pooling of sizes": patch.object(sizes, "pool_sizes", lambda s, *_: s / s.sum()),
    "label counts": patch.object(sizes, "_LABEL_BIASES", {100.0: 1.0}),
    "shrinkage": patch.object(sizes, "variance_of_sizes", lambda o, _, n: _variance(o, 1, n)),
    "limit on shifts": patch.object(sizes, "MAX_SHIFT", np.inf),
    "clear gap": patch.object(start, "_CLEAR_GAP", -1),
    "drift": patch.object(blend, "_DRIFT_WEIGHT", 0),
    "overlap": patch.object(blend, "_OVERLAP_WEIGHT", 0),
    "collapsed classes": patch.object(blend, "_COLLAPSE", 0),
}


def trials(name: str, data: Path, n_draws: int) -> Iterator[tuple[str, str, float, float, float]]:
    X, truth = datasets.load(name, data)
    if len(X) > _MOST_ROWS:  # thin out the common classes, and keep the rare ones whole
        rng, counts = np.random.default_rng(0), np.bincount(truth)
        kept = rng.random(len(X)) < np.maximum(_MOST_ROWS / len(X), 20 / counts)[truth]
        X, truth = X[kept], truth[kept]
    n_draws *= 3 if len(X) < 1000 else 1
    usual = build_graph(X)
    weights, errors = usual.to_scipy(), {}
    for rule, without in {"": nullcontext(), **GRAPH_RULES, **SOLVER_RULES}.items():
        with without:
            graph = build_graph(X) if rule in GRAPH_RULES else usual
            if rule in GRAPH_RULES and abs(graph.to_scipy() - weights).max() < 1e-4:
                continue  # the rule does not apply to this set
            for amount in AMOUNTS:
                draws = (datasets.draw_labels(truth, amount, 1000 + d) for d in range(n_draws))
                fits = ((EMS1L().fit(graph, y).transduction_[y < 0], truth[y < 0]) for y in draws)
                errors[rule, amount] = np.mean(
                    [
                        (np.mean(a != b), 1 - np.mean([np.mean(a[b == c] == c) for c in set(b)]))
                        for a, b in fits
                    ],
                    axis=0,
                )
                yield name, rule, amount, *(100 * (errors[rule, amount] - errors["", amount]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=SETS)
    parser.add_argument("--draws", type=int, default=2, help="three times as many on small sets")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = [trial for name in args.sets for trial in trials(name, args.data, args.draws)]
    found = pd.DataFrame(rows, columns=["set", "rule", "labels", "error", "error by class"])
    with results("ablation"):
        for measure in ("error", "error by class"):
            print(f"Points of {measure} that a rule saves, over 1 and 5 labels a class and 10 %.\n")
            table = found[found["rule"] != ""].pivot_table(measure, "rule", "set", sort=False)
            table["mean"] = table.mean(axis=1)
            cells = table.map(lambda value: "" if np.isnan(value) else f"{value:+.2f}")
            print_table(["Rule", *cells.columns], cells.itertuples())


if __name__ == "__main__":
    main()
