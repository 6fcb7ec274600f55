"""Options that say how to write predictions."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.options import positive_int

if TYPE_CHECKING:
    from emsl_dist.io.predictions import Layout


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


def layout_from_args(args: argparse.Namespace, ids: Any) -> Layout:
    """`ids` are those of all the samples to be written, or None for row numbers."""
    from emsl_dist.io.ids import are_integers
    from emsl_dist.io.predictions import Layout

    integer_ids = args.keep_integers and (ids is None or are_integers(ids))
    return Layout(args.top, integer_ids, args.keep_integers)
