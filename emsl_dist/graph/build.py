"""Drive the stages of a build. The driver holds only samples, centres and counts."""

import hashlib
import logging
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.graph import partition, stages
from emsl_dist.graph.assembly import ENTRY
from emsl_dist.graph.reduction import KEPT_COMPONENTS, METRICS, Reduction, fit_reduction
from emsl_dist.graph.source import Source
from emsl_dist.limits import MAX_NEIGHBORS, check_choice, check_count
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.graph_store import GraphStore, StoreWriter
from emsl_dist.store.shuffle import Inbox, inboxes
from emsl_dist.version import __version__

SEARCHES = ("auto", "nndescent", "exact")
# Each row's stored list is this long, or n_neighbors if that is more.
LEAST_CANDIDATES = 30
_ALWAYS_EXACT_ROWS = 20_000
_SAMPLE_VALUES = 2**24
_SAMPLES_PER_CELL = 24
logger = logging.getLogger("emsl_dist")

Arrays = dict[str, np.ndarray]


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
            check_count("n_components, if not 'auto' or None,", self.n_components)
        if self.n_blocks is not None:
            check_count("n_blocks", self.n_blocks)

    def as_json(self) -> dict[str, Any]:
        return {k: int(v) if isinstance(v, np.integer) else v for k, v in asdict(self).items()}

    def fingerprint(self, source: Source) -> str:
        identity = repr((__version__, self.as_json(), source.fingerprint(), source.bounds))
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
    writer = StoreWriter(path, settings.fingerprint(source), overwrite)
    with writer.attempt():
        if client:
            preflight(client, [writer.data / "zarr.json"])
        return _Build(source, writer, settings, client).run(ids)


class _Build:
    def __init__(
        self, source: Source, writer: StoreWriter, settings: GraphSettings, client: Client | None
    ) -> None:
        self.source = source
        self.writer = writer
        self.settings = settings
        self.client = client
        self.seconds: dict[str, float] = {}
        self.k = min(int(settings.n_neighbors), source.n_rows - 1)
        if self.k < settings.n_neighbors:
            warnings.warn(
                f"There are only {source.n_rows} samples, so n_neighbors is lowered from "
                f"{settings.n_neighbors} to {self.k}.",
                stacklevel=4,
            )

    def run(self, ids: np.ndarray | None) -> GraphStore:
        settings, scratch = self.settings, self.writer.scratch
        model = self._once("reduce", self._reduce)
        n_blocks = int(model.pop("n_blocks"))
        reduction = Reduction.from_arrays(model)
        block_of_cell = self._once("partition", self._partition, model["centres"], n_blocks)[
            "blocks"
        ]
        is_small = settings.knn == "auto" and self.source.n_rows <= _ALWAYS_EXACT_ROWS
        plan = stages.Plan(
            scratch,
            self.k,
            max(self.k, LEAST_CANDIDATES),
            "exact" if is_small else settings.knn,
            reduction.n_searched,
            reduction.n_kept,
            int(block_of_cell.max()) + 1,
            int(settings.random_state),
        )

        routed = self._once("route", self._route, block_of_cell, plan)
        nodes, members = (inboxes(scratch / name, routed[name]) for name in ("nodes", "members"))
        searched = [
            [own, *(other for other in members if plan.knn == "exact" and other is not own)]
            for own in members
        ]
        shortlists = self._shuffle("search", "shortlists", stages.search_block, searched, plan)
        choices = self._shuffle("merge", "choices", stages.merge_block, shortlists, plan)
        entries = self._shuffle("weigh", "entries", stages.weigh_block, choices, plan)

        start = time.perf_counter()
        self.writer.create_blocks(
            plan.n_blocks,
            max(inbox.count(plan.node) for inbox in nodes),
            max(inbox.count(ENTRY) for inbox in entries),
            plan.stored,
        )
        tasks = [(b, nodes[b], entries[b], plan, self.writer) for b in range(plan.n_blocks)]
        blocks = list(self._map("Writing blocks", stages.write_block, tasks))
        self.seconds["write"] = time.perf_counter() - start
        record = settings.as_json() | {
            "n_neighbors": self.k,
            "search": plan.knn,
            "column_names": self.source.column_names,
            "reading": self.source.reading,
            "seconds": self.seconds,
        }
        return self.writer.commit(blocks, record, model | {"block_of_cell": block_of_cell}, ids)

    def _once(self, name: str, stage: Callable[..., Arrays], *args: Any) -> Arrays:
        """Run a stage, unless an interrupted build has left its result."""
        marker = self.writer.scratch / f"{name}.npz"
        if marker.exists():
            logger.info("Resuming after the stage %r", name)
            return marker.read_arrays()
        start = time.perf_counter()
        result = stage(*args)
        marker.write_arrays(result)
        self.seconds[name] = time.perf_counter() - start
        return result

    def _map(
        self,
        description: str,
        task: Callable[..., Any],
        arguments: Iterable[Sequence[Any]],
        local: bool = False,
    ) -> Iterator[Any]:
        return run_tasks(task, arguments, self.client, description, local=local or not self.client)

    def _picks(self, n_picks: int) -> list[np.ndarray]:
        """A seeded sample of rows, by chunk. It does not depend on the chunking."""
        rng = np.random.default_rng(self.settings.random_state)
        n_rows, bounds = self.source.n_rows, self.source.bounds
        rows = np.sort(rng.choice(n_rows, min(n_picks, n_rows), replace=False))
        pieces = np.split(rows, np.searchsorted(rows, bounds[1:-1]))
        return [piece - start for piece, start in zip(pieces, bounds, strict=False)]

    def _reduce(self) -> Arrays:
        source, settings = self.source, self.settings
        n_kept = source.n_columns if settings.n_components is None else KEPT_COMPONENTS
        n_blocks = settings.n_blocks or partition.choose_n_blocks(
            source.n_rows,
            max(self.k, LEAST_CANDIDATES // 2),
            4 * min(n_kept, source.n_columns),
            partition.Capacity.of(self.client),
        )
        chunks = list(source.chunks())
        # Features that the driver holds anyway are cheaper to reduce than to send.
        local = not source.is_lazy
        picks = self._picks(int(np.clip(_SAMPLE_VALUES // source.n_columns, 1000, 10_000)))
        tasks: list[tuple[Any, ...]] = [
            (*chunk, rows, source.name) for chunk, rows in zip(chunks, picks, strict=True)
        ]
        sample = np.concatenate(list(self._map("Reading", stages.sample_chunk, tasks, local)))
        reduction = fit_reduction(
            sample, settings.metric, settings.n_components, settings.random_state
        )

        n_cells = partition.choose_n_cells(source.n_rows, n_blocks)
        n_picks = min(_SAMPLES_PER_CELL * n_cells, _SAMPLE_VALUES // reduction.n_searched)
        picks = self._picks(max(n_picks, n_cells))
        tasks = [
            (chunk, index, picks[index], reduction, self.writer.scratch)
            for index, (chunk, _) in enumerate(chunks)
        ]
        sample = np.concatenate(list(self._map("Reducing", stages.reduce_chunk, tasks, local)))
        centres = partition.fit_centres(sample, n_cells, settings.random_state)
        return reduction.to_arrays() | {"centres": centres, "n_blocks": np.array(n_blocks)}

    def _partition(self, centres: np.ndarray, n_blocks: int) -> Arrays:
        tasks = [(i, centres, self.writer.scratch) for i in range(len(self.source.bounds) - 1)]
        results = self._map("Partitioning", stages.assign_chunk, tasks)
        links, sizes = next(results)
        for more_links, more_sizes in results:
            links, sizes = links + more_links, sizes + more_sizes
        return {"blocks": partition.cut(links, sizes, n_blocks, self.settings.random_state)}

    def _route(self, block_of_cell: np.ndarray, plan: stages.Plan) -> Arrays:
        tasks = [(*chunk, block_of_cell, plan) for chunk in enumerate(self.source.bounds[:-1])]
        nodes, members = zip(*self._map("Routing", stages.route_chunk, tasks), strict=True)
        return {"nodes": np.stack(nodes), "members": np.stack(members)}

    def _shuffle(
        self, name: str, topic: str, task: Callable[..., Any], inputs: list[Any], plan: stages.Plan
    ) -> list[Inbox]:
        def stage() -> Arrays:
            tasks = [(block, inbox, plan) for block, inbox in enumerate(inputs)]
            return {"sent": np.stack(list(self._map(f"Neighbours: {name}", task, tasks)))}

        return inboxes(plan.scratch / topic, self._once(name, stage)["sent"])
