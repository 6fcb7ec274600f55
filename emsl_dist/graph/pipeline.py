"""Run stages of tasks so that an interrupted run can be resumed. Builds and appends share this."""

import logging
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.errors import StoreError
from emsl_dist.graph import chunk_stages, partition
from emsl_dist.graph.copies import count_distinct, distinct
from emsl_dist.graph.plan import Arrivals, Plan
from emsl_dist.graph.reduction import Reduction
from emsl_dist.graph.source import Source
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.commit import ConflictError, Pointer
from emsl_dist.store.location import Location
from emsl_dist.store.packing import pack
from emsl_dist.store.shuffle import Inbox, inboxes

_VALUES_PER_SENDER = 2**23
_LEAST_PIECE_ROWS = 4096
# The scheduler hands out tasks one at a time, so many small ones make more workers slower.
_VALUES_PER_TASK, _FEW_TASKS = 2**21, 16
Arrays = dict[str, np.ndarray]
logger = logging.getLogger("emsl_dist")


class Pipeline:
    """Set `scratch` before the first stage."""

    scratch: Location

    def __init__(self, source: Source, client: Client | None) -> None:
        self.source = source
        self.client = client
        self.pieces = source.bounds  # the first row of each piece of reduced rows, and the last + 1
        self.seconds: dict[str, float] = {}

    def once(self, name: str, stage: Callable[..., Arrays], *args: Any) -> Arrays:
        """Run a stage, unless an interrupted attempt has left its result."""
        marker = self.scratch / f"{name}.arrays"
        if marker.exists():
            logger.info("Resuming after the stage %r", name)
            return marker.read_arrays()
        start = time.perf_counter()
        try:
            result = stage(*args)
        except StoreError:
            if not marker.exists():
                raise
            return marker.read_arrays()  # an attempt that is further on has deleted the inputs
        self.seconds[name] = self.seconds.get(name, 0) + time.perf_counter() - start
        # Two attempts at once must go on from one result, such as one number of blocks.
        with suppress(ConflictError):
            Pointer(marker, None).advance(pack(result).tobytes(), 0)
        return marker.read_arrays()

    def share_out(self, source: Source, n_tasks: int) -> None:
        """Cut the rows into about a multiple of so many pieces, as far as each is worth a task.

        A file's own chunks are read whole, and cut once they are reduced.
        """
        n_pieces = -(-(len(source.bounds) - 1) // n_tasks) * n_tasks
        n_worthwhile = max(source.n_rows * source.row_values // _VALUES_PER_TASK, _FEW_TASKS)
        n_pieces = min(n_pieces, source.n_rows // _LEAST_PIECE_ROWS, int(n_worthwhile))
        self.source, self.pieces = source.in_chunks(n_pieces), [0]
        for start, stop in pairwise(self.source.bounds):
            n_own = max(round(n_pieces * (stop - start) / source.n_rows), 1)
            self.pieces += [start + (stop - start) * (i + 1) // n_own for i in range(n_own)]

    def capacity(self) -> partition.Capacity:
        return partition.Capacity.of(self.client)

    def run_tasks(
        self, task: Callable[..., Any], arguments: list[Sequence[Any]], name: str, local: bool
    ) -> Iterator[Any]:
        """Every task starts here, where `emsl bench` puts its simulated workers."""
        return run_tasks(task, arguments, self.client, name, local=local)

    def map(
        self, description: str, task: Callable[..., Any], arguments: Iterable[Sequence[Any]]
    ) -> Iterator[Any]:
        return self.run_tasks(task, list(arguments), description, not self.client)

    def map_source(
        self, description: str, task: Callable[..., Any], arguments: Iterable[Sequence[Any]]
    ) -> Iterator[Any]:
        """Each task gets a chunk of the source and its first row, and then its `arguments`."""
        chunks = zip(self.source.chunks(), arguments, strict=False)
        tasks: list[Sequence[Any]] = [(*chunk, *rest) for chunk, rest in chunks]
        # Features that the driver holds anyway are cheaper to work on than to send.
        local = not (self.client and self.source.is_lazy)
        return self.run_tasks(task, tasks, description, local)

    def shuffle(
        self, name: str, topic: str, task: Callable[..., Any], inputs: Sequence[Any], *rest: Any
    ) -> list[Inbox]:
        """A task for each block, which sends records to the blocks."""

        def stage() -> Arrays:
            tasks = [(block, value, *rest) for block, value in enumerate(inputs)]
            return {"sent": np.stack(list(self.map(f"Neighbours: {name}", task, tasks)))}

        return inboxes(self.scratch / topic, self.once(name, stage)["sent"])

    def reduce(
        self, reduction: Reduction, picks: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, Arrays]:
        """Reduce every chunk. Returns the distinct rows among `picks`, and what was noticed."""
        firsts = np.searchsorted(self.pieces, self.source.bounds).tolist()
        tasks = [
            (first, self.pieces[first + 1 : last], rows, reduction, self.scratch)
            for (first, last), rows in zip(pairwise(firsts), picks, strict=True)
        ]
        reports = self.map_source("Reducing", chunk_stages.reduce_chunk, tasks)
        samples, digests, sketches, wild = zip(*reports, strict=True)
        noticed = {
            "n_distinct": np.array(count_distinct(list(sketches))),
            "wild_rows": np.concatenate(wild),
        }
        return np.concatenate(samples)[distinct(np.concatenate(digests))], noticed

    def warn_of_wild_rows(self, rows: np.ndarray, ids: np.ndarray | None) -> None:
        if len(rows):
            names = ", ".join(map(str, rows[:10] if ids is None else ids[rows[:10]]))
            warnings.warn(
                f"{self.source.name}: {len(rows):,} of {self.source.n_rows:,} rows hold values far "
                f"beyond all others, as fill values are: {'rows' if ids is None else 'ids'} {names}"
                f"{' and more' if len(rows) > 10 else ''}. They do not harm the other rows, but "
                "their own labels may mean nothing.",
                stacklevel=5,
            )

    def assign(self, linked: float, reach: float) -> Iterator[partition.Assignment]:
        tasks = [(i, linked, reach, self.scratch) for i in range(len(self.pieces) - 1)]
        return self.map("Partitioning", chunk_stages.assign_piece, tasks)

    def route(self, block_of_cell: np.ndarray, plan: Plan, first_row: int = 0) -> list[Arrivals]:
        """Send the reduced rows, numbered from `first_row`, to their blocks."""

        def stage() -> Arrays:
            # Pieces can be small, and each sender costs every block a read.
            starts = self.pieces[:-1]
            step = _VALUES_PER_SENDER // (plan.n_kept * int(np.diff(self.pieces).max()))
            step = max(1, min(step, len(starts) // plan.n_blocks))
            tasks = [
                (range(len(starts))[i : i + step], first_row + starts[i], block_of_cell, plan)
                for i in range(0, len(starts), step)
            ]
            nodes, rests = zip(*self.map("Routing", chunk_stages.route_pieces, tasks), strict=True)
            return {"nodes": np.stack(nodes), "rests": np.stack(rests)}

        sent = self.once("route", stage)
        nodes, rests = (inboxes(self.scratch / name, sent[name]) for name in ("nodes", "rests"))
        return list(map(Arrivals, nodes, rests))
