"""How well `emsl review`, `audit` and `certify` tell the truth that they are not given.

    python -m benchmarks.checking --data DIR --xray features.zarr > benchmarks/results/checking.md

Name parts to run only those. docs/accuracy.md says where the data comes from.
"""

import argparse
import functools
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import normalize

from benchmarks import datasets, xray
from benchmarks.report import print_table
from benchmarks.watch import watch
from emsl_dist import AutoLabeller, build_graph
from emsl_dist.evaluation.audit import draw_audit
from emsl_dist.evaluation.guarantee import certify
from emsl_dist.io.features import read_features
from emsl_dist.io.labels import read_labels
from emsl_dist.io.lists import read_groups
from emsl_dist.io.output import write_table
from emsl_dist.review import review, review_fit
from emsl_dist.runtime.session import Session
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.novelty import find_groups, score_novelty
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit

SETS = ("banking77", "clinc150", "cifar10", "mnist")
WITH_STRAYS = "clinc150 with out-of-scope rows"
FIRST_SEED = 100  # the constants were chosen on draws below this
N_AUDITS, AUDIT_ROWS = 1000, 500


class Benchmark:
    def __init__(self, args: argparse.Namespace, folder: str) -> None:
        self.args, self.folder = args, Path(folder)
        self.seeds = range(FIRST_SEED, FIRST_SEED + args.draws)
        self.load = functools.cache(self._load)

    def _load(self, name: str):
        """Features, truth (-1 for a row of no class) and the graph."""
        if name == WITH_STRAYS:
            intents = pd.read_csv(self.args.data / "clinc150.csv.gz")["label"]
            X = np.load(self.args.data / "clinc150.features.npy")
            truth = pd.factorize(intents.mask(intents == "oos"), sort=True)[0]
        else:
            X, truth = datasets.load(name, self.args.data)
        return X, truth, build_graph(X, store=self.folder / f"{name}.zarr")

    def doubt(self) -> None:
        """Wrong labels at 20 labels a class: AUROC of `label_doubt_`, and of cleanlab's score on
        five-fold logistic regression (C = 30, centred rows of length 1)."""
        from cleanlab.rank import get_label_quality_scores

        rows = []
        for name in self.args.sets:
            X, truth, graph = self.load(name)
            for share in 0.05, 0.1:
                found = []
                for seed in self.seeds:
                    y = datasets.draw_labels(truth, 20, seed, wrong=share)
                    given = y >= 0
                    features = normalize(X[given] - X.mean(axis=0))
                    peer = LogisticRegression(C=30, max_iter=1000)
                    chances = cross_val_predict(peer, features, y[given], method="predict_proba")
                    doubts = (
                        AutoLabeller().fit(graph, y).label_doubt_[given],
                        -get_label_quality_scores(y[given], chances),
                    )
                    found.append([roc_auc_score((y != truth)[given], each) for each in doubts])
                rows.append([name, f"{share:.0%}", *(f"{v:.4f}" for v in np.mean(found, axis=0))])
        print_table(["Set", "Flipped", "emsl", "cleanlab"], rows)

    def novelty(self) -> None:
        """The labels of 10 classes are withheld; of 1, in the sets of ten. A class is found if it
        is most of one of the review's groups. Marked rows are those that count as novel."""
        rows = []
        for name in (WITH_STRAYS if name == "clinc150" else name for name in self.args.sets):
            _, truth, graph = self.load(name)
            for amount in 5, 20, 0.1:
                found = np.mean([_withhold(graph, truth, amount, s) for s in self.seeds], axis=0)
                aurocs = ("-" if np.isnan(value) else f"{value:.3f}" for value in found[:2])
                shares = (f"{value:.1%}" for value in found[4:])
                rows.append(
                    [
                        name,
                        _amount(amount),
                        *aurocs,
                        "{:.1f} of {:.0f}".format(*found[2:4]),
                        *shares,
                    ]
                )
        header = ["Set", "Labels", "AUROC, withheld", "AUROC, out of scope", "Classes found"]
        print_table([*header, "Withheld rows marked", "Known rows marked"], rows)

    def estimate(self) -> None:
        """The estimated accuracy against the true one, in points, with labels drawn at random."""
        rows = []
        for name in self.args.sets:
            _, truth, graph = self.load(name)
            for count in 500, len(truth) // 10:
                found = []
                for seed in self.seeds:
                    y = np.full(len(truth), -1)
                    given = np.random.default_rng(seed).choice(len(y), count, replace=False)
                    y[given] = truth[given]
                    figures, predicted = _reviewed(graph, y)
                    true, guess = np.mean((predicted == truth)[y < 0]), figures.estimate
                    covers, warns = guess.low <= true <= guess.high, not figures.looks_random
                    found.append([100 * true, 100 * (guess.value - true), covers, warns])
                true, miss, covered, warned = np.transpose(found)
                means = f"{true.mean():.1f}", f"{miss.mean():+.1f}", f"{np.abs(miss).mean():.1f}"
                counts = (f"{each.sum():.0f} of {len(each)}" for each in (covered, warned))
                rows.append([name, f"{count:,}", *means, *counts])
        header = ["Set", "Labels", "True accuracy", "Mean miss", "Mean absolute miss"]
        print_table([*header, "Interval covers", "Warned of as not random"], rows)

    def audit(self) -> None:
        """1,000 audits of 500 rows of one fit. The oracle knows the truth of every row, and takes
        the lowest threshold that has the precision. An X-ray is right if all its findings are."""
        rows = []
        for name in self.args.sets:
            _, truth, graph = self.load(name)
            for amount in 5, 0.1:
                y = datasets.draw_labels(truth, amount, FIRST_SEED)
                model = AutoLabeller().fit(graph, y)
                confidence = model.label_distributions_.max(axis=1)[y < 0]
                correct = (model.transduction_ == truth)[y < 0]
                for precision in 0.9, 0.95:
                    rows.append([name, _amount(amount), *_audits(confidence, correct, precision)])
        if self.args.xray:
            _, truth, patients, graph = self.xrays
            given = xray.draw(patients, np.ones(len(truth), bool), 0.2, FIRST_SEED)
            model = AutoLabeller().fit(graph, np.where(given[:, None], truth, -1), patients)
            scores, present = model.label_distributions_[~given], model.transduction_[~given]
            confidence = np.where(present == 1, scores, 1 - scores).min(axis=1)
            correct = (present == truth[~given]).all(axis=1)
            for drawn, groups in ("rows", None), ("whole patients", patients[~given]):
                found = _audits(confidence, correct, 0.5, groups)
                rows.append([f"X-rays, {drawn}", _amount(0.2), *found])
        header = ["Set", "Labels", "Precision", "Accuracy", "Interval covers", "Precision holds"]
        print_table([*header, "Accepted", "Oracle", "Ratio"], rows)

    @functools.cached_property
    def xrays(self):
        features, table = read_features(self.args.xray), xray.nih_file(self.args.data, "Data_En*")
        ids, n = features.ids, len(features.array)
        truth = read_labels(table, ids, n, skip_unknown=True).y
        patients = read_groups([table], ids, n, group_column="Patient ID")
        return np.asarray(features.array), truth, patients, build_graph(self.args.xray)

    def findings(self) -> None:
        """X-rays with 20 % of the patients labelled, scored on the others. The peer takes its C
        and each finding's threshold of best F1 from five folds of patients."""
        if not self.args.xray:
            return print("Not run: it needs --xray.\n")
        X, truth, patients, graph = self.xrays
        found = []
        for seed in self.seeds:
            given = xray.draw(patients, np.ones(len(X), bool), 0.2, seed)
            y, test = np.where(given[:, None], truth, -1), truth[~given]
            model = AutoLabeller().fit(graph, y, patients)
            scores = model.label_distributions_[~given]
            peer = _tuned_logistic(xray.standardised(X), truth, given, patients)
            answers = model.transduction_[~given] == 1, scores > 0.5, peer[~given]
            sensitive = AutoLabeller(sensitivity=0.8).fit(graph, y, patients).transduction_[~given]
            estimate = review(graph, y, groups=patients, curve=False, novelty=False).estimate
            found.append(
                [
                    *(f1_score(test, each, average="macro", zero_division=0) for each in answers),
                    np.mean(sensitive[test == 1] == 1),
                    xray.mean_auc(test, scores),
                    estimate.value,
                    estimate.low <= xray.mean_auc(test, scores) <= estimate.high,
                ]
            )
        names = [
            "Macro F1, emsl",
            "Macro F1, emsl's scores cut at 0.5",
            "Macro F1, logistic regression with tuned thresholds",
            "Sensitivity when 0.8 is asked for",
            "True mean AUC",
            "Estimated mean AUC",
            "Share of draws in which its interval covers",
        ]
        errors = np.std(found, axis=0, ddof=1) / np.sqrt(len(found))
        cells = map("{:.3f} ± {:.3f}".format, np.mean(found, axis=0), errors)
        print_table(["Figure", "Mean ± standard error"], zip(names, cells, strict=True))

    def time(self) -> None:
        """The whole commands with 20 labels a class: medians of three alternating pairs."""
        rows = []
        for name in self.args.sets:
            _, truth, _ = self.load(name)
            commands = self._commands(name, datasets.draw_labels(truth, 20, FIRST_SEED))
            runs = np.array([[_timed(command) for command in commands] for _ in range(3)])
            ratios = np.median(runs[:, 1] / runs[:, 0], axis=0)
            seconds = (f"{value:.1f} s" for value in np.median(runs[:, :, 0], axis=0))
            rows.append([name, *seconds, *(f"{ratio:.2f}" for ratio in ratios)])
        print_table(["Set", "propagate", "review", "Ratio", "Ratio of CPU seconds"], rows)

    def memory(self) -> None:
        """Peak memory with one worker, on generated rows of 16 columns in 10 classes. The same
        180 labels cover 9 of them."""
        rows = []
        for n_rows in 100_000, 600_000:
            random, truth = np.random.default_rng(0), np.arange(n_rows) % 10
            X = 1.5 * random.normal(size=(10, 16))[truth] + random.normal(size=(n_rows, 16))
            build_graph(X.astype(np.float32), store=self.folder / f"{n_rows}.zarr")
            y = np.where((np.arange(n_rows) < 200) & (truth < 9), truth, -1)
            usages = [watch(*each, "--workers", 1) for each in self._commands(n_rows, y)]
            peaks = [(usage.driver_peak, max(usage.child_peaks)) for usage in usages]
            rows.append([f"{n_rows:,}", *(f"{peak / 1e6:.0f} MB" for peak in np.ravel(peaks))])
        header = [f"{c}, {p}" for c in ("propagate", "review") for p in ("driver", "worker")]
        print_table(["Rows", *header], rows)

    def _commands(self, name: object, y: np.ndarray) -> list[list[object]]:
        store, labels = self.folder / f"{name}.zarr", self.folder / "labels.csv"
        write_table(labels, {"id": np.flatnonzero(y >= 0), "label": y[y >= 0]})
        return [
            ["propagate", store, labels, "-o", self.folder / "predictions.csv"],
            ["review", store, labels, "-o", self.folder / "review.html", "--json"],
        ]


def _amount(amount: float) -> str:
    return f"{amount} a class" if amount >= 1 else f"{amount:.0%}"


def _reviewed(graph, y):
    """A review, and the classes that its own fit predicts."""
    classes, codes = np.unique(y, return_inverse=True)
    seeds = Seeds.from_codes(codes - 1, len(classes) - 1)
    with fit(graph.store, seeds, AutoSettings(), None) as result:
        figures = review_fit(result, seeds, classes[1:], curve=False, novelty=False)
        return figures, classes[result.read("label")[0] + 1]


def _withhold(graph, truth: np.ndarray, amount: float, seed: int) -> list[float]:
    n_classes = truth.max() + 1
    withheld = np.random.default_rng(seed).choice(n_classes, 10 if n_classes > 20 else 1, False)
    y = np.full(len(truth), -1)
    y[truth >= 0] = datasets.draw_labels(truth[truth >= 0], amount, seed)
    is_withheld, is_stray = np.isin(truth, withheld), truth < 0
    y[is_withheld] = -1
    seeds, is_known = Seeds.from_codes(y, int(n_classes)), (y < 0) & ~is_withheld & ~is_stray
    with Session(graph.store, seeds.n_classes) as session:
        novelty = session.run(score_novelty, seeds)
        n_groups = len(session.run(find_groups, seeds, novelty.group_threshold))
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


def _audits(
    confidence: np.ndarray, correct: np.ndarray, precision: float, groups: np.ndarray | None = None
) -> list[str]:
    order = np.argsort(-confidence)
    is_cut = np.append(np.diff(confidence[order]) < 0, True)
    is_enough = np.cumsum(correct[order]) >= precision * np.arange(1, len(order) + 1)
    oracle = (np.flatnonzero(is_cut & is_enough).max(initial=-1) + 1) / len(order)
    found = []
    for seed in range(N_AUDITS):
        if groups is None:
            rows, patients = np.random.default_rng(seed).choice(len(order), AUDIT_ROWS, False), None
        else:
            rows = draw_audit(range(len(order)), AUDIT_ROWS, seed, groups)
            patients = groups[rows]
        result = certify(confidence, rows, correct[rows], precision, patients)
        holds = (
            result.threshold is None or correct[confidence >= result.threshold].mean() >= precision
        )
        covers = result.accuracy.low <= correct.mean() <= result.accuracy.high
        found.append([covers, holds, result.share_accepted])
    covered, held, accepted = np.mean(found, axis=0)
    shares = (f"{share:.1%}" for share in (correct.mean(), covered, held, accepted, oracle))
    return [f"{precision:g}", *shares, f"{accepted / oracle:.2f}" if oracle else "-"]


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


def _timed(command: list[object]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    before = sum(os.times()[2:4])
    return watch(*command).seconds, sum(os.times()[2:4]) - before


PARTS = {
    "doubt": "Doubtful labels",
    "novelty": "Rows of no labelled class",
    "estimate": "The estimated accuracy",
    "audit": "Audits",
    "findings": "Several labels a sample",
    "time": "Time",
    "memory": "Memory",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--xray", help="the output of `emsl embed` for ChestX-ray14 images")
    parser.add_argument("--sets", nargs="+", choices=datasets.NAMES, default=SETS)
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(args, folder)
        for part in args.parts or PARTS:
            run = getattr(benchmark, part)
            draws = "" if part in ("audit", "time", "memory") else f" {args.draws} draws."
            print(f"## {PARTS[part]}\n\n{' '.join(run.__doc__.split())}{draws}\n")
            run()


if __name__ == "__main__":
    main()
