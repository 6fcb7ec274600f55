"""A table of labels as each annotator's answers, and answers as the labels of a fit."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import Findings
from emsl_dist.io.label_lines import Lines, encode, read_lines
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import Samples
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import read_memberships
from emsl_dist.io.votes import OVERRULED, OVERRULING, VOTE, Votes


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
    said = _said(read_lines(source, Samples(ids, n_samples), options, by_annotator=True))
    groups = read_memberships(source, ids, n_samples, options)
    return [Answer(row, label, who or None, groups.get(row)) for (row, who), label in said.items()]


def read_votes(sources: Any, ids: Any, n_samples: int, options: LabelOptions) -> Labels:
    """Return what `read_labels` does or, where the tables name annotators, labels with votes."""
    lines = read_lines(sources, Samples(ids, n_samples), options, by_annotator=True)
    if lines.frame["annotator"].nunique() < 2:
        return Labels.of_lines(lines, n_samples)
    answers = [Answer(row, label, who or None) for (row, who), label in _said(lines).items()]
    corrected = set(lines.frame["row"][lines.frame["file"] > 0] if options.later_wins else ())
    standing = [VOTE if a.annotator and a.row not in corrected else OVERRULING for a in answers]
    multilabel = lines.values.ndim == 2
    return voted_labels(
        answers, standing, n_samples, multilabel, lines.classes, options.case_sensitive
    )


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
    latest = {answer.row: answer.label for answer in answers}
    classes, values = _encoded(list(latest.values()), multilabel, known_classes, case_sensitive)
    rows = np.array(list(latest), np.int64)
    order = np.argsort(rows)
    return Labels.among(rows[order], values[order], n_samples, classes)


def voted_labels(
    answers: Sequence[Answer],
    standing: Sequence[int],
    n_samples: int,
    multilabel: bool,
    known_classes: Sequence[str] = (),
    case_sensitive: bool = False,
) -> Labels:
    """Return labels with their votes or, unless several annotators vote, what `labels_of` does.

    `standing` says of each answer whether it is a VOTE, OVERRULING or OVERRULED.
    """
    kind = n_samples, multilabel, known_classes, case_sensitive
    pairs = list(zip(answers, standing, strict=True))
    current = [answer for answer, state in pairs if state != OVERRULED]
    is_undisputed = len({a[:2] for a in current}) == len({a.row for a in current})
    if is_undisputed and len({a.annotator for a, state in pairs if state != OVERRULING}) < 2:
        return labels_of(current, *kind)
    in_use = {name for label in {answer.label for answer in current} for name in names_in(label)}
    pairs = [
        pair for pair in pairs if pair[1] != OVERRULED or in_use.issuperset(names_in(pair[0].label))
    ]
    rows, said, annotators, _ = (
        zip(*(answer for answer, _ in pairs), strict=True) if pairs else [()] * 4
    )
    classes, values = _encoded(said, multilabel, known_classes, case_sensitive)
    if not (values >= 0).any() or len(classes) < (1 if multilabel else 2):
        return labels_of(current, *kind)
    states = np.array([state for _, state in pairs])
    votes = Votes.of(np.array(rows, np.int64), annotators, values, states, classes)
    voted, values = votes.plurality()
    if not multilabel:
        values = votes.with_every_class(values)
        # If a voted class can get no row of its own, leave the rows that voted for it unlabelled.
        lacking = set(votes.rows[~np.isin(votes.values, values)].tolist())
        if lacking:
            pairs = [pair for pair in pairs if pair[0].row not in lacking]
            return voted_labels([a for a, _ in pairs], [state for _, state in pairs], *kind)
    return Labels(voted, values, n_samples, np.array(classes, str), votes)


def names_in(label: str | Findings | None) -> Iterable[str]:
    """Return the classes or findings of which a label speaks."""
    return label.names if isinstance(label, Findings) else filter(None, [label])


def _said(lines: Lines) -> dict[tuple[int, str], Any]:
    """Return the label for each (row, annotator). One annotator's lines must agree."""
    units = lines.frame.groupby(["row", "annotator"], sort=False).ngroup()
    lines.merged(units.to_numpy(np.int64))
    said: dict[tuple[int, str], Any] = {}
    keys = zip(lines.frame["row"].tolist(), lines.frame["annotator"].tolist(), strict=True)
    for key, code in zip(keys, lines.codes.tolist(), strict=True):
        label = lines.labels[code]
        said[key] = label if said.get(key, label) == label else said[key].joined(label)
    return said


def _encoded(
    said: Sequence[str | Findings],
    multilabel: bool,
    known_classes: Sequence[str],
    case_sensitive: bool,
) -> tuple[list[str], np.ndarray]:
    """Return the classes that these labels name, and each label's code or row of findings."""
    case_sensitive |= len(set(map(class_key, known_classes))) < len(set(known_classes))
    places = {label: place for place, label in enumerate(dict.fromkeys(said))}
    labels = [
        Findings.parse(label) if multilabel and isinstance(label, str) else label
        for label in places
    ]
    classes, _, values = encode(labels, multilabel, "the answers", case_sensitive)
    spelling = {class_key(name, case_sensitive): name for name in known_classes}
    classes = [spelling.get(class_key(name, case_sensitive), name) for name in classes]
    return classes, values[np.array([places[label] for label in said], np.int64)]


def cell_text(label: str | Findings, classes: Iterable[str] = ()) -> str:
    """Return an answer's label as a table's cell, such as `A|B?`, in a job with these classes."""
    return label if isinstance(label, str) else label.cell(classes)
