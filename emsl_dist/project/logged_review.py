"""A project's review, which the log keeps for as long as the labels stay the same."""

from dataclasses import asdict, is_dataclass
from typing import Any, get_args, get_type_hints

import numpy as np

from emsl_dist.checking.review import Review
from emsl_dist.checking.review.doubts import doubtful_columns
from emsl_dist.io.output import write_table
from emsl_dist.project.answers import DOUBTED, QUESTIONS, REVIEW
from emsl_dist.project.connection import Connect
from emsl_dist.project.fit import FitOptions
from emsl_dist.project.folder import Rows
from emsl_dist.project.log import Entry
from emsl_dist.project.logged_fit import fit_key, inputs_of, staleness
from emsl_dist.project.review import review
from emsl_dist.version import __version__


def current_review(rows: Rows, connect: Connect) -> Review:
    """Return the review of the default method on the labels that `propagate` would use."""
    answers = rows.folder.answers()
    held_out = [] if staleness(rows, answers) else answers.drawn
    labels = answers.labels(rows.ids, rows.count, without=held_out)
    if not len(labels.rows):  # with only names or hints, an audit's answers judge those
        labels = answers.labels(rows.ids, rows.count)
    made_from = [__version__, fit_key(rows, answers, labels, FitOptions())]
    last = rows.folder.log.latest(REVIEW)
    if last and last.details["made_from"] == made_from:
        return _from_json(Review, last.details["figures"])
    labels, seeds = inputs_of(rows, answers, labels)
    with connect() as client:
        figures = review(rows.store, labels, seeds.groups, client, "The project", seeds.hints)
    rows.folder.log.append(
        Entry(REVIEW, details={"made_from": made_from, "figures": asdict(figures)})
    )
    return figures


def write_doubtful(rows: Rows, figures: Review, output: str) -> None:
    """Write the doubtful labels. When the table is imported, its answers overrule the others."""
    places = np.array([label.row for label in figures.doubtful], np.int64)
    note_questions(rows, [label.id for label in figures.doubtful], DOUBTED)
    write_table(output, rows.with_columns(doubtful_columns(figures.doubtful), places))


def note_questions(rows: Rows, samples: list[str], how: str) -> None:
    """Log how these samples were chosen, so that their answers can say so when they come."""
    answers = rows.folder.answers()
    if new := [sample for sample in samples if answers.how_asked(sample) != how]:
        rows.folder.log.append(Entry(QUESTIONS, how=how, details={"ids": new}))


def _from_json(kind: Any, value: Any) -> Any:
    """Undo `asdict` for a value of this annotated type."""
    inner = next(iter(get_args(kind)), kind)  # of a list, or of a type that allows None
    if isinstance(value, list):
        return [_from_json(inner, item) for item in value]
    if not (isinstance(value, dict) and is_dataclass(inner)):
        return value
    kinds = get_type_hints(inner)
    return inner(**{name: _from_json(kinds[name], item) for name, item in value.items()})  # type: ignore[operator]
