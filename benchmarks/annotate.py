"""A simulated person at the labelling page's own routes: the waits, and what a grid saves.

python -m benchmarks.annotate latency --data DIR
python -m benchmarks.annotate presses --data DIR
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import load, shifted_mnist
from benchmarks.report import print_table, results
from benchmarks.steps import Steps, add_cache_option, open_steps
from emsl_dist import Project
from emsl_dist.annotate.desk import Desk
from emsl_dist.annotate.job import Job
from emsl_dist.annotate.planner import Planner
from emsl_dist.annotate.reviewer import Reviewer
from emsl_dist.annotate.routes import Routes
from emsl_dist.annotate.samples import Samples
from emsl_dist.project.questions import ProjectAdviser

N_TILES = 48
# For each size of grid in a full-HD window: its columns, and the other classes under a tile.
LAYOUTS = {12: (6, 4), 24: (8, 4), 48: (12, 2)}
N_SINGLE = 800
GROWTH = 1.25  # of the labels from one fit to the next; the page itself fits more often


class Tab:
    """Makes the requests that the page makes."""

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __init__(self, address: str, queue: str = "next", **fields: object) -> None:
        self.root, self.query = address.split("?")
        self.fields = {"tab": uuid.uuid4().hex, "queue": queue, **fields}
        self.view: dict = {}
        self.state: dict = {}

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        with self.opener.open(f"{self.root}{path}?{self.query}", body) as response:
            return response.read()

    def send(self, route: str, request: dict) -> dict:
        return json.loads(self.fetch(f"api/{route}", json.dumps(request).encode()))

    def call(self, route: str, **fields: object) -> dict:
        step = f"{self.fields['tab']}:{uuid.uuid4().hex}"
        reply = self.send(route, self.fields | {"step": step} | fields)
        self.state = reply["state"]
        if "question" in reply:
            self.view = reply
        return reply

    def question(self) -> dict | None:
        """Return the question, once there is one; or None if the queue has ended."""
        while not self.view.get("question") and self.call("question").get("is_coming"):
            pass
        return self.view["question"]

    def save(self, **said: object) -> None:
        question = self.question()
        item = {name: question[name] for name in ("row", "version", "seen")} | said
        self.call("save", ask=True, how=question["how"], items=[item])

    def answer(self, *present: str, unknown: tuple[str, ...] = ()) -> None:
        self.save(label={"present": list(present), "unknown": list(unknown)})


def latency(args: argparse.Namespace, steps: Steps) -> None:
    """Shifted MNIST, which is augmented data, as pictures in a project with 200 labels. The person
    answers twice a second and opens a grid after every tenth answer, so fits run all the time, and
    reviews too. A wait lasts from the request to having the next picture, or all 48 thumbnails over
    six connections as in a browser. The client fetches nothing ahead, and drawing is not counted.
    """
    folder = steps.folder
    built, truth_file = folder / f"shifted-{args.rows}.emsl", folder / f"truth-{args.rows}.npy"
    if not truth_file.exists():
        features, pictures = folder / "features.npy", folder / f"pictures-{args.rows}.npy"
        truth = shifted_mnist(args.data, features, args.rows)
        np.save(pictures, np.load(features, "r").astype(np.uint8).reshape(-1, 28, 28))
        features.unlink()
        Project.create(built, pictures, model="pixels").add_labels(dict(enumerate(truth[:200])))
        np.save(truth_file, truth)
    truth, singles, grids, is_fitting = np.load(truth_file), [], [], []
    with _copy(built) as path, _served(path) as tab, ThreadPoolExecutor(6) as connections:
        tab.question()
        for number in range(args.answers):
            start = time.perf_counter()
            tab.answer(str(truth[tab.question()["row"]]))
            tab.fetch(f"image/{tab.question()['row']}")
            singles.append(time.perf_counter() - start)
            if number % 10 == 9:
                opened = time.perf_counter()
                grid = tab.call("grid", n=N_TILES, name=str(number // 10 % 10))
                list(connections.map(tab.fetch, (f"thumbnail/{t['row']}" for t in grid["tiles"])))
                grids.append(time.perf_counter() - opened)
                is_fitting.append(grid["fit"]["n_since"] > 1)
                assert len(grid["tiles"]) == N_TILES
            time.sleep(max(start + 0.5 - time.perf_counter(), 0))
    table = [
        [
            name,
            len(waits),
            *(f"{1000 * wait:.0f} ms" for wait in np.percentile(waits, [50, 95, 100])),
        ]
        for name, waits in [("The next sample", singles), (f"A grid of {N_TILES}", grids)]
    ]
    print_table([f"{args.rows:,} samples", "Times", "Median", "95th percentile", "Longest"], table)
    print(f"The fit was behind the answers at {sum(is_fitting)} of the {len(grids)} grids.")


@contextmanager
def _copy(project: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(project, Path(folder, project.name))


@contextmanager
def _served(project: Path) -> Iterator[Tab]:
    command = [sys.executable, "-m", "emsl_dist", "annotate", str(project)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield Tab(server.stdout.readline().strip())
        finally:
            server.terminate()


class Person(Tab):
    """Never errs, and knows every class's key. It calls the routes with no server between.

    `presses` counts a click on a tile as one. `keys` counts the arrows that reach it instead.
    """

    def __init__(self, project: Project, truth: np.ndarray, seed: int) -> None:
        super().__init__("?")
        self.project, self.truth = project, truth
        job = Job(project, Samples.of_project(project.rows()))
        job.offer(sorted(set(truth)))
        self.desk, self.adviser = Desk(job), ProjectAdviser(job.rows, None, seed)
        self.planner = Planner(self.desk, self.adviser, seed)
        self.routes = Routes(self.desk, self.adviser, self.planner, Reviewer(self.desk))
        self.presses = self.keys = 0
        self.planner.fit()

    @property
    def n_labels(self) -> int:
        return self.desk.job.journal.n_labels

    def send(self, route: str, request: dict) -> dict:
        return self.routes.call(route, request)

    def answer_one(self) -> None:
        self._refit()
        self.planner.top_up()
        question = self.question()
        name, likeliest = self.truth[question["row"]], [each for each, _ in question["likeliest"]]
        by_key = len(self.desk.job.classes.keys[name])
        by_arrows = likeliest.index(name) if name in likeliest else by_key
        self._press(1 + min(by_key, by_arrows))
        self.answer(name)

    def answer_grid(self) -> None:
        self._refit()
        grid, items, at = self.call("grid", n=N_TILES, adapts=True), [], 0
        n_columns, n_others = LAYOUTS[min(size for size in LAYOUTS if size >= len(grid["tiles"]))]
        for place, tile in enumerate(grid["tiles"]):
            name = self.truth[tile["row"]]
            others = [each for each, _ in tile["likeliest"] if each != grid["name"]][:n_others]
            is_unticked = name not in (grid["name"], *others)
            label = {"present": [grid["name"] if is_unticked else name]}
            items.append({"row": tile["row"], "version": "", "label": label, "skip": is_unticked})
            if name != grid["name"]:
                down, right = divmod(place - at, n_columns)
                self._press(1)
                self.keys += down + min(right, 1 + n_columns - right)
                self.keys += 0 if is_unticked else others.index(name)
                at = place
        self._press(1)
        self.call("save", how="grid", items=items)

    def error(self) -> float:
        """Return the percentage of wrong rows in the project's table of predictions."""
        return 100 * float((self.project.predictions()["label"] != self.truth).mean())

    def _press(self, count: int) -> None:
        self.presses += count
        self.keys += count

    def _refit(self) -> None:
        if self.n_labels >= max(
            GROWTH * self.desk.guesses.n_labels, self.desk.guesses.n_labels + 10
        ):
            self.planner.fit()


def presses(args: argparse.Namespace, steps: Steps) -> None:
    """A simulated person who never errs answers 800 single questions: Enter for a right guess, else
    arrows or the class's key first. A second one works in grids until a third of those presses is
    spent, with one click for each wrong tile: on its class if the tile offers that, else to untick
    it. Banking77's project has its class names. On CIFAR-10 the second person first answers 30
    single questions, which count. The error is that of the whole table of predictions, in which
    answered rows are right. The last column counts the keys that the grids take with no mouse."""
    table = []
    for name in args.sets:
        built, truth = _project(name, args.data, steps.folder)
        for seed in range(args.draws):
            single = steps(f"{name}-{seed}-single", _work, built, truth, seed, N_SINGLE, 0)
            plan = 30 * (name == "cifar10"), single[1] // 3
            grid = steps(f"{name}-{seed}-grid", _work, built, truth, seed, *plan)
            cells = [
                [f"{arm[0]:,.0f}", f"{arm[1]:,.0f}", f"{arm[3]:.2f} %"] for arm in (single, grid)
            ]
            table.append([name, seed, *cells[0], *cells[1], f"{grid[2]:,.0f}"])
    arms = [
        f"{arm}: {part}" for arm in ("Single", "Grid") for part in ("labels", "presses", "error")
    ]
    print_table(["Set", "Seed", *arms, "Grid: keys with no mouse"], table)


def _work(built: Path, truth: np.ndarray, seed: int, n_single: int, budget: int) -> list[float]:
    """Answer single questions and then grids. Return the labels, presses, keys and error."""
    with _copy(built) as path:
        person = Person(Project.open(path), truth, seed)
        with person.adviser:
            for _ in range(n_single):
                person.answer_one()
            spent = person.presses, person.keys
            while person.presses <= budget:
                spent = person.presses, person.keys
                person.answer_grid()
            if budget:  # the grid that overran the budget is taken back
                person.call("undo", step=person.state["undo"]["step"], undone=True)
        return [person.n_labels, *spent, person.error()]


def _project(name: str, data: Path, folder: Path) -> tuple[Path, np.ndarray]:
    path = folder / f"{name}.emsl"
    if name == "banking77":
        texts = data / "banking77.csv.gz"
        truth = pd.read_csv(texts)["label"].to_numpy(object)
        Project.create(path, texts, label_column="none", classes=sorted(set(truth)))
    else:
        features, codes = load(name, data)
        truth = codes.astype(str).astype(object)
        Project.create(path, features)
    return path, truth


def main() -> None:
    parts = {"latency": latency, "presses": presses}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=112_120)
    parser.add_argument("--answers", type=int, default=120)
    parser.add_argument("--sets", nargs="+", default=["cifar10", "banking77"])
    parser.add_argument("--draws", type=int, default=1)
    add_cache_option(parser)
    args = parser.parse_args()
    name = "annotate" if args.part == "latency" else "annotate-grid"
    with open_steps(args.cache) as steps, results(name):
        print(" ".join(parts[args.part].__doc__.split()), end="\n\n")
        parts[args.part](args, steps)


if __name__ == "__main__":
    main()
