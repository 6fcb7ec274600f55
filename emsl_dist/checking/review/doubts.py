"""The given labels that a fit without them disagrees with."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.checking.ids import ids_of
from emsl_dist.checking.review.figures import DoubtfulLabel
from emsl_dist.checking.review.held_out import Judgement
from emsl_dist.io.findings import NO_FINDING, SEPARATOR, UNKNOWN_MARK
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.store.graph_store import GraphStore

MOST_DOUBTFUL = 10_000


def doubtful_labels(
    judgement: Judgement,
    given: np.ndarray,
    classes: Sequence[str],
    store: GraphStore,
) -> list[DoubtfulLabel]:
    """Return the labels that the out-of-fold fit disagrees with, the most doubtful first.

    `given` holds the judged rows' labels in full, including findings that were not judged.
    """
    chances, values = judgement.probabilities, judgement.values
    if judgement.multilabel:
        # Every case of a rare finding is unlikely. It is in doubt only if the evidence is against.
        prevalence = (values == 1).sum(axis=0) / np.maximum((values != UNLABELLED).sum(axis=0), 1)
        is_odd = (values == 1) & (chances < prevalence / 2)
        is_odd |= (values == 0) & (chances > (1 + prevalence) / 2)
        against = np.abs(values - chances) * is_odd
        doubts, likelier = against.max(axis=1), given.copy()
        likelier[np.arange(len(given)), against.argmax(axis=1)] ^= 1
    else:
        likelier = chances.argmax(axis=1)
        doubts = (1 - chances[np.arange(len(values)), values]) * (likelier != values)
    order = np.argsort(-doubts, kind="stable")[: min(np.count_nonzero(doubts), MOST_DOUBTFUL)]
    return [
        DoubtfulLabel(
            int(judgement.rows[at]),
            name,
            label_cell(given[at], classes),
            label_cell(likelier[at], classes),
            float(doubts[at]),
        )
        for at, name in zip(order, ids_of(store, judgement.rows[order]), strict=True)
    ]


def label_cell(value: np.ndarray, classes: Sequence[str]) -> str:
    """Return a label as a table's cell, such as `A|B?`, so that unknown findings stay unknown."""
    if np.all(value == UNLABELLED):
        return ""
    if not np.ndim(value):
        return classes[int(value)]
    codes = np.flatnonzero(value).tolist()
    parts = (classes[code] + UNKNOWN_MARK * int(value[code] == UNLABELLED) for code in codes)
    return SEPARATOR.join(parts) or NO_FINDING


def doubtful_columns(doubtful: Sequence[DoubtfulLabel]) -> dict[str, list]:
    """Return the table of doubtful labels.

    `label` holds the given label, so importing the table changes nothing until it is corrected.
    """
    fields = {"id": "id", "label": "given", "likelier": "likelier", "doubt": "doubt"}
    return {name: [getattr(each, field) for each in doubtful] for name, field in fields.items()}
