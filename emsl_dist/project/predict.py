"""Label samples from outside the graph, with an exported model or with a project."""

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
from emsl_dist.graph.source import table_of
from emsl_dist.io.files import PathLike, locate, output_target
from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.output import write_table
from emsl_dist.io.records import check_predictions_output, write_record
from emsl_dist.portable.drift import Drift, Tally
from emsl_dist.portable.folder import read_model
from emsl_dist.portable.model import Model, Verdicts
from emsl_dist.portable.samples import check_side_columns
from emsl_dist.prediction import Predicted, StoredFit, predict
from emsl_dist.prediction.labelling import predict_as_new
from emsl_dist.project.columns import DataColumns, joined
from emsl_dist.project.connection import Connect, connect_to
from emsl_dist.project.data import check_exists, saved, with_texts_as_table
from emsl_dist.project.export import Taught, judge_own, sides_of, teach_model
from emsl_dist.project.folder import Rows
from emsl_dist.project.ingest import Batch, read_batch
from emsl_dist.project.layout import TableLayout
from emsl_dist.project.manifest import short_digest
from emsl_dist.project.model_inputs import contents_for, read_for
from emsl_dist.project.versions import tidy
from emsl_dist.runtime.tasks import run_tasks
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


def predict_with_model(
    folder: PathLike, data: str, output: str, layout: TableLayout, connect: Connect, device: str
) -> Drift | None:
    """Write an exported model's predictions for a file of raw data, and return its drift.

    The embeddings wait beside the output, where workers reach them and a second attempt finds them.
    """
    model = read_model(Location.of(folder))
    check_exists([data])
    check_predictions_output(output, [data])
    contents, target = contents_for(model, data), output_target(output)
    if contents.embedder is None:
        model = model.for_embeddings(data)
    stem = f".emsl-predict-{short_digest([target.name])}"
    features, copy = (target.parent / f"{stem}.{suffix}" for suffix in ("zarr", "parquet"))
    tallies: list[Tally] = []
    run = Run({"classes": model.classes, "multilabel": model.multilabel}, model, tallies)

    def ours(batch: Batch, client: Client | None) -> Batches:
        chunks = _judge(model, batch, copy, None, layout.top or 0, client)
        wanted = layout.for_ids(batch.ids)
        for verdicts, rows in zip(chunks, _spans(batch), strict=True):
            tallies.append(model.tally(verdicts))
            yield model.columns(verdicts, _ids_at(batch, rows), wanted)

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

    The labels come from the graph and from the model that `export` would write.
    An interrupted embedding is kept, and the same call resumes it. It needs
    `Folder.turn`.
    """
    paths, _ = saved(with_texts_as_table(data, rows.contents.embedder), rows.storage)
    token = short_digest(list(map(locate, paths)))
    features, copy = rows.storage / f"new-{token}.zarr", rows.storage / f"columns-{token}.parquet"
    with connect() as client:
        batch = read_batch(rows.contents, paths, features, copy, client, device, rows.store)
        if batch is None:
            raise InputError(f"{paths[0]} holds no sample.")
        check_compatible(rows.store, batch.source)
        taught = teach_model(rows, connect_to(client))
        model = replace(taught.model, certificate=_certificate(rows, taught))
        check_side_columns(model, _columns_of(batch, copy).schema.names, paths[0])
        order, tallies = column_order(rows.store, batch.source), list[Tally]()
        judged = list(_judge(model, batch, copy, order, layout.top or 0, client))
        placed = predict(rows.store, StoredFit(taught.solution), batch.source, client)

        def ours() -> Batches:
            wanted = layout.for_ids(batch.ids)
            for own, predicted, span in zip(judged, placed, _spans(batch), strict=True):
                verdicts = _with_graph(model, own, predicted)
                # The usual shares are of the model's labels, so the batch's must be too.
                tallies.append(model.tally(own)._replace(accepted=model.tally(verdicts).accepted))
                yield model.columns(verdicts, _ids_at(batch, span), wanted)

        table = _with_columns(ours(), batch, copy, rows.contents.id_column)
        yield table, Run(facts_of(taught.solution), model, tallies)
    remove_features(features)
    copy.remove()
    tidy(rows.folder)


def write_new(output: PathLike, batches: Batches, run: Run, facts: dict[str, Any]) -> Drift | None:
    """Write predictions for new samples with their record. Returns their drift, if known."""
    fingerprints = []

    def fingerprinted() -> Batches:
        for batch in batches:
            fingerprints.append(Fingerprint.of(batch["id"], batch["label"], batch["confidence"]))
            yield batch

    write_table(output, fingerprinted())
    drift = run.drift()
    facts = facts | run.facts | ({"drift": drift.figures} if drift else {})
    write_record(output, facts, np.arange(0), (), sum(fingerprints, Fingerprint()))
    return drift


def _with_graph(model: Model, own: Verdicts, predicted: Predicted) -> Verdicts:
    """Return the model's verdicts, with the graph's labels and scores where those are better.

    The graph cannot see a new sample's words or side columns, and has no trees. So a model that has
    any of those keeps its own label, except for a copy of one of the project's rows. With side
    columns, an equal text or image does not make a copy.
    """
    if model.sides.encoder:
        return own
    by_graph = predicted.is_copy | (model.refinement is None)
    best, scores = predicted.best(own.best.shape[1])
    confidence = predicted.confidence().astype(np.float32)
    theirs = Verdicts(predicted.labels, confidence, own.grades, best, scores)
    return Verdicts(*(np.where(by_graph, a.T, b.T).T for a, b in zip(theirs, own, strict=True)))


def _certificate(rows: Rows, taught: Taught) -> dict[str, Any] | None:
    """Return what the audit vouches for when its rows are predicted as new samples are."""
    if taught.audit is None:
        return None
    model, audited = taught.model, taught.audit.rows
    own = judge_own(model, rows, audited)
    predicted = predict_as_new(rows.store, StoredFit(taught.solution), audited)
    verdicts = _with_graph(model, own, predicted)
    return taught.audit.certificate(verdicts)


def _judge(
    model: Model,
    batch: Batch,
    copy: Location,
    order: list[int] | None,
    top: int,
    client: Client | None,
) -> Iterator[Verdicts]:
    """Yield the model's verdicts on each chunk. `copy` has the data's own columns."""
    source = batch.source
    parts = [(copy if batch.columns and model.sides.names else None, source.n_rows)]
    tasks = [(*chunk, source.name, parts, order, model, top) for chunk in source.chunks()]
    return run_tasks(_judge_chunk, tasks, client, "Predicting")


def _judge_chunk(
    chunk: Any,
    first_row: int,
    name: str,
    parts: list[tuple[Location | None, int]],
    order: list[int] | None,
    model: Model,
    top: int,
) -> Verdicts:
    features = table_of(chunk)
    features = features if order is None else features[:, order]
    model.view.check_values(features, name, first_row)
    rows = first_row + np.arange(features.shape[0])
    return model.judge(features, sides_of(model.sides, DataColumns(parts), rows), top)


def _spans(batch: Batch) -> Iterator[np.ndarray]:
    """Yield the rows of each chunk."""
    return (np.arange(*bounds) for bounds in pairwise(batch.source.bounds))


def _ids_at(batch: Batch, rows: np.ndarray) -> np.ndarray:
    return rows if batch.ids is None else batch.ids[rows]


def _columns_of(batch: Batch, copy: Location) -> DataColumns:
    return DataColumns([(copy if batch.columns else None, batch.source.n_rows)])


def facts_of(solution: Solution) -> dict[str, Any]:
    """Return what the record of new predictions says of the fit behind them."""
    classes, multilabel = solution.classes, solution.multilabel
    return {"classes": classes, "multilabel": multilabel, "solution": solution.origin}


def _with_columns(
    ours: Iterable[dict], read: Batch, copy: Location, id_column: str | None
) -> Batches:
    columns, start = _columns_of(read, copy), 0
    for batch in ours:
        stop = start + len(batch["id"])
        yield joined(batch, columns.take(np.arange(start, stop)), id_column)
        start = stop
