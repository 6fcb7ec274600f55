"""Options that name the samples' texts or images, for a page that shows them."""

import argparse

SAMPLE_OPTIONS = ("images", "texts", "text_column")


def add_sample_options(parser: argparse.ArgumentParser, one_kind: bool = False) -> None:
    """Add the `SAMPLE_OPTIONS`. With `one_kind`, images and texts exclude each other."""
    group = parser.add_argument_group("showing the samples (a project has its own)")
    kinds = group.add_mutually_exclusive_group() if one_kind else group
    kinds.add_argument(
        "--images",
        nargs="+",
        default=[],
        metavar="IMAGES",
        help="the samples' pictures: image files, folders, archives or arrays",
    )
    add_text_options(group, kinds)


def add_text_options(group: argparse._ArgumentGroup, kinds: argparse._ArgumentGroup) -> None:
    """Add --text-column to a group, and --texts to the part of it that holds its alternatives."""
    kinds.add_argument("--texts", metavar="TABLE", help="a table of the samples' texts")
    group.add_argument(
        "--text-column", metavar="NAME", help="the column of --texts to show (default: text)"
    )


def texts_from_args(args: argparse.Namespace) -> tuple[str, str | None] | None:
    """Return the table of texts and its column, or None if there is no such table."""
    return (args.texts, args.text_column) if args.texts else None
