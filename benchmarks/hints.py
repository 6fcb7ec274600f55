"""What class names and hints gain, and what bad ones cost.

    python -m benchmarks.hints --data DIR [--draws 5] [PART ...]

DIR holds banking77, clinc150 and trec as STEM.csv.gz with STEM.features.npy, trec_votes.csv.gz,
and cifar10-siglip.npz with cifar10-siglip.features.npy. The constants were set on Banking77.
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from benchmarks.datasets import draw_labels
from benchmarks.report import print_table, results
from emsl_dist import build_graph
from emsl_dist.embedding import text, vision
from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.model_files import hub_commit
from emsl_dist.embedding.names import embed_names, phrases_of
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.team import Team
from emsl_dist.solvers import auto
from emsl_dist.solvers.consensus import take_rows
from emsl_dist.solvers.hinted import program
from emsl_dist.solvers.hints import Guesses, Hints
from emsl_dist.solvers.outcome import Outcome
from emsl_dist.solvers.seeds import Seeds

CIFAR = "airplane automobile bird cat deer dog frog horse ship truck"


class Job:
    """A data set and its graph. Each draw of labels is fitted once, whatever hints follow."""

    def __init__(self, name: str, data: Path, n_classes: int | None = None) -> None:
        self.name, self.data = name, data
        X = np.load(data / f"{name}.features.npy")
        if name.startswith("cifar10"):
            labels = np.array(CIFAR.split())[np.load(data / f"{name}.npz")["labels"]]
        else:
            labels = pd.read_csv(data / f"{name}.csv.gz")["label"].to_numpy(str)
        self.all_classes = np.setdiff1d(labels, ["oos"])
        self.classes = self.all_classes[:n_classes]
        kept = np.isin(labels, self.classes)
        self.X, self.y = X[kept], np.searchsorted(self.classes, labels[kept])
        self.graph = build_graph(self.X)
        self.session = Session(self.graph.store, len(self.classes))
        self._fits: dict[bytes, Outcome] = {}

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        cache = self.data / f"{self.name}.names.npy"
        if not cache.exists():
            is_text = not self.name.startswith("cifar10")
            model = text.DEFAULT_MODEL if is_text else vision.CAPTIONED_MODEL
            commit = hub_commit(model, None, "text")
            embedder = Embedder("texts" if is_text else "images", model, commit)
            phrases = phrases_of(dict.fromkeys(self.all_classes.tolist()))
            np.save(cache, embed_names(phrases, embedder, self.X.shape[1]))
        return np.load(cache)[: len(self.classes)]

    def draw(self, amount: float, seed: int) -> np.ndarray:
        return draw_labels(self.y, amount, seed) if amount else np.full(len(self.y), -1)

    def fit(self, labels: np.ndarray, hints: Hints | None) -> tuple[float, float]:
        """Return the error and the calibration error on the unlabelled rows, in percent."""

        def run(team: Team) -> np.ndarray:
            def solve(seeds: Seeds, settings: auto.AutoSettings, _: bool) -> Outcome:
                key = labels.tobytes()
                if key not in self._fits:
                    self._fits[key] = auto.classify(team, seeds, settings, Saver(team, None))
                return replace(self._fits[key], report=replace(self._fits[key].report))

            seeds = replace(Seeds.from_codes(labels, len(self.classes)), hints=hints)
            if hints is None:
                outcome = solve(seeds, auto.AutoSettings(), False)
            else:
                outcome = program.classify(team, seeds, auto.AutoSettings(), solve, False)
            self.report = outcome.report
            return take_rows(team, outcome.scores, np.flatnonzero(labels < 0))

        scores = self.session.run(run)
        is_right, confidence = scores.argmax(axis=1) == self.y[labels < 0], scores.max(axis=1)
        gaps = np.bincount((confidence * 9.999).astype(int), is_right - confidence)
        return 100 * (1 - is_right.mean()), 100 * np.abs(gaps).sum() / len(scores)

    def noisy(self, accuracy: float, seed: int) -> np.ndarray:
        """Return a simulated hint, whose mistakes are spread evenly over the other classes."""
        rng, n_classes = np.random.default_rng([1, seed]), len(self.classes)
        wrong = (self.y + rng.integers(1, n_classes, len(self.y))) % n_classes
        return np.where(rng.random(len(self.y)) < accuracy, self.y, wrong)

    def older_model(self, labels: np.ndarray, inverse_penalty: float = 30) -> np.ndarray:
        model = LogisticRegression(C=inverse_penalty, tol=1e-3)
        return model.fit(self.X[labels >= 0], labels[labels >= 0]).predict(self.X)


def as_hints(*votes: np.ndarray, vectors: np.ndarray | None = None) -> Hints:
    parts = [Guesses.of(np.flatnonzero(v >= 0), at, v[v >= 0]) for at, v in enumerate(votes)]
    return Hints.of([f"hint {at}" for at in range(len(votes))], parts, vectors)


def rules_of(job: Job) -> Hints:
    table = pd.read_csv(job.data / "trec_votes.csv.gz")
    codes, names = pd.factorize(table["annotator"])
    classes = np.searchsorted(job.classes, table["label"].to_numpy(str))
    return Hints.of(list(names), [Guesses.of(table["id"].to_numpy(), codes, classes)])


def bad_hints(job: Job, labels: np.ndarray, seed: int) -> Iterator[tuple[str, Hints]]:
    """Yield simulated hints that should cost nothing."""
    rng, n_classes = np.random.default_rng([2, seed]), len(job.classes)
    random = rng.integers(n_classes, size=len(labels))
    swapped = np.arange(n_classes)
    pair = rng.choice(n_classes, 2, replace=False)
    swapped[pair] = pair[::-1]
    weak = job.older_model(job.draw(1, seed + 100))
    yield "random", as_hints(random)
    yield "constant", as_hints(0 * random)
    yield "every class wrong", as_hints((job.y + 1) % n_classes)
    yield "two classes swapped", as_hints(swapped[job.noisy(0.8, seed)])
    yield "the labels copied, random elsewhere", as_hints(np.where(labels >= 0, labels, random))
    yield "older model, of 1 other label a class", as_hints(weak)
    yield "five copies of that", as_hints(*[weak] * 5)
    yield "older model, of the same labels", as_hints(job.older_model(labels))
    yield "the same, heavily penalised", as_hints(job.older_model(labels, 1))
    yield "names shuffled", as_hints(vectors=rng.permutation(job.vectors))


def _mean(job: Job, amount: float, draws: int, hints: Callable[[int], Hints | None]) -> np.ndarray:
    return np.mean([job.fit(job.draw(amount, s), hints(s)) for s in range(draws)], axis=0)


def names(jobs: Callable[..., Job], draws: int) -> None:
    rows = []
    for job in map(jobs, ("banking77", "clinc150", "cifar10-siglip")):
        hints = as_hints(vectors=job.vectors)
        nearest = 100 * np.mean((job.X @ job.vectors.T).argmax(axis=1) != job.y)
        errors = [nearest, job.fit(job.draw(0, 0), hints)[0]]
        errors += [_mean(job, 1, draws, lambda _, given=given: given)[0] for given in (None, hints)]
        rows.append([job.name, *(f"{error:.1f}" for error in errors)])
    print(f"Error in percent, over {draws} draws of labels.\n")
    print_table(["Set", "Nearest name", "Names, no label", "1 label a class", "With names"], rows)


def rules(jobs: Callable[..., Job], draws: int) -> None:
    trec, banking, rows = jobs("trec"), jobs("banking77"), []
    cases = {
        "trec, its 68 rules": (trec, lambda _: rules_of(trec), (0, 0.02, 0.1)),
        "banking77, simulated, 70 % right": (
            banking,
            lambda seed: as_hints(banking.noisy(0.7, seed)),
            (0, 1, 0.1),
        ),
        "banking77, its names": (banking, lambda _: as_hints(vectors=banking.vectors), (0.1,)),
    }
    for name, (job, hints, amounts) in cases.items():
        for amount in amounts:
            alone = f"{_mean(job, amount, draws, lambda _: None)[0]:.1f}" if amount else ""
            figures = (f"{figure:.1f}" for figure in _mean(job, amount, draws, hints))
            rows.append([name, _amount(amount), alone, *figures])
    print(f"Error and expected calibration error in percent, over {draws} draws.\n")
    print_table(["Hints", "Labels", "Without", "With", "Calibration"], rows)


def harm(jobs: Callable[..., Job], draws: int) -> None:
    changes: dict[str, dict[str, list[float]]] = {}
    for job in (jobs("clinc150", 20), jobs("cifar10-siglip")):
        for amount in (1, 2, 5, 0.1):
            column = f"{job.name.partition('-')[0]}, {_amount(amount)}"
            for seed in range(draws):
                labels = job.draw(amount, seed)
                alone = job.fit(labels, None)[0]
                for name, hints in bad_hints(job, labels, seed):
                    change = job.fit(labels, hints)[0] - alone
                    changes.setdefault(name, {}).setdefault(column, []).append(change)
    print(f"Points of error added, over {draws} draws. Of CLINC150, the first 20 classes.\n")
    rows = [[name, *(f"{np.mean(c):+.1f}" for c in row.values())] for name, row in changes.items()]
    print_table(["Simulated hint", *changes["random"]], rows)


def _amount(amount: float) -> str:
    return f"{amount} a class" if amount >= 1 else f"{100 * amount:g} %" if amount else "none"


def main() -> None:
    parts = {"names": names, "rules": rules, "harm": harm}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="names, rules or harm")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    jobs = functools.cache(lambda name, n_classes=None: Job(name, args.data, n_classes))
    for part in args.parts or parts:
        with results(f"hints_{part}"):
            parts[part](jobs, args.draws)


if __name__ == "__main__":
    main()
