"""Accuracy against labels for each way of choosing them, from one label a class.

python -m benchmarks.active --data DIR [--plot docs/active.png] [--candidates]
"""

import argparse
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.datasets import draw_labels, load
from benchmarks.report import print_table
from emsl_dist import ActiveLearner, build_graph
from emsl_dist.graph.induction import attach
from emsl_dist.graph.source import Source

OURS = ("megu", "risk", "bvsb", "entropy", "random")
PEERS = ("GraphLearning uncertainty", "GraphLearning model change")
LEVELS = (80, 85, 90, 95)
PAPER = {"usps": (19, 40, "", ""), "mnist": (16, 25, 42, "")}
MOST_LABELS = 60


class Task:
    """A graph, and a fifth of the rows held out of it for induction."""

    def __init__(self, name: str, data_dir: Path, most_rows: int) -> None:
        X, truth = load(name, data_dir)
        rows = np.random.default_rng(0).permutation(len(X))[:most_rows]
        outside, inside = np.split(rows, [len(rows) // 5])
        self.name = name
        self.graph = build_graph(X[inside])
        self.truth, self.new_truth = truth[inside], truth[outside]
        self.new = list(attach(self.graph.store, Source(X[outside]), None))

    def accuracies(self, learner: ActiveLearner) -> tuple[float, float]:
        unlabelled = learner.y_ == -1
        scores = [chunk.average(learner.label_distributions_.__getitem__) for chunk in self.new]
        return (
            100 * np.mean(learner.transduction_[unlabelled] == self.truth[unlabelled]),
            100 * np.mean(np.concatenate(scores).argmax(axis=1) == self.new_truth),
        )

    def play(
        self, strategy: str, seed: int, n_labels: int = MOST_LABELS, **options: object
    ) -> np.ndarray:
        """Both accuracies at each count of labels. Every strategy has the same predictor."""
        y = draw_labels(self.truth, 1, seed)
        learner = ActiveLearner(
            self.graph, y, strategy if strategy in OURS else "random", random_state=seed, **options
        )
        choose = learner.query if strategy in OURS else _peer(self, strategy, y)
        curve = [self.accuracies(learner)]
        for _ in range(n_labels - np.sum(y >= 0)):
            row = choose(1)
            learner.teach(row, self.truth[row])
            curve.append(self.accuracies(learner))
        return np.array(curve)


@cache
def _peer_model(task: Task) -> tuple:
    import graphlearning

    model = graphlearning.ssl.laplace(task.graph.to_scipy(), tol=1e-3)
    return model, *model.graph.eigen_decomp(normalization="normalized", k=50)


def _peer(task: Task, strategy: str, y: np.ndarray) -> Callable[[int], np.ndarray]:
    """GraphLearning's sampling, set up as its documentation does, choosing among all rows."""
    from graphlearning import active_learning

    model, values, vectors = _peer_model(task)
    rule, options = active_learning.unc_sampling, {}
    if strategy == PEERS[1]:
        rule = active_learning.model_change
        options = {"C": np.diag(1 / (values + 1e-11)), "V": vectors.copy()}
    labelled = np.flatnonzero(y >= 0)
    sampler = active_learning.active_learner(model, rule, labelled, y[labelled], **options)

    def choose(n: int) -> np.ndarray:
        rows = sampler.select_queries(n)
        sampler.update(rows, task.truth[rows])
        return rows

    return choose


def compare(task: Task, draws: int, cache_dir: Path | None) -> dict[str, np.ndarray]:
    curves = {}
    for strategy in (*OURS, *PEERS):
        saved = cache_dir and cache_dir / f"{task.name}-{len(task.truth)}-{draws}-{strategy}.npy"
        if saved and saved.exists():
            curves[strategy] = np.load(saved)
            continue
        curves[strategy] = np.mean([task.play(strategy, seed) for seed in range(draws)], axis=0)
        if saved:
            np.save(saved, curves[strategy])

    def needed(curve: np.ndarray, level: int) -> object:
        return 10 + np.argmax(curve >= level) if curve.max() >= level else f"> {MOST_LABELS}"

    print(f"{task.name}: {len(task.truth):,} rows in the graph, mean of {draws} draws\n")
    print_table(
        [
            "Strategy",
            *(f"Labels for {level} %" for level in LEVELS),
            "At 30",
            "At 60",
            "New, at 30",
        ],
        [
            [name, *(needed(c[:, 0], level) for level in LEVELS)]
            + [f"{value:.1f}" for value in (c[20, 0], c[-1, 0], c[20, 1])]
            for name, c in curves.items()
        ]
        + [["The paper's MEGU", *PAPER[task.name], "", "", ""]],
    )
    return curves


def vary_candidates(task: Task, draws: int) -> None:
    task.play("megu", 0, 11)
    rows = []
    for m in (100, 500, 1000, None):
        start = time.perf_counter()
        final = [task.play("megu", seed, 30, n_candidates=m)[-1, 0] for seed in range(draws)]
        seconds = (time.perf_counter() - start) / draws / 20
        rows.append([m or "all", f"{seconds:.3f}", f"{np.mean(final):.1f}"])
    print(f"{task.name}: {len(task.truth):,} rows in the graph, mean of {draws} draws\n")
    print_table(["Candidates", "Seconds a round", "Accuracy at 30 labels"], rows)


def plot(results: dict[str, dict[str, np.ndarray]], path: Path) -> None:
    figure = Figure(figsize=(9, 3 * len(results) + 0.7), layout="constrained")
    for axes, (name, curves) in zip(
        figure.subplots(len(results), 2, squeeze=False), results.items(), strict=True
    ):
        for column, kind in enumerate(("transductive", "inductive")):
            for strategy, curve in curves.items():
                style = "--" if strategy in PEERS else "-"
                axes[column].plot(
                    10 + np.arange(len(curve)), curve[:, column], style, label=strategy
                )
            axes[column].set(
                title=f"{name.upper()}, {kind}", xlabel="labels", ylabel="accuracy (%)"
            )
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=PAPER, default=list(PAPER))
    parser.add_argument("--rows", type=int, default=25_000, help="the most rows taken from a set")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--cache", type=Path, help="a folder that keeps finished curves")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--candidates", action="store_true", help="vary MEGU's m instead")
    args = parser.parse_args()
    tasks = (Task(name, args.data, args.rows) for name in args.sets)
    if args.candidates:
        for task in tasks:
            vary_candidates(task, args.draws)
        return
    results = {task.name: compare(task, args.draws, args.cache) for task in tasks}
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
