"""Long texts whose one telling sentence comes last, read whole and read only at their start.

The texts are made up: a Banking77 query, whose intent is the class, after at least 2,000 tokens
of TREC questions, which say nothing of it.

python -m benchmarks.long_texts --data DIR
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.datasets import draw_labels
from benchmarks.report import print_table, results
from emsl_dist import AutoLabeller, Project

_N_CLASSES, _FILLER_WORDS, _FIRST_WORDS = 4, 2000, 150


def made_up(data: Path, n_texts: int, n_fillers: int) -> tuple[list[str], np.ndarray]:
    """Return texts whose filler is drawn from `n_fillers` questions, and their classes."""
    rng, queries = np.random.default_rng(1), pd.read_csv(data / "banking77.csv.gz")
    fillers = rng.choice(pd.read_csv(data / "trec.csv.gz")["text"], n_fillers, replace=False)
    intents = rng.choice(np.unique(queries["label"]), _N_CLASSES, replace=False)
    truth, texts = np.arange(n_texts) % _N_CLASSES, []
    for intent in intents[truth]:
        sentences = rng.choice(fillers, _FILLER_WORDS)
        n_needed = (
            np.searchsorted(np.cumsum([len(s.split()) for s in sentences]), _FILLER_WORDS) + 1
        )
        query = rng.choice(queries["text"][queries["label"] == intent])
        texts.append(" ".join([*sentences[:n_needed], query]))
    return texts, truth


def accuracies(texts: list[str], truth: np.ndarray, n_draws: int) -> list[str]:
    """Return the per cent right by the embedding alone, and by a project, which adds the words."""
    scores = []
    with tempfile.TemporaryDirectory() as folder:
        project = Project.create(Path(folder) / "project", pd.DataFrame({"text": texts}))
        for seed in range(n_draws):
            y = draw_labels(truth, 10, seed)
            given = np.flatnonzero(y >= 0)
            project.add_labels(pd.DataFrame({"id": given, "label": y[given]}))
            guesses = project.predictions()["label"].astype(float).to_numpy()
            project.withdraw(given)
            alone = AutoLabeller().fit(project.graph, y).transduction_
            scores.append([(found == truth)[y < 0].mean() for found in (alone, guesses)])
    return [f"{100 * score:.0f}" for score in np.mean(scores, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--texts", type=int, default=120)
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    rows = []
    for n_fillers in (30, 1000):
        texts, truth = made_up(args.data, args.texts, n_fillers)
        rows.append([f"{n_fillers:,} questions", "Whole", *accuracies(texts, truth, args.draws)])
    starts = [" ".join(text.split()[:_FIRST_WORDS]) for text in texts]
    rows.append([rows[-1][0], f"{_FIRST_WORDS} words", *accuracies(starts, truth, args.draws)])
    with results("long_texts"):
        print(
            f"Per cent right of {args.texts} made-up texts in {_N_CLASSES} classes, with 10 labels"
        )
        print(f"a class, over {args.draws} draws. Chance is {100 / _N_CLASSES:.0f}.\n")
        print_table(["Filler drawn from", "Read", "Embedding alone", "Project"], rows)


if __name__ == "__main__":
    main()
