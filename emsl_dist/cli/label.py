"""The arguments of `emsl run` and `emsl propagate`, which give a label for every sample."""

import argparse
from contextlib import suppress

from emsl_dist.cli.feature_options import add_features_argument
from emsl_dist.cli.graph import add_graph_options
from emsl_dist.cli.label_options import add_group_options, add_label_options
from emsl_dist.cli.options import (
    Commands,
    add_cluster_options,
    add_output,
    add_solution,
    deferred,
)
from emsl_dist.cli.prediction_options import add_prediction_options


def register(commands: Commands) -> None:
    run = commands.add_parser("run", help="label every sample: graph, then propagate")
    add_features_argument(run)
    _add_labelling_arguments(run)
    run.add_argument("--store", help="keep the graph here, for suggest, predict and propagate")
    add_graph_options(run)
    run.set_defaults(handler=deferred("emsl_dist.cli.handlers.label:run"))

    propagate = commands.add_parser("propagate", help="label every sample of a stored graph")
    propagate.add_argument("store", metavar="STORE")
    _add_labelling_arguments(propagate)
    propagate.set_defaults(handler=deferred("emsl_dist.cli.handlers.label:propagate"))


def _add_labelling_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", metavar="LABELS", nargs="+", help="tables of id,label")
    add_output(parser)
    parser.add_argument(
        "--method",
        choices=("auto", "ems1l", "lgc"),
        default="auto",
        help="auto weighs EMS-1L, a wider graph and linear models by held-out labels",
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
    parser.add_argument("--restart", action="store_true", help="discard an interrupted fit")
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
