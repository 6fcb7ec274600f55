"""Error, F1, AUC and average precision, with intervals from resampling patients."""

import warnings
from dataclasses import dataclass

import numpy as np

from emsl_dist.checking.evaluation.comparison import Comparison
from emsl_dist.checking.evaluation.intervals import Estimate, auc_bounds, mean_bounds, share_bounds
from emsl_dist.checking.evaluation.ranking import Ranking
from emsl_dist.progress import progress

MAX_RESAMPLES = 10_000
_BATCH_VALUES = 2_000_000


@dataclass(frozen=True)
class ClassMetrics:
    name: str
    n_positive: int
    f1: Estimate
    auc: Estimate
    average_precision: Estimate
    prevalence: float | None = None  # which is also the average precision of a guess
    n_predicted: int = 0


@dataclass(frozen=True)
class Metrics:
    """`error` is the share of wrong rows or, for multi-label jobs, of wrong findings."""

    n_samples: int
    n_groups: int
    n_resamples: int
    error: Estimate
    micro_f1: Estimate
    macro_f1: Estimate
    mean_auc: Estimate
    mean_average_precision: Estimate
    classes: list[ClassMetrics]
    mean_prevalence: float | None = None  # of the classes that the two means cover
    multilabel: bool = False
    baseline_error: float | None = None  # of always giving the commonest class, or no finding

    def headline(self) -> dict[str, Estimate]:
        """Return the main figures by name, in the order in which to show them.

        With findings the error comes last, since predicting none of them has a low error.
        """
        ranking = {"mean AUC": self.mean_auc, "mean average precision": self.mean_average_precision}
        f1 = {"micro F1": self.micro_f1, "macro F1": self.macro_f1}
        if not self.multilabel:
            errors = {"error": self.error, "error of the commonest": Estimate(self.baseline_error)}
            return errors | f1 | ranking
        return (
            ranking
            | {"mean prevalence": Estimate(self.mean_prevalence)}
            | f1
            | {"error": self.error, "error of 'No Finding'": Estimate(self.baseline_error)}
        )


def measure(comparison: Comparison, n_resamples: int | None = None, seed: int = 0) -> Metrics:
    """Return the metrics with bootstrap intervals.

    By default there are 1,000 resamples, and fewer or none where they would take minutes.
    """
    n_rows, n_classes = len(comparison.rows), len(comparison.classes)
    if n_resamples is None:
        affordable = min(1000, 2 * 10**9 // (n_rows * max(n_classes, 10)))
        n_resamples = affordable if affordable >= 100 else 0
    n_groups = int(comparison.groups.max()) + 1
    weights = _draw_weights(n_groups, n_resamples, seed)
    figures, supports = [], []
    with progress("Evaluating", n_classes, "class") as bar:
        for code in range(n_classes):
            figures.append(_class_figures(comparison, code, weights))
            supports.append(_support(comparison, code))
            bar.update()
    hits, false_alarms, misses, known, auc, average_precision = np.stack(figures, axis=1)
    positive_groups, negative_groups, involved_groups = np.transpose(supports)
    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # the mean of no defined figure is NaN
        wrong, positives = false_alarms + misses, (hits + misses)[:, 0]
        errors, decisions = (
            (wrong.sum(0), known.sum(0)) if comparison.multilabel else (misses.sum(0), known[0])
        )
        f1, micro_f1 = 2 * hits / (2 * hits + wrong), 2 * hits.sum(0) / (2 * hits + wrong).sum(0)
        by_class = [
            (f1, _f1_bounds(f1[:, 0], involved_groups)),
            (auc, auc_bounds(auc[:, 0], positive_groups, negative_groups)),
            (average_precision, share_bounds(average_precision[:, 0], positive_groups)),
        ]
        prevalence = positives / known[:, 0]
        baseline_errors = positives.sum() - (0 if comparison.multilabel else positives.max())
        macro_f1, mean_auc, mean_precision = (_mean_estimate(*figure) for figure in by_class)

        def of_class(code: int, name: str) -> ClassMetrics:
            f1, auc, precision = (_estimate(v[code], bounds[:, code]) for v, bounds in by_class)
            share, n_predicted = _defined(prevalence[code]), hits[code, 0] + false_alarms[code, 0]
            return ClassMetrics(
                name, int(positives[code]), f1, auc, precision, share, int(n_predicted)
            )

        return Metrics(
            n_rows,
            n_groups,
            n_resamples,
            _estimate(errors / decisions, share_bounds(errors[0] / decisions[0], decisions[0])),
            _estimate(micro_f1, _f1_bounds(micro_f1[0], involved_groups.sum())),
            macro_f1,
            mean_auc,
            mean_precision,
            classes=[of_class(code, name) for code, name in enumerate(comparison.classes)],
            mean_prevalence=_defined(np.mean(prevalence[~np.isnan(auc[:, 0])])),
            multilabel=comparison.multilabel,
            baseline_error=_defined(baseline_errors / decisions[0]),
        )


def _draw_weights(n_groups: int, n_resamples: int, seed: int) -> list[np.ndarray]:
    """Return batches of (groups, resamples) bootstrap counts. The first is the data as it is."""
    random = np.random.default_rng(seed)
    width = int(np.clip(_BATCH_VALUES // n_groups, 1, 64))
    batches = [np.ones((n_groups, 1), np.uint8)]
    for start in range(0, n_resamples, width):
        draws = random.integers(n_groups, size=(min(width, n_resamples - start), n_groups))
        counts = [np.bincount(draw, minlength=n_groups).astype(np.uint8) for draw in draws]
        batches.append(np.stack(counts, axis=1))
    return batches


def _class_figures(comparison: Comparison, code: int, weights: list[np.ndarray]) -> np.ndarray:
    """Return hits, false alarms, misses, known rows, AUC and average precision as six rows.

    There is a column for each resample.
    """
    known, is_true, is_predicted = comparison.against_rest(code)
    groups, n_groups = comparison.groups[known], len(weights[0])
    outcomes = is_true & is_predicted, ~is_true & is_predicted, is_true & ~is_predicted, None
    counts = np.stack([np.bincount(groups, outcome, n_groups) for outcome in outcomes])
    scores = comparison.scores.get(code)
    ranking = None if scores is None else Ranking(is_true, scores[known], groups, n_groups)
    columns = []
    for batch in weights:
        batch = batch.astype(np.float32)
        areas = ranking.areas(batch) if ranking else np.full((2, batch.shape[1]), np.nan)
        columns.append(np.vstack([counts @ batch, *areas]))
    return np.hstack(columns)


def _support(comparison: Comparison, code: int) -> list[int]:
    """Return how many groups have a positive, a negative, and a true or predicted positive."""
    known, is_true, is_predicted = comparison.against_rest(code)
    groups = comparison.groups[known]
    kinds = is_true, ~is_true, is_true | is_predicted
    return [int(np.count_nonzero(np.bincount(groups[kind]))) for kind in kinds]


def _f1_bounds(f1: np.ndarray, n_involved: np.ndarray) -> np.ndarray:
    """Return bounds on F1 = 2J / (1 + J), from exact bounds on the Jaccard index J."""
    jaccard = share_bounds(f1 / (2 - f1), n_involved)
    return 2 * jaccard / (1 + jaccard)


def _estimate(values: np.ndarray, bounds: np.ndarray) -> Estimate:
    """Return the observed figure with its bootstrap interval, widened to `bounds`.

    Resampling two positives only ever shows those two, so their interval alone would be narrow.
    """
    observed, resampled = values[0], values[1:][~np.isnan(values[1:])]
    if np.isnan(observed) or not len(resampled):
        return Estimate(_defined(observed))
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(float(observed), float(min(low, bounds[0])), float(max(high, bounds[1])))


def _mean_estimate(values: np.ndarray, bounds: np.ndarray) -> Estimate:
    """Return the mean over the classes where a figure is defined.

    Their bounds add in quadrature.
    """
    means, defined = np.nanmean(values, axis=0), ~np.isnan(values[:, 0])
    return _estimate(means, mean_bounds(values[defined, 0], bounds[:, defined]))


def _defined(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
