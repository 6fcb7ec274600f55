"""Checkpoints from inside a program, spaced so that they take a small share of its time."""

import time
from collections.abc import Mapping
from typing import Any

import dask

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.store.checkpoint import Checkpoint


class Saver:
    """Saves and restores arrays of every block. With no checkpoint it does nothing.

    Only the latest save is kept, so a program asks for its later stages first.
    """

    def __init__(self, team: Team, checkpoint: Checkpoint | None) -> None:
        self.team = team
        self.checkpoint = checkpoint
        self.seconds = 0.0
        self._share = dask.config.get("emsl.checkpoint-share", 0.05)
        self._seconds_per_byte = 1 / 300e6  # until a save has been timed
        self._last = time.monotonic()

    def restore(self, stage: str, **arrays: BlockArray) -> dict[str, Any] | None:
        """If the latest save is of this stage, fill the arrays and return the state."""
        if not (checkpoint := self.checkpoint):
            return None
        manifest = self.team.share(checkpoint.latest() if self.team.rank == 0 else None)[0]
        if manifest is None or manifest["stage"] != stage:
            return None

        def load(block: Block) -> None:
            for name, values in checkpoint.read_block(manifest["save"], block.index).items():
                arrays[name][block] = values

        self.team.each(load)
        return manifest["state"]

    def offer(self, stage: str, state: Mapping[str, Any], **arrays: BlockArray) -> None:
        """Save if enough time has passed. `state` is whatever else is needed, as JSON values."""
        if not (checkpoint := self.checkpoint):
            return
        team, start = self.team, time.monotonic()
        # A field is made when first asked for, and only a visit gives its spilled pages back.
        size = sum(team.each(lambda block: sum(array[block].nbytes for array in arrays.values())))
        is_due = (start - self._last) * self._share >= size * self._seconds_per_byte
        # A run whose driver has died must not write over the work of the run that resumes it.
        is_wanted = team.rank == 0 and is_due and team.is_attended()
        if (save := team.share(checkpoint.new_save() if is_wanted else None)[0]) is None:
            return
        team.gather(
            lambda block: checkpoint.write_block(
                save, block.index, {name: array[block] for name, array in arrays.items()}
            )
        )
        if team.rank == 0:
            checkpoint.commit(save, stage, state)
        self._last = time.monotonic()
        self._seconds_per_byte = (self._last - start) / max(size, 1)
        self.seconds += self._last - start
