"""From a graph and labels to files, a range of rows at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.graph.induction import induce
from emsl_dist.graph.source import Source
from emsl_dist.io.labels import Labels
from emsl_dist.io.predictions import Layout, write_predictions
from emsl_dist.io.records import write_record
from emsl_dist.progress import progress
from emsl_dist.runtime.recoveries import recoveries
from emsl_dist.solvers.auto.carry import carrier_for
from emsl_dist.solvers.methods import Settings
from emsl_dist.solvers.outcome import confidence, decide
from emsl_dist.steps.solve import Fit
from emsl_dist.store.commit import ConflictError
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

    @contextmanager
    def keeping() -> Iterator[None]:
        """The predictions are worth writing even if the store cannot take the scores."""
        nonlocal solution
        try:
            yield
        except (ConflictError, OSError) as error:
            if solution and not isinstance(error, ConflictError):
                raise  # a full disk or an outage, which the same command resumes from
            solution = None
            logger.warning(
                "The store did not take this fit, so `emsl predict` will lack it: %s", error
            )

    def chunks() -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
        with progress("Writing predictions", store.n_rows, "row") as bar:
            for start, (codes, scores) in fit.session.chunks(("label", "scores")):
                if solution:
                    with keeping():
                        solution.append(scores)
                ids = store.read_ids(start, start + len(scores))
                yield ids, codes, confidence(scores, labels.multilabel, codes), scores
                bar.update(len(scores))

    if solution_name is not None:
        with keeping():
            solution = Solution.create(
                store, solution_name, classes, labels.multilabel, fit.session.rows_per_chunk
            )
    try:
        write_predictions(output, classes, chunks(), layout)
        if solution:
            solution.model = dict(fit.report.model)
            if fit.report.thresholds:
                solution.model["thresholds"] = np.array(fit.report.thresholds)
            with keeping():
                solution.commit()
    except BaseException:
        if solution:
            solution.abandon()
        raise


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
    for by_column in ("column_names", "reading"):
        graph.pop(by_column, None)
    report = fit.report.as_json()
    record = {
        **inputs,
        "classes": [str(name) for name in labels.classes],
        "multilabel": labels.multilabel,
        "settings": asdict(settings),
        "seconds": graph.pop("seconds", {}) | report.pop("seconds") | seconds,
        "graph": graph | {"n_blocks": len(fit.session.store.blocks)},
        "recoveries": len(recoveries()),
        "recovered_from": recoveries(),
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
    multilabel = solution.multilabel
    carrier = carrier_for(solution.model, multilabel)

    def chunks() -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
        for scores, start in zip(
            induce(store, solution, source, client, carrier), source.bounds, strict=False
        ):
            stop = start + len(scores)
            names = np.arange(start, stop) if ids is None else ids[start:stop]
            codes = decide(scores, multilabel, solution.model.get("thresholds"))
            yield names, codes, confidence(scores, multilabel, codes), scores

    write_predictions(output, solution.classes, chunks(), layout)
