"""A project's review, which the log keeps for as long as the labels stay the same."""

from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from typing import Any, get_args, get_type_hints

import numpy as np

from emsl_dist.checking.review import Review, review_labels
from emsl_dist.checking.review.assembly import finished
from emsl_dist.checking.review.doubts import doubtful_columns
from emsl_dist.io.output import write_table
from emsl_dist.project.answers import AUDIT, DOUBTED, QUESTIONS, RANDOM, REVIEW
from emsl_dist.project.connection import Connect
from emsl_dist.project.fit import staleness
from emsl_dist.project.fit_inputs import fit_key, inputs_of
from emsl_dist.project.folder import Rows
from emsl_dist.project.giveaways import with_giveaways
from emsl_dist.project.labelling import FitOptions
from emsl_dist.project.log import Entry
from emsl_dist.project.manifest import short_digest
from emsl_dist.project.provenance import confirmed, provenance_of
from emsl_dist.version import __version__


def current_review(rows: Rows, connect: Connect) -> Review:
    """Return the review of the default method on the labels that `propagate` would use."""
    answers = rows.folder.answers()
    held_out = [] if staleness(rows, answers) else answers.drawn
    labels = answers.labels(rows.ids, rows.count, without=held_out)
    if not len(labels.rows):  # with only names or hints, an audit's answers judge those
        labels = answers.labels(rows.ids, rows.count)
    provenance = provenance_of(rows, answers)
    origins = short_digest(provenance)
    made_from = [__version__, fit_key(rows, answers, labels, FitOptions()), origins]
    last = rows.folder.log.latest(REVIEW)
    if last and last.details["made_from"] == made_from:
        figures = _from_json(Review, last.details["figures"])
    else:
        labels, seeds = inputs_of(rows, answers, labels)
        with connect() as client:
            figures = review_labels(rows.store, labels, seeds, client, "The project", provenance)
        figures = with_giveaways(figures, rows, labels)
        details = {"made_from": made_from, "figures": asdict(figures)}
        rows.folder.log.append(Entry(REVIEW, details=details))
    return finished(figures, rows.rows_of(list(confirmed(answers))).tolist())


def write_doubtful(rows: Rows, figures: Review, output: str) -> None:
    """Write the doubtful labels. When the table is imported, its answers overrule the others."""
    places = np.array([label.row for label in figures.doubtful], np.int64)
    note_questions(rows, [label.id for label in figures.doubtful], DOUBTED)
    write_table(output, rows.with_columns(doubtful_columns(figures.doubtful), places))


def note_questions(rows: Rows, samples: list[str], how: str, random: Sequence[str] = ()) -> None:
    """Log how a table's samples were chosen, so that their answers can say so when they come.

    Those among them in `random` were drawn at random. The table's order is kept with them, since it
    shows which of them were skipped.
    """
    entries = [Entry(QUESTIONS, how=how, details={"ids": samples})]
    if len(random):
        details = {"ids": list(random), "table": samples}
        entries.append(Entry(QUESTIONS, how=RANDOM, details=details))
    answers = rows.folder.answers()
    hows = {sample: entry.how for entry in entries for sample in entry.details["ids"]}
    if any(
        answers.how_asked(s) != way or answers.asked[s].kind == AUDIT for s, way in hows.items()
    ):
        rows.folder.log.append(*entries)


def _from_json(kind: Any, value: Any) -> Any:
    """Undo `asdict` for a value of this annotated type."""
    inner = next(iter(get_args(kind)), kind)  # of a list, or of a type that allows None
    if isinstance(value, list):
        return [_from_json(inner, item) for item in value]
    if not (isinstance(value, dict) and is_dataclass(inner)):
        return value
    kinds = get_type_hints(inner)
    return inner(**{name: _from_json(kinds[name], item) for name, item in value.items()})  # type: ignore[operator]
