"""The figures of an evaluation as plain text."""

from collections.abc import Sequence

from emsl_dist.checking.evaluation.metrics import Metrics
from emsl_dist.solvers.multilabel.thresholds import scarcity_warning

_FEW_POSITIVES = 10


def cautions(metrics: Metrics) -> list[str]:
    """What would make a reader trust the figures too much."""
    lines = []
    n_true = sum(figures.n_positive for figures in metrics.classes)
    n_found = sum(figures.n_predicted for figures in metrics.classes)
    if metrics.multilabel and (scarcity := scarcity_warning(n_found, n_true)):
        lines.append(scarcity)
    if n_rare := sum(0 < figures.n_positive < _FEW_POSITIVES for figures in metrics.classes):
        lines.append(
            f"Fewer than {_FEW_POSITIVES} positives leave the figures of {n_rare} of "
            f"{len(metrics.classes)} classes rough."
        )
    return lines


def as_text(metrics: Metrics) -> list[str]:
    header = "class", "positives", "prevalence", "AUC", "average precision", "F1"
    rows = [
        (
            figures.name,
            f"{figures.n_positive:,}",
            "-" if figures.prevalence is None else f"{figures.prevalence:.4f}",
            *map(str, (figures.auc, figures.average_precision, figures.f1)),
        )
        for figures in metrics.classes
    ]
    headline = (f"{name:<24}{estimate}" for name, estimate in metrics.headline().items())
    return [*headline, "", *aligned([header, *rows])]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
