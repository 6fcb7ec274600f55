"""Join samples from outside the graph to their nearest nodes, and average the nodes' scores."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph import placement
from emsl_dist.graph.cells import Cells
from emsl_dist.graph.recall import EVERY_CELL
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import ByCell, Search
from emsl_dist.graph.source import Source, finite_rows
from emsl_dist.graph.weights import edge_weights, radii
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

_PROBED_CELLS = 24  # in a graph that records no number
_COMBINED_VALUES = 2**20
Top = tuple[np.ndarray, np.ndarray]  # each row's best classes, with -1 for none, and their scores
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

    def average_top(self, top_of: Callable[[np.ndarray], Top], n_classes: int) -> Top:
        """`average` where rows have only their best few classes. The result has as many."""
        rows, slots = np.unique(self.rows, return_inverse=True)
        classes, scores = top_of(rows)
        mixing = _table(self.weights, slots.reshape(self.rows.shape), len(rows))
        mean = mixing @ _table(scores, classes, n_classes)
        owners = np.repeat(np.arange(len(self.rows)), np.diff(mean.indptr))
        order = np.lexsort([mean.indices, -mean.data, owners])
        ranks = np.arange(mean.nnz) - mean.indptr[owners]
        is_kept, shape = ranks < classes.shape[1], (len(self.rows), classes.shape[1])
        best, places = (np.full(shape, -1, np.int32), np.zeros(shape, np.float32)), order[is_kept]
        for table, values in zip(best, (mean.indices, mean.data), strict=True):
            table[owners[is_kept], ranks[is_kept]] = values[places]
        return best


def _table(values: np.ndarray, columns: np.ndarray, n_columns: int) -> sp.csr_array:
    is_known = columns >= 0
    places = np.nonzero(is_known)[0], columns[is_known]
    return sp.csr_array((values[is_known], places), (len(values), n_columns))


class Carrier(Protocol):
    """A model that sees a new sample's own features, besides its neighbours' scores."""

    def view(self, features: np.ndarray) -> np.ndarray:
        """A row of evidence for each row of stored features."""

    def combine(
        self, own_view: np.ndarray, weights: np.ndarray, scores: np.ndarray, views: np.ndarray
    ) -> np.ndarray:
        """New samples' scores. The last three have a column for each neighbour."""


class Placement(NamedTuple):
    """An attachment, with a carrier's view of the samples and of their distinct neighbours."""

    attachment: Attachment
    carrier: Carrier | None
    own_view: np.ndarray
    views: np.ndarray

    def scores(self, scores_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        if self.carrier is None:
            return self.attachment.average(scores_of)
        rows, slots = np.unique(self.attachment.rows, return_inverse=True)
        scores, weights = scores_of(rows), self.attachment.weights
        slots, result = slots.reshape(weights.shape), np.empty_like(self.own_view)
        step = max(_COMBINED_VALUES // (weights[0].size * scores.shape[1]), 1)
        for first in range(0, len(slots), step):
            some = slice(first, first + step)
            nearby = scores[slots[some]], self.views[slots[some]]
            result[some] = self.carrier.combine(self.own_view[some], weights[some], *nearby)
        return result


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
    """Return an attachment for each chunk of the source."""

    def heaviest(placed: placement.Placement) -> Attachment:
        slots, weights = placement.largest(
            placed.weights, store.manifest["settings"]["n_neighbors"]
        )
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        return Attachment(placed.rows[np.maximum(slots, 0)].astype(np.int64), weights)

    return map(heaviest, placement.place(store, source, client))


def place(
    store: GraphStore, source: Source, carrier: Carrier | None, client: Client | None
) -> Iterator[Placement]:
    return _over_chunks(_place_chunk, store, source, client, carrier, store.n_rows)


def induce(
    store: GraphStore,
    solution: Solution,
    source: Source,
    client: Client | None,
    carrier: Carrier | None = None,
) -> Iterator[np.ndarray | Top]:
    """The scores of each chunk of the source, from a stored solution and in its form."""
    return _over_chunks(_score_chunk, store, source, client, carrier, solution)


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
    chunk: Any,
    first_row: int,
    name: str,
    order: _Columns,
    store: GraphStore,
    carrier: Carrier | None,
    solution: Solution,
) -> np.ndarray | Top:
    placement = _place_chunk(chunk, first_row, name, order, store, carrier, solution.n_rows)
    if solution.top:
        return placement.attachment.average_top(solution.take_top, len(solution.classes))
    return placement.scores(solution.take)


def _place_chunk(
    chunk: Any,
    first_row: int,
    name: str,
    order: _Columns,
    store: GraphStore,
    carrier: Carrier | None,
    n_scored: int,
) -> Placement:
    """Only the first `n_scored` rows can be neighbours: any others were added after the fit."""
    model = store.read_model()
    reduction = Reduction.from_arrays(model)
    features = reduction.transform(finite_rows(chunk, first_row, name)[:, order])
    queries = features[:, : reduction.n_searched].copy()
    attachment, blocks = _attach(queries, store, model, n_scored)
    if carrier is None:
        return Placement(attachment, None, np.empty(0), np.empty(0))
    own_view, rows = carrier.view(features), np.unique(attachment.rows)
    views = np.zeros((len(rows), own_view.shape[1]), np.float32)
    for block in blocks:
        _, nodes, slots = np.intersect1d(store.read("rows", block), rows, True, True)
        if len(nodes):
            views[slots] = carrier.view(store.read("features", block)[nodes])
    return Placement(attachment, carrier, own_view, views)


def _attach(
    queries: np.ndarray, store: GraphStore, model: dict[str, np.ndarray], n_scored: int
) -> tuple[Attachment, list[int]]:
    """Also returns the blocks that were searched."""
    settings, searched = store.manifest["settings"], []
    search, cells = Search(queries, settings["n_neighbors"]), Cells.of(model)
    is_exact = settings["search"] == "exact" or settings.get("n_probes") == EVERY_CELL
    n_probes = min(settings.get("n_probes") or _PROBED_CELLS, len(cells))
    askers = ByCell.of(cells.probes(queries[: 0 if is_exact else None], n_probes), len(cells))

    for block in range(len(store.blocks)):
        if not (is_exact or askers.sizes[model["block_of_cell"] == block].any()):
            continue
        rows = store.read("rows", block)
        # A set of copies stands as its leader, or it would fill a sample's whole list.
        copies = store.read("copies", block)[:, 0] if store.has("copies") else np.empty(0)
        if not len(nodes := np.flatnonzero((rows < n_scored) & ~np.isin(rows, copies))):
            continue
        searched.append(block)
        points = store.read("features", block)[nodes, : queries.shape[1]]
        # A node's radius rides in the low bits of its key.
        keys = (rows.astype(np.int64) << 32 | store.read("radii", block).view(np.uint32))[nodes]
        if is_exact:
            search.offer(points, keys)
        else:
            members = ByCell.of(store.read("cells", block)[nodes], len(cells))
            search.offer_by_cell(points, keys, members, askers)

    found = search.found()
    node_radii = found.keys.astype(np.uint32).view(np.float32)
    weights = edge_weights(found.distances, radii(found.distances)[:, None], node_radii)
    weights[found.keys < 0] = 0
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return Attachment(np.maximum(found.keys >> 32, 0), weights), searched
