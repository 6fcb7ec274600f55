"""`emsl run` and `emsl propagate` for features or a graph store, and tables of labels."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.build import GraphSettings, build_store
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.source import Source
from emsl_dist.io.files import locate
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.records import check_predictions_output
from emsl_dist.project.connection import Connect
from emsl_dist.project.labelling import Destination, FitOptions, Labelling
from emsl_dist.steps.labels import column_names_of, options_for_store, read_seeds
from emsl_dist.steps.solve import check_seeds
from emsl_dist.store.graph_store import GraphStore, StoredIds, check_target, remove_store
from emsl_dist.store.solution import check_name

logger = logging.getLogger("emsl_dist")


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
