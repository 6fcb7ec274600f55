"""Join samples from outside the graph to their nearest nodes, and average the nodes' scores."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import Neighbours, nearest
from emsl_dist.graph.source import Source, finite_rows
from emsl_dist.graph.weights import edge_weights, radii
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

_PROBED_CELLS = 24
_Columns = slice | list[int]


class Attachment(NamedTuple):
    """For each new sample, its k nearest rows of the graph and their weights, which sum to 1."""

    rows: np.ndarray
    weights: np.ndarray

    def average(self, scores_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """F_x = Σ w_xi F_i / Σ w_xi, given a way to look up rows of F."""
        rows, slots = np.unique(self.rows, return_inverse=True)
        scores = scores_of(rows)
        slots = slots.reshape(self.rows.shape)
        mean = np.zeros((len(slots), scores.shape[1]), np.float32)
        for weight, slot in zip(self.weights.T, slots.T, strict=True):
            mean += weight[:, None] * scores[slot]
        return mean


def check_attachable(store: GraphStore, source: Source) -> None:
    if not store.has("features"):
        raise InputError(
            "This graph was made from a matrix and holds no features, so it cannot place new "
            "samples. Build it from features."
        )
    if source.n_columns != (expected := store.manifest["model"]["offset"][0]):
        raise InputError(
            f"{source.name} has {source.n_columns} features, but the graph is expecting "
            f"{expected} features as input. Make new features in the same way as the graph's."
        )


def attach(store: GraphStore, source: Source, client: Client | None) -> Iterator[Attachment]:
    """One attachment for each chunk of the source."""
    return _over_chunks(_attach_chunk, store, source, client)


def induce(
    store: GraphStore, solution: Solution, source: Source, client: Client | None
) -> Iterator[np.ndarray]:
    """The scores of each chunk of the source, from a stored solution."""
    return _over_chunks(_score_chunk, store, source, client, solution)


def _over_chunks(
    task: Callable[..., Any], store: GraphStore, source: Source, client: Client | None, *rest: Any
) -> Iterator[Any]:
    check_attachable(store, source)
    local = store.root.in_memory and not source.is_lazy
    order = _column_order(store, source)
    tasks = [(*chunk, source.name, order, store, *rest) for chunk in source.chunks()]
    return run_tasks(task, tasks, client, "Placing new samples", local=local)


def _column_order(store: GraphStore, source: Source) -> _Columns:
    """Where the graph's columns lie in a table whose header lists them in another order."""
    expected = store.manifest["settings"]["column_names"]
    positions = {name: position for position, name in enumerate(source.column_names)}
    if not expected or not positions or expected == source.column_names:
        return slice(None)
    if missing := [name for name in expected if name not in positions]:
        warnings.warn(
            f"{source.name} has no column {missing[0]!r}, as the graph's features had. "
            "Its columns are taken in the order in which they stand.",
            stacklevel=2,
        )
        return slice(None)
    return [positions[name] for name in expected]


def _score_chunk(
    chunk: Any, first_row: int, name: str, order: _Columns, store: GraphStore, solution: Solution
) -> np.ndarray:
    return _attach_chunk(chunk, first_row, name, order, store).average(solution.take)


def _attach_chunk(
    chunk: Any, first_row: int, name: str, order: _Columns, store: GraphStore
) -> Attachment:
    model, settings = store.read_model(), store.manifest["settings"]
    reduction = Reduction.from_arrays(model)
    searched = slice(reduction.n_searched)
    queries = reduction.transform(finite_rows(chunk, first_row, name)[:, order])[:, searched].copy()
    found = Neighbours.none(len(queries), settings["n_neighbors"])
    is_exact = settings["search"] == "exact"
    probes = nearest(queries, model["centres"], min(_PROBED_CELLS, len(model["centres"])))
    by_cell = np.argsort(probes, axis=None, kind="stable")
    starts = np.searchsorted(probes.ravel()[by_cell], np.arange(len(model["centres"]) + 1))
    askers = np.split(by_cell // probes.shape[1], starts[1:-1])

    for block in range(len(store.blocks)):
        wanted = [c for c in np.flatnonzero(model["block_of_cell"] == block) if len(askers[c])]
        if not (wanted or is_exact):
            continue
        points = store.read("features", block)[:, searched].copy()
        # A node's radius rides in the low bits of its key.
        radius_bits = store.read("radii", block).view(np.uint32)
        keys = store.read("rows", block).astype(np.int64) << 32 | radius_bits
        if is_exact:
            found.consider(np.arange(len(queries)), queries, points, keys)
            continue
        cells = store.read("cells", block)
        for cell in wanted:
            if len(inside := np.flatnonzero(cells == cell)):
                found.consider(askers[cell], queries[askers[cell]], points[inside], keys[inside])

    node_radii = found.keys.astype(np.uint32).view(np.float32)
    weights = edge_weights(found.distances, radii(found.distances)[:, None], node_radii)
    weights[found.keys < 0] = 0
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return Attachment(np.maximum(found.keys >> 32, 0), weights)
