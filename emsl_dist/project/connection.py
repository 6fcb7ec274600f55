"""Where the work runs. A cluster is started or joined only once the inputs have been checked."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias

from distributed import Client

from emsl_dist.runtime.cluster import resolve_client

# Opens the client for one piece of work. None stands for threads.
Connect: TypeAlias = Callable[[], AbstractContextManager[Client | None]]


def connect_to(client: Client | Connect | None) -> Connect:
    """Return a way to connect to this client or, with None, to the current one if there is any."""
    return client if callable(client) else lambda: nullcontext(resolve_client(client))
