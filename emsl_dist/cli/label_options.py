"""Options that say how to read label tables."""

from __future__ import annotations

import argparse
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.options import given

if TYPE_CHECKING:
    from emsl_dist.io.label_options import LabelOptions


def add_label_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading labels")
    group.add_argument("--id-column", metavar="NAME", help="the column of ids (default: id)")
    group.add_argument(
        "--label-column", metavar="NAME", help="the column of labels (default: label)"
    )
    group.add_argument(
        "--skip-unknown",
        action="store_true",
        default=None,
        help="skip ids that are not among the samples",
    )
    group.add_argument(
        "--only",
        action="append",
        metavar="LIST",
        help="use only the labels of the ids in this file, one a line (may be repeated)",
    )
    group.add_argument(
        "--later-wins",
        action="store_true",
        default=None,
        help="where two tables disagree, take the label in the later one",
    )
    add_label_cell_options(group)
    group.add_argument(
        "--verdict-column",
        metavar="NAME",
        help="a column that says whether each label was accepted or rejected; give '' to use all "
        "labels whatever such a column says",
    )
    group.add_argument(
        "--finding-columns",
        action="append",
        metavar="NAMES",
        help="in a table with a column of ones and zeros for each finding, the columns to use, "
        "such as 'Edema,Pleural*'",
    )
    group.add_argument(
        "--uncertain",
        choices=("unknown", "present", "absent"),
        help="what -1 means in a finding's column (default: unknown)",
    )
    group.add_argument(
        "--blank",
        choices=("absent", "unknown"),
        help="what an empty cell means in a finding's column (default: absent, unless the whole "
        "row is empty)",
    )


def add_label_cell_options(group: argparse._ArgumentGroup) -> None:
    """Add the options that say what a cell of labels means, which `emsl init` takes too."""
    group.add_argument(
        "--multilabel",
        action=argparse.BooleanOptionalAction,
        help="a sample may have several labels (default: yes if any is written A|B)",
    )
    group.add_argument(
        "--label-separator",
        dest="separator",
        type=lambda sign: sign or None,
        metavar="SIGN",
        help="what joins several labels in a cell, such as ';'",
    )
    group.add_argument(
        "--case-sensitive",
        action="store_true",
        default=None,
        help="treat labels such as a and A as different classes",
    )
    group.add_argument(
        "--unlabelled",
        action="append",
        metavar="MARK",
        help="a label that means no label, such as -1 or NA (may be repeated)",
    )
    group.add_argument(
        "--keep-label",
        dest="keep_labels",
        action="append",
        metavar="NAME",
        help="treat this label as a class, although it looks like a missing value or a typo, such "
        "as Unknown; '*' for all labels (may be repeated)",
    )


def add_group_options(parser: argparse.ArgumentParser) -> None:
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument(
        "--group-column",
        metavar="NAME",
        help="the column of patients or other groups of related samples; the fit holds a group out "
        "as a whole, and lets its samples inform one another "
        "(default: Patient ID, if there is one)",
    )
    grouping.add_argument(
        "--no-groups",
        action="store_true",
        default=None,
        help="ignore any column of patients or other groups",
    )


def given_label_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options for reading labels that the user gave, as keywords of `LabelOptions`."""
    from emsl_dist.io.label_options import LabelOptions

    return given(args, [field.name for field in fields(LabelOptions)])


def label_options_from_args(args: argparse.Namespace) -> LabelOptions:
    from emsl_dist.io.label_options import LabelOptions

    return LabelOptions(**given_label_options(args))
