"""What `emsl run` and `emsl propagate` do with their arguments."""

import argparse
import logging
import time
from contextlib import suppress
from typing import Any

from distributed import Client

from emsl_dist.cli.feature_options import features_from_args
from emsl_dist.cli.graph import graph_settings
from emsl_dist.cli.label_options import labels_from_args
from emsl_dist.cli.options import cluster
from emsl_dist.cli.prediction_options import layout_from_args
from emsl_dist.errors import InputError, StoreError
from emsl_dist.graph.build import build_store
from emsl_dist.io.files import check_output, locate
from emsl_dist.io.lists import read_groups
from emsl_dist.solvers.methods import Settings, settings_for
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import check_seeds, fit, normalised_prior, open_checkpoint
from emsl_dist.steps.write import write_fit, write_fit_record
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.graph_store import GraphStore, StoredIds, check_target
from emsl_dist.store.location import Location
from emsl_dist.store.solution import check_name

_TELLING = 30  # held-out labels, below which an estimate without its interval misleads
logger = logging.getLogger("emsl_dist")


class _Labelling:
    """A job whose inputs are checked on creation, before any cluster starts."""

    def __init__(self, args: argparse.Namespace, ids: Any, n_samples: int) -> None:
        self.args = args
        self.started = time.perf_counter()
        check_name(args.solution)
        check_output(args.output, [*args.labels, *args.only, getattr(args, "features", None)])
        self.labels = labels = labels_from_args(args, args.labels, ids, n_samples)
        self.layout = layout_from_args(args, ids)
        self.seeds = Seeds(labels.rows, labels.values, len(labels.classes), self._groups(ids))
        check_seeds(self.seeds, ", ".join(args.labels))
        self.given_ids = self.seeds.rows if ids is None else ids[self.seeds.rows]
        self.settings = self._settings()
        self.checkpoint = Checkpoint(Location.of(f"{args.output}.checkpoint"), fingerprint="")
        if args.restart:
            self.checkpoint.remove()

    def attach(self, store: GraphStore) -> None:
        self.store = store
        self.checkpoint = open_checkpoint(
            self.checkpoint.folder.url, store, self.seeds, self.settings
        )

    def finish(self, client: Client | None) -> None:
        args = self.args
        inputs: dict[str, Any] = {
            "features": locate(args.features) if "features" in args else None,
            "labels": [locate(path) for path in args.labels],
            "store": args.store and locate(args.store),
        }
        with fit(self.store, self.seeds, self.settings, client, self.checkpoint) as result:
            solved = time.perf_counter()
            inputs["workers"] = len(client.nthreads()) if client else 0
            solution = args.solution if args.store else None
            write_fit(result, self.labels, args.output, solution, self.layout)
            now = time.perf_counter()
            seconds = {"predictions": now - solved, "total": now - self.started}
            write_fit_record(
                args.output, result, self.labels, self.settings, self.given_ids, inputs, seconds
            )
        logger.info(
            "Labelled %s samples with %s; wrote %s",
            f"{self.store.n_rows:,}",
            result.report.method,
            args.output,
        )
        held_out = result.report.held_out
        if result.report.accuracy is not None and held_out and held_out.judged.sum() >= _TELLING:
            logger.info(
                "If the labels are a random sample, about %.0f %% should be right. "
                "`emsl review` gives an interval.",
                100 * result.report.accuracy,
            )

    def _settings(self) -> Settings:
        args = self.args
        if args.method != "auto" and (args.sensitivity is not None or args.reject_novel):
            raise InputError("--sensitivity and --reject-novel are for --method auto.")
        if args.sensitivity is not None and not self.labels.multilabel:
            raise InputError("--sensitivity is for several labels a sample: add --multilabel.")
        return settings_for(args.method, self._prior(), args.sensitivity, args.reject_novel)

    def _groups(self, ids: Any) -> Any:
        args = self.args
        has_use = self.labels.multilabel or args.method == "auto"
        if args.group_column and not has_use:
            raise InputError("--group-column is for --method auto, or several labels a sample.")
        if args.no_groups or not has_use:
            return None
        columns = {"id_column": args.id_column, "group_column": args.group_column}
        return read_groups(args.labels, ids, self.labels.n_samples, **columns)

    def _prior(self) -> tuple[float, ...] | None:
        if not self.args.class_prior:
            return None
        if self.args.method == "lgc":
            raise InputError("--method lgc has no use for --class-prior. Drop one of the two.")
        shares, classes = dict(self.args.class_prior), self.labels.classes.tolist()
        if set(shares) != set(classes):
            raise InputError(f"--class-prior must name each of {classes}; got {list(shares)}.")
        return normalised_prior([shares[name] for name in classes], self.seeds)


def propagate(args: argparse.Namespace) -> None:
    store = GraphStore.open(args.store)
    job = _Labelling(args, StoredIds.of(store), store.n_rows)
    job.attach(store)
    with cluster(args) as client:
        job.finish(client)


def run(args: argparse.Namespace) -> None:
    settings = graph_settings(args)
    source, ids = features_from_args(args)
    job = _Labelling(args, ids, source.n_rows)
    # Beside the output, workers can reach it and a second attempt finds it.
    path, overwrite = (
        args.store or f"{args.output}.temporary-graph",
        args.overwrite or not args.store,
    )
    store = None
    with suppress(StoreError):
        store = None if args.overwrite else GraphStore.open(path)
    if store and store.manifest["fingerprint"] == settings.fingerprint(source):
        logger.info("Using the graph of these features in %s", path)
        store.tidy()  # in case the build was killed as it did so
        job.attach(store)
    else:
        store = None
        check_target(path, overwrite)
        job.checkpoint.latest()  # any that exists belongs to another graph, and is refused
    with cluster(args) as client:
        if store is None:
            job.attach(build_store(source, path, settings, client, ids, overwrite))
        del source, ids  # which the store now holds
        job.finish(client)
    if not args.store:
        job.store.root.remove()
