"""The part of the runtime that lives in each Dask worker.

Programs run on threads of their own and not as tasks: two jobs whose tasks each held one worker
and waited for the other would deadlock. Workers are linked by Dask's comms, so its TLS applies.
"""

import asyncio
import concurrent.futures
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle
from distributed import Worker

from emsl_dist.runtime import internals
from emsl_dist.runtime.internals import Comm, Plugin
from emsl_dist.runtime.layout import Seat, plan_memory
from emsl_dist.runtime.links import CommLinks, Links, SocketLinks, Stopped
from emsl_dist.runtime.memory import Allocator
from emsl_dist.runtime.roster import POLL_SECONDS
from emsl_dist.runtime.team import Team
from emsl_dist.store.graph_store import GraphStore

# A run whose driver has been silent for this long is dropped, which frees its memory.
LEASE_SECONDS = 20.0
_LOST = pickle.dumps({"lost": True})


def _pickled_error(error: BaseException) -> bytes:
    trace = "".join(traceback.format_exception(error))
    try:
        error.add_note(f"On a worker:\n{trace}")
        pickle.loads(content := cloudpickle.dumps({"error": error}))
    except Exception:  # not every exception survives pickling
        content = pickle.dumps({"error": RuntimeError(trace)})
    return content


class _Run:
    """One job's team on this worker, and its links to the others."""

    def __init__(self, plugin: Plugin, run_id: str, addresses: list[str]) -> None:
        self.plugin = plugin
        self.run_id = run_id
        self.addresses = addresses
        self.rank = addresses.index(plugin.address)
        self.loop = asyncio.get_running_loop()
        self.team: Team | None = None
        self.ended = asyncio.Event()
        self.heard_from_driver = time.monotonic()
        self.progress: tuple[Any, ...] | None = None
        self.outcome: asyncio.Future[bytes] | None = None
        self.links: Links = SocketLinks({})
        self._comms: dict[int, Comm] = {}
        self._arrival = asyncio.Event()

    @property
    def closed(self) -> bool:
        return self.ended.is_set()

    async def link(self, on_sockets: bool) -> str | None:
        """Returns the reason if the sockets were wanted and cannot be had."""

        async def call_on(peer: int) -> None:
            address = self.addresses[peer]
            self.adopt(peer, await self.plugin.call_on(address, run_id=self.run_id, rank=self.rank))

        await asyncio.gather(*map(call_on, range(self.rank)))
        while len(self._comms) < len(self.addresses) - 1 and not self.closed:
            self._arrival.clear()
            await self._arrival.wait()
        if self.closed:
            return None
        if not on_sockets:
            self.links = CommLinks(self._comms)
            return None
        try:
            self.links = SocketLinks(
                {p: internals.borrow_socket(c) for p, c in self._comms.items()}
            )
        except ConnectionError:
            raise
        except Exception as error:  # Dask or Tornado may have changed in any way
            return str(error)
        return None

    def adopt(self, peer: int, comm: Comm) -> None:
        self._comms[peer] = comm
        self._arrival.set()
        if self.closed:
            comm.abort()

    def is_attended(self) -> bool:
        return time.monotonic() - self.heard_from_driver < 3 * POLL_SECONDS

    def start(self, call: bytes) -> None:
        outcome: concurrent.futures.Future[bytes] = concurrent.futures.Future()

        def execute() -> None:
            try:
                reply = {"result": pickle.loads(call)(self)}
                outcome.set_result(cloudpickle.dumps(reply))
            except BaseException as error:
                # In a closed run, any error is a consequence of the closing.
                is_lost = self.closed or isinstance(error, Stopped)
                outcome.set_result(_LOST if is_lost else _pickled_error(error))

        self.progress = None
        self.outcome = asyncio.wrap_future(outcome)
        threading.Thread(target=execute, name=f"emsl-{self.run_id}", daemon=True).start()

    def close(self) -> None:
        self.ended.set()
        self._arrival.set()
        if self.team:
            self.team.close()
            self.team = None
        self.links.close()
        for comm in self._comms.values():
            comm.abort()


class Host:
    """The service of a worker's plugin. It holds any number of runs, each under its own id."""

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self.runs: dict[str, _Run] = {}

    def handlers(self) -> dict[str, Callable[..., Any]]:
        ops = ("open", "link", "call", "poll", "renew", "release")
        return {op: getattr(self, op) for op in ops}

    def open(self, run_id: str, addresses: list[str]) -> None:
        self.runs[run_id] = _Run(self.plugin, run_id, list(addresses))
        self._expire(run_id)

    async def link(self, run_id: str, on_sockets: bool) -> str | None:
        """Connect to the members of lower rank, and wait for those of higher rank to do so."""
        run = self.runs.get(run_id)
        return await run.link(on_sockets) if run else None

    async def meet(self, comm: Comm, **greeting: Any) -> None:
        if run := self.runs.get(greeting["run_id"]):
            run.adopt(greeting["rank"], comm)
            await run.ended.wait()

    async def call(self, run_id: str, call: bytes) -> bytes:
        if run := self.runs.get(run_id):
            run.start(call)
        return await self.poll(run_id)

    async def poll(self, run_id: str) -> bytes:
        """The program's outcome or, if it has none within a moment, its progress."""
        self.renew(run_id)
        run = self.runs.get(run_id)
        if run is None or run.closed or run.outcome is None:
            return _LOST
        await asyncio.wait([run.outcome], timeout=POLL_SECONDS)
        if run.outcome.done():
            outcome, run.outcome = run.outcome, None
            return outcome.result()
        return pickle.dumps({"progress": run.progress})

    def renew(self, run_id: str) -> bool:
        """Whether the run is still here."""
        if run := self.runs.get(run_id):
            run.heard_from_driver = time.monotonic()
        return run is not None

    def release(self, run_id: str) -> None:
        if run := self.runs.pop(run_id, None):
            run.close()

    def close(self) -> None:
        for run_id in list(self.runs):
            self.release(run_id)

    def _expire(self, run_id: str) -> None:
        if run := self.runs.get(run_id):
            if time.monotonic() - run.heard_from_driver > LEASE_SECONDS:
                self.release(run_id)
            else:
                run.loop.call_later(LEASE_SECONDS / 10, self._expire, run_id)


async def install(dask_worker: Worker) -> None:
    await Plugin(Host).add_to(dask_worker)


def take_seat(store: GraphStore, seats: list[Seat], n_columns: int, run: _Run) -> None:
    limit, folder = run.plugin.memory_limit, run.plugin.folder
    seat, budget = plan_memory(store, seats[run.rank], n_columns, limit, folder)
    team = run.team = Team(store, seat, run.links, Allocator(budget, folder))
    team.is_attended = run.is_attended
    team.on_progress = lambda *progress: setattr(run, "progress", progress)
    if run.closed:
        team.close()
    team.load()


def run_program(program: Callable[[Team], Any], run: _Run) -> Any:
    if run.team is None:
        raise Stopped
    return program(run.team)
