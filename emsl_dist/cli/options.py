"""Options that several commands share."""

from __future__ import annotations

import argparse
import json
import logging
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from emsl_dist.errors import InputError
from emsl_dist.limits import MAX_ROWS

if TYPE_CHECKING:
    from distributed import Client

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
logger = logging.getLogger("emsl_dist")


def positive_int(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= MAX_ROWS:
        message = f"must be a whole number from 1 to {MAX_ROWS:,}, not {text!r}"
        raise argparse.ArgumentTypeError(message)
    return int(text)


def given(args: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    """Return the options among `names` that the user gave, so that the others keep their defaults.

    Such options default to None, and have the name of the parameter that they set as their `dest`.
    """
    return {key: value for key, value in vars(args).items() if key in names and value is not None}


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="TABLE",
        help="the table to write: .csv, .tsv, .parquet or .xlsx",
    )


def add_seed(parser: argparse._ActionsContainer, of_what: str) -> None:
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help=f"the seed of {of_what} (default: 0)"
    )


def add_json(parser: argparse.ArgumentParser, what: str = "the figures") -> None:
    parser.add_argument("--json", action="store_true", help=f"print {what} as JSON")


def print_result(args: argparse.Namespace, figures: Any, text: object) -> None:
    """Print the figures if --json was given, and otherwise the text."""
    print(json.dumps(figures, indent=1) if args.json else text)


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        default="auto",
        help="where the model embeds texts or images: cpu, cuda, cuda:N or mps (default: auto, a "
        "GPU if there is one)",
    )


def add_solution(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--solution",
        default="latest",
        metavar="NAME",
        help="the name under which the store keeps a fit's scores for `emsl predict` (default: "
        "latest)",
    )


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where to run (default: on threads in this process)")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--scheduler", metavar="ADDRESS", help="join an existing Dask cluster")
    where.add_argument(
        "--workers", type=positive_int, metavar="N", help="start N worker processes on this machine"
    )
    group.add_argument(
        "--memory-limit", metavar="SIZE", help="the memory of each of the --workers, such as 2GB"
    )
    group.add_argument(
        "--dashboard", action="store_true", help="print the address of the cluster's dashboard"
    )


@contextmanager
def cluster(args: argparse.Namespace, hold: bool = True) -> Iterator[Client | None]:
    """Yield the Dask client that the options ask for, or None to run on threads.

    `hold` keeps an adaptive cluster's workers between stages. It does not suit a command that
    waits for a person.
    """
    from emsl_dist.runtime.claims import claim
    from emsl_dist.runtime.recoveries import recording_recoveries

    with _connection(args) as client, claim(client if hold else None), recording_recoveries():
        if args.dashboard:
            if not client:
                raise InputError("--dashboard shows a cluster: add --workers N or --scheduler.")
            logger.info("Dashboard: %s", client.dashboard_link)
        yield client


def _connection(args: argparse.Namespace) -> AbstractContextManager[Client | None]:
    from emsl_dist.runtime.cluster import embedded_cluster, join_cluster, resolve_client

    if args.memory_limit and not args.workers:
        raise InputError("--memory-limit is for workers that the command starts: add --workers N.")
    if args.scheduler:
        return join_cluster(args.scheduler)
    if args.workers:
        return embedded_cluster(args.workers, args.memory_limit, dashboard=args.dashboard)
    return nullcontext(resolve_client(None))
