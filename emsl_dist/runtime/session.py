"""A graph's blocks, kept loaded from one program to the next and restored after a failure."""

import logging
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from distributed import Client

from emsl_dist.errors import ClusterError
from emsl_dist.progress import StageBars
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.executors import ClusterExecutor, Outgrown, Program, ThreadExecutor
from emsl_dist.runtime.recoveries import note_recovery
from emsl_dist.runtime.roster import POLL_SECONDS, Roster, WorkerLost
from emsl_dist.runtime.team import Team
from emsl_dist.store.graph_store import GraphStore

T = TypeVar("T")
_MOST_RECOVERIES = 12
_VALUES_PER_CHUNK = 2**21
logger = logging.getLogger("emsl_dist")
# Makes an executor from a store and its columns. `emsl bench` puts simulated workers here.
executor_factory: ContextVar[Callable[[GraphStore, int], Any] | None] = ContextVar(
    "executor_factory", default=None
)


class Session:
    """Runs programs on the blocks of a store. `n_columns` is the most classes they will hold.

    When a worker is lost, the blocks are laid out on those that remain, `restore` rebuilds the
    state that earlier programs left, and the interrupted program starts again.

    Inside a `with` block it holds its workers throughout. Otherwise it lets go of them when it has
    been idle for `emsl.idle-timeout`, and is restored in the same way if they have left.
    """

    def __init__(self, store: GraphStore, n_columns: int, client: Client | None = None) -> None:
        self.store = store
        self.n_columns = n_columns
        self.restore: Program | None = None
        self.recoveries = 0
        self._factory = executor_factory.get()
        client = None if self._factory else resolve_client(client)
        self._roster = Roster(client) if client else None
        self._executor: ThreadExecutor | ClusterExecutor | None = None
        self._release: Callable[[], Any] = lambda: None
        self._may_rest = True

    @property
    def is_open(self) -> bool:
        return self._executor is not None

    @property
    def rows_per_chunk(self) -> int:
        return _VALUES_PER_CHUNK // max(self.n_columns, 8)

    def __enter__(self) -> Self:
        self._may_rest = False
        return self

    def __exit__(self, *_: object) -> None:
        self._may_rest = True
        self.close()

    def close(self) -> None:
        """Stop any program and free the blocks. A later call loads and restores them."""
        executor, self._executor = self._executor, None
        self._release()
        if executor:
            executor.wait_closed()

    def run(self, program: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Run `program(team, ...)` everywhere, for a result that all members agree on."""
        return self.run_on_all(program, *args, **kwargs)[0]

    def run_on_all(self, program: Callable[..., T], *args: Any, **kwargs: Any) -> list[T]:
        """Each member's result."""
        # The claim keeps the workers from one attempt to the next.
        with claim(self._roster.client if self._roster else None):
            return self._persevere(bind(program, *args, **kwargs))

    def take(self, names: Sequence[str], rows: np.ndarray | range) -> list[np.ndarray]:
        """Some of the user's rows of arrays in the team's `results`."""
        pieces = (piece for member in self.run_on_all(_take, names, rows) for piece in member)
        positions, *arrays = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(positions)
        return [array[order] for array in arrays]

    def chunks(self, names: Sequence[str]) -> Iterator[tuple[int, list[np.ndarray]]]:
        """The named arrays in the user's order, a range of rows at a time, with its first row."""
        for start in range(0, self.store.n_rows, self.rows_per_chunk):
            yield start, self.take(names, range(start, start + self.rows_per_chunk))

    def read(self, names: Sequence[str]) -> list[np.ndarray]:
        pieces = (arrays for _, arrays in self.chunks(names))
        return list(map(np.concatenate, zip(*pieces, strict=True)))

    def _persevere(self, program: Program) -> list[Any]:
        n_losses = 0
        while True:
            try:
                with StageBars() as bars:
                    executor = self._executor
                    if not (executor and executor.wake()):
                        executor = self._open(bars)
                    results = executor.run(program, bars.update)
                if self._may_rest:
                    executor.rest()
                return results
            except Outgrown:
                logger.info("More workers have arrived; laying the blocks out again")
                self._abandon()
            except WorkerLost as loss:
                self.recoveries += 1
                if (n_losses := n_losses + 1) == _MOST_RECOVERIES:
                    self.close()
                    raise ClusterError(
                        f"Gave up after losing workers {n_losses} times ({loss}). Check that they "
                        "have enough memory and can reach one another."
                    ) from loss
                note_recovery(f"Lost a worker ({loss}); laying the blocks out again")
                self._abandon()
            except BaseException:
                self.close()
                raise

    def _abandon(self) -> None:
        self._release()
        self._executor = None
        time.sleep(POLL_SECONDS)

    def _open(self, bars: StageBars) -> ThreadExecutor | ClusterExecutor:
        self._release()
        executor = self._executor = (
            ClusterExecutor(self.store, self.n_columns, self._roster)
            if self._roster
            else (self._factory or ThreadExecutor)(self.store, self.n_columns)
        )
        self._release = weakref.finalize(self, executor.close)
        executor.load()
        if self.restore:
            executor.run(self.restore, bars.update)
        return executor


def bind(program: Callable[..., Any], *args: Any, **kwargs: Any) -> Program:
    """Fix every argument of a program but the team."""
    return partial(_call_with_team, program, args, kwargs)


def _call_with_team(program: Callable[..., T], args: Any, kwargs: Any, team: Team) -> T:
    return program(team, *args, **kwargs)


def _take(team: Team, names: Sequence[str], rows: np.ndarray | range) -> list[list[np.ndarray]]:
    def take(block: Block) -> list[np.ndarray]:
        if isinstance(rows, range):
            nodes = block.between(rows.start, rows.stop)
            positions = block.rows[nodes]
        else:
            positions, nodes = block.locate(rows)
        return [positions, *(team.results[name][block][nodes] for name in names)]

    return team.each(take)
