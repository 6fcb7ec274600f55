"""Label samples from outside the graph: with a model, a project, or separate files."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.embedding.output import remove_features
from emsl_dist.errors import InputError
from emsl_dist.graph.compatibility import check_compatible, column_order
from emsl_dist.graph.source import Source, table_of
from emsl_dist.io.files import PathLike, locate, output_target
from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.output import write_table
from emsl_dist.io.records import check_predictions_output, write_record
from emsl_dist.portable.drift import Drift, Tally
from emsl_dist.portable.folder import read_model
from emsl_dist.portable.model import Model, Verdicts
from emsl_dist.prediction import StoredFit, predict_columns
from emsl_dist.prediction.labelling import predict_as_new
from emsl_dist.project.columns import DataColumns, joined
from emsl_dist.project.connection import Connect, connect_to
from emsl_dist.project.data import check_exists, saved
from emsl_dist.project.export import Taught, teach_model
from emsl_dist.project.export_reading import contents_for, read_for
from emsl_dist.project.folder import Rows
from emsl_dist.project.ingest import Batch, read_batch
from emsl_dist.project.layout import TableLayout
from emsl_dist.project.versions import tidy
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.steps.write import layout_for
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location
from emsl_dist.store.solution import Solution

Batches = Iterator[dict[str, Any]]


@dataclass
class Run:
    """What some predictions were made from. `tallies` fill as their batches are read."""

    facts: dict[str, Any]
    model: Model | None = None
    tallies: list[Tally] | None = None

    def drift(self) -> Drift | None:
        if self.model is None or self.tallies is None:
            return None
        return self.model.drift(reduce(Tally.plus, self.tallies))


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
        write_new(output, batches, Run(_facts_of(solution)), {"features": locate(source.name)})


def predict_with_model(
    folder: PathLike, data: str, output: str, layout: TableLayout, connect: Connect, device: str
) -> Drift | None:
    """Write an exported model's predictions for a file of raw data, and return its drift.

    The embeddings wait beside the output, where workers reach them and a second attempt finds them.
    """
    model = read_model(Location.of(folder))
    check_exists([data])
    check_predictions_output(output, [data])
    contents, target = contents_for(model.view, data), output_target(output)
    stem = f".emsl-predict-{_token([target.name])}"
    features, copy = (target.parent / f"{stem}.{suffix}" for suffix in ("zarr", "parquet"))
    tallies: list[Tally] = []
    run = Run({"classes": model.classes, "multilabel": model.multilabel}, model, tallies)

    def ours(batch: Batch, client: Client | None) -> Batches:
        chunks = _judge(model, batch.source, None, layout.top or 0, client)
        wanted = layout.for_ids(batch.ids)
        for verdicts, rows in zip(chunks, pairwise(batch.source.bounds), strict=True):
            tallies.append(model.tally(verdicts))
            ids = np.arange(*rows) if batch.ids is None else batch.ids[slice(*rows)]
            yield model.columns(verdicts, ids, wanted)

    try:
        with connect() as client:
            batch = read_for(model.view, contents, data, (features, copy), client, device)
            table = _with_columns(ours(batch, client), batch, copy, contents.id_column)
            drift = write_new(output, table, run, {"model": locate(folder)})
    except InputError:
        remove_features(features)
        raise
    finally:
        copy.remove()
    remove_features(features)
    return drift


@contextmanager
def predicting(
    rows: Rows, data: Any, layout: TableLayout, connect: Connect, device: str
) -> Iterator[tuple[Batches, Run]]:
    """Yield the table for raw data that is read as the project's was, and the run behind it.

    The graph gives the labels, and the model that `export` would write says which rows are novel.
    The caller has the turn. An interrupted embedding is kept, and the same call resumes it.
    """
    paths, _ = saved(data, rows.storage)
    token = _token(list(map(locate, paths)))
    features, copy = rows.storage / f"new-{token}.zarr", rows.storage / f"columns-{token}.parquet"
    with connect() as client:
        batch = read_batch(rows.contents, paths, features, copy, client, device, rows.store)
        if batch is None:
            raise InputError(f"{paths[0]} holds no sample.")
        check_compatible(rows.store, batch.source)
        taught = teach_model(rows, connect_to(client))
        model = replace(taught.model, certificate=_graph_certificate(rows.store, taught))
        order, tallies = column_order(rows.store, batch.source), list[Tally]()
        judged = iter(list(_judge(model, batch.source, order, 0, client)))

        def checks(labels: np.ndarray, confidence: np.ndarray) -> dict[str, np.ndarray]:
            own = next(judged)
            verdicts = own._replace(labels=labels, confidence=confidence)
            # The usual shares are of the model's labels, so the batch's must be too.
            tallies.append(model.tally(own)._replace(accepted=model.tally(verdicts).accepted))
            return model.checks(verdicts)

        wanted, has_scores = layout.for_ids(batch.ids), layout.top is not None
        solution, source = taught.solution, batch.source
        ours = predict_columns(
            rows.store, solution, source, batch.ids, client, wanted, has_scores, checks
        )
        table = _with_columns(ours, batch, copy, rows.contents.id_column)
        yield table, Run(_facts_of(solution), model, tallies)
    remove_features(features)
    copy.remove()
    tidy(rows.folder)


def write_new(output: PathLike, batches: Batches, run: Run, facts: dict[str, Any]) -> Drift | None:
    """Write predictions for new samples with their record. Returns their drift, if known."""
    fingerprints = []

    def counted() -> Batches:
        for batch in batches:
            fingerprints.append(Fingerprint.of(batch["id"], batch["label"], batch["confidence"]))
            yield batch

    write_table(output, counted())
    drift = run.drift()
    facts = facts | run.facts | ({"drift": drift.figures} if drift else {})
    write_record(output, facts, np.arange(0), (), sum(fingerprints, Fingerprint()))
    return drift


def _graph_certificate(store: GraphStore, taught: Taught) -> dict[str, Any] | None:
    """What the audit vouches for when its rows are placed in the graph as new samples are."""
    if taught.evidence is None:
        return None
    model, audited = taught.model, taught.evidence.rows
    features = store.read_rows("features", audited)[:, : model.view.reduction.n_kept]
    labels, confidence = predict_as_new(store, StoredFit(taught.solution), audited)
    verdicts = model.judge_reduced(features)._replace(labels=labels, confidence=confidence)
    return taught.evidence.certificate(verdicts)


def _judge(
    model: Model, source: Source, order: list[int] | None, top: int, client: Client | None
) -> Iterator[Verdicts]:
    tasks = [(*chunk, source.name, order, model, top) for chunk in source.chunks()]
    return run_tasks(_judge_chunk, tasks, client, "Predicting")


def _judge_chunk(
    chunk: Any, first_row: int, name: str, order: list[int] | None, model: Model, top: int
) -> Verdicts:
    features = table_of(chunk)
    features = features if order is None else features[:, order]
    model.view.check_values(features, name, first_row)
    return model.judge(features, top)


def _facts_of(solution: Solution) -> dict[str, Any]:
    classes, multilabel = solution.classes, solution.multilabel
    return {"classes": classes, "multilabel": multilabel, "solution": solution.origin}


def _token(names: list[str]) -> str:
    return hashlib.sha256(repr(names).encode()).hexdigest()[:16]


def _with_columns(
    ours: Iterable[dict], read: Batch, copy: Location, id_column: str | None
) -> Batches:
    columns, start = DataColumns([(copy if read.columns else None, read.source.n_rows)]), 0
    for batch in ours:
        stop = start + len(batch["id"])
        yield joined(batch, columns.take(np.arange(start, stop)), id_column)
        start = stop
