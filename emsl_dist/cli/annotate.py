"""The arguments of `emsl annotate`, which serves the labelling page."""

import argparse

from emsl_dist.cli.label_options import add_group_options, add_label_options
from emsl_dist.cli.options import Commands, add_cluster_options, deferred


def register(commands: Commands) -> None:
    parser = commands.add_parser("annotate", help="label the most useful samples in a browser")
    parser.add_argument("store", metavar="PROJECT|STORE")
    labels = parser.add_argument(
        "labels",
        metavar="[LABELS.csv]",
        help="with a STORE, the table that gains the answers; it may be new",
    )
    labels.required = False  # with nargs="?", an option could not stand between the two
    parser.add_argument(
        "--annotator",
        metavar="NAME",
        help="who answers, for a project's log (default: nobody named)",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--images",
        nargs="+",
        default=[],
        metavar="IMAGES",
        help="the samples' pictures, as for `emsl embed`",
    )
    shown.add_argument("--texts", metavar="TABLE", help="a table of the samples' texts")
    parser.add_argument("--text-column", metavar="NAME", help="its column (default: text)")
    parser.add_argument(
        "--classes",
        nargs="+",
        default=[],
        metavar="NAME",
        help="classes or findings to offer from the start, in the order of their keys",
    )
    parser.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="TABLE",
        help="more labels, which are only read (may be repeated)",
    )
    parser.add_argument(
        "-o",
        "--output",
        help="where the button writes predictions (default: predictions.csv in the project, or "
        "in LABELS.csv.annotate/)",
    )
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="default: any free one")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="NAME",
        help="this machine's name or address, to let others connect; traffic is not encrypted",
    )
    parser.add_argument("--seed", type=int, default=0)
    add_group_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=deferred("emsl_dist.cli.handlers.annotate:annotate"))


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be a number from 0 to 65535, not {text!r}")
    return int(text)
