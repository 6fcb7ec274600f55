"""The scheduler, the workers and the driver of one run, each in a process of its own.

They count their steps together, and the one that takes the chosen step waits there for the blow.
So a seed gives moments all through a command, however busy the machine is.
"""

import asyncio
import faulthandler
import os
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Scheduler, Worker
from distributed.core import Status

from emsl_dist.cli.main import main
from emsl_dist.runtime.post import Post

KINDS = (
    "file",  # any process touches an output
    "outer file",  # the same, outside a project's graph and checkpoints, which take most such steps
    "task",  # a worker touches any file
    "exchange",  # the workers exchange
    "sql",  # a statement or a row goes to SQLite
    "request",  # S3 is asked
    "write",  # S3 has applied a write
    "commit",  # S3 has applied a conditional write to a pointer
)
PAUSE, RETIRE = signal.SIGUSR1, signal.SIGUSR2
_FILE_EVENTS = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate")
_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}


class Moment(NamedTuple):
    """So many steps of one of `KINDS`."""

    kind: str
    step: int


class Steps(NamedTuple):
    folder: Path
    inputs: Path
    outputs: Path
    moment: Moment | None

    def take(self, kind: str) -> bool:
        """Count a step. Returns True if it is the chosen one, once the blow has been dealt."""
        # Appending counts across processes with no lock, which a killed one could keep.
        with open(self.folder / f"steps.{kind}", "ab", buffering=0) as tally:
            tally.write(b".")
            if (kind, tally.tell()) != self.moment:
                return False
        (self.folder / "due").symlink_to(str(os.getpid()))
        while not (self.folder / "dealt").exists():
            time.sleep(0.01)
        return True

    def taken(self, kind: str) -> int:
        tally = self.folder / f"steps.{kind}"
        return tally.stat().st_size if tally.exists() else 0

    def watch(self, is_worker: bool) -> None:
        inputs, outputs, trade = f"{self.inputs}/", f"{self.outputs}/", Post.trade

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in _FILE_EVENTS and (path := str(args[0])).startswith((inputs, outputs)):
                if path.startswith(outputs):
                    self.take("file")
                    if "/graph.zarr/" not in path and ".checkpoint" not in path:
                        self.take("outer file")
                if is_worker:
                    self.take("task")

        def counted_trade(post: Post, messages: Any) -> Any:
            if post.rank == 0:
                self.take("exchange")
            return trade(post, messages)

        take = self.take

        class Connection(sqlite3.Connection):
            def execute(self, *args: Any) -> sqlite3.Cursor:
                take("sql")
                return super().execute(*args)

            def executescript(self, script: str) -> sqlite3.Cursor:
                take("sql")
                return super().executescript(script)

            def executemany(self, statement: str, rows: Iterable[Any]) -> sqlite3.Cursor:
                return super().executemany(statement, ((take("sql"), row)[1] for row in rows))

            def close(self) -> None:
                take("sql")  # just after a commit
                super().close()

        sys.addaudithook(audit)
        sqlite3.connect = partial(sqlite3.connect, factory=Connection)
        Post.trade = counted_trade


def enter(role: Callable[..., None], args: Any, log: Path, env: dict, steps: Steps | None) -> None:
    os.environ.update(env)
    with open(log, "ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    faulthandler.enable(2)  # a process that hangs is aborted, and shows where it was
    if steps:
        steps.watch(role is worker)
    role(*args)


def scheduler(folder: Path) -> None:
    async def serve() -> None:
        async with Scheduler(port=0, scheduler_file=str(folder / "s.json"), **_LOOPBACK) as server:
            await server.finished()

    asyncio.run(serve())


def worker(address: str, folder: Path, number: int) -> None:
    async def serve() -> None:
        options = {"nthreads": 1, "memory_limit": 0, "local_directory": str(folder), **_LOOPBACK}
        async with Worker(address, **options) as server:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(PAUSE, setattr, server, "status", Status.paused)
            loop.add_signal_handler(RETIRE, lambda: loop.create_task(server.close_gracefully()))
            (folder / f"ready.{number}").touch()
            await server.finished()

    asyncio.run(serve())
    os._exit(0)  # as a nanny would see to


def driver(words: list[str]) -> None:
    sys.exit(main(words))
