"""From a graph and labels to files, a range of rows at a time."""

import hashlib
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.labels import Labels
from emsl_dist.io.output import Part, write_parts
from emsl_dist.io.predictions import Layout
from emsl_dist.io.records import write_record
from emsl_dist.progress import progress
from emsl_dist.runtime.recoveries import recoveries
from emsl_dist.solvers.methods import Settings
from emsl_dist.steps.encoding import Order, make_parts, per_row_results, shortlist_length
from emsl_dist.steps.solve import Fit
from emsl_dist.store.commit import ConflictError
from emsl_dist.store.solution import Solution

_SCORES_PER_PART = 2**21
USUAL_TOP = 5  # classes written of a row that has only a shortlist
_LIBRARIES = ("numpy", "scipy", "numba", "dask", "distributed", "dask-ml", "zarr", "pynndescent")
logger = logging.getLogger("emsl_dist")


def write_fit(
    fit: Fit,
    labels: Labels,
    output: str,
    solution_name: str | None,
    layout: Layout | None = None,
    origin: Mapping[str, Any] | None = None,
    whole_shortlists: bool = False,
) -> Fingerprint:
    """Write the predictions, and return their fingerprint.

    Under `solution_name`, the store keeps the scores, with the `origin` that says what they were
    made from. `whole_shortlists` writes every score that the fit has, whatever the `layout`.
    """
    session, classes = fit.session, [str(name) for name in labels.classes]
    store, top = session.store, session.run(shortlist_length)
    part_rows = _SCORES_PER_PART // max(top or len(classes), 8)
    layout = Layout(top) if whole_shortlists else layout_for(layout, top)
    order = Order(output, classes, labels.multilabel, layout, part_rows)
    solution, fingerprints = None, []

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
                    fingerprints.append(made.fingerprint)
                    yield made.part
                    bar.update(min(part_rows, store.n_rows - n_made * part_rows))
                    n_made += 1

    if solution_name is not None:
        kept = {
            "origin": {"labels": labels_digest(labels), **(origin or {})},
            "per_row": session.run(per_row_results),
        }
        with keeping():
            solution = Solution.create(
                store, solution_name, classes, labels.multilabel, part_rows, top, **kept
            )
    try:
        write_parts(output, parts())
        if solution:
            solution.model = fit.report.for_new_samples()
            with keeping():
                solution.commit()
    except BaseException:
        if solution:
            solution.abandon()
        raise
    return sum(fingerprints, Fingerprint())


def labels_digest(labels: Labels) -> str:
    """Return a hash that is the same for the same labels on any machine."""
    digest = hashlib.sha256(repr(labels.classes.tolist()).encode())
    for array in labels.rows, labels.values:
        digest.update(array.astype("<i8").tobytes())
    digest.update(labels.votes.digest() if labels.votes else b"")
    return digest.hexdigest()


def layout_for(layout: Layout | None, top: int | None) -> Layout:
    """Return the layout for a fit whose rows keep only their `top` best scores, if not all."""
    layout = layout or Layout()
    if top and layout.top and layout.top > top:
        logger.info("With this many classes, a sample keeps only its best %d.", top)
    return replace(layout, top=layout.top or USUAL_TOP) if top else layout


def write_fit_record(
    output: str,
    fit: Fit,
    labels: Labels,
    settings: Settings,
    given_ids: np.ndarray,
    inputs: dict[str, Any],
    seconds: dict[str, float],
    fingerprint: Fingerprint,
) -> None:
    """Write the record of a run beside its predictions: inputs, settings, times and report."""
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
    write_record(output, record, given_ids, _LIBRARIES, fingerprint)
