"""The sweep cut for two classes, against its absence.

python -m benchmarks.two_classes --data DIR
"""

import argparse
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import datasets
from benchmarks.report import print_table, results
from emsl_dist import EMS1L, AutoLabeller, build_graph
from emsl_dist.solvers import start

# A set, two of its classes, and the most rows of the second beside 1,000 of the first.
_UNTUNED_PAIRS = (
    *(("usps", 3, 5, 700), ("usps", 4, 9, 250), ("usps", 0, 6, 100)),
    *(("fashion-embedded", 0, 6, 1000), ("fashion-embedded", 2, 4, 400)),
    *(("fashion-embedded", 7, 5, 200), ("dna", 2, 0, 400), ("vehicle", 0, 3, 100)),
)


def two_class_sets(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    load = cache(lambda name: datasets.load(name, data))
    yield "pneumonia (tuned on)", *load("pneumonia")
    for name, first, second, most in _UNTUNED_PAIRS:
        X, y = load(name)
        rows = np.r_[np.flatnonzero(y == first)[:1000], np.flatnonzero(y == second)[:most]]
        yield f"{name} {first} and {second}", X[rows], (y[rows] == second).astype(int)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=15)
    args = parser.parse_args()
    cases = {"`EMS1L`, 5 a class": (EMS1L, 5), "`EMS1L`, 3 %": (EMS1L, 0.03)}
    cases["Default, 5 a class"] = AutoLabeller, 5
    rows = []
    for name, X, truth in two_class_sets(args.data):
        graph, cells = build_graph(X, n_blocks=1), []
        for method, amount in cases.values():
            draws = [datasets.draw_labels(truth, amount, seed) for seed in range(args.draws)]
            errors = []
            for rule in (start.refine_border, lambda *given: given[-1]):
                with patch.object(start, "refine_border", rule):
                    fits = [method().fit(graph, y).transduction_ for y in draws]
                wrong = [(fit != truth)[y < 0].mean() for fit, y in zip(fits, draws, strict=True)]
                errors.append(f"{100 * np.mean(wrong):.1f}")
            cells.append(" / ".join(errors))
        rows.append([name, " : ".join(map(str, np.bincount(truth))), *cells])
    with results("two_classes"):
        print(
            f"Per cent wrong with / without the sweep cut, over {args.draws} draws. Its constants"
        )
        print("were tuned on PneumoniaMNIST and twelve sets that are not among the others here.\n")
        print_table(["Set", "Sizes", *cases], rows)


if __name__ == "__main__":
    main()
