"""Checks on every worker before any work starts."""

from collections.abc import Callable, Sequence
from typing import Any

from distributed import Client

from emsl_dist.errors import ClusterError
from emsl_dist.runtime.roster import Roster, WorkerLost
from emsl_dist.store.location import Location
from emsl_dist.version import __version__


def _inspection() -> Callable[[str, list[str]], str | None]:
    # A nested function is pickled by value, so it runs even where emsl_dist is not installed.
    def inspect(version: str, urls: list[str]) -> str | None:
        try:
            from emsl_dist.store.location import Location
            from emsl_dist.version import __version__ as installed
        except ImportError:
            return "emsl_dist is not installed"
        if installed != version:
            return f"has emsl_dist {installed}, and the client has {version}"
        for url in urls:
            try:
                Location(url).filesystem.info(url)
            except Exception as error:
                return f"cannot reach {url} ({type(error).__name__}); use a shared path or a URL"
        return None

    return inspect


def check_workers(roster: Roster, workers: Sequence[str], needs: Sequence[Location]) -> None:
    """Raise ClusterError, naming each worker that has another version or cannot see a file."""
    urls = [location.url for location in needs if not location.in_memory]
    replies: dict[str, Any] = roster.call(
        lambda: roster.client.run(
            _inspection(), __version__, urls, workers=list(workers), asynchronous=True
        ),
        workers,
    )
    if faults := [f"\n  {worker}: {fault}" for worker, fault in replies.items() if fault]:
        raise ClusterError("Some workers cannot run this job:" + "".join(faults))


def preflight(client: Client, needs: Sequence[Location]) -> None:
    """Check the workers that are live."""
    roster = Roster(client)
    for _ in range(5):
        workers = roster.wait_for_any()
        try:
            check_workers(roster, list(workers), needs)
        except WorkerLost:
            continue
        return
    raise ClusterError("The scheduler cannot reach its workers.")
