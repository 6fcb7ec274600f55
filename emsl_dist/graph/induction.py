"""Samples from outside the graph as weighted lists of its rows, the form that a learner keeps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from distributed import Client

from emsl_dist.graph.placement import Placement, largest, place
from emsl_dist.graph.source import Source
from emsl_dist.store.graph_store import GraphStore


class Attachment(NamedTuple):
    """For each new sample, k rows of the graph and their weights, which sum to 1."""

    rows: np.ndarray
    weights: np.ndarray


def attach(store: GraphStore, source: Source, client: Client | None) -> Iterator[Attachment]:
    """Return an attachment for each chunk of the source."""

    def heaviest(placement: Placement) -> Attachment:
        slots, weights = largest(placement.weights, store.manifest["settings"]["n_neighbors"])
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        return Attachment(placement.rows[np.maximum(slots, 0)].astype(np.int64), weights)

    return map(heaviest, place(store, source, client))
