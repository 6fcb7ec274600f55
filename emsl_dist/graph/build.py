"""Drive the stages of a build. The driver holds only samples, centres and counts."""

import hashlib
import logging
import os
import time
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph import block_search, chunk_stages, partition, recall, stages
from emsl_dist.graph.assembly import ENTRY
from emsl_dist.graph.cells import (
    CELLS_PER_GROUP,
    MOST_UNGROUPED_CELLS,
    SAMPLES_PER_CELL,
    Cells,
    fit_centres,
)
from emsl_dist.graph.copies import Scales, lots
from emsl_dist.graph.pipeline import Arrays, Pipeline
from emsl_dist.graph.plan import Arrivals, Plan, row_and_block
from emsl_dist.graph.reduction import KEPT_COMPONENTS, METRICS, Reduction, fit_reduction
from emsl_dist.graph.search import Neighbours
from emsl_dist.graph.source import Source
from emsl_dist.io.features.frames import NAME
from emsl_dist.limits import (
    MAX_BLOCKS,
    MAX_COLUMNS,
    MAX_NEIGHBORS,
    check_blocks,
    check_choice,
    check_count,
)
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.preflight import preflight
from emsl_dist.store.graph_store import FORMAT_VERSION, GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.shuffle import Inbox, inboxes
from emsl_dist.store.writer import StoreWriter
from emsl_dist.version import __version__

SEARCHES = ("auto", "nndescent", "exact")
# Each row's stored list is this long, or n_neighbors if that is more.
LEAST_CANDIDATES = 30
MAX_COMPONENTS = 2**12
# A store of the same features and settings is reused if this release, or a later one, built it.
_SERVES_SINCE = "0.2.0"
_ALWAYS_EXACT_ROWS = 20_000
_SAMPLE_VALUES = 2**24
_SAMPLES_PER_GROUP = 200
_SPARSE_SAMPLE_ROWS, _SPARSE_SAMPLE_VALUES = 50_000, 2**22
logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class GraphSettings:
    n_neighbors: int = 10
    metric: str = "auto"
    n_components: int | str | None = "auto"
    knn: str = "auto"
    n_blocks: int | None = None
    random_state: int = 0

    def __post_init__(self) -> None:
        check_count("n_neighbors", self.n_neighbors, most=MAX_NEIGHBORS)
        check_choice("metric", self.metric, METRICS)
        check_choice("knn", self.knn, SEARCHES)
        check_count("random_state", self.random_state, 0, 2**32 - 1)
        if self.n_components not in ("auto", None):
            check_count(
                "n_components, if not 'auto' or None,", self.n_components, most=MAX_COMPONENTS
            )
        if self.n_blocks is not None:
            check_count("n_blocks", self.n_blocks, most=MAX_BLOCKS)

    def as_json(self) -> dict[str, Any]:
        return {k: int(v) if isinstance(v, np.integer) else v for k, v in asdict(self).items()}

    def fingerprint(self, source: Source) -> str:
        identity = repr((_SERVES_SINCE, self.as_json(), source.fingerprint(), source.bounds))
        return hashlib.sha256(identity.encode()).hexdigest()


def build_store(
    source: Source,
    path: str | os.PathLike[str] | None,
    settings: GraphSettings,
    client: Client | None,
    ids: np.ndarray | None = None,
    overwrite: bool = False,
) -> GraphStore:
    """Build on the client's workers, or on threads if it is None."""
    if source.n_rows < 2:
        raise InputError(f"{source.name} has 1 sample, and a graph needs at least 2.")
    if settings.n_blocks is not None:
        check_blocks(settings.n_blocks, source.n_rows)
    if settings.n_components is None and source.n_columns > MAX_COLUMNS:
        raise InputError(
            f"{source.name} has {source.n_columns:,} columns, and at most {MAX_COLUMNS:,} can be "
            "searched unreduced. Leave n_components (--components) at 'auto'."
        )
    writer = StoreWriter(path, settings.fingerprint(source), overwrite)
    with writer.attempt(), claim(client):
        if client:
            preflight(client, [writer.data / "zarr.json"])
        return Build(source, writer, settings, client).run(ids)


def choose_search(knn: str, n_rows: int) -> str:
    return "exact" if knn == "auto" and n_rows <= _ALWAYS_EXACT_ROWS else knn


def _place_of(name: str) -> str | None:
    """Return the path or URL of features with this name, less any password or signed query."""
    place = Location.of(name)
    if place.is_local:
        return place.url if os.path.exists(place.url) and name != NAME else None
    return str(place).partition("?")[0]


class Build(Pipeline):
    """One attempt to build a graph, which `run` carries out."""

    def __init__(
        self, source: Source, writer: StoreWriter, settings: GraphSettings, client: Client | None
    ) -> None:
        super().__init__(source, client)
        self.writer = writer
        self.settings = settings
        self.k = min(int(settings.n_neighbors), source.n_rows - 1)
        if self.k < settings.n_neighbors:
            warnings.warn(
                f"There are only {source.n_rows} samples, so n_neighbors is lowered from "
                f"{settings.n_neighbors} to {self.k}.",
                stacklevel=4,
            )

    def run(self, ids: np.ndarray | None) -> GraphStore:
        settings, source, capacity = self.settings, self.source, self.capacity()
        self.share_out(source, capacity.threads)
        sample = self._read()
        # From here on the pieces follow the blocks, so that any workers can resume the build.
        n_blocks = int(self.once("blocks", self._count_blocks, capacity)["n_blocks"])
        self.seconds.pop("blocks", None)
        self.share_out(source, n_blocks)
        model = self.once("reduce", self._reduce, sample, n_blocks)
        del sample
        self.warn_of_wild_rows(model.pop("wild_rows"), ids)
        reduction = Reduction.from_arrays(model)
        rough, share = model.pop("rough_centres"), model.pop("sampled_share").item()
        model |= self.once("cells", self._fit_cells, rough, share, n_blocks)
        cells = Cells.of(model)
        model |= self.once("partition", self._partition, len(cells), n_blocks)
        plan = Plan(
            self.scratch,
            self.k,
            max(self.k, LEAST_CANDIDATES),
            reduction.n_searched,
            reduction.n_kept,
            int(model["block_of_cell"].max()) + 1,
            int(settings.random_state),
        )
        arrivals = self.route(model["block_of_cell"], plan)
        admitted = self.once("copies", self._admit, arrivals, cells, plan)
        plan, choices, searched = self._find_neighbours(admitted, cells, plan)
        entries = self.shuffle("weigh", "entries", stages.weigh_block, choices, plan)

        start = time.perf_counter()
        most_rows = max(arrived.nodes.count(plan.node) for arrived in arrivals)
        most_entries = max(inbox.count(ENTRY) for inbox in entries) + 2 * self.k * most_rows
        self.writer.create_blocks(plan.n_blocks, most_rows, most_entries, plan.stored)
        tasks = [(b, arrivals[b], entries[b], plan, self.writer) for b in range(plan.n_blocks)]
        blocks = list(self.map("Writing blocks", stages.write_block, tasks))
        self.seconds["write"] = time.perf_counter() - start
        record = settings.as_json() | {
            "n_neighbors": self.k,
            "n_candidates": plan.n_candidates,
            **searched,
            "source": _place_of(self.source.name),
            "column_names": self.source.column_names,
            "reading": self.source.reading,
            "seconds": self.seconds,
        }
        return self.writer.commit(blocks, record, model, ids)

    def _picks(self, n_picks: int) -> list[np.ndarray]:
        """A seeded sample of rows, by chunk. It does not depend on the chunking."""
        rng = np.random.default_rng(self.settings.random_state)
        n_rows, bounds = self.source.n_rows, self.source.bounds
        rows = np.sort(rng.choice(n_rows, min(n_picks, n_rows), replace=False))
        pieces = np.split(rows, np.searchsorted(rows, bounds[1:-1]))
        return [piece - start for piece, start in zip(pieces, bounds, strict=False)]

    def _read(self) -> Any:
        """Check every value, and return a sample. Only a build of the same values is resumed."""
        source, start = self.source, time.perf_counter()
        if source.is_sparse:
            n_picks = min(_SPARSE_SAMPLE_ROWS, int(_SPARSE_SAMPLE_VALUES / source.row_values))
        else:
            n_picks = min(_SAMPLE_VALUES // source.n_columns, 10_000)
        # Features in memory are known by their values already; a file only by its name and date.
        tasks = [(rows, source.name, source.is_lazy) for rows in self._picks(max(n_picks, 1000))]
        samples, checksums = zip(
            *self.map_source("Reading", chunk_stages.sample_chunk, tasks), strict=True
        )
        key = hashlib.sha256(
            repr(
                (__version__, FORMAT_VERSION, self.writer.fingerprint, sum(checksums) % 2**64)
            ).encode()
        ).hexdigest()
        self.scratch = self.writer.use_scratch(key)
        self.seconds["reduce"] = time.perf_counter() - start
        return sp.vstack(samples, "csr") if source.is_sparse else np.concatenate(samples)

    def _count_blocks(self, capacity: partition.Capacity) -> Arrays:
        source, settings = self.source, self.settings
        n_kept = source.n_columns if settings.n_components is None else KEPT_COMPONENTS
        n_blocks = settings.n_blocks or partition.choose_n_blocks(
            source.n_rows,
            max(self.k, LEAST_CANDIDATES // 2),
            4 * min(n_kept, source.n_columns),
            capacity,
        )
        return {"n_blocks": np.array(n_blocks)}

    def _reduce(self, sample: Any, n_blocks: int) -> Arrays:
        source, settings = self.source, self.settings
        reduction = fit_reduction(
            sample,
            settings.metric,
            settings.n_components,
            settings.random_state,
            source.n_encoded,
            source.n_rows,
        )

        n_cells = partition.choose_n_cells(source.n_rows, n_blocks)
        n_picks = SAMPLES_PER_CELL * min(n_cells, MOST_UNGROUPED_CELLS)
        n_picks = max(n_picks, _SAMPLES_PER_GROUP * n_cells // CELLS_PER_GROUP)
        n_picks = min(n_picks, _SAMPLE_VALUES // reduction.n_searched)
        n_picks = max(n_picks, min(n_cells, MOST_UNGROUPED_CELLS), n_cells // CELLS_PER_GROUP)
        sample, noticed = self.reduce(reduction, self._picks(n_picks))
        # Cells are sized by the rows that are searched. The count is an estimate.
        if (n_distinct := int(noticed["n_distinct"])) < 0.8 * source.n_rows:
            n_cells = partition.choose_n_cells(n_distinct, n_blocks)
        else:
            n_distinct = source.n_rows
        is_grouped = n_cells > MOST_UNGROUPED_CELLS
        n_rough = n_cells // CELLS_PER_GROUP if is_grouped else n_cells
        return reduction.to_arrays() | {
            "rough_centres": fit_centres(sample, n_rough, settings.random_state),
            "sampled_share": np.array(is_grouped * SAMPLES_PER_CELL * n_cells / n_distinct),
            "wild_rows": noticed["wild_rows"],
        }

    def _fit_cells(self, rough: np.ndarray, share: float, n_blocks: int) -> Arrays:
        """Fit each rough cell's own cells, to a share of its rows. With no share, keep them."""
        groups, seed = [rough], int(self.settings.random_state)
        if share:
            pieces = range(len(self.pieces) - 1)
            n_tasks = min(len(rough), n_blocks)
            tasks = [(index, share, rough, n_tasks, seed, self.scratch) for index in pieces]
            sent = np.stack(list(self.map("Sampling", chunk_stages.send_samples, tasks)))
            fits = [(box, rough.shape[1], seed) for box in inboxes(self.scratch / "samples", sent)]
            groups = [g for some in self.map("Cells", chunk_stages.fit_groups, fits) for g in some]
        return {"centres": np.concatenate(groups), "group_sizes": np.array(list(map(len, groups)))}

    def _partition(self, n_cells: int, n_blocks: int) -> Arrays:
        pieces, sizes, reach = [], np.zeros(n_cells, int), 0.0
        for chunk in self.assign(partition.linking_share(self.source.n_rows, n_cells), np.inf):
            pieces.append(chunk.links)
            sizes += chunk.sizes
            reach += chunk.reach * chunk.sizes.sum() / self.source.n_rows
        homes, others, counts = np.hstack(pieces)
        links = sp.csr_array((counts, (homes, others)), (n_cells, n_cells), dtype=int)
        # A centre lies nearer to the m rows that it is the mean of than to new ones.
        m = max(self.source.n_rows / n_cells, 1.01)
        reach *= ((m + 1) / (m - 1)) ** 2
        return {
            "block_of_cell": partition.cut(links, sizes, n_blocks, self.settings.random_state),
            "cell_reach": np.array([reach]),
        }

    def _admit(self, arrivals: list[Arrivals], cells: Cells, plan: Plan) -> Arrays:
        """Where each cell's leaders lie, and a sample of them."""
        n_drawn = min(recall.SAMPLE_ROWS, _SAMPLE_VALUES // plan.n_searched)
        # Twice its share from each block, so that the blocks hardly show in the sample.
        share, scales = 2 * n_drawn / self.source.n_rows, Scales.of(cells)
        n_pieces = len(self.pieces) - 1
        tasks = [
            (
                block,
                arrived,
                16 + int(share * arrived.nodes.count(plan.node)),
                n_pieces,
                scales,
                plan,
            )
            for block, arrived in enumerate(arrivals)
        ]
        reports = self.map("Neighbours: copies", stages.admit_block, tasks)
        numbers, pieces, nodes = map(np.concatenate, zip(*reports, strict=True))
        drawn = nodes[np.argsort(lots(nodes["digest"], plan.seed + 1))[:n_drawn]]
        sample = {"rows": drawn["row"], "homes": drawn["cell"], "features": drawn["features"]}
        return {"cells": numbers, "pieces": pieces} | sample

    def _find_neighbours(
        self, admitted: Arrays, cells: Cells, plan: Plan
    ) -> tuple[Plan, list[Inbox], dict[str, Any]]:
        """Returns the plan that was followed, each block's choices, and a record of the search."""
        knn = choose_search(self.settings.knn, self.source.n_rows)
        if knn == "exact":
            choices = self._search(np.empty(0, int), plan)[0]
            return plan, choices, {"search": knn, "n_probes": None, "recall": 1.0}

        truth = self.once("sample", self._search_sample, admitted, plan)
        sample = recall.Sample(admitted["features"], **truth)
        plan = replace(plan, n_probes=sample.choose_probes(cells), descends=knn == "nndescent")
        choices, distances = self._search(admitted["rows"], plan)
        if plan.descends and (share := sample.recall(distances)) < recall.TARGET:
            logger.info("NN-descent found %.3f of the neighbours. Searching by cells.", share)
            plan, knn = replace(plan, descends=False), "auto"
            choices, distances = self._search(admitted["rows"], plan)
        if (share := sample.recall(distances)) < recall.TARGET:
            warnings.warn(
                f"The search found {share:.1%} of a sample's true neighbours, short of "
                f"{recall.TARGET:.0%}: these features spread over too many dimensions. Use fewer "
                "n_components (--components), or knn='exact' (--knn exact), which is quadratic.",
                stacklevel=5,
            )
        is_exact = plan.n_probes == recall.EVERY_CELL and not plan.descends
        record = {"search": "exact" if is_exact else knn, "n_probes": plan.n_probes}
        return plan, choices, record | {"recall": round(share, 4)}

    def _search_sample(self, admitted: Arrays, plan: Plan) -> Arrays:
        cells, pieces = admitted["cells"], admitted["pieces"]
        owned = (pieces[:, 0] == block for block in range(plan.n_blocks))
        tasks = [(cells[is_own], pieces[is_own], plan) for is_own in owned]
        true = Neighbours.none(len(admitted["rows"]), plan.k)
        for found in self.map("Neighbours: sample", block_search.search_sample, tasks):
            true.merge(np.arange(len(true.keys)), *found)
        return {"distances": true.distances, "cells": row_and_block(true.keys)[1]}

    def _search(self, sampled: np.ndarray, plan: Plan) -> tuple[list[Inbox], np.ndarray]:
        """Each block's choices, and the distances on the lists of the `sampled` rows."""

        def stage() -> Arrays:
            tasks = [(block, sampled, plan) for block in range(plan.n_blocks)]
            sent, distances = [], np.full((len(sampled), plan.k), np.inf, np.float32)
            for pieces, own in self.map("Neighbours: search", stages.search_block, tasks):
                sent.append(pieces)
                distances = np.minimum(distances, own)
            return {"sent": np.stack(sent), "distances": distances}

        result = self.once(plan.attempt, stage)
        return inboxes(plan.settled / "choices", result["sent"]), result["distances"]
