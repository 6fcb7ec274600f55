"""The job that is timed, on real workers and on simulated ones alike: build, fit and query."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client

from emsl_dist.estimators.learner import ActiveLearner
from emsl_dist.graph.cells import fit_centres
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.search import nearest
from emsl_dist.progress import hushed
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.methods import settings_for
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit
from emsl_dist.store.graph_store import remove_store
from emsl_dist.store.location import Location

STEPS = ("build", "fit", "query")
_LABELLED_SHARE, _LEAST_LABELS_PER_CLASS = 0.001, 10
_COLUMNS, _LATENT, _CHUNK_ROWS = 128, 10, 2**11


@dataclass
class Cost:
    """What a step took."""

    seconds: float = 0.0


class Workers(ABC):
    """Where a job runs, and how it is timed."""

    n_workers: int
    client: Client | None

    @abstractmethod
    def build(self, features: da.Array, scratch: Location) -> Graph:
        """Return the default graph of the features, stored in `scratch`."""

    @abstractmethod
    def timed(self) -> AbstractContextManager[Cost]:
        """Return a context whose cost is known once it ends."""


def generated_features(n_rows: int) -> da.Array:
    """Return overlapping clusters on a 10-dimensional subspace, which are made on the workers."""
    starts = range(0, n_rows, _CHUNK_ROWS)
    chunks = tuple(min(_CHUNK_ROWS, n_rows - start) for start in starts), (_COLUMNS,)
    return da.map_blocks(_generate, chunks=chunks, meta=np.empty((0, 0), np.float32))


def _generate(block_info: Any = None) -> np.ndarray:
    shared = np.random.default_rng(0)
    centres, axes = shared.normal(size=(30, _LATENT)), shared.normal(size=(_LATENT, _COLUMNS))
    n_rows = block_info[None]["chunk-shape"][0]
    rng = np.random.default_rng(1 + block_info[None]["chunk-location"][0])
    latent = 1.5 * rng.choice(centres, n_rows) + rng.normal(size=(n_rows, _LATENT))
    return (latent @ axes + 0.3 * rng.normal(size=(n_rows, _COLUMNS))).astype(np.float32)


def made_up_labels(graph: Graph, n_classes: int) -> Seeds:
    """Return labels for one row in a thousand, which name its k-means cluster among those rows."""
    wanted = max(round(_LABELLED_SHARE * len(graph)), _LEAST_LABELS_PER_CLASS * n_classes)
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(len(graph), min(wanted, len(graph) // 2), replace=False))
    points = graph.store.read_rows("features", rows)
    clusters = nearest(points, fit_centres(points, n_classes, 0), 1).keys[:, 0]
    classes, codes = np.unique(clusters, return_inverse=True)
    return Seeds(rows, codes.astype(np.int32), len(classes))


def run_job(
    workers: Workers, features: da.Array, n_classes: int, scratch: Location, asks: bool = True
) -> dict[str, Any]:
    """Return the sizes of the job and the seconds of each of its `STEPS`. The graph is deleted.

    The fit includes loading the blocks. The query is MEGU's for one row, once it is loaded.
    """
    try:
        with hushed():
            with workers.timed() as building:
                graph = workers.build(features, scratch)
            seeds = made_up_labels(graph, n_classes)
            with (
                workers.timed() as fitting,
                fit(graph.store, seeds, settings_for("auto", None), workers.client) as done,
            ):
                messages, sent = np.sum(done.session.run_on_all(_traffic), axis=0).tolist()
            query_seconds = _time_query(workers, graph, seeds) if asks else None
    finally:
        remove_store(scratch)
    return {
        "workers": workers.n_workers,
        "rows": len(graph),
        "blocks": graph.n_blocks,
        "build_seconds": building.seconds,
        "fit_seconds": fitting.seconds,
        "query_seconds": query_seconds,
        "fit_messages": messages,
        "fit_bytes": sent,
    }


def _traffic(team: Team) -> tuple[int, int]:
    return team.post.messages_sent, team.post.bytes_sent


def _time_query(workers: Workers, graph: Graph, seeds: Seeds) -> float:
    y = np.full(len(graph), -1)
    y[seeds.rows] = seeds.values
    with workers.timed():
        learner = ActiveLearner(graph, y, strategy="megu", client=workers.client)
    with learner:
        with workers.timed():
            learner.query(1)  # which loads the blocks and fits the learner
        with workers.timed() as asking:
            learner.query(1)
    return asking.seconds
