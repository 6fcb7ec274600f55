"""What a text's words and the columns beside it gain, and what they cost.

    python -m benchmarks.views --data DIR [--draws 5] [--sets NAME ...] [PART ...]

DIR holds banking77, clinc150, trec and wordnet as STEM.csv.gz with STEM.features.npy. The
constants were set on other draws of TREC, half of Banking77's classes and 10,000 other glosses.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from benchmarks.datasets import draw_labels
from benchmarks.report import print_table, results, spread
from emsl_dist import build_graph
from emsl_dist.project.columns import write_columns
from emsl_dist.project.views import ProjectView
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.views import COLUMNS, WORDS
from emsl_dist.steps.solve import fit
from emsl_dist.store.location import Location

SETS = ("trec", "banking77", "clinc150", "wordnet")
_TUNED_GLOSSES = 10_000


class Job:
    """A set of texts with its graph, which is fitted as a project's is."""

    def __init__(self, name: str, data: Path, n_glosses: int) -> None:
        table = pd.read_csv(data / f"{name}.csv.gz")
        rows = np.flatnonzero(table["label"] != "oos")
        if name == "wordnet":
            order = np.random.default_rng(0).permutation(len(table))
            rows = np.sort(order[_TUNED_GLOSSES:][:n_glosses])
        self.name, self.texts = name, table["text"].iloc[rows].tolist()
        self.X = np.load(data / f"{name}.features.npy", mmap_mode="r")[rows]
        self.y = pd.factorize(table["label"].iloc[rows], sort=True)[0]
        self.graph, self._folder = build_graph(self.X), tempfile.TemporaryDirectory()
        self.words = self.view(WORDS, {"text": self.texts})
        self.drawn_error = functools.cache(self._drawn_error)

    def view(self, name: str, cells: dict) -> ProjectView:
        """Return a new view, of which nothing is kept yet."""
        folder = tempfile.mkdtemp(dir=self._folder.name)
        write_columns(file := Location(folder) / "columns.parquet", [pa.table(cells)])
        return ProjectView(name, tuple(cells), ((file, len(self.y)),), folder, Path(folder).name)

    def error(self, labels: np.ndarray, *views: ProjectView) -> float:
        """Return the percentage of the unlabelled rows that are wrong."""
        seeds = replace(Seeds.from_codes(labels, int(self.y.max()) + 1), views=views)
        seeds = replace(seeds, measures_views=False)  # as in `emsl propagate`
        with fit(self.graph.store, seeds, AutoSettings(), None) as result:
            return 100 * float(np.mean((result.read("label")[0] != self.y)[labels < 0]))

    def _drawn_error(self, amount: float, seed: int, *views: ProjectView) -> float:
        return self.error(draw_labels(self.y, amount, seed), *views)

    def peer_error(self, labels: np.ndarray) -> float:
        """The same for a linear SVM on the embedding joined to TF-IDF of words and pairs."""
        tf_idf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32)
        tf_idf.fit([self.texts[row] for row in np.flatnonzero(labels >= 0)])
        table = sp.hstack([self.X, tf_idf.transform(self.texts)], format="csr")
        model = LinearSVC(tol=0.01).fit(table[labels >= 0], labels[labels >= 0])
        return 100 * float(np.mean((model.predict(table) != self.y)[labels < 0]))

    def noise(self, seed: int) -> dict[str, np.ndarray]:
        """Return twenty generated columns that say nothing of the class."""
        rng, n_rows = np.random.default_rng([1, seed]), len(self.y)
        columns = {f"number {at}": rng.normal(size=n_rows).round(3) for at in range(10)}
        sizes = enumerate((2, 2, 3, 5, 5, 10, 20, 50))
        columns |= {
            f"kind {at}": np.char.add("k", rng.integers(n, size=n_rows).astype(str))
            for at, n in sizes
        }
        days = np.datetime64("2020-01-01") + rng.integers(1000, size=n_rows)
        gappy = np.where(rng.random(n_rows) < 0.3, np.nan, rng.random(n_rows))
        return columns | {"date": days, "gappy": gappy}

    def department(self, seed: int) -> dict[str, np.ndarray]:
        """Return a generated category of eight values, which follows the class in 70 % of rows."""
        rng, n_rows = np.random.default_rng([2, seed]), len(self.y)
        codes = np.where(rng.random(n_rows) < 0.7, self.y % 8, rng.integers(8, size=n_rows))
        return {"department": np.char.add("d", codes.astype(str))}


def words(jobs: Callable[[str], Job], args: argparse.Namespace) -> None:
    rows = []
    for job in map(jobs, args.sets):
        for amount in args.amounts:
            draws = [draw_labels(job.y, amount, seed) for seed in range(args.draws)]
            errors = np.array(
                [
                    [job.drawn_error(amount, s, *v) for v in ([job.words], [])]
                    for s in range(args.draws)
                ]
            )
            peer = f"{np.mean([job.peer_error(y) for y in draws]):.1f}" if args.peer else ""
            ratio = f"{errors[:, 0].mean() / errors[:, 1].mean():.3f}"
            rows.append([job.name, _amount(amount), *map(_mean, errors.T), ratio, peer])
    print(f"Error in percent, over {args.draws} draws of labels.\n")
    print_table(["Set", "Labels", "With words", "Without", "Ratio", "Linear SVM"], rows)


def columns(jobs: Callable[[str], Job], args: argparse.Namespace) -> None:
    job, rows = jobs("banking77"), []
    for amount in args.amounts:
        errors = []
        for seed in range(args.draws):
            cases = [], [job.view(COLUMNS, job.noise(seed))]
            errors.append([job.drawn_error(amount, seed, job.words, *views) for views in cases])
        rows.append([_amount(amount), *(_mean(each, 2) for each in np.transpose(errors))])
    print(f"Error in percent on Banking77, over {args.draws} draws. The columns are generated.\n")
    print_table(["Labels", "No columns", "20 columns of noise"], rows)


def speed(jobs: Callable[[str], Job], args: argparse.Namespace) -> None:
    rows = []
    for job in map(jobs, args.sets):
        labels, seconds = draw_labels(job.y, 0.1, 0), []
        job.error(draw_labels(job.y, 2, 0), job.words)  # so that no timing includes compiling
        for _ in range(args.pairs):
            first = job.view(WORDS, {"text": job.texts})
            table = job.view(COLUMNS, job.noise(0) | job.department(0))
            fits = [], [first], [first], [first, table], [first, table]
            seconds.append([_seconds(job.error, labels, *views) for views in fits])
        alone, *others = np.transpose(seconds)
        rows.append([job.name, spread(alone), *(spread(each / alone) for each in others)])
    print(f"Seconds of a fit to 10 % of the labels, and ratios to that, in {args.pairs} rounds.\n")
    names = "Words, first fit", "Words, again", "With 21 columns, first fit", "With those, again"
    print_table(["Set", "No views", *names], rows)


def _seconds(function: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def _mean(values: np.ndarray, digits: int = 1) -> str:
    return f"{values.mean():.{digits}f} ± {values.std():.{digits}f}"


def _amount(amount: float) -> str:
    return f"{amount:g} a class" if amount >= 1 else f"{100 * amount:g} %"


def main() -> None:
    parts = {"words": words, "columns": columns, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="words, columns or speed")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--amounts", nargs="+", type=float, default=[5, 0.1])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--glosses", type=int, default=10_000, help="how many of WordNet's")
    parser.add_argument("--pairs", type=int, default=3, help="for speed")
    parser.add_argument("--no-peer", dest="peer", action="store_false")
    args = parser.parse_args()
    jobs = functools.cache(lambda name: Job(name, args.data, args.glosses))
    for part in args.parts or parts:
        with results(f"views-{part}"):
            parts[part](jobs, args)


if __name__ == "__main__":
    main()
