"""A table of labels as each annotator's answers, and answers as the labels of a fit."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import Findings
from emsl_dist.io.label_lines import encode, read_lines
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import Samples
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import read_memberships


class Answer(NamedTuple):
    """What one person said of one sample: a class's name or, if multi-label, its findings."""

    row: int
    label: str | Findings
    annotator: str | None = None
    group: str | None = None


def read_answers(
    source: Any, ids: Any, n_samples: int, options: LabelOptions | None = None
) -> list[Answer]:
    """Return an answer for each sample and annotator in a table, in the table's order.

    `source` is a path, a frame, or a Series or dict by id. Annotators may disagree with one
    another, but not with themselves.
    """
    options = options or LabelOptions()
    lines = read_lines(source, Samples(ids, n_samples), options, by_annotator=True)
    units = lines.frame.groupby(["row", "annotator"], sort=False).ngroup()
    lines.merged(units.to_numpy(np.int64))
    said: dict[tuple[int, str], Any] = {}
    keys = zip(lines.frame["row"].tolist(), lines.frame["annotator"].tolist(), strict=True)
    for key, code in zip(keys, lines.codes.tolist(), strict=True):
        label = lines.labels[code]
        said[key] = label if said.get(key, label) == label else said[key].joined(label)
    groups = read_memberships(source, ids, n_samples, options)
    return [Answer(row, label, who or None, groups.get(row)) for (row, who), label in said.items()]


def labels_of(
    answers: Iterable[Answer],
    n_samples: int,
    multilabel: bool,
    known_classes: Sequence[str] = (),
    case_sensitive: bool = False,
) -> Labels:
    """Return the labels that the last answer on each row gives.

    The classes are those that these answers name, spelled as in `known_classes` if they are there.
    """
    case_sensitive |= len(set(map(class_key, known_classes))) < len(set(known_classes))
    latest = {answer.row: answer.label for answer in answers}
    places = {label: place for place, label in enumerate(dict.fromkeys(latest.values()))}
    labels = [
        Findings.parse(label) if multilabel and isinstance(label, str) else label
        for label in places
    ]
    classes, _, values = encode(labels, multilabel, "the answers", case_sensitive)
    spelling = {class_key(name, case_sensitive): name for name in known_classes}
    classes = [spelling.get(class_key(name, case_sensitive), name) for name in classes]
    rows = sorted(latest)
    codes = np.array([places[latest[row]] for row in rows], np.int64)
    return Labels.among(np.array(rows, np.int64), values[codes], n_samples, classes)


def cell_text(label: str | Findings, classes: Iterable[str] = ()) -> str:
    """Return an answer's label as a table's cell, such as `A|B?`, in a job with these classes."""
    return label if isinstance(label, str) else label.cell(classes)
