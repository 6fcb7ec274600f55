"""Label samples from outside the graph, for a project and for separate files alike."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from emsl_dist.embedding.output import remove_features
from emsl_dist.errors import InputError
from emsl_dist.graph.compatibility import check_compatible
from emsl_dist.graph.source import Source
from emsl_dist.io.files import PathLike, locate
from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.output import write_table
from emsl_dist.io.records import check_predictions_output, write_record
from emsl_dist.prediction import predict_columns
from emsl_dist.project.columns import DataColumns, joined
from emsl_dist.project.connection import Connect, connect_to
from emsl_dist.project.data import saved
from emsl_dist.project.folder import Rows
from emsl_dist.project.ingest import read_batch
from emsl_dist.project.layout import TableLayout
from emsl_dist.project.logged_fit import SOLUTION, current_fit
from emsl_dist.project.versions import tidy
from emsl_dist.runtime.preflight import preflight
from emsl_dist.steps.write import layout_for
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

Batches = Iterator[dict[str, Any]]


def predict(
    store: GraphStore,
    solution_name: str,
    features: tuple[Source, np.ndarray | None],
    output: str,
    layout: TableLayout,
    connect: Connect,
) -> None:
    """Write the predictions of a stored solution for some features and their ids."""
    source, ids = features
    check_compatible(store, source)
    solution = Solution.open(store, solution_name)
    check_predictions_output(output, [source.name])
    wanted = layout_for(layout.for_ids(ids), solution.top)
    with connect() as client:
        if client:
            preflight(client, [solution.manifest])
        batches = predict_columns(store, solution, source, ids, client, wanted)
        write_new(output, batches, solution, {"features": locate(source.name)})


@contextmanager
def predicting(
    rows: Rows, data: Any, layout: TableLayout, connect: Connect, device: str
) -> Iterator[tuple[Batches, Solution]]:
    """Yield the table for raw data that is read as the project's was, and the fit behind it.

    The caller has the turn. An interrupted embedding is kept, and the same call resumes it.
    """
    paths, _ = saved(data, rows.storage)
    token = hashlib.sha256(repr(list(map(locate, paths))).encode()).hexdigest()[:16]
    features, copy = rows.storage / f"new-{token}.zarr", rows.storage / f"columns-{token}.parquet"
    with connect() as client:
        batch = read_batch(rows.contents, paths, features, copy, client, device, rows.store)
        if batch is None:
            raise InputError(f"{paths[0]} holds no sample.")
        check_compatible(rows.store, batch.source)
        current_fit(rows, None, connect_to(client), for_new_samples=True)
        solution = Solution.open(rows.store, SOLUTION)
        columns = DataColumns([(copy if batch.columns else None, batch.source.n_rows)])
        wanted, has_scores = layout.for_ids(batch.ids), layout.top is not None
        ours = predict_columns(
            rows.store,
            solution,
            batch.source,
            batch.ids,
            client,
            wanted,
            scores=has_scores,
            novel=True,
        )
        yield _with_columns(ours, columns, rows.contents.id_column), solution
    remove_features(features)
    copy.remove()
    tidy(rows.folder)


def write_new(
    output: PathLike, batches: Batches, solution: Solution, facts: dict[str, Any]
) -> None:
    """Write predictions for new samples, with the record of what they were made from."""
    fingerprints = []

    def counted() -> Batches:
        for batch in batches:
            fingerprints.append(Fingerprint.of(batch["id"], batch["label"], batch["confidence"]))
            yield batch

    write_table(output, counted())
    made_from = {"classes": solution.classes, "multilabel": solution.multilabel}
    facts = facts | made_from | {"solution": solution.origin}
    write_record(output, facts, np.arange(0), (), sum(fingerprints, Fingerprint()))


def _with_columns(ours: Iterable[dict], columns: DataColumns, id_column: str | None) -> Batches:
    start = 0
    for batch in ours:
        stop = start + len(batch["id"])
        yield joined(batch, columns.take(np.arange(start, stop)), id_column)
        start = stop
