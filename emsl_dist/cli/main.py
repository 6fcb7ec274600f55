"""Parse the command line, run the command, and turn errors into exit statuses."""

import argparse
import importlib
import logging
import sys
import warnings
from collections.abc import Sequence

from emsl_dist.cli.failures import explain, signals_interrupt
from emsl_dist.version import __version__

COMMAND_MODULES = (
    "demo",
    "embed",
    "label",
    "graph",
    "add",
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

logger = logging.getLogger("emsl_dist")


def build_parser() -> argparse.ArgumentParser:
    """Each command's module adds its parser and sets `handler`, a function of the arguments."""
    parser = argparse.ArgumentParser(
        prog="emsl", description="Label many samples from a few, on a laptop or a Dask cluster."
    )
    parser.add_argument("--version", action="version", version=f"emsl {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMAND_MODULES:
        importlib.import_module(f"emsl_dist.cli.{name}").register(commands)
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
        with warnings.catch_warnings(), signals_interrupt():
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
