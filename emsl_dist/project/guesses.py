"""Guesses for a project's questions, from a fit that sees its class names and its hints."""

from typing import NamedTuple

import numpy as np

from emsl_dist.project.answers import Answers
from emsl_dist.project.connection import Connect
from emsl_dist.project.evidence import with_hints
from emsl_dist.project.folder import Rows
from emsl_dist.project.logged_fit import groups_of
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.outcome import confidence
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit


class Guessed(NamedTuple):
    classes: list[str]
    labels: np.ndarray  # codes of classes, or a mark for each finding; -1 is unknown
    confidence: np.ndarray


def hinted_guesses(
    rows: Rows, answers: Answers, connect: Connect, chosen: np.ndarray | None = None
) -> Guessed | None:
    """Return the guesses for some rows or for all, or None if there are no names or hints.

    The fit is not logged, so that asking questions ends no audit.
    """
    labels, hints = with_hints(rows, answers, answers.labels(rows.ids, rows.count))
    if hints is None or len(labels.classes) < (1 if labels.multilabel else 2):
        return None
    groups = groups_of(rows, answers)
    seeds = Seeds(labels.rows, labels.values, len(labels.classes), groups, hints=hints)
    with connect() as client, fit(rows.store, seeds, AutoSettings(), client) as result:
        names = "label", "scores"
        if chosen is None:
            chunks = (arrays for _, arrays in result.session.chunks(names))
        else:
            chunks = (result.session.take(names, some) for some in [chosen])
        parts = [(label, confidence(scores, labels.multilabel, label)) for label, scores in chunks]
    return Guessed(labels.classes.tolist(), *map(np.concatenate, zip(*parts, strict=True)))
