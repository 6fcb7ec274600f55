"""Refuse a job whose inputs are missing, before it waits in a queue."""

import logging
import os
from collections.abc import Sequence
from functools import partial

from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.io.files import filesystem
from emsl_dist.runtime.roster import Roster, WorkerLost

logger = logging.getLogger("emsl_dist")


def check_inputs(client: Client, paths: Sequence[str]) -> None:
    """Raise `InputError` if a path is missing on a worker or, with no worker yet, here."""
    roster = Roster(client)
    look = partial(_find_missing, paths, os.getcwd())
    for address in roster.live():
        ask = partial(client.run, look, workers=[address], asynchronous=True)
        try:
            missing = roster.call(ask, [address])[address]
        except WorkerLost:
            continue
        if missing:
            raise InputError(f"{missing[0]}: no such file on the worker {address}. Check the path.")
        return
    for path in look():
        if os.path.isabs(path) and not os.path.isdir(os.path.dirname(path)):
            logger.warning("warning: %s is not on this machine, so the workers must have it.", path)
        else:
            raise InputError(f"{path}: no such file. Check the path.")


def _find_missing(paths: Sequence[str], folder: str) -> list[str]:
    """Return the paths that are certainly missing.

    Any other error is left for the job to report.
    """
    start = folder if os.path.isdir(folder) else ""

    def is_missing(path: str) -> bool:
        fs, inner = filesystem(
            path if "://" in path else os.path.join(start, os.path.expanduser(path))
        )
        try:
            fs.info(inner)
        except (FileNotFoundError, NotADirectoryError):
            return not fs.glob(inner)
        except Exception:
            return False
        return False

    return list(filter(is_missing, paths))
