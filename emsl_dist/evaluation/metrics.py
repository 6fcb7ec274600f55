"""Error, F1, AUC and average precision, with percentile intervals from resampling patients."""

import warnings
from dataclasses import dataclass

import numpy as np

from emsl_dist.evaluation.comparison import Comparison
from emsl_dist.evaluation.ranking import Ranking
from emsl_dist.progress import progress

MAX_RESAMPLES = 10_000
_BATCH_VALUES = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95 % interval. None stands for undefined or not computed."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        interval = "" if self.low is None else f" ({self.low:.4f} to {self.high:.4f})"
        return f"{self.value:.4f}{interval}"


@dataclass(frozen=True)
class ClassMetrics:
    name: str
    n_positive: int
    f1: Estimate
    auc: Estimate
    average_precision: Estimate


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

    def headline(self) -> dict[str, Estimate]:
        return {
            "error": self.error,
            "micro F1": self.micro_f1,
            "macro F1": self.macro_f1,
            "mean AUC": self.mean_auc,
            "mean average precision": self.mean_average_precision,
        }


def measure(comparison: Comparison, n_resamples: int | None = None, seed: int = 0) -> Metrics:
    """By default 1,000 resamples, and fewer or none where they would take minutes."""
    n_rows, n_classes = len(comparison.rows), len(comparison.classes)
    if n_resamples is None:
        affordable = min(1000, 2 * 10**9 // (n_rows * max(n_classes, 10)))
        n_resamples = affordable if affordable >= 100 else 0
    n_groups = int(comparison.groups.max()) + 1
    weights = _draw_weights(n_groups, n_resamples, seed)
    figures = []
    with progress("Evaluating", n_classes, "class") as bar:
        for code in range(n_classes):
            figures.append(_class_figures(comparison, code, weights))
            bar.update()
    hits, false_alarms, misses, known, auc, average_precision = np.stack(figures, axis=1)
    with warnings.catch_warnings(), np.errstate(invalid="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)  # the mean of no defined figure is NaN
        wrong = false_alarms + misses
        f1 = 2 * hits / (2 * hits + wrong)
        return Metrics(
            n_samples=n_rows,
            n_groups=n_groups,
            n_resamples=n_resamples,
            error=_estimate(
                wrong.sum(0) / known.sum(0) if comparison.multilabel else misses.sum(0) / known[0]
            ),
            micro_f1=_estimate(2 * hits.sum(0) / (2 * hits + wrong).sum(0)),
            macro_f1=_estimate(np.nanmean(f1, axis=0)),
            mean_auc=_estimate(np.nanmean(auc, axis=0)),
            mean_average_precision=_estimate(np.nanmean(average_precision, axis=0)),
            classes=[
                ClassMetrics(
                    name,
                    int(hits[code, 0] + misses[code, 0]),
                    *(_estimate(figure[code]) for figure in (f1, auc, average_precision)),
                )
                for code, name in enumerate(comparison.classes)
            ],
        )


def _draw_weights(n_groups: int, n_resamples: int, seed: int) -> list[np.ndarray]:
    """Batches of columns that count each group's draws. The first column is the data as it is."""
    random = np.random.default_rng(seed)
    width = int(np.clip(_BATCH_VALUES // n_groups, 1, 64))
    batches = [np.ones((n_groups, 1), np.uint8)]
    for start in range(0, n_resamples, width):
        draws = random.integers(n_groups, size=(min(width, n_resamples - start), n_groups))
        counts = [np.bincount(draw, minlength=n_groups).astype(np.uint8) for draw in draws]
        batches.append(np.stack(counts, axis=1))
    return batches


def _class_figures(comparison: Comparison, code: int, weights: list[np.ndarray]) -> np.ndarray:
    """Hits, false alarms, misses, known rows, AUC and average precision, a column a weighting."""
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


def _estimate(values: np.ndarray) -> Estimate:
    observed, resampled = values[0], values[1:][~np.isnan(values[1:])]
    if np.isnan(observed):
        return Estimate(None)
    interval = np.percentile(resampled, [2.5, 97.5]).tolist() if len(resampled) else []
    return Estimate(float(observed), *interval)
