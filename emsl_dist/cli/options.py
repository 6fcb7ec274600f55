"""Options that several commands share."""

from __future__ import annotations

import argparse
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, help="a .csv or .parquet file to write")


def add_solution(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--solution",
        default="latest",
        metavar="NAME",
        help="the name under which the store keeps a fit's scores for `emsl predict`",
    )


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to run (default: on threads in this process)")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="join an existing Dask cluster")
    where.add_argument(
        "--workers", type=positive_int, metavar="N", help="start N worker processes on loopback"
    )
    group.add_argument(
        "--memory-limit", metavar="SIZE", help="memory of each of the --workers, such as 2GB"
    )


@contextmanager
def cluster(args: argparse.Namespace) -> Iterator[Client | None]:
    """The client that the options ask for; None means threads."""
    from emsl_dist.runtime.cluster import embedded_cluster, join_cluster, resolve_client

    if args.memory_limit and not args.workers:
        raise InputError("--memory-limit sets the memory of embedded workers: add --workers N.")
    if args.scheduler:
        with join_cluster(args.scheduler) as client:
            yield client
    elif args.workers:
        with embedded_cluster(args.workers, args.memory_limit) as client:
            yield client
    else:
        yield resolve_client(None)


def deferred(handler: str) -> Callable[[argparse.Namespace], None]:
    """The function `module:name`, imported only when it runs, so that `--help` stays quick."""
    return lambda args: pkgutil.resolve_name(handler)(args)
