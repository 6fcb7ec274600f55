"""Accuracy against labels for each way of choosing them, from one label a class.

python -m benchmarks.active --data DIR --plot docs/active.png > benchmarks/results/active.md
"""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.datasets import draw_labels, load
from benchmarks.report import print_table
from benchmarks.steps import Steps, add_cache_option, open_steps
from emsl_dist import ActiveLearner
from emsl_dist.active.strategies import STRATEGIES
from emsl_dist.graph.induction import attach
from emsl_dist.graph.source import Source

OURS = {name: {"strategy": name} for name in STRATEGIES}
OURS |= {f"{name}, by LGC": {"strategy": name, "predictor": "lgc"} for name in STRATEGIES}
PEERS = ("GraphLearning uncertainty", "GraphLearning model change")
SHOWN = ("auto", "megu, by LGC", "random, by LGC")
LEVELS = (80, 85, 90, 95)
PAPER = {"usps": (19, 40, "", ""), "mnist": (16, 25, 42, "")}
_PROTOCOL = """Each run starts from one label a class, which counts as 10, and asks for one sample
at a time. Figures are the accuracy of the learner's predictor on the unlabelled rows, in percent.
That is the default method, unless the strategy says LGC. A fifth of the rows stay outside the graph
as new samples, and take their neighbours' mean. Every strategy has the same graph and first labels.
The paper's counts come from its own graphs, of 4,000 and 70,000 rows."""


class Task:
    """A graph, and a fifth of the rows held out of it for induction."""

    def __init__(self, steps: Steps, name: str, data_dir: Path, most_rows: int) -> None:
        X, truth = load(name, data_dir)
        rows = np.random.default_rng(0).permutation(len(X))[:most_rows]
        outside, inside = np.split(rows, [len(rows) // 5])
        self.name = name
        self.graph = steps.graph(f"{name}-{len(inside)}", lambda: X[inside])
        self.truth, self.new_truth = truth[inside], truth[outside]
        self.new = list(attach(self.graph.store, Source(X[outside]), None))

    def accuracies(self, learner: ActiveLearner) -> tuple[float, float]:
        unlabelled = learner.y_ == -1
        known = learner.label_distributions_
        scores = [np.einsum("ik,ikc->ic", weights, known[rows]) for rows, weights in self.new]
        return (
            100 * np.mean(learner.transduction_[unlabelled] == self.truth[unlabelled]),
            100 * np.mean(np.concatenate(scores).argmax(axis=1) == self.new_truth),
        )

    def play(self, strategy: str, seed: int, n_labels: int) -> np.ndarray:
        """Both accuracies at each count of labels."""
        y = draw_labels(self.truth, 1, seed)
        options = OURS.get(strategy, OURS["random"])
        learner = ActiveLearner(self.graph, y, random_state=seed, **options)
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


def compare(
    steps: Steps, task: Task, strategies: list[str], draws: int, n_labels: int
) -> dict[str, np.ndarray]:
    def curve(strategy: str, seed: int) -> np.ndarray:
        name = f"{task.name}-{len(task.truth)}-{strategy}-{n_labels}-{seed}"
        return steps(name, task.play, strategy, seed, n_labels)

    curves = {
        strategy: np.mean([curve(strategy, seed) for seed in range(draws)], axis=0)
        for strategy in strategies
    }

    def needed(curve: np.ndarray, level: int) -> object:
        return 10 + np.argmax(curve >= level) if curve.max() >= level else f"> {n_labels}"

    print(f"{task.name}: {len(task.truth):,} rows in the graph, mean of {draws} draws\n")
    print_table(
        [
            "Strategy",
            *(f"Labels for {level} %" for level in LEVELS),
            "Mean of the curve",
            f"At {n_labels}",
            f"New, at {n_labels}",
        ],
        [
            [name, *(needed(c[:, 0], level) for level in LEVELS)]
            + [f"{value:.1f}" for value in (c[:, 0].mean(), *c[-1])]
            for name, c in curves.items()
        ]
        + [["The paper's MEGU", *PAPER[task.name], "", "", ""]],
    )
    return curves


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
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--strategies", nargs="+", choices=[*OURS, *PEERS], default=SHOWN)
    add_cache_option(parser)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--labels", type=int, default=30, help="where each run ends")
    args = parser.parse_args()
    command = f"python -m benchmarks.active --data DIR --sets {' '.join(args.sets)}"
    print(f"# Accuracy against labels\n\nWritten by `{command}`.\n{_PROTOCOL}\n")
    with open_steps(args.cache) as steps:
        tasks = (Task(steps, name, args.data, args.rows) for name in args.sets)
        results = {
            task.name: compare(steps, task, args.strategies, args.draws, args.labels)
            for task in tasks
        }
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
