"""Options that say how to read label tables."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from emsl_dist.io.labels import Labels


def add_label_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading labels")
    group.add_argument("--id-column", metavar="NAME", help="the column of ids (default: id)")
    group.add_argument(
        "--label-column", metavar="NAME", help="the column of labels (default: label)"
    )
    group.add_argument(
        "--skip-unknown", action="store_true", help="skip ids that are not among the samples"
    )
    group.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="LIST",
        help="use only the labels of the ids in this file, one a line (may be repeated)",
    )
    group.add_argument(
        "--later-wins", action="store_true", help="let a later file correct an earlier one"
    )
    group.add_argument(
        "--multilabel",
        action=argparse.BooleanOptionalAction,
        help="a sample may have several labels (default: yes if any is written A|B)",
    )
    group.add_argument(
        "--case-sensitive", action="store_true", help="keep labels such as a and A apart"
    )


def labels_from_args(
    args: argparse.Namespace, paths: str | Sequence[str], ids: Any, n_samples: int
) -> Labels:
    from emsl_dist.io.labels import read_labels

    return read_labels(
        paths,
        ids,
        n_samples,
        id_column=args.id_column,
        label_column=args.label_column,
        skip_unknown=args.skip_unknown,
        only=args.only,
        later_wins=args.later_wins,
        multilabel=args.multilabel,
        case_sensitive=args.case_sensitive,
    )
