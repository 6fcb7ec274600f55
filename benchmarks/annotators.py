"""The consensus of several annotators, beside a majority vote and cleanlab's CROWDLAB.

    python -m benchmarks.annotators --data DIR real simulated bad

It needs `pip install cleanlab`. docs/annotators.md says where the data comes from.
"""

import argparse
import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import normalize

from benchmarks import datasets
from benchmarks.report import print_table, results
from benchmarks.steps import Steps, add_cache_option, open_steps
from emsl_dist import Graph
from emsl_dist.io.answers import read_votes
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit
from emsl_dist.steps.votes import settle

FIRST_SEED = 100  # the constants were chosen on draws below this
ACCURACIES = {"a": 0.95, "b": 0.85, "c": 0.65}
KINDS = ("random", "constant", "shifted", "copy of c", "older model", "70 % right")
CIFAR = "cifar10-train"


def simulate(truth: np.ndarray, share: float, seed: int) -> pd.DataFrame:
    """Return the votes of three people, each on their own random share of the rows."""
    rng, n_classes, parts = np.random.default_rng(seed), truth.max() + 1, []
    for name, accuracy in ACCURACIES.items():
        rows = rng.choice(len(truth), round(share * len(truth)), replace=False)
        shift = (rng.random(len(rows)) > accuracy) * rng.integers(1, n_classes, len(rows))
        parts.append(
            pd.DataFrame(
                {"id": rows, "label": (truth[rows] + shift) % n_classes, "annotator": name}
            )
        )
    return pd.concat(parts)


def spoil(
    kind: str, votes: pd.DataFrame, X: np.ndarray, truth: np.ndarray, seed: int
) -> pd.DataFrame:
    """Return the votes with a bad annotator's. All but the copy vote on every row."""
    if kind == "copy of c":
        return pd.concat([votes, votes[votes["annotator"] == "c"].assign(annotator="d")])
    rng, n_classes = np.random.default_rng(seed + 10**6), truth.max() + 1
    if kind == "older model":
        known = datasets.draw_labels(truth, 3, seed + 10**6)
        labels = _logistic().fit(X[known >= 0], known[known >= 0]).predict(X)
    elif kind == "70 % right":  # no bad annotator, and not to be taken for one
        labels = (
            truth + (rng.random(len(truth)) > 0.7) * rng.integers(1, n_classes, len(truth))
        ) % n_classes
    else:
        random = rng.integers(n_classes, size=len(truth))
        labels = {"random": random, "constant": 0, "shifted": (truth + 1) % n_classes}[kind]
    return pd.concat(
        [votes, pd.DataFrame({"id": np.arange(len(truth)), "label": labels, "annotator": "d"})]
    )


def ours(graph: Graph, votes: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Return every row's class and confidence, and the annotators' accuracies."""
    labels = read_votes(votes, None, graph.n_samples, LabelOptions())
    consensus = settle(
        graph.store, labels, Seeds(labels.rows, labels.values, len(labels.classes)), None
    )
    with fit(graph.store, consensus.seeds, AutoSettings(), None) as result:
        consensus.publish(result)
        codes, scores = result.read("label", "scores")
    assert consensus.tally and labels.votes
    people = pd.DataFrame(consensus.tally.accuracy._asdict(), labels.votes.names)
    return np.where(codes < 0, -1, labels.classes.astype(int)[codes]), scores.max(axis=1), people


def crowdlab(X: np.ndarray, votes: pd.DataFrame) -> np.ndarray:
    """Return its consensus and, for rows with no vote, a logistic regression of that."""
    from cleanlab import multiannotator

    # It wants a column for each annotator, and classes that are numbered without a gap.
    classes, codes = np.unique(votes["label"], return_inverse=True)
    wide = votes.assign(label=codes).pivot(index="id", columns="annotator", values="label")
    rows, majority = (
        wide.index.to_numpy(),
        multiannotator.get_majority_vote_label(wide, verbose=False),
    )
    folds = KFold(5, shuffle=True, random_state=0)
    chances = np.zeros((len(rows), len(classes)))
    chances[:, np.unique(majority)] = cross_val_predict(
        _logistic(), X[rows], majority, cv=folds, method="predict_proba"
    )
    found = multiannotator.get_label_quality_multiannotator(
        wide, chances, return_detailed_quality=False, return_annotator_stats=False, verbose=False
    )
    consensus = found["label_quality"]["consensus_label"].to_numpy(int, copy=True)
    labels = _logistic().fit(X[rows], consensus).predict(X) if len(rows) < len(X) else consensus
    labels[rows] = consensus
    return classes[labels]


def _logistic() -> LogisticRegression:
    return LogisticRegression(C=10, max_iter=200)


class Benchmark:
    def __init__(self, args: argparse.Namespace, steps: Steps) -> None:
        self.args, self.steps = args, steps
        self.seeds = range(FIRST_SEED, FIRST_SEED + args.draws)
        self.load = functools.cache(self._load)

    def _load(self, name: str) -> tuple[np.ndarray, np.ndarray, Graph]:
        """The features as the peers get them, the truth, and the graph."""
        if name == CIFAR:
            X = np.load(self.args.data / f"{CIFAR}.features.npy")
            truth = np.load(self.args.data / f"{CIFAR}.npz")["labels"].ravel()
        else:
            X, truth = datasets.load(name, self.args.data)
        reduced = normalize(PCA(min(128, X.shape[1]), random_state=0).fit_transform(X))
        return reduced, truth, self.steps.graph(name, lambda: X)

    def real(self) -> None:
        X, truth, graph = self.load(CIFAR)
        three = pd.read_csv(self.args.data / "cifar10n_votes.csv.gz")
        three = three[three["id"] < len(truth)]

        def measure(votes: pd.DataFrame, has_peer: bool) -> list[float]:
            labels, confidence, _ = ours(graph, votes)
            peer = np.mean(crowdlab(X, votes) != truth) if has_peer else np.nan
            own = np.mean(votes["label"] != truth[votes["id"]])
            return [own, peer, np.mean(labels != truth), 1 - confidence.mean()]

        one = [
            self.steps(
                f"real-1-{seed}", measure, three.groupby("id").sample(random_state=seed), False
            )
            for seed in self.seeds
        ]
        figures = {
            "one, drawn from the three": np.mean(one, axis=0),
            "three": self.steps("real-3", measure, three, True),
        }
        print(f"CIFAR-10N, its first {len(truth):,} images: error in %.\n")
        print_table(
            ["votes an image", "a vote", "CROWDLAB", "ours", "1 − our mean confidence"],
            [[name, *_percent(values)] for name, values in figures.items()],
        )

    def simulated(self) -> None:
        def measure(name: str, seed: int) -> list[float]:
            X, truth, graph = self.load(name)
            votes = simulate(truth, 0.2, seed)
            (labels, confidence, people), peer = ours(graph, votes), crowdlab(X, votes)
            voted = votes["id"].unique()
            actual = (votes["label"] == truth[votes["id"]]).groupby(votes["annotator"]).mean()
            errors = [
                np.mean(each[rows] != truth[rows])
                for rows in (slice(None), voted)
                for each in (peer, labels)
            ]
            covered = actual.between(people["low"], people["high"]).mean()
            return [
                *errors,
                1 - confidence[voted].mean(),
                covered,
                (people["mean"] - actual).abs().max(),
            ]

        rows = []
        for name in self.args.sets:
            draws = np.array(
                [self.steps(f"simulated-{name}-{seed}", measure, name, seed) for seed in self.seeds]
            )
            mean = draws.mean(axis=0)
            rows.append(
                [
                    name,
                    *_percent(mean[:2]),
                    f"{mean[1] / mean[0]:.2f}",
                    *_percent([*mean[2:-1], draws[:, -1].max()]),
                ]
            )
        print("Simulated annotators of 95, 85 and 65 %, on a fifth of the rows each: error in %.\n")
        header = [
            "set",
            "CROWDLAB",
            "ours",
            "ratio",
            "CROWDLAB, voted rows",
            "ours, voted rows",
            "1 − our mean confidence there",
        ]
        print_table([*header, "intervals that hold", "largest miss of an accuracy"], rows)

    def bad(self) -> None:
        def measure(name: str, share: float, kind: str | None, seed: int) -> float:
            X, truth, graph = self.load(name)
            votes = simulate(truth, share, seed)
            return np.mean(
                ours(graph, spoil(kind, votes, X, truth, seed) if kind else votes)[0] != truth
            )

        rows = []
        for name in self.args.bad_sets:
            for share in 0.02, 0.2:
                clean, *others = (
                    np.mean(
                        [
                            self.steps(
                                f"bad-{name}-{share}-{kind}-{seed}",
                                measure,
                                name,
                                share,
                                kind,
                                seed,
                            )
                            for seed in self.seeds
                        ]
                    )
                    for kind in (None, *KINDS)
                )
                rows.append(
                    [
                        name,
                        f"{share:.0%}",
                        *_percent([clean]),
                        *(f"{100 * (e - clean):+.2f}" for e in others),
                    ]
                )
        print("The same three with a fourth: points of error that the fourth adds.\n")
        print_table(["set", "rows for each of the three", "error without", *KINDS], rows)


def _percent(values: object) -> list[str]:
    return ["" if np.isnan(value) else f"{100 * value:.2f}" for value in np.asarray(values)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=("real", "simulated", "bad"))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--sets", nargs="+", default=["banking77", CIFAR, "usps", "pneumonia"])
    parser.add_argument("--bad-sets", nargs="+", default=["digits", CIFAR])
    add_cache_option(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with open_steps(args.cache) as steps:
        benchmark = Benchmark(args, steps)
        for part in args.parts:
            with results(f"annotators-{part}"):
                getattr(benchmark, part)()


if __name__ == "__main__":
    main()
