"""What the consensus says of each annotator, and the rows on which it is least sure."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.checking.ids import ids_of
from emsl_dist.checking.review.doubts import MOST_DOUBTFUL, label_cell
from emsl_dist.checking.review.figures import AnnotatorReview, Confusion, Unsettled
from emsl_dist.io.votes import Votes
from emsl_dist.solvers.voting.program import Tally
from emsl_dist.store.graph_store import GraphStore

_MOST_CONFUSIONS, _FEWEST_TIMES = 3, 2
_SETTLED = 0.9


def describe_annotators(votes: Votes, tally: Tally) -> list[AnnotatorReview]:
    """Return the annotators, the least accurate first."""
    counts, confusions = np.bincount(votes.annotators), _confusions(votes, tally)
    mean, low, high = tally.accuracy
    reviews = [
        AnnotatorReview(
            votes.names[at],
            float(mean[at]),
            float(low[at]),
            float(high[at]),
            int(counts[at]),
            confusions.get(at, []),
            bool(tally.is_ignored[at]),
            votes.names[tally.copy_of[at]] if tally.copy_of[at] >= 0 else None,
        )
        for at in np.flatnonzero(counts).tolist()
    ]
    return sorted(reviews, key=lambda review: review.accuracy)


def unsettled_rows(votes: Votes, tally: Tally, store: GraphStore) -> list[Unsettled]:
    """Return the rows that most need another opinion, the least certain first."""
    probability = tally.probability
    order = np.flatnonzero(tally.has_label & (probability < _SETTLED))
    order = order[np.argsort(probability[order], kind="stable")[:MOST_DOUBTFUL]]
    rows = tally.rows[order]
    starts, stops = (np.searchsorted(votes.rows, rows, side) for side in ("left", "right"))
    return [
        Unsettled(
            int(tally.rows[at]),
            name,
            label_cell(tally.values[at], votes.classes),
            float(probability[at]),
            {
                votes.names[votes.annotators[vote]]: label_cell(votes.values[vote], votes.classes)
                for vote in range(start, stop)
            },
        )
        for at, name, start, stop in zip(order, ids_of(store, rows), starts, stops, strict=True)
    ]


def unsettled_columns(unsettled: Sequence[Unsettled]) -> dict[str, list]:
    """Return a table to fill in. It shows no vote, which would sway the next one."""
    return {"id": [each.id for each in unsettled], "label": [""] * len(unsettled)}


def _confusions(votes: Votes, tally: Tally) -> dict[int, list[Confusion]]:
    """Return each annotator's commonest departures from the consensus."""
    names = votes.classes
    truths = tally.values[np.searchsorted(tally.rows, votes.rows)]
    at, *findings = np.nonzero((truths != votes.values) & (np.minimum(truths, votes.values) >= 0))
    true, said = truths[at, *findings], votes.values[at, *findings]
    if votes.multilabel:
        names = (*(f"no {name}" for name in names), *names)
        true, said = (findings[0] + len(votes.classes) * mark.astype(int) for mark in (true, said))
    kinds, counts = np.unique(
        np.column_stack([votes.annotators[at], true, said]), axis=0, return_counts=True
    )
    found: dict[int, list[Confusion]] = {}
    for kind in np.argsort(-counts, kind="stable")[: np.sum(counts >= _FEWEST_TIMES)]:
        annotator, truth, vote = kinds[kind].tolist()
        if len(found.setdefault(annotator, [])) < _MOST_CONFUSIONS:
            found[annotator].append(Confusion(names[truth], names[vote], int(counts[kind])))
    return found
