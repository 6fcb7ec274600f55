"""`emsl import` and `emsl labels`, which take labels into a project and out of it."""

import argparse
import logging

from emsl_dist.cli.label_options import add_group_options, add_label_options, given_label_options
from emsl_dist.cli.options import Commands, add_output
from emsl_dist.cli.projects import add_project, open_project
from emsl_dist.errors import InputError

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "import",
        help="put tables of labels into a project",
        description="Add a table's answers to the project's log. A later answer corrects an "
        "earlier one, and the same table again changes nothing.",
    )
    add_project(parser)
    parser.add_argument(
        "labels",
        nargs="+",
        metavar="TABLE",
        help="tables with the columns id, label and optionally annotator",
    )
    parser.add_argument(
        "--annotator",
        metavar="NAME",
        help="who gave the answers; a named answer is a vote, and corrects only that person's "
        "earlier answer",
    )
    parser.add_argument(
        "--hints",
        action="store_true",
        help="the tables hold guesses by rules or models, named in the column `annotator`; columns "
        "score_<class> may replace the column `label`",
    )
    parser.add_argument(
        "--replace",
        action="store_true",
        help="with --hints: first drop all earlier guesses of the same rules or models",
    )
    add_group_options(parser)
    add_label_options(parser)
    parser.set_defaults(handler=_import)

    parser = commands.add_parser("labels", help="write a project's current labels as a table")
    add_project(parser)
    add_output(parser)
    parser.add_argument(
        "--history", action="store_true", help="write every answer, correction and withdrawal"
    )
    parser.set_defaults(handler=_labels)


def _import(args: argparse.Namespace) -> None:
    if args.replace and not args.hints:
        raise InputError("--replace is for --hints. Labels are corrected with --later-wins.")
    project, reading = open_project(args.project, args), given_label_options(args)
    if args.hints:
        counts = project.add_hints(args.labels, args.annotator, replace=args.replace, **reading)
        logger.info("%s", counts)
    else:
        logger.info("%s", project.add_labels(args.labels, args.annotator, **reading))


def _labels(args: argparse.Namespace) -> None:
    open_project(args.project, args).write_labels(args.output, args.history)
    logger.info("Wrote %s", args.output)
