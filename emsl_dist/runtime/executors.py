"""The two ways to run a program on a graph's blocks: on threads, and on Dask workers."""

import asyncio
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import dask
from distributed import Client
from distributed.system import MEMORY_LIMIT

from emsl_dist.errors import ClusterError
from emsl_dist.runtime import host
from emsl_dist.runtime.cluster import local_threads
from emsl_dist.runtime.layout import assign_blocks, plan_memory
from emsl_dist.runtime.links import SocketLinks
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.preflight import check_workers
from emsl_dist.runtime.roster import Roster, WorkerLost, start_on_loop
from emsl_dist.runtime.team import Team
from emsl_dist.store.graph_store import GraphStore

Program = Callable[[Team], Any]
OnProgress = Callable[[str, int, int | None], None]


class ThreadExecutor:
    def __init__(self, store: GraphStore, n_columns: int) -> None:
        folder = dask.config.get("temporary-directory", None)
        (seat,) = assign_blocks(store.blocks, [local_threads()])
        seat, budget = plan_memory(store, seat, n_columns, MEMORY_LIMIT, folder)
        self._team = Team(store, seat, SocketLinks({}), Allocator(budget, folder))

    def load(self) -> None:
        self._team.load()

    def run(self, program: Program, on_progress: OnProgress) -> list[Any]:
        self._team.on_progress = on_progress
        return [program(self._team)]

    def close(self) -> None:
        self._team.close()


class ClusterExecutor:
    """One layout of the blocks on the workers that are live now. Losing one ends it."""

    def __init__(self, store: GraphStore, n_columns: int, roster: Roster) -> None:
        self._store = store
        self._n_columns = n_columns
        self._roster = roster
        self._run_id = uuid.uuid4().hex
        workers = roster.wait_for_any()
        self._seats = assign_blocks(store.blocks, [w["nthreads"] for w in workers.values()])
        self._addresses = list(workers)[: len(self._seats)]
        self._lease = start_on_loop(
            roster.client, partial(_renew_lease, roster.client, self._run_id, self._addresses)
        )

    def load(self) -> None:
        check_workers(self._roster, self._addresses, [self._store.data / "zarr.json"])
        install = partial(self._roster.client.run, workers=self._addresses, asynchronous=True)
        self._roster.call(partial(install, host.install), self._addresses)
        self._tell(self._addresses, "open", addresses=self._addresses)
        self._tell(self._addresses, "link")
        self._call(partial(host.take_seat, self._store, self._seats, self._n_columns), None)

    def run(self, program: Program, on_progress: OnProgress) -> list[Any]:
        return self._call(partial(host.run_program, program), on_progress)

    def close(self) -> None:
        self._lease.cancel()
        # Workers that this does not reach drop the run when its lease ends.
        with suppress(ClusterError, OSError):
            client = self._roster.client
            release = partial(_broadcast, client, self._addresses, "release", self._run_id)
            start_on_loop(client, lambda: asyncio.wait_for(release(), host.LEASE_SECONDS))

    def _tell(self, addresses: list[str], op: str, /, **message: Any) -> dict[str, Any]:
        call = partial(_broadcast, self._roster.client, addresses, op, self._run_id, **message)
        replies = self._roster.call(call, self._addresses)
        if lost := set(addresses) - set(replies):
            raise WorkerLost(f"{', '.join(sorted(lost))} left")
        return replies

    def _call(self, call: Callable[..., Any], on_progress: OnProgress | None) -> list[Any]:
        results = {}
        replies = self._tell(self._addresses, "call", call=cloudpickle.dumps(call))
        while True:
            outcomes = {address: pickle.loads(reply) for address, reply in replies.items()}
            for address, outcome in outcomes.items():
                if "error" in outcome:
                    raise outcome["error"]
                if "result" in outcome:
                    results[address] = outcome["result"]
            if any("lost" in outcome for outcome in outcomes.values()):
                raise WorkerLost("a link between workers broke")
            if on_progress and (progress := outcomes.get(self._addresses[0], {}).get("progress")):
                on_progress(*progress)
            if not (busy := [address for address in self._addresses if address not in results]):
                return [results[address] for address in self._addresses]
            replies = self._tell(busy, "poll")


async def _broadcast(
    client: Client, addresses: list[str], op: str, run_id: str, /, **message: Any
) -> dict[str, Any]:
    """Ask workers through the scheduler: a client often has no route to them."""
    message |= {"op": f"emsl_{op}", "run_id": run_id}
    return await client.scheduler.broadcast(msg=message, workers=addresses, on_error="ignore")


async def _renew_lease(client: Client, run_id: str, addresses: list[str]) -> None:
    period = host.LEASE_SECONDS / 5
    while True:
        await asyncio.sleep(period)
        if client.status != "running":
            return
        with suppress(OSError):
            await asyncio.wait_for(_broadcast(client, addresses, "renew", run_id), period)
