"""Whether the intervals cover the truth: while labels are chosen, and in audits of a rare class.

    python -m benchmarks.intervals labelling --data DIR
    python -m benchmarks.intervals rare --data DIR

The person is simulated by each set's true labels. The fits and the intervals are the product's.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import kmeans_plusplus

from benchmarks import datasets
from benchmarks.report import print_table, results
from emsl_dist import AutoLabeller, Graph, build_graph
from emsl_dist.checking.evaluation.guarantee import certify
from emsl_dist.checking.evaluation.intervals import share_interval
from emsl_dist.checking.evaluation.strata import class_intervals, draw_by_strata, stratify
from emsl_dist.checking.review import Provenance, review_fit
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit

FIRST_SEED = 100  # the method was settled on other rows, with seeds below this
N_ROWS, N_CLASSES, N_BATCHES, BATCH, N_RANDOM = 1500, 20, 2, 160, 16
RARE_SHARE, N_ANSWERS, PRECISION = 0.005, 300, 0.9


def labelling(args: argparse.Namespace) -> None:
    """Each run labels 1,500 rows of at most 20 classes in 2 batches of 160. A tenth of a batch is
    drawn at random. The rest is spread by k-means++: first over all rows, and then over the third
    with the smallest margins. In every fourth run, the person skips half of the random questions
    on which the last fit was wrong. "Exact" is Clopper and Pearson's interval of the random
    answers' out-of-fold results, and "held out" is the accuracy on all held-out labels."""
    found = []
    for name in args.sets:
        X, truth = datasets.load(name, args.data)
        kept = np.flatnonzero(truth > truth.max() - N_CLASSES)
        kept = np.random.default_rng(0).choice(kept, N_ROWS, replace=False)
        X, truth = X[kept], truth[kept]
        graph = build_graph(X)
        sketch = X @ np.random.default_rng(0).normal(size=(X.shape[1], 32)).astype(np.float32)
        for seed in range(FIRST_SEED, FIRST_SEED + args.runs):
            skips = seed % 4 == 0
            found += [
                {"set": name, "skips": skips} | each
                for each in _run(graph, sketch, truth, seed, skips)
            ]
    frame = pd.DataFrame(found)
    plain = frame[~frame["skips"]]
    parts = [(f"{name}, {n} labels", part) for (name, n), part in plain.groupby(["set", "n"])]
    parts += [("All without skips", plain), ("All with skips", frame[frame["skips"]])]
    shares = ["true", "covers", "exact covers", "narrower"]
    points = ["width", "exact width", "miss", "held out miss"]
    print_table(
        ["Runs", "Intervals", *(name.capitalize() for name in shares + points)],
        [
            [title, len(part)]
            + [f"{part[name].mean():.1%}" for name in shares]
            + [f"{100 * part[name].mean():.1f}" for name in points]
            for title, part in parts
        ],
    )


def _run(
    graph: Graph, sketch: np.ndarray, truth: np.ndarray, seed: int, skips: bool
) -> Iterator[dict[str, float]]:
    """Yield each batch's interval beside the truth."""
    random, n_rows = np.random.default_rng(seed), len(truth)
    is_asked, is_labelled, is_wrong = np.zeros((3, n_rows), bool)
    margin, said = None, {}
    for batch in range(1, N_BATCHES + 1):
        drawn = random.choice(np.flatnonzero(~is_asked), N_RANDOM, replace=False)
        is_skipped = skips & is_wrong[drawn] & (random.random(N_RANDOM) < 0.5)
        said |= {
            int(r): None if s else str(truth[r]) for r, s in zip(drawn, is_skipped, strict=True)
        }
        is_asked[drawn], is_labelled[drawn] = True, ~is_skipped
        pool = np.flatnonzero(~is_asked)
        if margin is not None:
            pool = pool[np.argsort(margin[pool])[: len(pool) // 3]]
        chosen = pool[kmeans_plusplus(sketch[pool], BATCH - N_RANDOM, random_state=seed)[1]]
        is_asked[chosen] = is_labelled[chosen] = True

        rows = np.flatnonzero(is_labelled)
        classes, codes = np.unique(truth[rows], return_inverse=True)
        seeds, origins = (
            Seeds(rows, codes.astype(np.int32), len(classes)),
            Provenance(True, (), said),
        )
        with fit(graph.store, seeds, AutoSettings(), None) as result:
            found = review_fit(result, seeds, classes, False, False, origins).estimate
            labels, scores = result.read("label", "scores")
        is_wrong, margin = np.append(classes, -1)[labels] != truth, np.diff(np.sort(scores))[:, -1]
        true, held = 1 - is_wrong[~is_labelled].mean(), result.report.held_out
        is_found = (held.probabilities.argmax(axis=1) == held.values) & held.judged
        exact = share_interval(is_found[np.isin(held.rows, list(said))])
        yield {
            "n": batch * BATCH,
            "true": true,
            "covers": found.low <= true <= found.high,
            "exact covers": exact.low <= true <= exact.high,
            "narrower": found.high - found.low < exact.high - exact.low,
            "width": found.high - found.low,
            "exact width": exact.high - exact.low,
            "miss": found.value - true,
            "held out miss": is_found.mean() - true,
        }


def rare(args: argparse.Namespace) -> None:
    """One class of each set is thinned to 0.5 % of the rows, and a fit is given 5 labels of every
    class. Each audit of that fit draws 300 rows by strata. "Pooled" is the exact interval that 300
    rows drawn alike give. The bounds are medians. The second table is of pooled audits, at a
    precision of 0.9. Its oracle knows the truth, and takes the lowest threshold that holds."""
    rows, of_all = [], []
    for name in args.sets:
        X, truth = datasets.load(name, args.data)
        random = np.random.default_rng(FIRST_SEED)
        code = random.integers(truth.max() + 1)
        others = np.flatnonzero(truth != code)
        n_rare = round(len(others) * RARE_SHARE / (1 - RARE_SHARE))
        kept = np.r_[others, random.choice(np.flatnonzero(truth == code), n_rare, replace=False)]
        y = datasets.draw_labels(truth[kept], 5, FIRST_SEED)
        model = AutoLabeller().fit(build_graph(X[kept]), y)
        is_member, is_predicted = (
            each[y < 0] == code for each in (truth[kept], model.transduction_)
        )
        is_right, scores = (model.transduction_ == truth[kept])[y < 0], model.label_distributions_
        of_all.append([name, *_pooled(scores.max(axis=1)[y < 0], is_right, args.audits)])
        strata = stratify(model.label_distributions_[y < 0, code], is_predicted)
        hits = np.sum(is_member & is_predicted)
        true = hits / is_predicted.sum(), hits / is_member.sum(), is_member.sum()
        bounds = []
        for _ in range(args.audits):
            drawn = draw_by_strata(strata, random.random(len(strata)), N_ANSWERS)
            found = class_intervals(np.bincount(strata), strata[drawn], is_member[drawn] * 1)
            alike = random.choice(len(strata), N_ANSWERS, replace=False)
            pooled = (
                share_interval(is_member[alike][is_predicted[alike]]),
                share_interval(is_predicted[alike][is_member[alike]]),
                share_interval(is_member[alike]),
            )
            bounds.append(
                [
                    (ours.low, ours.high, scale * (other.low or 0), scale * (other.high or 1))
                    for ours, other, scale in zip(found, pooled, (1, 1, len(strata)), strict=True)
                ]
            )
        figures = zip(
            ("precision", "recall", "count"), true, np.moveaxis(bounds, 1, 0), strict=True
        )
        for figure, value, ends in figures:
            covers = np.mean((ends[:, 0] <= value + 1e-9) & (value <= ends[:, 1] + 1e-9))
            form = "{:.0f}" if figure == "count" else "{:.2f}"
            medians = [form.format(each) for each in np.median(ends, axis=0)]
            intervals = " to ".join(medians[:2]), " to ".join(medians[2:])
            rows.append([name, figure, form.format(value), f"{covers:.1%}", *intervals])
    print_table(["Set", "Figure", "True", "Covers", "Interval", "Pooled"], rows)
    header = ["Set", "Accuracy", "Interval covers", "Precision holds", "Accepted", "Oracle"]
    print_table(header, of_all)


def _pooled(confidence: np.ndarray, is_right: np.ndarray, n_audits: int) -> list[str]:
    order, random = np.argsort(-confidence), np.random.default_rng(FIRST_SEED)
    is_enough = np.cumsum(is_right[order]) >= PRECISION * np.arange(1, len(order) + 1)
    oracle = (np.flatnonzero(is_enough).max(initial=-1) + 1) / len(order)
    found = []
    for _ in range(n_audits):
        rows = random.choice(len(order), N_ANSWERS, replace=False)
        result = certify(confidence, rows, is_right[rows], PRECISION, planned=N_ANSWERS)
        least = result.threshold
        holds = least is None or is_right[confidence >= least].mean() >= PRECISION
        covers = result.accuracy.low <= is_right.mean() <= result.accuracy.high
        found.append([covers, holds, result.share_accepted])
    return [f"{share:.1%}" for share in (is_right.mean(), *np.mean(found, axis=0), oracle)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["labelling", "rare"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--sets", nargs="+", choices=datasets.NAMES, default=["banking77", "cifar10"]
    )
    parser.add_argument("--runs", type=int, default=100, help="of labelling, for each set")
    parser.add_argument("--audits", type=int, default=1000, help="for each set")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    part = labelling if args.part == "labelling" else rare
    with results(f"intervals-{args.part}"):
        print(" ".join(part.__doc__.split()), end="\n\n")
        part(args)


if __name__ == "__main__":
    main()
