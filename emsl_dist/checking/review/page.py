"""A review as a self-contained page."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emsl_dist.checking.evaluation.intervals import Estimate
from emsl_dist.checking.evaluation.pages import (
    FindImages,
    FindTexts,
    data_url,
    excerpts,
    render_page,
    thumbnail,
)
from emsl_dist.checking.evaluation.plots import as_image
from emsl_dist.checking.review.annotators import unsettled_columns
from emsl_dist.checking.review.doubts import doubtful_columns
from emsl_dist.checking.review.figures import ClassReview, Review
from emsl_dist.io.output import write_table

_SHOWN_DOUBTS = 25
_SHOWN_GROUPS = 15
_SHOWN_CLASSES = 15
_SIZE = (4.6, 3.4)


def render_review(
    title: str,
    review: Review,
    find_images: FindImages | None = None,
    find_texts: FindTexts | None = None,
) -> str:
    """Return the review's HTML. The finders give the pictures or the texts of some ids."""
    doubtful, groups = review.doubtful[:_SHOWN_DOUBTS], review.novel_groups[:_SHOWN_GROUPS]
    ids = [each.id for each in doubtful] + [name for group in groups for name in group.ids]
    unsettled = review.unsettled[:_SHOWN_DOUBTS]
    ids = list(dict.fromkeys(ids + [each.id for each in unsettled]))
    images = find_images(ids) if find_images and ids else {}
    weakest_first = sorted(review.classes, key=partial(_strength, review.multilabel))
    classes = review.classes if len(review.classes) <= 2 * _SHOWN_CLASSES else weakest_first
    n_open = len(classes) if classes is review.classes else _SHOWN_CLASSES
    return render_page(
        "review/review.jinja",
        title=title,
        review=review,
        reliability=_reliability(review) if review.reliability else None,
        curve=_curve(review) if len(review.curve) > 1 else None,
        classes=classes[:n_open],
        more_classes=classes[n_open:],
        doubtful=doubtful,
        doubtful_table=_table(doubtful_columns(review.doubtful)),
        unsettled=unsettled,
        unsettled_table=_table(unsettled_columns(review.unsettled)),
        groups=groups,
        images={name: thumbnail(image) for name, image in images.items()},
        texts=excerpts(find_texts, ids),
    )


def _strength(multilabel: bool, figures: ClassReview) -> float:
    if multilabel:
        return np.inf if figures.estimate.value is None else figures.estimate.value
    return (figures.n_found + 1) / (figures.n_judged + 2) if figures.n_judged else np.inf


def _table(columns: dict[str, list]) -> str:
    """Return a CSV file as a data URL, for a link that downloads it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        write_table(path, columns)
        return data_url("text/csv", path.read_bytes())


@as_image
def _reliability(review: Review) -> Figure:
    figure = Figure(_SIZE)
    axes = figure.subplots()
    stated = [each.probability for each in review.reliability]
    _with_intervals(axes, stated, [each.observed for each in review.reliability])
    ends = np.clip([f(axes.get_xlim() + axes.get_ylim()) for f in (min, max)], 0, 1)
    axes.plot(ends, ends, ":", color="grey", linewidth=1)
    if review.multilabel:
        axes.set(xlabel="stated probability of a finding", ylabel="share present")
    else:
        axes.set(xlabel="stated confidence", ylabel="share right")
    return figure


@as_image
def _curve(review: Review) -> Figure:
    figure = Figure(_SIZE)
    axes = figure.subplots()
    counts = [point.n_labels for point in review.curve]
    _with_intervals(axes, counts, [point.estimate for point in review.curve])
    axes.set(xlabel="labels used", ylabel=f"held-out {review.measure}", xlim=0, xticks=counts)
    return figure


def _with_intervals(axes: Axes, x: Sequence[float], estimates: Sequence[Estimate]) -> None:
    value, low, high = np.array([(e.value, e.low, e.high) for e in estimates], float).T
    axes.errorbar(x, value, [value - low, high - value], fmt="o-", markersize=4, elinewidth=0.8)
    axes.grid(alpha=0.25)
