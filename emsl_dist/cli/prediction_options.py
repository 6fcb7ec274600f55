"""Options that say how to write predictions."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from emsl_dist.cli.options import positive_int

if TYPE_CHECKING:
    from emsl_dist.project.layout import TableLayout


def add_prediction_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("writing predictions")
    group.add_argument(
        "--top",
        type=positive_int,
        metavar="K",
        help="write only each sample's K best classes and their scores",
    )
    group.add_argument(
        "--keep-integers",
        action="store_true",
        help="in Parquet and Excel, write ids and classes that are whole numbers as integers",
    )


def layout_from_args(args: argparse.Namespace) -> TableLayout:
    from emsl_dist.project.layout import TableLayout

    return TableLayout(args.top, args.keep_integers)
