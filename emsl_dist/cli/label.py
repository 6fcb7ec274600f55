"""`emsl run` and `emsl propagate`, which give a label for every sample."""

from __future__ import annotations

import argparse
import logging
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.feature_options import features_from_args
from emsl_dist.cli.graph import (
    add_features_or_edges,
    add_graph_options,
    build_from_edges,
    graph_settings,
)
from emsl_dist.cli.label_options import (
    add_group_options,
    add_label_options,
    label_options_from_args,
)
from emsl_dist.cli.options import Commands, add_cluster_options, add_output, add_solution
from emsl_dist.cli.prediction_options import add_prediction_options, layout_from_args
from emsl_dist.cli.projects import (
    add_project_or_store,
    connect,
    project_at,
    refuse_labels,
    refuse_solution,
    require,
)
from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from emsl_dist.io.label_options import LabelOptions
    from emsl_dist.project.labelling import Destination, FitOptions

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    run = commands.add_parser("run", help="build the graph and label every sample, in one step")
    add_features_or_edges(run)
    run.add_argument(
        "labels", metavar="LABELS", nargs="+", help="tables of id,label that hold the known labels"
    )
    _add_labelling_arguments(run)
    run.add_argument(
        "--store",
        help="keep the graph at this path, for later use by suggest, predict and propagate",
    )
    add_graph_options(run)
    run.set_defaults(handler=_run)

    propagate = commands.add_parser(
        "propagate", help="label every sample of a project or a stored graph"
    )
    add_project_or_store(propagate, with_labels=True)
    _add_labelling_arguments(propagate)
    propagate.set_defaults(handler=_propagate)


def _add_labelling_arguments(parser: argparse.ArgumentParser) -> None:
    add_output(parser)
    parser.add_argument(
        "--method",
        choices=("auto", "ems1l", "lgc"),
        default="auto",
        help="auto (the default) combines graph and linear models, weighted by cross-validation on "
        "the labels; ems1l and lgc each run one graph method alone",
    )
    parser.add_argument(
        "--sensitivity",
        type=float,
        metavar="SHARE",
        help="with several labels a sample: the share of each finding's cases to find "
        "(default: aim at the best F1)",
    )
    parser.add_argument(
        "--reject-novel",
        action="store_true",
        help="give no label to samples that seem to belong to no labelled class",
    )
    parser.add_argument(
        "--class-prior",
        type=_named_share,
        action="append",
        metavar="CLASS=SHARE",
        help="a class's share of all samples, if you know it; repeat for every class",
    )
    parser.add_argument(
        "--restart",
        action="store_true",
        help="fit from the start, discarding an interrupted fit or a project's current one",
    )
    add_group_options(parser)
    add_solution(parser)
    add_prediction_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)


def _named_share(text: str) -> tuple[str, float]:
    name, _, share = text.rpartition("=")
    with suppress(ValueError):
        return name, float(share)
    raise argparse.ArgumentTypeError(f"must look like cat=0.3, not {text!r}")


def _run(args: argparse.Namespace) -> None:
    from emsl_dist.project.files import fit

    if args.edges:
        _run_on_edges(args)
        return
    if not args.features:
        raise InputError("Give FEATURES before LABELS, or a table of edges with --edges.")
    settings = graph_settings(args)
    reading, options, destination = _for_files(args)
    # The features get no name here, so that `run` can free them once the graph is stored.
    fit.run(
        features_from_args(args),
        settings,
        args.store,
        args.overwrite,
        args.labels,
        reading,
        options,
        destination,
        connect(args),
    )
    logger.info("Wrote %s", args.output)


def _run_on_edges(args: argparse.Namespace) -> None:
    """Build a graph from a table of edges, and label it.

    The labels are read after the build, because only the edges say which samples there are.
    """
    from emsl_dist.io.records import check_predictions_output
    from emsl_dist.project.connection import connect_to
    from emsl_dist.project.data import check_exists
    from emsl_dist.project.files import fit
    from emsl_dist.store.graph_store import remove_store

    reading, options, destination = _for_files(args)
    check_exists(args.labels)
    check_predictions_output(args.output, [args.features, args.edges, *args.labels])
    path = args.store or f"{args.output}.temporary-graph"
    if not args.store:
        destination = replace(destination, solution=None)
    with connect(args)() as client:
        store = build_from_edges(args, path, args.overwrite or not args.store, client)
        try:
            fit.propagate(path, args.labels, reading, options, destination, connect_to(client))
        finally:
            if not args.store:
                remove_store(store.root)
    logger.info("Wrote %s", args.output)


def _propagate(args: argparse.Namespace) -> None:
    from emsl_dist.project.files import fit

    if project := project_at(args.store, args):
        refuse_labels(args.store, args)
        refuse_solution(args, "A project")
        layout = {"top": args.top, "keep_integers": args.keep_integers}
        project.write_predictions(args.output, restart=args.restart, **layout, **_fitting(args))
    else:
        require(args.labels, "LABELS", args.store)
        fit.propagate(args.store, args.labels, *_for_files(args), connect(args))
    logger.info("Wrote %s", args.output)


def _fitting(args: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in ("method", "sensitivity", "reject_novel")}
    return options | {"class_prior": dict(args.class_prior) if args.class_prior else None}


def _for_files(args: argparse.Namespace) -> tuple[LabelOptions, FitOptions, Destination]:
    from emsl_dist.project.labelling import Destination, FitOptions

    destination = Destination(args.output, layout_from_args(args), args.solution, args.restart)
    return label_options_from_args(args), FitOptions(**_fitting(args)), destination
