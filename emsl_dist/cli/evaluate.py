"""The arguments of `emsl evaluate`, which compares predictions with the truth."""

import argparse

from emsl_dist.cli.label_options import add_label_options
from emsl_dist.cli.options import Commands, deferred


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="compare predictions with the truth",
        description="Print error, F1, AUC and average precision with 95 % intervals. Samples "
        "whose labels were given to the run are left out.",
    )
    add_predictions_argument(parser)
    parser.add_argument("truth", nargs="+", metavar="TRUTH", help="tables of id,label")
    parser.add_argument(
        "--group-column",
        metavar="NAME",
        help="the truth's column of patients, who are resampled whole (default: Patient ID)",
    )
    parser.add_argument(
        "--bootstrap",
        type=int,
        metavar="N",
        help="resamples for the intervals, 0 for none (default: 1000, fewer for large tables)",
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the resamples")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="also write a self-contained page")
    parser.add_argument(
        "--images", nargs="+", metavar="IMAGES", help="the samples' images, to show in the report"
    )
    parser.add_argument("--store", help="the graph to map in the report (default: the run's)")
    add_label_options(parser)
    parser.set_defaults(handler=deferred("emsl_dist.cli.handlers.evaluate:evaluate"))


def add_predictions_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("predictions", metavar="PREDICTIONS", help="a table of predictions")
    parser.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="LABELS",
        help="also leave out the samples labelled in this table (default: those that "
        "PREDICTIONS.run.json lists)",
    )
