"""From a graph and labels to files, a range of rows at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.graph.induction import induce
from emsl_dist.graph.source import Source
from emsl_dist.io.labels import Labels
from emsl_dist.io.output import Part, write_parts
from emsl_dist.io.predictions import Layout, Scores, write_predictions
from emsl_dist.io.records import write_record
from emsl_dist.progress import progress
from emsl_dist.runtime.recoveries import recoveries
from emsl_dist.solvers.auto.carry import carrier_for
from emsl_dist.solvers.methods import Settings
from emsl_dist.solvers.outcome import confidence, decide
from emsl_dist.steps.encoding import Order, make_parts, shortlist_length
from emsl_dist.steps.solve import Fit
from emsl_dist.store.commit import ConflictError
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

_SCORES_PER_PART = 2**21
_USUAL_TOP = 5  # classes written of a row that has only a shortlist
_LIBRARIES = ("numpy", "scipy", "numba", "dask", "distributed", "dask-ml", "zarr", "pynndescent")
logger = logging.getLogger("emsl_dist")


def write_fit(
    fit: Fit, labels: Labels, output: str, solution_name: str | None, layout: Layout | None = None
) -> None:
    """Write the predictions and, under `solution_name`, keep the scores in the store."""
    session, classes = fit.session, [str(name) for name in labels.classes]
    store, top = session.store, session.run(shortlist_length)
    part_rows = _SCORES_PER_PART // max(top or len(classes), 8)
    order = Order(output, classes, labels.multilabel, _layout_for(layout, top), part_rows)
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
            if solution:
                solution.abandon()
            solution = None
            logger.warning(
                "The store did not take this fit, so `emsl predict` will lack it: %s", error
            )

    def parts() -> Iterator[Part]:
        n_parts, n_made = -(-store.n_rows // part_rows), 0
        with progress("Writing predictions", store.n_rows, "row") as bar:
            while n_made < n_parts:
                for made in filter(None, session.run_on_all(make_parts, n_made, order, solution)):
                    if solution:
                        with keeping():
                            if isinstance(made.kept, Exception):
                                raise made.kept
                            solution.accept(made.kept)
                    yield made.part
                    bar.update(min(part_rows, store.n_rows - n_made * part_rows))
                    n_made += 1

    if solution_name is not None:
        with keeping():
            solution = Solution.create(
                store, solution_name, classes, labels.multilabel, part_rows, top
            )
    try:
        write_parts(output, parts())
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


def _layout_for(layout: Layout | None, top: int | None) -> Layout:
    layout = layout or Layout()
    if top and layout.top and layout.top > top:
        logger.warning("With this many classes, a sample keeps only its best %d.", top)
    return replace(layout, top=layout.top or _USUAL_TOP) if top else layout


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

    def chunks() -> Iterator[tuple[Any, np.ndarray, np.ndarray, Scores]]:
        results = induce(store, solution, source, client, carrier)
        for result, (start, stop) in zip(results, pairwise(source.bounds), strict=True):
            names = np.arange(start, stop) if ids is None else ids[start:stop]
            if isinstance(result, tuple):
                codes, scores = result[0][:, 0], result[1]
            else:
                codes, scores = decide(result, multilabel, solution.model.get("thresholds")), result
            yield names, codes, confidence(scores, multilabel, codes), result

    write_predictions(output, solution.classes, chunks(), _layout_for(layout, solution.top))
