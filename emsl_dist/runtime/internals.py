"""Every part of Dask and Tornado that the runtime uses and they do not promise to keep.

When a release of either breaks something, look here. On the workers it all sits behind `Plugin`.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol

from distributed import Client, Security, Worker, WorkerPlugin
from distributed.comm import Comm, connect
from distributed.comm.tcp import TCP
from distributed.core import Status
from distributed.system import MEMORY_LIMIT

__all__ = ["MEMORY_LIMIT", "Comm"]


def event_loop(client: Client) -> asyncio.AbstractEventLoop:
    return client.loop.asyncio_loop  # type: ignore[union-attr]


async def describe_workers(client: Client) -> dict[str, dict[str, Any]]:
    """By address: each worker's `status`, `nthreads`, `memory_limit` and `last_seen`."""
    return (await client.scheduler.identity(n_workers=-1))["workers"]


async def broadcast(
    client: Client, addresses: Sequence[str], op: str, /, **message: Any
) -> dict[str, Any]:
    """Ask the workers' plugins through the scheduler: a client often has no route to them.

    A worker that cannot be reached is missing from the replies.
    """
    message["op"] = f"emsl_{op}"
    return await client.scheduler.broadcast(msg=message, workers=list(addresses), on_error="ignore")


def way_to_scheduler(worker: Worker) -> tuple[str, Security]:
    return worker.scheduler.address, worker.security


def is_closing(worker: Worker) -> bool:
    return worker.status not in (Status.running, Status.paused)


class Service(Protocol):
    """What a plugin serves."""

    def handlers(self) -> Mapping[str, Callable[..., Any]]:
        """The functions that `broadcast` reaches, by `op`."""

    def meet(self, comm: Comm, **greeting: Any) -> Awaitable[None]:
        """Take a comm that a peer opened with `Plugin.call_on`. It closes when this returns."""

    def close(self) -> None: ...


class Plugin(WorkerPlugin):
    """Serves requests on a worker's own port, so that Dask's TLS covers them.

    It is added to the workers that a job uses, and not registered with the scheduler, which would
    stop any later worker without emsl_dist from starting.
    """

    name = "emsl"

    def __init__(self, make_service: Callable[["Plugin"], Service]) -> None:
        self._make_service = make_service

    async def add_to(self, worker: Worker) -> None:
        if self.name not in worker.plugins:
            await worker.plugin_add(self, self.name, catch_errors=False)

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self.address: str = worker.address
        self.folder: str = worker.local_directory
        self.memory_limit: int = worker.memory_manager.memory_limit or MEMORY_LIMIT
        self.service = self._make_service(self)
        for op, handler in {**self.service.handlers(), "meet": self._meet}.items():
            worker.handlers[f"emsl_{op}"] = handler

    def teardown(self, worker: Worker) -> None:
        self.service.close()

    async def call_on(self, address: str, **greeting: Any) -> Comm:
        """A comm of our own to another worker's service."""
        comm = await connect(address, **self._worker.connection_args)
        await comm.write({"op": "emsl_meet", "greeting": greeting})
        await comm.read()
        return comm

    async def _meet(self, comm: Comm, greeting: dict[str, Any]) -> Status:
        await comm.write("welcome")
        await self.service.meet(comm, **greeting)  # Dask reads from the comm once this returns
        comm.abort()
        return Status.dont_reply


def borrow_socket(comm: Comm) -> socket.socket:
    """Take an idle comm's socket from its event loop. Call it on that loop."""
    if not isinstance(comm, TCP):  # which TLS is too
        raise TypeError(f"{comm.peer_address.partition(':')[0]}:// has none")
    if comm.stream is None or comm.closed():
        raise ConnectionError(f"The link to {comm.peer_address} broke.")
    connection = comm.stream.socket
    if connection.getblocking():
        raise TypeError("the socket blocks")
    comm.stream.io_loop.remove_handler(connection)
    return connection
