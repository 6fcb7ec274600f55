"""Parse the command line, run the command, and turn errors into exit statuses."""

import argparse
import importlib
import logging
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from emsl_dist.cli.failures import explain, signals_interrupt
from emsl_dist.cli.table_options import add_table_options, table_format
from emsl_dist.version import __version__

COMMAND_MODULES = (
    "demo",
    "init",
    "answers",
    "embed",
    "label",
    "graph",
    "add",
    "export",
    "predict",
    "suggest",
    "annotate",
    "review",
    "audit",
    "evaluate",
    "deep",
    "info",
    "bench",
    "jobs",
)
_READ_NO_TABLE = (
    *("demo", "practice", "labels", "export", "info"),
    *("bench", "submit", "status", "cancel"),
)

logger = logging.getLogger("emsl_dist")


class _CommandParser(argparse.ArgumentParser):
    """Lets options stand between paths, as in `emsl certify PROJECT -o OUT AUDIT`."""

    _is_parsing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        may_be_absent = any(a.nargs in ("?", "*") for a in self._get_positional_actions())
        if self._is_parsing or not may_be_absent:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True  # the intermixed parser calls this method in turn
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_parsing = False


def build_parser() -> argparse.ArgumentParser:
    """Each command's module adds its parser and sets `handler`, a function of the arguments."""
    parser = argparse.ArgumentParser(
        prog="emsl", description="Label many samples from a few, on a laptop or a Dask cluster."
    )
    parser.add_argument("--version", action="version", version=f"emsl {__version__}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser
    )
    for name in COMMAND_MODULES:
        importlib.import_module(f"emsl_dist.cli.{name}").register(commands)
    for name, command in commands.choices.items():
        if name not in _READ_NO_TABLE:
            add_table_options(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done, 1 the cluster, disk or memory failed, 2 a mistake in the input.

    A command that a signal stops tidies up as for Ctrl-C, and gives 128 plus the signal's number.
    """
    args = build_parser().parse_args(argv)
    handler, level = logging.StreamHandler(sys.stderr), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), signals_interrupt(), table_format(args):
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", message)
            return args.handler(args) or 0
    except (Exception, KeyboardInterrupt) as error:
        if not (failure := explain(error)):
            raise
        print(f"emsl {args.command}: {failure.message}", file=sys.stderr)
        return failure.exit_status
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
