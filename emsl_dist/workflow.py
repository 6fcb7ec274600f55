"""From a graph and labels to files, a range of rows at a time."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.fitting import Fit
from emsl_dist.graph.induction import induce
from emsl_dist.graph.source import Source
from emsl_dist.io.labels import Labels
from emsl_dist.io.predictions import Layout, write_predictions
from emsl_dist.io.records import write_record
from emsl_dist.progress import progress
from emsl_dist.solvers.methods import Settings
from emsl_dist.solvers.outcome import confidence, decide
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

_LIBRARIES = ("numpy", "scipy", "numba", "dask", "distributed", "dask-ml", "zarr", "pynndescent")
logger = logging.getLogger("emsl_dist")


def write_fit(
    fit: Fit, labels: Labels, output: str, solution_name: str | None, layout: Layout | None = None
) -> None:
    """Write the predictions and, under `solution_name`, keep the scores in the store."""
    store, classes = fit.session.store, [str(name) for name in labels.classes]
    solution = None
    if solution_name is not None:
        try:
            solution = Solution.create(
                store, solution_name, classes, labels.multilabel, fit.session.rows_per_chunk
            )
        except OSError as error:
            logger.warning(
                "The store is not writable, so `emsl predict` will lack this fit: %s", error
            )

    def chunks() -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
        with progress("Writing predictions", store.n_rows, "row") as bar:
            for start, (codes, scores) in fit.session.chunks(("label", "scores")):
                if solution:
                    solution.append(scores)
                ids = store.read_ids(start, start + len(scores))
                yield ids, codes, confidence(scores, labels.multilabel), scores
                bar.update(len(scores))

    try:
        write_predictions(output, classes, chunks(), layout)
    except BaseException:
        if solution:
            solution.scores.remove()
        raise
    if solution:
        solution.commit()


def write_fit_record(
    output: str,
    fit: Fit,
    labels: Labels,
    settings: Settings,
    given_ids: np.ndarray,
    inputs: dict[str, Any],
    seconds: dict[str, float],
) -> None:
    graph = dict(fit.session.store.manifest["settings"])
    graph.pop("column_names", None)
    report = asdict(fit.report)
    record = {
        **inputs,
        "classes": [str(name) for name in labels.classes],
        "multilabel": labels.multilabel,
        "settings": asdict(settings),
        "seconds": graph.pop("seconds", {}) | report.pop("seconds") | seconds,
        "graph": graph | {"n_blocks": len(fit.session.store.blocks)},
        "recoveries": fit.session.recoveries,
        **report,
    }
    write_record(output, record, given_ids, _LIBRARIES)


def write_induction(
    store: GraphStore,
    solution: Solution,
    source: Source,
    ids: np.ndarray | None,
    output: str,
    client: Client | None,
    layout: Layout | None = None,
) -> None:
    """Label samples from outside the graph."""

    def chunks() -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
        for scores, start in zip(
            induce(store, solution, source, client), source.bounds, strict=False
        ):
            stop, multilabel = start + len(scores), solution.multilabel
            names = np.arange(start, stop) if ids is None else ids[start:stop]
            yield names, decide(scores, multilabel), confidence(scores, multilabel), scores

    write_predictions(output, solution.classes, chunks(), layout)
