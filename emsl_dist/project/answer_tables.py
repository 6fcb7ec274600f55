"""A project's answers as tables: those that stand now, and all that were ever given."""

from typing import Any

import pyarrow as pa

from emsl_dist.checking.review.doubts import label_cell
from emsl_dist.io.answers import cell_text
from emsl_dist.project.answers import ANSWER, Answers, label_in
from emsl_dist.project.class_changes import step_of
from emsl_dist.project.connection import Connect, connect_to
from emsl_dist.project.fit_inputs import groups_of
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.log import Entry
from emsl_dist.steps.votes import tally_of

CONSENSUS = "consensus"  # as `how`, for a label that nobody gave
_FIELDS = "annotator", "how", "time"


def label_columns(rows: Rows, connect: Connect | None = None) -> dict[str, Any]:
    """Return the label of each sample that has one, in the data's order.

    Where several people vote, it is their consensus, and a column `probability` follows.
    """
    answers = rows.folder.answers()
    labels = answers.labels(rows.ids, rows.count)
    if labels.votes is None:
        samples = rows.ids_of(labels.rows)
        entries = [[*answers.votes[sample].values()][-1] for sample in samples]
        return rows.with_columns(_columns(entries, answers.classes, _FIELDS), labels.rows)
    with (connect or connect_to(None))() as client:
        tally = tally_of(rows.store, labels.votes, groups_of(rows, answers), client)
    found, entries = tally.rows[tally.has_label], []
    for sample, value in zip(rows.ids_of(found), tally.values[tally.has_label], strict=True):
        cell = label_cell(value, labels.votes.classes)
        alike = [vote for vote in answers.votes[sample].values() if vote.label == cell]
        entries.append(alike[-1] if alike else Entry(ANSWER, sample, cell, how=CONSENSUS))
    columns = _columns(entries, answers.classes, _FIELDS)
    return rows.with_columns(columns | {"probability": tally.probability[tally.has_label]}, found)


def history_columns(folder: Folder) -> dict[str, Any]:
    """Return every answer in the log as it was given. One with no label is a withdrawal.

    `undone` marks those that were taken back on the page.
    """
    with folder.log.reading() as log:
        entries, answers = list(log.entries(ANSWER)), Answers(log)
    columns = _columns(entries, answers.classes, (*_FIELDS, "login", "source"))
    undone = [step_of(entry) in answers.undone for entry in entries]
    return columns | {"undone": pa.array(undone, pa.bool_())}


def _columns(entries: list[Entry], classes: list[str], fields: tuple[str, ...]) -> dict[str, Any]:
    labels = list(map(label_in, entries))
    cells = {label: label and cell_text(label, classes) for label in set(labels)}
    columns = {"id": [entry.sample for entry in entries], "label": [cells[x] for x in labels]}
    columns |= {name: [getattr(entry, name) for entry in entries] for name in fields}
    return {name: pa.array(values, pa.string()) for name, values in columns.items()}
