"""Parse the command line, run the command, and turn errors into exit statuses."""

import argparse
import importlib
import logging
import sys
import warnings
from collections.abc import Sequence

from emsl_dist.errors import ClusterError, InputError, MissingExtraError
from emsl_dist.version import __version__

COMMAND_MODULES = (
    "demo",
    "label",
    "graph",
    "suggest",
    "predict",
    "embed",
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
    """Exit status: 0 done, 1 the cluster or the disk failed, 2 a mistake in the input."""
    args = build_parser().parse_args(argv)
    handler, level = logging.StreamHandler(sys.stderr), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", message)
            return args.handler(args) or 0
    except (InputError, MissingExtraError) as error:
        print(f"emsl {args.command}: {error}", file=sys.stderr)
        return 2
    except (ClusterError, OSError) as error:
        print(f"emsl {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"emsl {args.command}: interrupted", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
