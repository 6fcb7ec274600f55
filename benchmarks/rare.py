"""How many of a rare class's 30 rows a search finds from one example, beside relevance feedback.

python -m benchmarks.rare --data DIR [--cache DIR] > benchmarks/results/rare.md
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from benchmarks.datasets import load
from benchmarks.report import print_table
from benchmarks.steps import add_cache_option, open_steps
from emsl_dist import build_graph
from emsl_dist.io.labels import Labels
from emsl_dist.project.adviser import Adviser

SETS = "banking77", "clinc150", "cifar10", "fashion-embedded"
N_RARE, N_ANSWERS, BATCH = 30, 120, 10
FIRST_SEED = 100  # the method was chosen on draws below this, and without CLINC150

Ask = Callable[[np.ndarray], np.ndarray]  # from the answered rows to the next batch


def play(ask: Ask, asked: np.ndarray, n_answers: int) -> np.ndarray:
    for _ in range(n_answers // BATCH):
        asked = np.append(asked, ask(asked))
    return asked


def trial(X: np.ndarray, truth: np.ndarray, seed: int) -> list[float]:
    """Return the rows found by us, by relevance feedback and by similarity; then the answers after
    which we advise to stop, and the rows found by then and in 50 more."""
    rng = np.random.default_rng(seed)
    rare = np.random.default_rng(FIRST_SEED).permutation(truth.max() + 1)[seed % (truth.max() + 1)]
    dropped = rng.permutation(np.flatnonzero(truth == rare))[N_RARE:]
    X, is_rare = np.delete(X, dropped, axis=0), np.delete(truth == rare, dropped)
    first, Z = rng.choice(np.flatnonzero(is_rare), 1), normalize(X - X.mean(axis=0))
    stops = []

    def best(scores: np.ndarray, asked: np.ndarray) -> np.ndarray:
        scores[asked] = -np.inf
        return np.argsort(-scores)[:BATCH]

    def by_similarity(asked: np.ndarray) -> np.ndarray:
        return best(Z @ Z[first[0]], asked)

    def by_feedback(asked: np.ndarray) -> np.ndarray:
        rows = np.append(asked, rng.choice(len(Z), 200))
        labels = np.append(is_rare[asked], np.zeros(200, bool))
        model = LogisticRegression(class_weight="balanced").fit(Z[rows], labels)
        return best(Z @ model.coef_[0].astype(np.float32), asked)

    def by_us(asked: np.ndarray) -> np.ndarray:
        rows = np.sort(asked)
        adviser.learn(Labels.among(rows, is_rare[rows].astype(np.int32), len(X), ["other", "rare"]))
        questions = adviser.find("rare", BATCH)
        if questions.note:
            stops.append(len(asked) - 1)
        return questions.rows

    with Adviser(build_graph(X).store) as adviser:
        asked = play(by_us, first, N_ANSWERS)
        while not stops or len(asked) <= stops[0] + 50:
            asked = play(by_us, asked, BATCH)
    found = np.cumsum(is_rare[asked]) - 1
    peers = [is_rare[play(ask, first, N_ANSWERS)].sum() - 1 for ask in (by_feedback, by_similarity)]
    return [
        found[N_ANSWERS],
        *peers,
        stops[0],
        found[stops[0]],
        found[stops[0] + 50] - found[stops[0]],
        len(X),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--draws", type=int, default=5)
    add_cache_option(parser)
    args = parser.parse_args()

    lines, ratios = [], []
    with open_steps(args.cache) as steps:
        for name in args.sets:
            X, truth = load(name, args.data)
            seeds = range(FIRST_SEED, FIRST_SEED + args.draws)
            trials = [steps(f"rare-{name}-{seed}", trial, X, truth, seed) for seed in seeds]
            *means, n_rows = np.mean(trials, axis=0)
            ratios.append(means[0] / means[1])
            cells = list(map("{:.1f}".format, means))
            lines.append([name, f"{n_rows:,.0f}", *cells[:3], f"{ratios[-1]:.2f}", *cells[3:]])
    print(
        "# Finding a rare class\n\nWritten by `python -m benchmarks.rare --data DIR`. In each of "
        f"{args.draws} draws, another class is cut to {N_RARE} rows before the graph is built. One "
        f"of them is given, and no name or description. The figures are the mean number of the "
        f"other {N_RARE - 1} that {N_ANSWERS} answers find, in batches of {BATCH}. Relevance "
        "feedback is a balanced logistic regression of the answers, with 200 random rows as "
        "negatives. The last three columns follow our search until it advises to stop.\n"
    )
    header = ["Set", "Rows", "Ours", "Relevance feedback", "Similarity", "Ours / feedback"]
    header += ["Answers until the advice", "Found by then", "Found in 50 more"]
    print_table(header, [*lines, ["Mean", "", "", "", "", f"{np.mean(ratios):.2f}", "", "", ""]])


if __name__ == "__main__":
    main()
