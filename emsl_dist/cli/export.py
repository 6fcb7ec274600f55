"""`emsl export`: write a small model that labels new data without the project."""

import argparse
import json
import logging

from emsl_dist.cli.options import Commands, add_cluster_options, add_json
from emsl_dist.cli.projects import add_project, open_project

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "export", help="write a small model that labels new data without the project"
    )
    add_project(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="MODEL", help="the folder to write"
    )
    parser.add_argument(
        "--bundle",
        action="store_true",
        help="include the weights of the model that embeds texts or images, for use offline",
    )
    add_json(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_export)


def _export(args: argparse.Namespace) -> None:
    figures = open_project(args.project, args).export(args.output, bundle=args.bundle)
    logger.info("Wrote %s", args.output)
    if args.json:
        print(json.dumps(figures, indent=1))
