"""Join samples from outside the graph to the rows whose scores they should take.

Most samples take their k nearest rows, weighed as edges are. There a set of copies counts once, or
it would fill the whole list. But a sample that is itself a copy, exact or near, takes only the rows
that it copies: the others would outvote them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.graph.cells import Cells
from emsl_dist.graph.compatibility import (
    Unseen,
    check_compatible,
    check_lengths,
    check_unseen,
    column_order,
    n_built,
)
from emsl_dist.graph.copies import members_of, row_digests
from emsl_dist.graph.recall import EVERY_CELL
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.search import ByCell, Neighbours, Search
from emsl_dist.graph.source import Source, finite_rows
from emsl_dist.graph.weights import edge_weights, radii
from emsl_dist.kernels.nearest import positions_in, squared_distances
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import GraphStore

_PROBED_CELLS = 24  # in a graph that records no number
_MOST_MEMBERS = 64  # of a set, which stand for all of it
# How many times farther the next row must lie, in squared distance, for a sample to be a near copy
# of single rows, and of a set.
_ROW_GAP, _SET_GAP = 64, 2
_ROW_GAP_CHANCE = 1e-4  # in few dimensions a gap must be wider, or it would often arise by chance
_NEARNESS = 4  # the power of the squared distance by which a set's members count less

# From rows' stored features and radii to a row of numbers for each.
View: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Placement(NamedTuple):
    """Where a chunk of new samples lies in the graph."""

    rows: np.ndarray  # the graph's rows that any sample takes, in order
    weights: sp.csr_array  # (samples, rows); each sample's sum to 1
    is_copy: np.ndarray  # whether it takes only rows that it equals, or nearly
    is_lost: np.ndarray  # whether it rests on columns that the graph knows nothing of
    views: dict[str, tuple[np.ndarray, np.ndarray]]  # each of the samples, and of `rows`


def largest(table: sp.csr_array, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of each row's k largest entries, padded with -1 and 0."""
    owners = np.repeat(np.arange(table.shape[0]), np.diff(table.indptr))
    order = np.lexsort([table.indices, -table.data, owners])
    ranks = np.arange(table.nnz) - table.indptr[owners]
    is_kept, shape = ranks < k, (table.shape[0], k)
    columns, values = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
    places = owners[is_kept], ranks[is_kept]
    columns[places], values[places] = table.indices[order[is_kept]], table.data[order[is_kept]]
    return columns, values


def place(
    store: GraphStore,
    source: Source,
    client: Client | None,
    views: Mapping[str, View] | None = None,
    n_scored: int | None = None,
    then: Callable[[Placement], Any] | None = None,
) -> Iterator[Any]:
    """Return the `Placement` of each chunk of the source, or what `then` makes of it in its task.

    Only the first `n_scored` rows are taken: any others were added after the fit.
    """
    check_compatible(store, source)
    order, n_scored = column_order(store, source), n_scored or store.n_rows
    placer = _Placer(store, source.name, order, n_scored, views or {}, then)
    tasks = [(*chunk, placer) for chunk in source.chunks()]
    local = store.root.in_memory and not source.is_lazy
    return run_tasks(_place_chunk, tasks, client, "Placing new samples", local=local)


def place_without(
    store: GraphStore, rows: np.ndarray, views: Mapping[str, View], n_scored: int
) -> Placement:
    """Return where some of the graph's own rows would lie if they were all new."""
    placer = _Placer(store, "", None, n_scored, views, None, rows)
    digests = store.read_rows("digests", rows) if store.has("copies") else np.empty(0)
    features = store.read_rows("features", rows)
    return _place(features, digests, placer, lambda is_exact: np.zeros_like(is_exact))


@dataclass(frozen=True)
class _Placer:
    store: GraphStore
    name: str
    order: list[int] | None
    n_scored: int
    views: Mapping[str, View]
    then: Callable[[Placement], Any] | None
    hidden: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    def may_take(self, rows: np.ndarray) -> np.ndarray:
        return (rows < self.n_scored) & ~np.isin(rows, self.hidden)


@dataclass
class _Links:
    """The entries of `Placement.weights`, as they are found."""

    entries: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)

    def add(self, samples: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
        """`rows` and `weights` have a row for each of the samples. A weight of 0 is a gap."""
        totals = np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        which, slots = np.nonzero(weights)
        shares = (weights / totals).astype(np.float32)
        self.entries.append((samples[which], rows[which, slots], shares[which, slots]))

    def table(self, n_samples: int) -> tuple[np.ndarray, sp.csr_array]:
        samples, rows, shares = map(np.concatenate, zip(*self.entries, strict=True))
        distinct, slots = np.unique(rows, return_inverse=True)
        return distinct, sp.csr_array((shares, (samples, slots)), (n_samples, len(distinct)))


def _place_chunk(chunk: Any, first_row: int, placer: _Placer) -> Any:
    reduction = Reduction.from_arrays(placer.store.read_model())
    raw = finite_rows(chunk, first_row, placer.name)
    raw = raw if placer.order is None else raw[:, placer.order]
    check_lengths(raw, reduction, placer.name)

    def find_lost(is_exact: np.ndarray) -> np.ndarray:
        among_all = Unseen.among(raw, reduction, n_built(placer.store))
        unseen = Unseen(*(flags & ~is_exact for flags in among_all))
        check_unseen(unseen.counts(), placer.name)
        return unseen.is_lost

    placement = _place(reduction.transform(raw), row_digests(raw), placer, find_lost)
    return placer.then(placement) if placer.then else placement


def _place(
    features: np.ndarray,
    digests: np.ndarray,
    placer: _Placer,
    find_lost: Callable[[np.ndarray], np.ndarray],
) -> Placement:
    store, model = placer.store, placer.store.read_model()
    reduction = Reduction.from_arrays(model)
    queries = features[:, : reduction.n_searched].copy()
    found, blocks = _search(queries, placer, model)

    links = _Links()
    is_exact, in_set = np.zeros((2, len(queries)), bool)
    for block in blocks if store.has("copies") else ():
        is_exact[_link_exact_copies(links, digests, placer, block)] = True
    is_lost = find_lost(is_exact)
    is_apart = ~is_exact & (_SET_GAP * found.distances[:, 0] <= found.distances[:, 1])
    leaders = np.where(is_apart, found.keys[:, 0] >> 32, -1)
    for block in blocks if store.has("copies") and is_apart.any() else ():
        in_set[_link_near_copies(links, queries, leaders, placer, block)] = True
    is_copy, others = is_exact | in_set, np.flatnonzero(~is_exact & ~in_set)
    radius = radii(found.distances[:, :-1])
    gap = max(_ROW_GAP, _ROW_GAP_CHANCE ** (-2 / reduction.n_searched))
    gap = gap if store.has("copies") else np.inf  # in format 1, each copy has a vote of its own
    is_copy[others] = _link_neighbours(links, others, found, radius, gap)

    rows, weights = links.table(len(queries))
    views = _views(placer, features, radius, rows, blocks)
    return Placement(rows, weights, is_copy, is_lost, views)


def _search(
    queries: np.ndarray, placer: _Placer, model: dict[str, np.ndarray]
) -> tuple[Neighbours, list[int]]:
    """Return the nearest leaders, one more than a row has neighbours, and the blocks searched."""
    store = placer.store
    settings, searched = store.manifest["settings"], []
    search, cells = Search(queries, settings["n_neighbors"] + 1), Cells.of(model)
    is_exact = settings["search"] == "exact" or settings.get("n_probes") == EVERY_CELL
    n_probes = min(settings.get("n_probes") or _PROBED_CELLS, len(cells))
    askers = ByCell.of(cells.probes(queries[: 0 if is_exact else None], n_probes), len(cells))

    for block in range(len(store.blocks)):
        # In a graph of given edges, any block may hold rows of any cell.
        is_here = model["block_of_cell"] == block if "block_of_cell" in model else slice(None)
        if not (is_exact or askers.sizes[is_here].any()):
            continue
        rows = store.read("rows", block)
        followers = store.read("copies", block)[:, 0] if store.has("copies") else np.empty(0)
        nodes = np.flatnonzero(placer.may_take(rows) & ~np.isin(rows, followers))
        if not len(nodes):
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
    return search.found(), searched


def _link_exact_copies(
    links: _Links, digests: np.ndarray, placer: _Placer, block: int
) -> np.ndarray:
    """Link the samples that equal rows of the block to those rows, and return them."""
    own = placer.store.read("digests", block)
    if not np.isin(digests, own).any():
        return np.empty(0, int)
    rows = placer.store.read("rows", block)
    is_scored = placer.may_take(rows)
    samples, members = members_of(digests, own[is_scored], _MOST_MEMBERS)
    links.add(samples, rows[is_scored][members], members >= 0)
    return samples


def _link_near_copies(
    links: _Links, queries: np.ndarray, leaders: np.ndarray, placer: _Placer, block: int
) -> np.ndarray:
    """Link the samples whose leader has followers in the block to its set, and return them.

    The nearest members count most, as a set may hold several small, tight classes.
    """
    copies = placer.store.read("copies", block)
    followers, _, heads = copies[placer.may_take(copies[:, 0])].T
    if not np.isin(leaders, heads).any():
        return np.empty(0, int)
    firsts = np.unique(heads)
    rows, sets = np.concatenate([firsts, followers]), np.concatenate([firsts, heads])
    samples, members = members_of(leaders, sets, _MOST_MEMBERS)
    nodes = positions_in(placer.store.read("rows", block), rows)
    points = placer.store.read("features", block)[nodes, : queries.shape[1]]
    distances = squared_distances(queries[samples], np.ascontiguousarray(points), members)
    distances = np.maximum(distances, np.finfo(np.float32).tiny)
    links.add(samples, rows[members], (distances.min(axis=1)[:, None] / distances) ** _NEARNESS)
    return samples


def _link_neighbours(
    links: _Links, samples: np.ndarray, found: Neighbours, radius: np.ndarray, gap: float
) -> np.ndarray:
    """Link samples to their k nearest. Returns which nearly equal some, and take only those."""
    k = found.keys.shape[1] - 1
    distances, keys = found.distances[samples], found.keys[samples, :k]
    keys_after = found.keys[samples, 1:]
    node_radii = keys.astype(np.uint32).view(np.float32)
    weights = edge_weights(distances[:, :k], radius[samples, None], node_radii)
    is_gap = distances[:, :-1] < np.where(keys_after >= 0, distances[:, 1:], 0) / gap
    is_beyond = np.cumsum(is_gap, axis=1) > is_gap
    weights[(keys < 0) | is_beyond] = 0
    links.add(samples, keys >> 32, weights)
    return is_gap[:, 0]


def _views(
    placer: _Placer, features: np.ndarray, radius: np.ndarray, rows: np.ndarray, blocks: list[int]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    store, views = placer.store, {}
    for name, view in placer.views.items():
        own = view(features, radius)
        views[name] = own, np.zeros((len(rows), *own.shape[1:]), np.float32)
    for block in blocks if views else ():
        _, nodes, slots = np.intersect1d(store.read("rows", block), rows, True, True)
        if len(nodes):
            stored = store.read("features", block)[nodes], store.read("radii", block)[nodes]
            for name, view in placer.views.items():
                views[name][1][slots] = view(*stored)
    return views
