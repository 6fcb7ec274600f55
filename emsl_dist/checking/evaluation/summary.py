"""The figures of an evaluation as plain text."""

from collections.abc import Sequence

from emsl_dist.checking.evaluation.comparison import Mistake
from emsl_dist.checking.evaluation.intervals import Estimate
from emsl_dist.checking.evaluation.metrics import Metrics
from emsl_dist.checking.wording import NAMED, aligned, listed, percent
from emsl_dist.errors import counted
from emsl_dist.io.findings import NO_FINDING
from emsl_dist.solvers.multilabel.thresholds import scarcity_warning

_FEW_POSITIVES = 10
_WEAK_F1, _WEAK_AUC = 0.8, 0.75


def ranking_says(mean: Estimate, aucs: Sequence[Estimate]) -> str:
    """Return the predicate of a sentence on a mean AUC, with the findings that it covers."""
    n_ranked = sum(auc.value is not None for auc in aucs)
    which = "the findings" if n_ranked == len(aucs) else f"{n_ranked} of the {len(aucs)} findings"
    interval = "" if mean.low is None else f" (95 % interval {mean.low:.2f} to {mean.high:.2f})"
    text = f"ranks {which} with a mean AUC of {mean.value:.2f}{interval}, where a guess has 0.5."
    if mean.low is not None and mean.low <= 0.5:
        text += " That is not clearly better than a guess."
    return text + " The others have too few cases to be judged." * (n_ranked < len(aucs))


def summarise(metrics: Metrics, confusions: Sequence[Mistake]) -> list[str]:
    """Return plain sentences on how good the result is, what is weak, and what to do next."""
    present = [each for each in metrics.classes if each.n_positive]
    if metrics.multilabel:
        ranked = sorted((c.auc.value, c.name) for c in present if c.auc.value is not None)
        weak = [f"{name} (AUC {auc:.2f})" for auc, name in ranked if auc < _WEAK_AUC]
    else:
        ranked = sorted((c.f1.value or 0, c.name) for c in present)
        weak = [f"{name} (F1 {f1:.2f})" for f1, name in ranked if f1 < _WEAK_F1]
    noun = "finding" if metrics.multilabel else "class"
    weakness = (
        f"The result is weakest for {listed(weak)}." if weak else f"No {noun} stands out as weak."
    )
    if pairs := list(map(str, confusions[:NAMED])):
        weakness += f" Most often, {listed(pairs)}."
    step = "`emsl audit` and `emsl certify` accept the surest predictions, with a guarantee."
    if weak:
        step = f"Next, label more of the weakest: `emsl suggest --find` looks for them. {step}"
    how_good = _of_findings(metrics) if metrics.multilabel else _of_classes(metrics)
    return [how_good, weakness, step]


def _of_classes(metrics: Metrics) -> str:
    error, interval = metrics.error, ""
    assert error.value is not None and metrics.baseline_error is not None
    if error.low is not None and error.high is not None:
        interval = f" (95 % interval {percent(1 - error.high)} to {percent(1 - error.low)})"
    return (
        f"Of {counted(metrics.n_samples, 'prediction')}, {percent(1 - error.value)} are "
        f"right{interval}. "
        f"Always giving the commonest class would get {percent(1 - metrics.baseline_error)}."
    )


def _of_findings(metrics: Metrics) -> str:
    error, baseline, sentences = metrics.error.value, metrics.baseline_error, []
    if metrics.mean_auc.value is not None:
        aucs = [each.auc for each in metrics.classes]
        sentences.append(f"The fit {ranking_says(metrics.mean_auc, aucs)}")
    if error is not None and baseline is not None:
        sentences.append(
            f"Of the decisions on single findings, {percent(error)} are wrong. Always answering "
            f"'{NO_FINDING}' would get {percent(baseline)} wrong, and find nothing."
        )
        if error > baseline:
            sentences.append("So rank by the scores, and do not take the labels as they are.")
    return " ".join(sentences)


def cautions(metrics: Metrics) -> list[str]:
    """Return warnings about whatever would make a reader trust the figures too much."""
    lines = []
    n_true = sum(figures.n_positive for figures in metrics.classes)
    n_found = sum(figures.n_predicted for figures in metrics.classes)
    scarcity = scarcity_warning(n_found, n_true) if metrics.multilabel else None
    if scarcity:
        lines.append(scarcity)
    n_rare = sum(0 < figures.n_positive < _FEW_POSITIVES for figures in metrics.classes)
    if n_rare:
        lines.append(
            f"The figures are rough for {n_rare} of {counted(len(metrics.classes), 'class')}, with "
            f"fewer than {_FEW_POSITIVES} positives."
        )
    return lines


def as_text(metrics: Metrics) -> list[str]:
    """Return the main figures and a table of the classes, as lines of text."""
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
