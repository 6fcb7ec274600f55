"""How well `emsl review` tells the truth that it is not given.

    python -m benchmarks.checking --data DIR --xray features.zarr [PART ...]

docs/accuracy.md says where the data comes from.
"""

import argparse
import functools
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import normalize

from benchmarks import datasets, xray
from benchmarks.report import print_table, results
from benchmarks.steps import Steps, add_cache_option, open_steps
from emsl_dist import AutoLabeller
from emsl_dist.checking.review import review, review_fit
from emsl_dist.io.features import read_features
from emsl_dist.io.labels import read_labels
from emsl_dist.io.lists import read_groups
from emsl_dist.runtime.session import Session
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.novelty import survey_novelty
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit

SETS = ("banking77", "clinc150", "cifar10", "mnist")
WITH_STRAYS = "clinc150 with out-of-scope rows"
FLIPPED = 0.1
FIRST_SEED = 100  # the constants were chosen on draws below this


class Benchmark:
    def __init__(self, args: argparse.Namespace, steps: Steps) -> None:
        self.args, self.steps = args, steps
        self.load = functools.lru_cache(1)(self._load)

    def _load(self, name: str):
        """Features, truth (-1 for a row of no class) and the graph."""
        if name == WITH_STRAYS:
            intents = pd.read_csv(self.args.data / "clinc150.csv.gz")["label"]
            X = np.load(self.args.data / "clinc150.features.npy")
            truth = pd.factorize(intents.mask(intents == "oos"), sort=True)[0]
        else:
            X, truth = datasets.load(name, self.args.data)
        return X, truth, self.steps.graph(name, lambda: X)

    def draws(self, name: str, compute: Callable, *args: object) -> np.ndarray:
        """A row of `compute(*args, seed)` for each draw."""
        seeds = range(FIRST_SEED, FIRST_SEED + self.args.draws)
        return np.array([self.steps(f"{name}-{seed}", compute, *args, seed) for seed in seeds])

    def doubt(self) -> None:
        """Wrong labels at 20 labels a class: AUROC of `label_doubt_`, and of cleanlab's score on
        five-fold logistic regression (C = 30, centred rows of length 1)."""
        rows = []
        for name in self.args.sets:
            found = self.draws(f"doubt-{name}", _flip, *self.load(name), FLIPPED)
            rows.append([name, f"{FLIPPED:.0%}", *(f"{v:.4f}" for v in found.mean(axis=0))])
        print_table(["Set", "Flipped", "emsl", "cleanlab"], rows)

    def novelty(self) -> None:
        """The labels of 10 classes are withheld; of 1, in the sets of ten. A class is found if it
        is most of one of the review's groups. Marked rows are those that count as novel."""
        rows = []
        for name in (WITH_STRAYS if name == "clinc150" else name for name in self.args.sets):
            _, truth, graph = self.load(name)
            for amount in 5, 20:
                found = self.draws(f"novelty-{name}-{amount}", _withhold, graph, truth, amount)
                found = found.mean(axis=0)
                aurocs = ("-" if np.isnan(value) else f"{value:.3f}" for value in found[:2])
                groups = "{:.1f} of {:.0f}".format(*found[2:4])
                rows.append([name, f"{amount} a class", *aurocs, groups, *_percents(found[4:])])
        header = ["Set", "Labels", "AUROC, withheld", "AUROC, out of scope", "Classes found"]
        print_table([*header, "Withheld rows marked", "Known rows marked"], rows)

    def estimate(self) -> None:
        """The estimated accuracy against the true one, in points, with labels drawn at random."""
        rows = []
        for name in self.args.sets:
            _, truth, graph = self.load(name)
            for count in 500, len(truth) // 10:
                found = self.draws(f"estimate-{name}-{count}", _estimate, graph, truth, count)
                true, miss, covered, warned = found.T
                means = f"{true.mean():.1f}", *(f"{np.nanmean(m):.1f}" for m in (miss, abs(miss)))
                counts = (f"{each.sum():.0f} of {len(each)}" for each in (covered, warned))
                rows.append([name, f"{count:,}", *means, *counts])
        header = ["Set", "Labels", "True accuracy", "Mean miss", "Mean absolute miss"]
        print_table([*header, "Interval covers", "Warned of as not random"], rows)

    @functools.cached_property
    def xrays(self):
        features, table = read_features(self.args.xray), xray.nih_file(self.args.data, "Data_En*")
        ids, n = features.ids, len(features.array)
        truth = read_labels(table, ids, n, skip_unknown=True).y
        patients = read_groups([table], ids, n, group_column="Patient ID")
        graph = self.steps.graph("xray", lambda: self.args.xray)
        return np.asarray(features.array), truth, patients, graph

    def findings(self) -> None:
        """X-rays with 20 % of the patients labelled, scored on the others. The peer takes its C
        and each finding's threshold of best F1 from five folds of patients."""
        if not self.args.xray:
            return print("Not run: it needs --xray.\n")
        ours = self.draws("findings", _findings, *self.xrays[1:])
        peer = self.draws("findings-peer", _peer_findings, *self.xrays[:3])
        found = np.column_stack([peer, ours[:, 0] - peer, ours])
        names = [
            "Macro F1, logistic regression with tuned thresholds",
            "Macro F1, emsl less logistic regression",
            "Macro F1, emsl",
            "Macro F1, emsl's scores cut at 0.5",
            "Sensitivity when 0.8 is asked for",
            "True mean AUC",
            "Estimated mean AUC",
            "Share of draws in which its interval covers",
        ]
        errors = found.std(axis=0, ddof=1) / np.sqrt(len(found))
        cells = map("{:.3f} ± {:.3f}".format, found.mean(axis=0), errors)
        print_table(["Figure", "Mean ± standard error"], zip(names, cells, strict=True))


def _percents(shares: np.ndarray) -> list[str]:
    return [f"{share:.1%}" for share in shares]


def _flip(X: np.ndarray, truth: np.ndarray, graph, share: float, seed: int) -> list[float]:
    from cleanlab.rank import get_label_quality_scores

    y = datasets.draw_labels(truth, 20, seed, wrong=share)
    given, peer = y >= 0, LogisticRegression(C=30, max_iter=1000)
    features = normalize(X[given] - X.mean(axis=0))
    chances = cross_val_predict(peer, features, y[given], method="predict_proba")
    doubts = (
        AutoLabeller().fit(graph, y).label_doubt_[given],
        -get_label_quality_scores(y[given], chances),
    )
    return [roc_auc_score((y != truth)[given], each) for each in doubts]


def _estimate(graph, truth: np.ndarray, count: int, seed: int) -> list[float]:
    given = np.sort(np.random.default_rng(seed).choice(len(truth), count, replace=False))
    classes, codes = np.unique(truth[given], return_inverse=True)
    seeds = Seeds(given, codes.astype(np.int32), len(classes))
    with fit(graph.store, seeds, AutoSettings(), None) as result:
        figures = review_fit(result, seeds, classes, curve=False, novelty=False)
        predicted = np.append(classes, -1)[result.read("label")[0]]
    true, guess = np.delete(predicted == truth, given).mean(), figures.estimate
    if guess.value is None:  # the labels were taken for chosen ones
        return [100 * true, np.nan, False, True]
    covers = guess.low <= true <= guess.high
    return [100 * true, 100 * (guess.value - true), covers, not figures.looks_random]


def _fifth_of(patients: np.ndarray, seed: int) -> np.ndarray:
    return xray.draw(patients, np.ones(len(patients), bool), 0.2, seed)


def _macro_f1(truth: np.ndarray, present: np.ndarray) -> float:
    return f1_score(truth, present, average="macro", zero_division=0)


def _findings(truth: np.ndarray, patients: np.ndarray, graph, seed: int) -> list[float]:
    given = _fifth_of(patients, seed)
    y, test = np.where(given[:, None], truth, -1), truth[~given]
    model = AutoLabeller().fit(graph, y, patients)
    scores = model.label_distributions_[~given]
    sensitive = AutoLabeller(sensitivity=0.8).fit(graph, y, patients).transduction_[~given]
    estimate = review(graph, y, groups=patients, curve=False, novelty=False).estimate
    auc = xray.mean_auc(test, scores)
    return [
        _macro_f1(test, model.transduction_[~given] == 1),
        _macro_f1(test, scores > 0.5),
        np.mean(sensitive[test == 1] == 1),
        auc,
        estimate.value,
        estimate.low <= auc <= estimate.high,
    ]


def _peer_findings(X: np.ndarray, truth: np.ndarray, patients: np.ndarray, seed: int) -> float:
    given = _fifth_of(patients, seed)
    present = _tuned_logistic(xray.standardised(X), truth, given, patients)
    return _macro_f1(truth[~given], present[~given])


def _withhold(graph, truth: np.ndarray, amount: float, seed: int) -> list[float]:
    n_classes = truth.max() + 1
    withheld = np.random.default_rng(seed).choice(n_classes, 10 if n_classes > 20 else 1, False)
    y = np.full(len(truth), -1)
    y[truth >= 0] = datasets.draw_labels(truth[truth >= 0], amount, seed)
    is_withheld, is_stray = np.isin(truth, withheld), truth < 0
    y[is_withheld] = -1
    seeds, is_known = Seeds.from_codes(y, int(n_classes)), (y < 0) & ~is_withheld & ~is_stray
    with Session(graph.store, seeds.n_classes) as session:
        n_groups = len(session.run(survey_novelty, seeds)[1])
        scores, is_novel, group = session.read(["novelty", "novel", "novel_group"])
    aurocs = [
        roc_auc_score(kind[kind | is_known], scores[kind | is_known]) if kind.any() else np.nan
        for kind in (is_withheld, is_stray)
    ]
    n_found = sum(
        any(np.mean(truth[group == at] == code) > 0.5 for at in range(n_groups))
        for code in withheld
    )
    return [
        *aurocs,
        n_found,
        len(withheld),
        is_novel[is_withheld].mean(),
        is_novel[is_known].mean(),
    ]


def _tuned_logistic(
    X: np.ndarray, truth: np.ndarray, given: np.ndarray, patients: np.ndarray
) -> np.ndarray:
    # The labelled rows span all that the fits can use, so this loses nothing and is quicker.
    X = X @ np.linalg.svd(X[given], full_matrices=False)[2].T
    rows, values = X[given], truth[given]
    held = np.zeros((len(xray.PEER_STRENGTHS), *values.shape))
    for _, inside in GroupKFold(5).split(rows, groups=patients[given]):
        y = values.copy()
        y[inside] = -1
        held[:, inside] = np.array(xray.logistic_scores(rows, y))[:, inside]
    held[held == 0] = -np.inf  # a finding with no positive in the other folds
    best = int(np.argmax([xray.mean_auc(values, each.clip(-1e9)) for each in held]))
    scores = xray.logistic_scores(X, np.where(given[:, None], truth, -1))[best]
    present = np.zeros(truth.shape, bool)
    for finding in np.flatnonzero(values.any(axis=0)):
        curve = precision_recall_curve(values[:, finding], held[best, :, finding].clip(-1e9))
        f1 = curve[0] * curve[1] / np.maximum(curve[0] + curve[1], 1e-12)
        present[:, finding] = scores[:, finding] >= curve[2][f1[:-1].argmax()]
    return present


PARTS = ("doubt", "novelty", "estimate", "findings")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--xray", help="the output of `emsl embed` for ChestX-ray14 images")
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=SETS)
    parser.add_argument("--draws", type=int, default=5)
    add_cache_option(parser)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    with open_steps(args.cache) as steps:
        benchmark = Benchmark(args, steps)
        for part in args.parts or PARTS:
            run = getattr(benchmark, part)
            with results(f"checking-{part}"):
                print(f"{' '.join(run.__doc__.split())} {args.draws} draws.\n")
                run()


if __name__ == "__main__":
    main()
