"""Checkpoints from inside a program, spaced so that they take a small share of its time."""

import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import dask

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.store.checkpoint import Checkpoint

_ASSUMED_BYTES_PER_SECOND = 300e6  # until the first save has been timed


class Saver:
    """Saves and restores the named arrays of every block. With no checkpoint it does nothing."""

    def __init__(self, team: Team, checkpoint: Checkpoint | None, names: Sequence[str]) -> None:
        self.team = team
        self.checkpoint = checkpoint
        self.names = names
        self.seconds = 0.0
        self._share = dask.config.get("emsl.checkpoint-share", 0.05)
        self._cost: float | None = None
        self._last = time.monotonic()

    def restore(self) -> dict[str, Any] | None:
        """Load the latest save, if there is one, and return the state that was saved with it."""
        if not (checkpoint := self.checkpoint):
            return None
        manifest = self.team.share(checkpoint.latest() if self.team.rank == 0 else None)[0]
        if manifest is None:
            return None

        def load(block: Block) -> None:
            for name, values in checkpoint.read_block(manifest["save"], block.index).items():
                block.put(name, values)

        self.team.each(load)
        return manifest["state"]

    def offer(self, state: Mapping[str, Any]) -> None:
        """Save if enough time has passed. `state` is whatever else is needed, as JSON values."""
        if not (checkpoint := self.checkpoint):
            return
        team, start = self.team, time.monotonic()
        if self._cost is None:
            size = sum(block[name].nbytes for block in team.blocks for name in self.names)
            self._cost = size / _ASSUMED_BYTES_PER_SECOND
        # A run whose driver has died must not write over the work of the run that resumes it.
        due = (start - self._last) * self._share >= self._cost and team.is_attended()
        save = team.share(uuid.uuid4().hex if due and team.rank == 0 else None)[0]
        if save is None:
            return
        team.gather(
            lambda block: checkpoint.write_block(
                save, block.index, {name: block[name] for name in self.names}
            )
        )
        if team.rank == 0:
            checkpoint.commit(save, state)
        self._last = time.monotonic()
        self._cost = self._last - start
        self.seconds += self._cost
