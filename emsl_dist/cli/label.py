"""`emsl run` and `emsl propagate`: a label for every sample."""

from __future__ import annotations

import argparse
import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.graph import add_features_argument, add_graph_options, graph_settings
from emsl_dist.cli.label_options import add_label_options, labels_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, add_output, add_solution, cluster
from emsl_dist.errors import InputError, StoreError

if TYPE_CHECKING:
    from distributed import Client

    from emsl_dist.store.graph_store import GraphStore

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    run = commands.add_parser("run", help="label every sample: graph, then propagate")
    add_features_argument(run)
    _add_labelling_arguments(run)
    run.add_argument("--store", help="keep the graph here, for suggest, predict and propagate")
    add_graph_options(run)
    run.set_defaults(handler=_run)

    propagate = commands.add_parser("propagate", help="label every sample of a stored graph")
    propagate.add_argument("store", metavar="STORE")
    _add_labelling_arguments(propagate)
    propagate.set_defaults(handler=_propagate)


def _add_labelling_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", metavar="LABELS", nargs="+", help="tables of id,label")
    add_output(parser)
    parser.add_argument("--method", choices=("auto", "ems1l", "lgc"), default="auto")
    parser.add_argument(
        "--class-prior",
        type=_named_share,
        action="append",
        metavar="CLASS=SHARE",
        help="a class's share of all samples, if you know it; repeat for every class",
    )
    parser.add_argument("--restart", action="store_true", help="discard an interrupted fit")
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument(
        "--group-column",
        metavar="NAME",
        help="with several labels a sample: the labels' column of patients, whose samples inform "
        "one another (default: Patient ID, if there is one)",
    )
    grouping.add_argument("--no-groups", action="store_true", help="ignore that column")
    add_solution(parser)
    add_label_options(parser)
    add_cluster_options(parser)


def _named_share(text: str) -> tuple[str, float]:
    name, _, share = text.rpartition("=")
    with suppress(ValueError):
        return name, float(share)
    raise argparse.ArgumentTypeError(f"must look like cat=0.3, not {text!r}")


class _Labelling:
    """A job whose inputs are checked on creation, before any cluster starts."""

    def __init__(self, args: argparse.Namespace, ids: Any, n_samples: int) -> None:
        import numpy as np

        from emsl_dist.fitting import check_seeds
        from emsl_dist.io.files import check_output
        from emsl_dist.solvers.methods import settings_for
        from emsl_dist.solvers.seeds import Seeds
        from emsl_dist.store.checkpoint import Checkpoint
        from emsl_dist.store.location import Location
        from emsl_dist.store.solution import check_name

        self.args = args
        self.started = time.perf_counter()
        check_name(args.solution)
        check_output(args.output, [*args.labels, *args.only, getattr(args, "features", None)])
        self.labels = labels_from_args(args, args.labels, ids, n_samples)
        self.seeds = Seeds.from_codes(self.labels.y, len(self.labels.classes), self._groups(ids))
        check_seeds(self.seeds, ", ".join(args.labels))
        self.given_ids = self.seeds.rows if ids is None else np.asarray(ids)[self.seeds.rows]
        self.settings = settings_for(args.method, self._prior())
        self.checkpoint = Checkpoint(Location.of(f"{args.output}.checkpoint"), fingerprint="")
        if args.restart:
            self.checkpoint.remove()

    def attach(self, store: GraphStore) -> None:
        from emsl_dist.fitting import open_checkpoint

        self.store = store
        self.checkpoint = open_checkpoint(
            self.checkpoint.folder.url, store, self.seeds, self.settings
        )

    def finish(self, client: Client | None) -> None:
        from emsl_dist.fitting import fit
        from emsl_dist.io.files import locate
        from emsl_dist.workflow import write_fit, write_run_record

        args = self.args
        inputs = {
            "features": locate(args.features) if "features" in args else None,
            "labels": [locate(path) for path in args.labels],
            "store": args.store and locate(args.store),
            "workers": len(client.nthreads()) if client else 0,
        }
        with fit(self.store, self.seeds, self.settings, client, self.checkpoint) as result:
            solved = time.perf_counter()
            write_fit(result, self.labels, args.output, args.solution if args.store else None)
            now = time.perf_counter()
            seconds = {"predictions": now - solved, "total": now - self.started}
            record = f"{args.output}.run.json"
            write_run_record(
                record, result, self.labels, self.settings, self.given_ids, inputs, seconds
            )
        logger.info(
            "Labelled %s samples with %s; wrote %s",
            f"{self.store.n_rows:,}",
            result.report.method,
            args.output,
        )

    def _groups(self, ids: Any) -> Any:
        from emsl_dist.io.lists import read_groups

        args = self.args
        if args.group_column and not self.labels.multilabel:
            raise InputError("--group-column is for several labels a sample: add --multilabel.")
        if args.no_groups or not self.labels.multilabel:
            return None
        columns = {"id_column": args.id_column, "group_column": args.group_column}
        return read_groups(args.labels, ids, len(self.labels.y), **columns)

    def _prior(self) -> tuple[float, ...] | None:
        from emsl_dist.fitting import normalised_prior

        if not self.args.class_prior:
            return None
        if self.args.method == "lgc":
            raise InputError("--method lgc has no use for --class-prior. Drop one of the two.")
        shares, classes = dict(self.args.class_prior), self.labels.classes.tolist()
        if set(shares) != set(classes):
            raise InputError(f"--class-prior must name each of {classes}; got {list(shares)}.")
        return normalised_prior([shares[name] for name in classes], self.seeds)


def _propagate(args: argparse.Namespace) -> None:
    from emsl_dist.graph.graph import Graph

    graph = Graph.open(args.store)
    job = _Labelling(args, graph.ids, graph.n_samples)
    job.attach(graph.store)
    with cluster(args) as client:
        job.finish(client)


def _run(args: argparse.Namespace) -> None:
    from emsl_dist.building import open_source
    from emsl_dist.graph.build import build_store
    from emsl_dist.store.graph_store import GraphStore, check_target

    settings = graph_settings(args)
    source, ids = open_source(args.features, args.feature_id_column)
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
        (store.data / "scratch").remove()  # left if the build was killed as it tidied up
        job.attach(store)
    else:
        store = None
        check_target(path, overwrite)
        job.checkpoint.latest()  # any that exists belongs to another graph, and is refused
    with cluster(args) as client:
        if store is None:
            job.attach(build_store(source, path, settings, client, ids, overwrite))
        job.finish(client)
    if not args.store:
        job.store.root.remove()
