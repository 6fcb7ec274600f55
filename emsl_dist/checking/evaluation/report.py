"""One self-contained HTML page about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emsl_dist.checking.evaluation import plots
from emsl_dist.checking.evaluation.comparison import Comparison
from emsl_dist.checking.evaluation.metrics import ClassMetrics, Metrics
from emsl_dist.checking.evaluation.pages import (
    FindImages,
    FindTexts,
    excerpts,
    render_page,
    thumbnail,
)
from emsl_dist.io.findings import SEPARATOR
from emsl_dist.io.prediction_table import Predictions
from emsl_dist.io.predictions import label_text

MAP_POINTS = 1500
_EXAMPLES = 12
_SHOWN_CLASSES = 15


@dataclass(frozen=True)
class Example:
    id: str
    label: str
    truth: str
    confidence: float
    image: str | None
    text: str
    is_right: bool


def render_report(
    title: str,
    summary: Sequence[str],
    scope: Sequence[str],
    predictions: Predictions,
    comparison: Comparison,
    metrics: Metrics,
    record: Mapping[str, Any],
    sample: tuple[np.ndarray, np.ndarray] | None = None,
    find_images: FindImages | None = None,
    find_texts: FindTexts | None = None,
) -> str:
    """Return the report's HTML. `sample` holds some rows and their features, for the map."""
    # Of many classes, the plots show those that are confused most, and then the largest.
    code_of = {name: code for code, name in enumerate(comparison.classes)}
    confused = [code_of[name] for m in comparison.mistakes() for name in (m.true, m.predicted)]
    largest = np.argsort([-figures.n_positive for figures in metrics.classes], kind="stable")
    codes = sorted([*dict.fromkeys([*confused, *largest.tolist()])][: plots.MOST_CLASSES])
    ranked = [code for code in codes if metrics.classes[code].auc.value is not None]
    weakest_first = sorted(metrics.classes, key=partial(_strength, metrics.multilabel))
    is_short = len(metrics.classes) <= 2 * _SHOWN_CLASSES
    history = record.get("history")
    return render_page(
        "evaluation/report.jinja",
        title=title,
        summary=summary,
        scope=scope,
        mistakes=comparison.mistakes(),
        metrics=metrics,
        classes=metrics.classes if is_short else weakest_first[:_SHOWN_CLASSES],
        more_classes=[] if is_short else weakest_first[_SHOWN_CLASSES:],
        n_shown=len(codes),
        roc=plots.roc_curves(comparison, metrics, ranked) if ranked else None,
        confusion=None if comparison.multilabel else _confusion(comparison, codes),
        convergence=plots.convergence(history) if history else None,
        map=_map(predictions, comparison, *sample) if sample and len(sample[0]) > 4 else None,
        examples=_examples(predictions, comparison, find_images, find_texts),
        run={
            part: record[part]
            for part in ("settings", "graph", "seconds", "versions")
            if record.get(part)
        },
    )


def _strength(multilabel: bool, figures: ClassMetrics) -> float:
    value = (figures.auc if multilabel else figures.f1).value
    return np.inf if value is None else value


def _confusion(comparison: Comparison, codes: list[int]) -> dict[str, Any]:
    """Return the chosen classes' confusion matrix, with a column for all others if needed."""
    position = np.full(len(comparison.classes) + 1, len(codes))
    position[codes] = range(len(codes))
    counts = np.zeros((len(codes) + 1, len(codes) + 1), int)
    np.add.at(counts, (position[comparison.truth], position[comparison.predicted]), 1)
    names = [comparison.classes[code] for code in codes]
    # Names as headings would make the table several screens wide.
    columns = [*map(str, range(1, len(names) + 1)), *["other"] * bool(counts[:-1, -1].any())]
    return {
        "columns": columns,
        "rows": zip(names, counts[:-1, : len(columns)].tolist(), strict=True),
    }


def _map(
    predictions: Predictions, comparison: Comparison, rows: np.ndarray, features: np.ndarray
) -> str:
    labels = predictions.labels.iloc[rows].tolist()
    if comparison.multilabel:
        for at, (row, cell) in enumerate(zip(rows, labels, strict=True)):
            scores = dict(zip(predictions.classes, predictions.scores[row], strict=True))
            labels[at] = max(cell.split(SEPARATOR), key=lambda name: scores.get(name, 0))
    return plots.sample_map(features, np.array(labels), comparison.classes)


def _examples(
    predictions: Predictions,
    comparison: Comparison,
    find_images: FindImages | None,
    find_texts: FindTexts | None,
) -> dict[str, list[Example]]:
    if predictions.confidence is None:
        return {}
    order = np.argsort(predictions.confidence[comparison.rows], kind="stable")
    surest_first, is_right = order[::-1], comparison.is_correct()
    chosen = {
        "Surest mistakes": surest_first[~is_right[surest_first]][:_EXAMPLES],
        "Most certain": surest_first[:_EXAMPLES],
        "Least certain": order[:_EXAMPLES],
    }
    wanted = predictions.ids[comparison.rows[np.concatenate(list(chosen.values()))]].tolist()
    images, texts = find_images(wanted) if find_images else {}, excerpts(find_texts, wanted)
    return {
        heading: [
            Example(
                id=predictions.ids[row],
                label=predictions.labels.iloc[row],
                truth=truth,
                confidence=float(predictions.confidence[row]),
                image=thumbnail(images.get(predictions.ids[row])),
                text=texts.get(predictions.ids[row], ""),
                is_right=bool(is_right[at]),
            )
            for at, row, truth in zip(
                positions,
                comparison.rows[positions],
                label_text(comparison.classes, comparison.truth[positions]).to_pylist(),
                strict=True,
            )
        ]
        for heading, positions in chosen.items()
        if len(positions)
    }
