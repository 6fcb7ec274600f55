"""The table of predictions for new samples, a chunk at a time, from a stored solution."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.graph.placement import largest
from emsl_dist.graph.source import Source
from emsl_dist.io.predictions import Layout, prediction_columns
from emsl_dist.prediction.fitted import StoredFit
from emsl_dist.prediction.labelling import Predicted, predict
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

Columns = dict[str, Any]


def predict_columns(
    store: GraphStore,
    solution: Solution,
    source: Source,
    ids: np.ndarray | None,
    client: Client | None,
    layout: Layout | None = None,
) -> Iterator[Columns]:
    """Return `id`, `label`, `confidence` and the scores of `layout` for each chunk of the source.

    Samples with no `ids` are numbered from 0.
    """
    chunks = predict(store, StoredFit(solution), source, client)

    def columns_of(predicted: Predicted, rows: tuple[int, int]) -> Columns:
        names = np.arange(*rows) if ids is None else ids[slice(*rows)]
        return _table(predicted, names, solution, layout or Layout())

    return map(columns_of, chunks, pairwise(source.bounds))


def _table(predicted: Predicted, ids: np.ndarray, solution: Solution, layout: Layout) -> Columns:
    best = largest(predicted.scores, solution.top) if solution.top else None
    labels, confidences = predicted.labels, predicted.confidence()
    return prediction_columns(
        solution.classes, ids, labels, confidences, best or predicted.scores, layout
    )
