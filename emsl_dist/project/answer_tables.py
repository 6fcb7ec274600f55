"""A project's answers as tables: those that stand now, and all that were ever given."""

from typing import Any

import numpy as np
import pyarrow as pa

from emsl_dist.io.answers import cell_text
from emsl_dist.project.answers import ANSWER, label_in
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.log import Entry


def label_columns(rows: Rows) -> dict[str, Any]:
    """Return the current label of each sample that has one, in the data's order."""
    answers = rows.folder.answers()
    entries, found = list(answers.current.values()), rows.rows_of(list(answers.current))
    order = np.flatnonzero(found >= 0)
    order = order[np.argsort(found[order])]
    columns = _columns([entries[at] for at in order], answers.classes, ("annotator", "how", "time"))
    return rows.with_columns(columns, found[order])


def history_columns(folder: Folder) -> dict[str, Any]:
    """Return every answer in the log. One with no label is a withdrawal."""
    with folder.log.reading() as log:
        entries = list(log.entries(ANSWER))
    return _columns(
        entries, folder.answers().classes, ("annotator", "how", "time", "login", "source")
    )


def _columns(entries: list[Entry], classes: list[str], fields: tuple[str, ...]) -> dict[str, Any]:
    labels = list(map(label_in, entries))
    cells = {label: label and cell_text(label, classes) for label in set(labels)}
    columns = {"id": [entry.sample for entry in entries], "label": [cells[x] for x in labels]}
    columns |= {name: [getattr(entry, name) for entry in entries] for name in fields}
    return {name: pa.array(values, pa.string()) for name, values in columns.items()}
