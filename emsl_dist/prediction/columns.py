"""The table of predictions for new samples, a chunk at a time, from a stored solution."""

from collections.abc import Callable, Iterator
from dataclasses import replace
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
    scores: bool = True,
    checks: Callable[[np.ndarray, np.ndarray], Columns] | None = None,
) -> Iterator[Columns]:
    """Return the columns `id`, `label` and `confidence` for each chunk of the source.

    The columns that `checks` makes of a chunk's labels and confidences follow. With `scores`, those
    that `layout` asks for come last. Samples with no `ids` are numbered from 0.
    """
    layout = layout or Layout()
    layout = layout if scores else replace(layout, top=1)
    chunks = predict(store, StoredFit(solution), source, client)

    def columns_of(predicted: Predicted, rows: tuple[int, int]) -> Columns:
        names = np.arange(*rows) if ids is None else ids[slice(*rows)]
        table = _table(predicted, names, solution, layout)
        columns = {name: table.pop(name) for name in ("id", "label", "confidence")}
        if checks:
            columns |= checks(predicted.labels, columns["confidence"])
        return columns | table if scores else columns

    return map(columns_of, chunks, pairwise(source.bounds))


def _table(predicted: Predicted, ids: np.ndarray, solution: Solution, layout: Layout) -> Columns:
    best = largest(predicted.scores, solution.top) if solution.top else None
    labels, confidences = predicted.labels, predicted.confidence()
    return prediction_columns(
        solution.classes, ids, labels, confidences, best or predicted.scores, layout
    )
