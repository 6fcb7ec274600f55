"""`emsl run` on MNIST as a whole process, in turns with another checkout of the project.

python -m benchmarks.side_by_side --data DIR --baseline CHECKOUT
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import draw_labels, load
from benchmarks.report import print_table, results, spread


def run(checkout: Path, folder: str) -> float:
    command = [sys.executable, "-m", "emsl_dist", "run", "x.npy", "labels.csv", "-o", "p.csv"]
    environment = os.environ | {"PYTHONPATH": str(checkout.resolve())}
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--baseline", type=Path, required=True)
    parser.add_argument("--pairs", type=int, default=5)
    args = parser.parse_args()
    X, truth = load("mnist", args.data)
    y, checkouts = draw_labels(truth, 5, seed=0), (Path(__file__).parents[1], args.baseline)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", X)
        pd.Series(y, name="label").rename_axis("id")[y >= 0].to_csv(f"{folder}/labels.csv")
        pairs = [[run(checkout, folder) for checkout in checkouts] for _ in range(args.pairs + 1)]
    ours, theirs = np.array(pairs[1:]).T  # the first pair compiles
    columns = {"Seconds": ours, "The baseline's": theirs, "Ratio": ours / theirs}
    with results("side-by-side"):
        print(f"`emsl run` on MNIST with 50 labels: medians and ranges of {args.pairs} pairs.\n")
        print_table(list(columns), [list(map(spread, columns.values()))])


if __name__ == "__main__":
    main()
