"""Table 1 of the EMS-1L paper: error on the unlabelled rows of Digits, by share of labels.

python -m benchmarks.digits
"""

import argparse

import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks import datasets, peers
from benchmarks.accuracy import markdown, score
from emsl_dist import EMS1L, LGC, build_graph

PAPER = {0.01: 14.21, 0.02: 6.51, 0.05: 3.46, 0.1: 1.80, 0.2: 1.09}


def table(n_draws: int, seed: int, evenly: bool) -> pd.DataFrame:
    """The paper does not say how it drew labels: `evenly` over the classes, or at random."""
    X, truth = datasets.load("digits")
    graph = build_graph(X)
    W, shares = sp.csr_matrix(graph.to_scipy()), np.bincount(truth) / len(truth)
    methods = {
        "EMS-1L": lambda y: EMS1L().fit(graph, y).transduction_,
        "EMS-1L, blend=False": lambda y: EMS1L(blend=False).fit(graph, y).transduction_,
        "LGC": lambda y: LGC().fit(graph, y).transduction_,
        "LabelSpreading": lambda y: peers.label_spreading(W, y, shares),
        "LabelPropagation": lambda y: peers.label_propagation(W, y, shares),
    }
    columns = {}
    for share, published in PAPER.items():
        amount = round(share * len(truth) / len(shares)) if evenly else share
        draws = [datasets.draw_labels(truth, amount, seed + draw) for draw in range(n_draws)]
        column = {"The paper's EMS-1L": f"{published:.2f}"}
        for name, method in methods.items():
            errors = [score(truth, y, method(y), None)["error"] for y in draws]
            column[name] = f"{np.mean(errors):.2f} ± {np.std(errors, ddof=1):.2f}"
        columns[f"{share:.0%}"] = column
    return pd.DataFrame(columns).rename_axis("method")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the first draw")
    args = parser.parse_args()
    for title, evenly in (("As many labels for each class", True), ("Labels at random", False)):
        print(f"\n## {title}\n\n{markdown(table(args.draws, args.seed, evenly))}")


if __name__ == "__main__":
    main()
