"""A simulated annotator at the labelling page's own routes: its waits, and its result.

python -m benchmarks.annotate --data DIR > benchmarks/results/annotate.md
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
from benchmarks.first_labels import FIRST_SEED, error
from benchmarks.report import print_table
from benchmarks.steps import Steps, add_cache_option, open_steps
from emsl_dist import ActiveLearner, Graph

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


def latency(args: argparse.Namespace, steps: Steps) -> None:
    """Shifted MNIST, which is augmented data, from no labels at one answer a second. A wait lasts
    from sending an answer to having the next sample's picture, which is not fetched ahead."""
    name = f"shifted-{args.rows}"
    features, pictures = (steps.folder / f"{name}-{part}.npy" for part in ("features", "pictures"))

    def prepare() -> np.ndarray:
        truth = shifted_mnist(args.data, features, args.rows)
        steps.graph(name, lambda: features)
        np.save(pictures, np.load(features, "r").astype(np.uint8).reshape(-1, 28, 28))
        features.unlink()
        return truth

    truth, table = steps(name, prepare), []
    for workers in args.workers:
        options = ["--images", pictures, *["--workers", workers] * bool(workers)]
        key = f"{name}-{workers}-{args.answers}"
        *waits, n_reviewed = steps(key, _waits, steps.store(name), options, truth, args.answers)
        figures = [f"{wait:.0f} ms" for wait in np.percentile(waits, [50, 95, 100])]
        table.append(
            [f"{len(truth):,}", workers or "threads", len(waits), *figures, int(n_reviewed)]
        )
    header = ["Rows", "Workers", "Answers", "Median", "95th percentile", "Longest"]
    print_table([*header, "Labels in the last estimate"], table)


def _waits(store: Path, options: list, truth: np.ndarray, n_answers: int) -> list[float]:
    """Each wait in milliseconds, and last the number of labels that the latest estimate had."""
    waits = []
    with page(store, *options) as tab:
        tab.question()
        for number in range(n_answers):
            start = time.perf_counter()
            tab.answer(str(truth[tab.question()["row"]]))
            tab.fetch(f"image/{tab.question()['row']}")
            waits.append(1000 * (time.perf_counter() - start))
            if number % 2:
                tab.call("progress")
            time.sleep(max(start + 1 - time.perf_counter(), 0))
        return [*waits, tab.call("progress")["n_reviewed"]]


def accuracy(args: argparse.Namespace, steps: Steps) -> None:
    """The error of the default method in percent, after starting from no labels. The annotator
    answers at once, which makes the page plan furthest ahead."""
    table = []
    for name in args.sets:
        X, truth = load(name, args.data)
        graph, budget, errors = steps.graph(name, lambda X=X: X), BUDGETS[name], []
        for seed in range(FIRST_SEED, FIRST_SEED + args.draws):
            for loop, where in (page_loop, steps.store(name)), (plain_loop, graph):
                key = f"{loop.__name__}-{name}-{budget}-{seed}"
                rows = steps(key, loop, where, truth, budget, seed)
                errors.append(steps(f"{key}-error", error, graph, truth, rows))
        errors = np.reshape(errors, (-1, 2))
        cells = (f"{each.mean():.1f} ({', '.join(f'{e:.1f}' for e in each)})" for each in errors.T)
        table.append([name, budget, *cells])
    print_table(["Set", "Labels", "Through the page (each draw)", "`query(1)` and `teach`"], table)


def page_loop(store: Path, truth: np.ndarray, budget: int, seed: int) -> list[int]:
    rows = []
    with page(store, "--seed", seed) as tab:
        while len(rows) < budget:
            rows.append(tab.question()["row"])
            tab.answer(f"class {truth[rows[-1]]}")
    return rows


def plain_loop(graph: Graph, truth: np.ndarray, budget: int, seed: int) -> np.ndarray:
    with ActiveLearner(graph, random_state=seed) as learner:
        for _ in range(budget):
            learner.teach(row := learner.query(1), truth[row])
        return np.flatnonzero(learner.y_ != -1)


def main() -> None:
    parts = {"latency": latency, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=112_120)
    parser.add_argument("--answers", type=int, default=100)
    parser.add_argument("--workers", type=int, nargs="*", default=[0], help="0 is threads")
    parser.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--draws", type=int, default=3)
    add_cache_option(parser)
    args = parser.parse_args()
    print("# The labelling page\n\nWritten by `python -m benchmarks.annotate --data DIR`.\n")
    with open_steps(args.cache) as steps:
        for name in args.parts:
            print(f"## {name.title()}\n\n{' '.join(parts[name].__doc__.split())}\n")
            parts[name](args, steps)


if __name__ == "__main__":
    main()
