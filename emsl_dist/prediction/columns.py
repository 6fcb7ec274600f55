"""The table of predictions for new samples, a chunk at a time, from a stored solution."""

from collections.abc import Iterator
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
from emsl_dist.solvers.outcome import confidence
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
    *,
    scores: bool = True,
    novel: bool = False,
) -> Iterator[Columns]:
    """Return the columns `id`, `label` and `confidence` for each chunk of the source.

    With `novel`, a boolean column of that name follows, if the fit can tell. With `scores`, the
    columns of scores that `layout` asks for come last. Samples with no `ids` are numbered from 0.
    """
    layout = layout or Layout()
    layout = layout if scores else replace(layout, top=1)
    chunks = predict(store, StoredFit(solution), source, client, novel)

    def columns_of(predicted: Predicted, rows: tuple[int, int]) -> Columns:
        names = np.arange(*rows) if ids is None else ids[slice(*rows)]
        table = _table(predicted, names, solution, layout)
        columns = {name: table.pop(name) for name in ("id", "label", "confidence")}
        if novel and predicted.novel is not None:
            columns["novel"] = predicted.novel
        return columns | table if scores else columns

    return map(columns_of, chunks, pairwise(source.bounds))


def _table(predicted: Predicted, ids: np.ndarray, solution: Solution, layout: Layout) -> Columns:
    best = largest(predicted.scores, solution.top) if solution.top else None
    values = best[1] if best else predicted.scores
    confidences = confidence(values, solution.multilabel, predicted.labels)
    return prediction_columns(
        solution.classes, ids, predicted.labels, confidences, best or values, layout
    )
