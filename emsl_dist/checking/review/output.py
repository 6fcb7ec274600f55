"""A review as lines of text, or as a page in a file."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from emsl_dist.checking.review.figures import Review
from emsl_dist.checking.review.views import Giveaway, ViewReview
from emsl_dist.checking.wording import aligned
from emsl_dist.errors import InputError, counted
from emsl_dist.io.files import PathLike, atomic_output, check_output, locate

if TYPE_CHECKING:
    from emsl_dist.checking.evaluation.pages import FindImages, FindTexts


_LISTED, _LISTED_COLUMNS, _LISTED_SOURCES = 5, 10, 20


def check_outputs(page: str | None, doubtful: str | None, inputs: Sequence[Any] = ()) -> None:
    """Refuse a page or a table of doubtful labels that would replace a file of the user's."""
    for output in filter(None, [page, doubtful]):
        check_output(output, inputs)
    if page and doubtful and locate(page) == locate(doubtful):
        raise InputError(f"{page} cannot be both the page and the table. Change one.")


def write_review_page(
    path: PathLike,
    title: str,
    figures: Review,
    find_images: "FindImages | None" = None,
    find_texts: "FindTexts | None" = None,
) -> None:
    """Write a self-contained page. The finders give the pictures or the texts of some ids."""
    from emsl_dist.checking.review.page import render_review

    page = render_review(title, figures, find_images, find_texts)
    with atomic_output(path) as file:
        file.write(page.encode(errors="replace"))


def review_lines(figures: Review) -> list[str]:
    """Return the main figures as lines of text."""
    lines = [
        *figures.summary,
        *(f"Warning: {warning}" for warning in figures.warnings),
        "",
        f"{counted(figures.n_samples, 'sample')}, {counted(figures.n_labels, 'label')}",
        *aligned([(name, str(estimate)) for name, estimate in figures.headline().items()]),
        *filter(None, [figures.advice]),
    ]
    lines += _view_lines(figures.views, figures.measure) + _giveaway_lines(figures.giveaways)
    lines += _annotator_lines(figures) + _hint_lines(figures)
    if figures.doubtful:
        lines += ["", f"{counted(len(figures.doubtful), 'doubtful label')}; first:"]
        rows = [(d.id, d.given, d.likelier, f"{d.doubt:.3f}") for d in figures.doubtful[:_LISTED]]
        lines += aligned([("id", "given", "likelier", "doubt"), *rows])
    if figures.novel_groups:
        lines += ["", f"Groups far from any label: {len(figures.novel_groups)}. The largest:"]
        groups = [(f"{g.size:,}", ", ".join(g.ids[:3])) for g in figures.novel_groups[:_LISTED]]
        lines += aligned([("samples", "typical"), *groups])
    return lines


def _view_lines(views: Sequence[ViewReview], measure: str) -> list[str]:
    """Return a table of the views as lines of text."""
    rows = [(view.name, f"{view.trust:.2f}", view.change) for view in views]
    return ["", *aligned([("view", "trust", f"adds to the {measure}"), *rows])] if views else []


def _giveaway_lines(giveaways: Sequence[Giveaway]) -> list[str]:
    """Return a table of the first few as lines of text."""
    rows = [
        (each.column, each.finding or "the label", f"{each.accuracy:.3f}", f"{each.baseline:.3f}")
        for each in giveaways[:_LISTED_COLUMNS]
    ]
    header = "column", "gives away", "accuracy alone", "a constant guess"
    return ["", *aligned([header, *rows])] if giveaways else []


def _annotator_lines(figures: Review) -> list[str]:
    if not figures.annotators:
        return []
    people = [
        (a.name, f"{a.n_votes:,}", str(a.estimate), a.remark or "".join(map(str, a.confusions[:1])))
        for a in figures.annotators[:_LISTED_SOURCES]
    ]
    lines = ["", f"{counted(len(figures.annotators), 'annotator')}; least accurate first:"]
    lines += aligned([("annotator", "votes", "accuracy", "usual confusion"), *people])
    if figures.unsettled:
        lines += ["", f"Samples that need another opinion: {len(figures.unsettled):,}. The first:"]
        rows = [(u.id, u.label, f"{u.probability:.3f}") for u in figures.unsettled[:_LISTED]]
        lines += aligned([("id", "consensus", "probability"), *rows])
    return lines


def _hint_lines(figures: Review) -> list[str]:
    if not figures.hints:
        return []
    hints = sorted(figures.hints, key=lambda hint: -hint.coverage)[:_LISTED_SOURCES]
    rows = [(h.name, f"{h.coverage:.4f}", f"{h.n_judged:,}", str(h.estimate)) for h in hints]
    return [
        "",
        f"Hints, the widest {len(hints)} of {len(figures.hints):,}, on the labelled rows only:",
        *aligned([("hint", "coverage", "labels to judge by", "accuracy"), *rows]),
    ]
