"""The error of `predict` on a fifth of the rows, left out of the graph, beside that on the rest.

python -m benchmarks.new_samples --data DIR > benchmarks/results/new_samples.md
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.report import print_table
from emsl_dist import EMS1L, AutoLabeller, build_graph


def errors(name: str, data: Path, n_draws: int) -> list[list[str]]:
    X, truth = datasets.load(name, data)
    is_new = np.random.default_rng(0).random(len(X)) < 0.2
    graph, own, rows = build_graph(X[~is_new]), truth[~is_new], []
    for regime, amount in {"5/class": 5, "10%": 0.1}.items():
        wrong = np.zeros((n_draws, 2, 2))
        for draw in range(n_draws):
            y = datasets.draw_labels(own, amount, draw)
            for at, model in enumerate((AutoLabeller(), EMS1L())):
                wrong[draw, at, 0] = np.mean((model.fit(graph, y).transduction_ != own)[y < 0])
                wrong[draw, at, 1] = np.mean(model.predict(X[is_new]) != truth[is_new])
        rows.append([name, regime, *(f"{100 * share:.1f}" for share in wrong.mean(axis=0).flat)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=["banking77", "cifar10", "usps"])
    parser.add_argument("--draws", type=int, default=2)
    args = parser.parse_args()
    header = [f"{method}, {rows}" for method in ("Default", "EMS-1L") for rows in ("own", "new")]
    rows = [row for name in args.sets for row in errors(name, args.data, args.draws)]
    print(f"# Error in % over {args.draws} draws, by `benchmarks.new_samples`\n")
    print_table(["Set", "Labels", *header], rows)


if __name__ == "__main__":
    main()
