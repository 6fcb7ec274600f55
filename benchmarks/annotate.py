"""A simulated annotator at the labelling page's own routes: its waits, and its result.

python -m benchmarks.annotate latency --data DIR   # on shifted MNIST, which is augmented data
python -m benchmarks.annotate accuracy --data DIR
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.datasets import load, shifted_mnist
from benchmarks.first_labels import error
from benchmarks.report import print_table
from emsl_dist import ActiveLearner, Graph, build_graph

BUDGETS = {"usps": 60, "banking77": 400}


class Tab:
    """Makes the requests that the page makes."""

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __init__(self, address: str, queue: str = "next") -> None:
        self.root, self.query = address.split("?")
        self.fields = {"tab": uuid.uuid4().hex, "queue": queue}
        self.view = {"question": None, "is_done": False}

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        with self.opener.open(f"{self.root}{path}?{self.query}", body) as response:
            return response.read()

    def call(self, route: str, **fields: object) -> dict:
        reply = json.loads(self.fetch(f"api/{route}", json.dumps(self.fields | fields).encode()))
        if "question" in reply:
            self.view = reply
        return reply

    def question(self) -> dict | None:
        while not (self.view["question"] or self.view["is_done"]):
            self.call("question")
        return self.view["question"]

    def answer(self, *present: str, **fields: object) -> None:
        self.call("answer", row=self.question()["row"], present=present, **fields)


@contextmanager
def page(store: Path, *options: object) -> Iterator[Tab]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = map(str, ["annotate", store, Path(folder, "labels.csv"), *options])
        command = [sys.executable, "-m", "emsl_dist", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield Tab(server.stdout.readline().strip())
            finally:
                server.terminate()


def latency(args: argparse.Namespace, folder: Path) -> None:
    """From sending an answer to having the next sample's picture, which is not fetched ahead."""
    store, pictures, classes = (
        folder / "shifted.zarr",
        folder / "pictures.npy",
        folder / "truth.npy",
    )
    if not classes.exists():
        truth = shifted_mnist(args.data, features := folder / "shifted.npy", args.rows)
        build_graph(features, store=store, overwrite=True)
        np.save(pictures, np.load(features, "r").astype(np.uint8).reshape(-1, 28, 28))
        features.unlink()
        np.save(classes, truth)
    truth, waits = np.load(classes), []
    with page(
        store, "--images", pictures, *(["--workers", args.workers] * bool(args.workers))
    ) as tab:
        tab.question()
        for number in range(args.answers):
            start = time.perf_counter()
            tab.answer(str(truth[tab.question()["row"]]))
            tab.fetch(f"image/{tab.question()['row']}")
            waits.append(1000 * (time.perf_counter() - start))
            if number % 2:
                progress = tab.call("progress")
            time.sleep(max(start + 1 - time.perf_counter(), 0))
    figures = [f"{wait:.0f}" for wait in np.percentile(waits, [50, 95, 100])]
    print_table(
        ["Rows", "Answers", "Median, ms", "95th percentile", "Longest", "Labels in last estimate"],
        [[f"{len(truth):,}", len(waits), *figures, progress["n_reviewed"]]],
    )


def accuracy(args: argparse.Namespace, folder: Path) -> None:
    """From no labels. The annotator answers at once, which makes the page plan furthest ahead."""
    table = []
    for name in args.sets:
        X, truth = load(name, args.data)
        graph = build_graph(X, store=(store := folder / f"{name}.zarr"), overwrite=True)
        errors = []
        for seed in range(args.draws):
            with page(store, "--seed", seed) as tab:
                rows = []
                while len(rows) < BUDGETS[name]:
                    rows.append(tab.question()["row"])
                    tab.answer(f"class {truth[rows[-1]]}")
            both = rows, plain_loop(graph, truth, BUDGETS[name], seed)
            errors.append([error(args.predictor, graph, truth, np.array(some)) for some in both])
        table.append([name, BUDGETS[name], *(f"{mean:.1f}" for mean in np.mean(errors, axis=0))])
    print(f"Error of {args.predictor} in percent, as means of {args.draws} draws.\n")
    print_table(["Set", "Labels", "Through the page", "`query(1)` and `teach`"], table)


def plain_loop(graph: Graph, truth: np.ndarray, budget: int, seed: int) -> np.ndarray:
    with ActiveLearner(graph, random_state=seed) as learner:
        for _ in range(budget):
            learner.teach(row := learner.query(1), truth[row])
        return np.flatnonzero(learner.y_ != -1)


def main() -> None:
    measures = {"latency": latency, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the graphs")
    parser.add_argument("--rows", type=int, default=112_120)
    parser.add_argument("--answers", type=int, default=120)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--predictor", default="AutoLabeller")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[args.measure](args, args.cache or Path(folder))


if __name__ == "__main__":
    main()
