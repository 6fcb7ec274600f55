"""Options that say how to read label tables."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from emsl_dist.io.label_options import LabelOptions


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
        "--case-sensitive",
        action="store_true",
        help="treat labels such as a and A as different classes",
    )
    group.add_argument(
        "--unlabelled",
        action="append",
        default=[],
        metavar="MARK",
        help="a label that means no label, such as -1 or NA (may be repeated)",
    )
    group.add_argument(
        "--keep-label",
        action="append",
        default=[],
        metavar="NAME",
        help="treat this label as a class, although it looks like a missing value or a typo, such "
        "as Unknown; '*' for all labels (may be repeated)",
    )
    group.add_argument(
        "--verdict-column",
        metavar="NAME",
        help="the column that accepts or rejects each label; '' if no column does",
    )
    group.add_argument(
        "--label-separator", metavar="SIGN", help="what joins several labels in a cell, such as ';'"
    )
    group.add_argument(
        "--finding-columns",
        action="append",
        default=[],
        metavar="NAMES",
        help="in a table with a column for each finding, the columns to use, such as "
        "'Edema,Pleural*'",
    )
    group.add_argument(
        "--uncertain",
        choices=("unknown", "present", "absent"),
        help="what -1 means in a finding's column",
    )
    group.add_argument(
        "--blank",
        choices=("absent", "unknown"),
        help="what an empty cell means in a finding's column",
    )


def label_options_from_args(args: argparse.Namespace) -> LabelOptions:
    """Return the options of `add_label_options`, and of `add_group_options` if they were added."""
    from emsl_dist.io.label_options import LabelOptions

    return LabelOptions(
        id_column=args.id_column,
        label_column=args.label_column,
        skip_unknown=args.skip_unknown,
        only=tuple(args.only),
        later_wins=args.later_wins,
        multilabel=args.multilabel,
        case_sensitive=args.case_sensitive,
        unlabelled=tuple(args.unlabelled),
        separator=args.label_separator or None,
        finding_columns=tuple(args.finding_columns),
        uncertain=args.uncertain,
        blank=args.blank,
        group_column=getattr(args, "group_column", None),
        no_groups=getattr(args, "no_groups", False),
        verdict_column=args.verdict_column,
        keep_labels=tuple(args.keep_label),
    )


def add_group_options(parser: argparse.ArgumentParser) -> None:
    grouping = parser.add_mutually_exclusive_group()
    grouping.add_argument(
        "--group-column",
        metavar="NAME",
        help="the labels' column of patients or other groups, whose samples are held out together "
        "and inform one another (default: Patient ID, if there is one)",
    )
    grouping.add_argument(
        "--no-groups", action="store_true", help="ignore any column of patients or other groups"
    )
