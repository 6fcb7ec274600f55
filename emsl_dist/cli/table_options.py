"""Options that say how text tables are written."""

import argparse
from contextlib import AbstractContextManager, nullcontext

from emsl_dist.cli.options import given

TABLE_OPTIONS = ("delimiter", "encoding", "quoting")


def add_table_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading text tables (by default, detected in each file)")
    group.add_argument(
        "--delimiter",
        type=_delimiter,
        metavar="SIGN",
        help="what separates cells, such as '|' or tab",
    )
    group.add_argument(
        "--encoding",
        metavar="NAME",
        help="the text encoding of tables that are not Unicode, such as cp1250",
    )
    group.add_argument(
        "--quoting",
        choices=("standard", "backslash", "none", "database"),
        help="how a delimiter or a quotation mark inside a cell is escaped",
    )


def table_format(args: argparse.Namespace) -> AbstractContextManager[None]:
    """Return a context in which every table is read as the options say."""
    options = given(args, TABLE_OPTIONS)
    if not options:
        return nullcontext()
    from emsl_dist.io.tables import TableFormat

    return TableFormat(**options).applied()


def _delimiter(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
