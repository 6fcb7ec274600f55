"""`emsl evaluate`, which compares predictions with the truth."""

from __future__ import annotations

import argparse
import logging
from typing import TYPE_CHECKING

from emsl_dist.cli.label_options import (
    add_label_options,
    given_label_options,
    label_options_from_args,
)
from emsl_dist.cli.options import Commands, add_json, add_seed, print_result
from emsl_dist.cli.projects import project_at
from emsl_dist.cli.sample_options import SAMPLE_OPTIONS, add_sample_options, texts_from_args

if TYPE_CHECKING:
    from emsl_dist.checking.origin import Origin

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="compare predictions with the truth",
        description="Print error, F1, AUC and average precision with 95 % intervals. Samples "
        "whose labels were given to the run are left out.",
    )
    add_predictions_argument(parser)
    parser.add_argument(
        "truth", nargs="+", metavar="TRUTH", help="tables of id,label that hold the true labels"
    )
    parser.add_argument(
        "--group-column",
        metavar="NAME",
        help="the column of TRUTH that names patients or other groups, which the bootstrap "
        "resamples whole (default: Patient ID)",
    )
    parser.add_argument(
        "--bootstrap",
        type=int,
        metavar="N",
        help="how many bootstrap resamples give the intervals, or 0 for no intervals (default: "
        "1000, fewer for large tables)",
    )
    add_seed(parser, "the bootstrap")
    add_json(parser)
    parser.add_argument("--report", metavar="FILE.html", help="also write a self-contained page")
    parser.add_argument(
        "--store",
        help="the graph store to draw as a map in the report (default: the one that the run kept)",
    )
    add_sample_options(parser)
    add_label_options(parser)
    parser.set_defaults(handler=_evaluate)


def add_predictions_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "predictions", metavar="PROJECT|PREDICTIONS", help="a project, or a table of predictions"
    )
    given = parser.add_mutually_exclusive_group()
    given.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="LABELS",
        help="also leave out the samples labelled in this table (default: those that "
        "PREDICTIONS.run.json lists)",
    )
    given.add_argument(
        "--none-given",
        action="store_true",
        help="for a table with no PREDICTIONS.run.json: none of its rows is a given label",
    )


def predictions_from_args(args: argparse.Namespace) -> Origin:
    """Return the table that `add_predictions_argument` names, with its origin."""
    from emsl_dist.checking.origin import open_predictions

    options = label_options_from_args(args)
    return open_predictions(args.predictions, args.given, args.none_given, options)


def prediction_inputs(args: argparse.Namespace) -> list[str]:
    """Return the files that `predictions_from_args` reads, which no output may replace."""
    from emsl_dist.io.records import record_path

    return [args.predictions, record_path(args.predictions), *args.given, *(args.only or ())]


def _evaluate(args: argparse.Namespace) -> None:
    from emsl_dist.io.files import check_output
    from emsl_dist.project.evaluate import evaluate, write_project_report
    from emsl_dist.project.files.evaluate import write_files_report

    if args.report:
        check_output(args.report, [*prediction_inputs(args), *args.truth, *args.images, args.texts])
    for_files = ["given", "none_given", "store", *SAMPLE_OPTIONS]
    if project := project_at(args.predictions, args, for_files):
        evaluation = project.evaluate(
            args.truth, args.bootstrap, args.seed, **given_label_options(args)
        )
        if args.report:
            write_project_report(args.report, evaluation, project.rows())
    else:
        evaluation = evaluate(predictions_from_args(args), args.truth, args.bootstrap, args.seed)
        if args.report:
            texts = texts_from_args(args)
            write_files_report(args.report, evaluation, args.store, args.images, texts)
    if args.report:
        logger.info("Wrote %s", args.report)
    print_result(args, evaluation.figures(), "\n".join(evaluation.lines()))
