"""From a graph and labels to a table of predictions, for a project and for separate files alike."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.source import Source
from emsl_dist.io.files import locate
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import Labels
from emsl_dist.io.records import check_predictions_output
from emsl_dist.limits import check_choice
from emsl_dist.project.connection import Connect
from emsl_dist.project.layout import TableLayout
from emsl_dist.solvers.methods import Settings, settings_for
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.labels import column_names_of, options_for_store, read_seeds
from emsl_dist.steps.solve import check_seeds, fit, normalised_prior, open_checkpoint
from emsl_dist.steps.votes import settle
from emsl_dist.steps.write import write_fit, write_fit_record
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.graph_store import GraphStore, StoredIds, check_target, remove_store
from emsl_dist.store.location import Location
from emsl_dist.store.solution import check_name

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class FitOptions:
    """The choices that change a fit's result."""

    method: str = "auto"
    sensitivity: float | None = None
    reject_novel: bool = False
    class_prior: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", "ems1l", "lgc"))
        if self.method != "auto" and (self.sensitivity is not None or self.reject_novel):
            raise InputError("--sensitivity and --reject-novel are for --method auto.")
        if self.method == "lgc" and self.class_prior:
            raise InputError("--method lgc has no use for --class-prior. Drop one of the two.")

    def uses_groups(self, multilabel: bool) -> bool:
        return multilabel or self.method == "auto"

    def settings(self, labels: Labels, seeds: Seeds) -> Settings:
        if self.sensitivity is not None and not labels.multilabel:
            raise InputError("--sensitivity is for several labels a sample: add --multilabel.")
        prior, classes = None, labels.classes.tolist()
        if self.class_prior:
            if set(self.class_prior) != set(classes):
                raise InputError(
                    f"--class-prior must name each of {classes}; got {list(self.class_prior)}."
                )
            prior = normalised_prior([self.class_prior[name] for name in classes], seeds)
        return settings_for(self.method, prior, self.sensitivity, self.reject_novel)


@dataclass(frozen=True)
class Destination:
    """Where a fit goes: a table, and the store under the name `solution` unless that is None.

    With no `layout`, the table has every score that the fit keeps.
    """

    table: str
    layout: TableLayout | None = None
    solution: str | None = "latest"
    restart: bool = False  # discard the checkpoint of an interrupted fit
    origin: Mapping[str, Any] | None = None  # for the solution to keep


class Labelling:
    """One fit. Its inputs are checked on creation and in `attach`, before any cluster starts."""

    def __init__(
        self, labels: Labels, seeds: Seeds, ids: Any, options: FitOptions, destination: Destination
    ) -> None:
        self.started = time.perf_counter()
        self.labels, self.destination = labels, destination
        self.seeds = (
            seeds if options.uses_groups(labels.multilabel) else replace(seeds, groups=None)
        )
        self.settings = options.settings(labels, self.seeds)
        self.layout = destination.layout.for_ids(ids) if destination.layout else None
        # Only the labelled rows' ids are kept, since the caller frees the rest.
        self.labelled_ids = seeds.rows if ids is None else ids[seeds.rows]
        self.checkpoint = Checkpoint(Location.of(f"{destination.table}.checkpoint"), fingerprint="")
        if destination.restart:
            self.checkpoint.remove()

    def attach(self, store: GraphStore) -> None:
        self.store = store
        folder = self.checkpoint.folder.url
        votes = self.labels.votes.digest() if self.labels.votes else b""
        self.checkpoint = open_checkpoint(folder, store, self.seeds, self.settings, votes)

    def finish(self, client: Client | None, inputs: Mapping[str, Any]) -> Report:
        """Solve and write. `inputs` go into the record, to say what the fit was made from."""
        table, solution = self.destination.table, self.destination.solution
        origin = self.destination.origin
        consensus = settle(self.store, self.labels, self.seeds, client)
        given_ids = self.labelled_ids[np.isin(self.seeds.rows, consensus.given)]
        with fit(self.store, consensus.seeds, self.settings, client, self.checkpoint) as result:
            consensus.publish(result)
            solved = time.perf_counter()
            facts = {**inputs, "workers": len(client.nthreads()) if client else 0}
            written = write_fit(
                result, self.labels, table, solution, self.layout, origin, self.layout is None
            )
            now = time.perf_counter()
            seconds = {"predictions": now - solved, "total": now - self.started}
            write_fit_record(
                table, result, self.labels, self.settings, given_ids, facts, seconds, written
            )
        logger.info(
            "Labelled %s samples by --method %s.", f"{self.store.n_rows:,}", result.report.method
        )
        return result.report


def propagate(
    store_path: str,
    label_paths: Sequence[str],
    reading: LabelOptions,
    options: FitOptions,
    destination: Destination,
    connect: Connect,
) -> None:
    """Label every row of a stored graph from tables of labels."""
    store = GraphStore.open(store_path)
    reading = options_for_store(reading, store, destination.solution or "latest")
    job = _from_files(label_paths, reading, StoredIds.of(store), store.n_rows, options, destination)
    job.attach(store)
    with connect() as client:
        job.finish(client, _inputs(None, label_paths, store_path))


def run(
    features: tuple[Source, np.ndarray | None],
    settings: GraphSettings,
    store_path: str | None,
    overwrite: bool,
    label_paths: Sequence[str],
    reading: LabelOptions,
    options: FitOptions,
    destination: Destination,
    connect: Connect,
) -> None:
    """Build the graph of features and their ids, unless the store has it, and then `propagate`."""
    source, ids = features
    del features
    check_predictions_output(destination.table, [source.name, *label_paths])
    if not store_path:
        destination = replace(destination, solution=None)
    elif not overwrite:
        reading = options_for_store(reading, store_path, destination.solution or "latest")
    names = column_names_of({"column_names": source.column_names, "reading": source.reading})
    reading = replace(reading, feature_names=names)
    job = _from_files(label_paths, reading, ids, source.n_rows, options, destination)
    # Beside the output, workers can reach it and a second attempt finds it.
    path, store = store_path or f"{destination.table}.temporary-graph", None
    with suppress(StoreError):
        store = None if overwrite else GraphStore.open(path)
    if store and not store_path and Graph(store).verify():
        store = None  # a commit that was sent twice can outlive another run's clearing up
    overwrite = overwrite or not store_path
    if store and store.manifest["fingerprint"] == settings.fingerprint(source):
        logger.info("Using the graph of these features in %s", path)
        store.tidy()  # in case the build was killed as it did so
        job.attach(store)
    else:
        store = None
        check_target(path, overwrite)
        job.checkpoint.latest()  # any that exists belongs to another graph, and is refused
    inputs = _inputs(source.name, label_paths, store_path)
    with connect() as client:
        if store is None:
            job.attach(build_store(source, path, settings, client, ids, overwrite))
        del source, ids  # which the store now holds
        job.finish(client, inputs)
    if not store_path:
        remove_store(job.store.root)


def _from_files(
    paths: Sequence[str],
    reading: LabelOptions,
    ids: Any,
    n_samples: int,
    options: FitOptions,
    destination: Destination,
) -> Labelling:
    if destination.solution is not None:
        check_name(destination.solution)
    check_predictions_output(destination.table, [*paths, *reading.only])
    labels, seeds = read_seeds(paths, ids, n_samples, reading)
    if reading.group_column and not options.uses_groups(labels.multilabel):
        raise InputError("--group-column is for --method auto, or several labels a sample.")
    check_seeds(seeds, ", ".join(paths))
    return Labelling(labels, seeds, ids, options, destination)


def _inputs(features: str | None, labels: Sequence[str], store: str | None) -> dict[str, Any]:
    return {
        "features": features and locate(features),
        "labels": [locate(path) for path in labels],
        "store": store and locate(store),
    }
