"""Drive the stages that store a graph of given edges. The driver holds ids, and never all edges."""

import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.assembly import ENTRY
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.edges import stages
from emsl_dist.graph.edges.blocks import choose_blocks
from emsl_dist.graph.edges.counts import EdgeCounts
from emsl_dist.graph.edges.numbering import Edges, Numbering
from emsl_dist.graph.edges.stages import Range
from emsl_dist.graph.matrices import matrix_entries
from emsl_dist.graph.partition import Capacity, choose_n_blocks
from emsl_dist.graph.source import Source
from emsl_dist.io.edges import open_edges, read_edges
from emsl_dist.io.features.arrays import open_sparse
from emsl_dist.io.files import file_name
from emsl_dist.io.ids import BATCH_IDS
from emsl_dist.io.tables import Table
from emsl_dist.limits import MAX_ROWS, check_blocks
from emsl_dist.progress import progress
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import Adjacency, GraphStore, check_target, remove_store
from emsl_dist.store.shuffle import inboxes
from emsl_dist.store.writer import StoreWriter

ENTRIES_PER_TASK = 2**21
Path = str | os.PathLike[str] | None
logger = logging.getLogger("emsl_dist")


def open_given(edges: Any) -> Table | sp.coo_array:
    """Return the edges in a table, a data frame, a matrix or a sparse `.npz` file."""
    if isinstance(edges, str | os.PathLike) and file_name(edges).endswith(".npz"):
        edges = open_sparse(edges)
    is_matrix = sp.issparse(edges) or isinstance(edges, np.ndarray)
    return matrix_entries(edges) if is_matrix else open_edges(edges)


def store_edges(
    edges: Table | sp.coo_array,
    source: Source | None,
    ids: np.ndarray | None,
    path: Path,
    settings: GraphSettings,
    client: Client | None,
    overwrite: bool = False,
    may_reuse: bool = False,
) -> GraphStore:
    """Store the graph of some edges, with the features in `source` if there are any.

    With `may_reuse`, a store that holds this very graph is returned as it is.
    """
    with edge_build(path, client, overwrite or may_reuse) as build:
        n_samples = source.n_rows if source else 0 if ids is None else len(ids)
        build.read(edges, ids, n_samples, may_add=not n_samples)
        if may_reuse and not overwrite and path is not None:
            if stored := build.reuse(source, settings):
                return stored
            check_target(path, overwrite)
        return build.finish(source, settings)


@contextmanager
def edge_build(path: Path, client: Client | None, overwrite: bool) -> Iterator["EdgeBuild"]:
    """Yield a build on the client's workers, or on threads. A failed one leaves nothing behind."""
    writer = StoreWriter(path, uuid.uuid4().hex, overwrite)
    with writer.attempt(), claim(client):
        if client:
            preflight(client, [writer.data / "zarr.json"])
        try:
            yield EdgeBuild(writer, client)
        finally:
            writer.abandon()  # which spares a committed version; no later attempt uses the rest


class EdgeBuild:
    """Call `read`, which settles `n_rows` and `ids`, and then `reuse` or `finish`."""

    n_rows: int
    ids: np.ndarray | None

    def __init__(self, writer: StoreWriter, client: Client | None) -> None:
        self.writer, self.client, self.scratch = writer, client, writer.scratch
        self._digest, self._n_chunks, self._n_listed = hashlib.sha256(), 0, 0

    def read(
        self, edges: Table | sp.coo_array, ids: np.ndarray | None, n_samples: int, may_add: bool
    ) -> None:
        """Copy the edges to scratch files, as numbers.

        There are `n_samples` samples so far, which go by `ids` or else by row number. If the edges
        `may_add` samples, an unknown id is a further one.
        """
        if isinstance(edges, Table):
            numbering = Numbering(ids)
            ends = self._spool(numbering.encode(read_edges(edges)))
            if not self._n_listed:
                raise InputError(f"{edges.path} holds no edge.")
            rows, self.ids = numbering.rows(n_samples, may_add, str(edges.path))
            self.n_rows = n_samples if self.ids is None else len(self.ids)
        else:
            if n_samples not in (0, edges.shape[0]):
                raise InputError(
                    f"The matrix has {edges.shape[0]:,} rows, and there are {n_samples:,} samples. "
                    "Give it a row and a column for each, in their order."
                )
            self.n_rows, self.ids = edges.shape[0], ids
            ends = self._spool([(edges.row, edges.col, edges.data)])
            rows = np.arange(self.n_rows, dtype=np.int32)
        if not 2 <= self.n_rows <= MAX_ROWS:
            raise InputError(f"A graph needs 2 to {MAX_ROWS:,} nodes; got {self.n_rows:,}.")
        (self.scratch / "rows.arrays").write_arrays({"rows": rows})
        self._ends_of_row = np.bincount(rows[: len(ends)], ends, self.n_rows)
        self._digest.update(rows.tobytes())
        if self.ids is None:
            return
        for start in range(0, self.n_rows, BATCH_IDS):
            self._digest.update(repr(self.ids[start : start + BATCH_IDS].tolist()).encode())

    def reuse(self, source: Source | None, settings: GraphSettings) -> GraphStore | None:
        """Return the store if it holds the graph of these edges, features and settings already."""
        with suppress(StoreError):
            store = GraphStore.open(self.writer.root.url)
            if store.manifest["fingerprint"] == self._fingerprint(source, settings):
                return store
        return None

    def finish(self, source: Source | None, settings: GraphSettings) -> GraphStore:
        """Write the blocks, and commit the store."""
        if settings.n_blocks is not None:
            check_blocks(settings.n_blocks, self.n_rows)
        self.writer.fingerprint = self._fingerprint(source, settings)
        ranges, degrees, counts = self._merge()
        logger.info("The graph has %s.", counts)
        if source is None:
            record = {"column_names": [], "reading": {}, "edges": counts._asdict()}
            return self.writer.commit(
                self._write(ranges, degrees, None, settings), record, {}, self.ids
            )

        # The usual build reduces the features, and prepares the search that places new samples.
        root = self.writer.root
        beside = None if root.in_memory else f"{root.url}.temporary-graph"
        searched = build_store(source, beside, settings, self.client, self.ids, overwrite=True)
        try:
            blocks = self._write(ranges, degrees, searched, settings)
            model = searched.read_model()
        finally:
            remove_store(searched.root)
        del model["block_of_cell"]
        record = searched.manifest["settings"] | {"recall": None, "edges": counts._asdict()}
        return self.writer.commit(blocks, record, model, self.ids)

    def _spool(self, batches: Iterable[Edges]) -> np.ndarray:
        """Write the chunks, and return how many ends of edges each number has."""
        ends, step = np.zeros(0, np.int64), ENTRIES_PER_TASK // 2
        with progress("Reading edges", None, "edge") as bar:
            for sources, targets, weights in batches:
                for start in range(0, len(weights), step):
                    chunk = {
                        "sources": sources[start : start + step].astype(np.int32),
                        "targets": targets[start : start + step].astype(np.int32),
                        "weights": weights[start : start + step].astype(np.float32),
                    }
                    (self.scratch / f"listed/{self._n_chunks}").write_arrays(chunk)
                    self._n_chunks += 1
                    for column in chunk.values():
                        self._digest.update(column.data)
                for numbers in (sources, targets):
                    more = np.bincount(numbers, minlength=len(ends))
                    more[: len(ends)] += ends
                    ends = more
                self._n_listed += len(weights)
                bar.update(len(weights))
        return ends

    def _merge(self) -> tuple[list[Range], np.ndarray, EdgeCounts]:
        """Return the ranges of W's rows, each row's number of neighbours, and the counts."""
        tasks_before = np.cumsum(self._ends_of_row + 1) // ENTRIES_PER_TASK
        bounds = np.array([0, *np.flatnonzero(np.diff(tasks_before)) + 1, self.n_rows])
        ranges = [
            Range(self.scratch, at, *span) for at, span in enumerate(pairwise(bounds.tolist()))
        ]

        sent, dropped = np.zeros((self._n_chunks, len(ranges), 4), np.int64), np.zeros(2, int)
        chunks = [(index, bounds, self.scratch) for index in range(self._n_chunks)]
        for index, (pieces, *found) in enumerate(
            self._map("Sorting edges", stages.send_ends, chunks)
        ):
            sent[index] = pieces
            dropped += found
        boxes = inboxes(self.scratch / "ends", sent)
        tasks = [(own, box, self.n_rows) for own, box in zip(ranges, boxes, strict=True)]
        lengths, repeated, one_way = zip(
            *self._map("Merging edges", stages.merge_range, tasks), strict=True
        )
        degrees = np.concatenate(lengths)
        counts = EdgeCounts(
            n_listed=self._n_listed,
            n_edges=int(degrees.sum()) // 2,
            n_one_way=sum(one_way),
            n_repeated=sum(repeated),
            n_self_loops=int(dropped[0]),
            n_zero_weights=int(dropped[1]),
            n_isolated=int(np.count_nonzero(degrees == 0)),
        )
        return ranges, degrees, counts

    def _write(
        self,
        ranges: list[Range],
        degrees: np.ndarray,
        searched: GraphStore | None,
        settings: GraphSettings,
    ) -> list[Any]:
        """Choose the blocks and write them, with what `searched` holds for their nodes."""
        node, n_blocks = _node_type(searched), settings.n_blocks
        if n_blocks is None:
            capacity = Capacity.of(self.client or resolve_client(None))
            k = int(degrees.mean()) // 2 + 1
            n_blocks = choose_n_blocks(self.n_rows, k, node.itemsize, capacity)
        block_of = choose_blocks(ranges, degrees, n_blocks, int(settings.random_state), self._map)
        (self.scratch / "blocks.arrays").write_arrays({"blocks": block_of})
        sizes = np.bincount(block_of)
        n_blocks = len(sizes)

        entries = self._shuffle("entries", stages.send_entries, [(own, n_blocks) for own in ranges])
        nodes: list[Any] = [None] * n_blocks
        per_row: np.dtype | None = None
        if searched:
            tasks = [
                (b, searched, node, n_blocks, self.scratch) for b in range(len(searched.blocks))
            ]
            nodes = self._shuffle("nodes", stages.send_nodes, tasks)
            per_row = np.dtype([(name, node[name]) for name in node.names or () if name != "rows"])
        most_entries = max(box.count(ENTRY) for box in entries)
        self.writer.create_blocks(n_blocks, int(sizes.max()), most_entries, per_row)
        blocks = [
            (b, entries[b], nodes[b], node, self.scratch, self.writer) for b in range(n_blocks)
        ]
        return list(self._map("Writing blocks", stages.write_block, blocks))

    def _shuffle(self, topic: str, task: Callable[..., Any], arguments: list[Any]) -> list[Any]:
        return inboxes(self.scratch / topic, np.stack(list(self._map("Routing", task, arguments))))

    def _map(self, name: str, task: Callable[..., Any], arguments: list[Any]) -> Iterator[Any]:
        return run_tasks(task, arguments, self.client, name, local=not self.client)

    def _fingerprint(self, source: Source | None, settings: GraphSettings) -> str:
        features = settings.fingerprint(source) if source else settings.as_json()
        identity = repr((self._digest.hexdigest(), self.n_rows, features))
        return hashlib.sha256(identity.encode()).hexdigest()


def _node_type(searched: GraphStore | None) -> np.dtype:
    """A record of the row and of all else that a store holds for a node, but for its neighbours."""
    fields: list[Any] = [("rows", np.int32)]
    for name in searched.blocks[0].receipts if searched else ():
        if searched and name not in (*Adjacency._fields, "copies") and "candidate" not in name:
            values = searched.read(name, 0)
            fields.append((name, values.dtype, values.shape[1:]))
    return np.dtype(fields, align=True)
