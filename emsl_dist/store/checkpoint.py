"""A solver's state between steps, from which a fit goes on after a failure."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from emsl_dist.errors import StoreError
from emsl_dist.store.location import Location

FORMAT_VERSION = 2
_MANIFEST = "checkpoint.json"
_PREFIX = "state-"


@dataclass(frozen=True)
class Checkpoint:
    """One file a block, so that any number of workers can resume. The manifest comes last."""

    folder: Location
    fingerprint: str  # of the graph, the labels and the settings

    def latest(self) -> dict[str, Any] | None:
        if not (self.folder / _MANIFEST).exists():
            return None
        manifest = (self.folder / _MANIFEST).read_json()
        if (manifest["format"], manifest["fingerprint"]) != (FORMAT_VERSION, self.fingerprint):
            raise StoreError(
                f"The checkpoint {self.folder} was made from another graph, other labels or "
                "other settings, or by another release. Restore those to resume it, or "
                "delete it (--restart)."
            )
        return manifest

    def read_block(self, save: str, block: int) -> dict[str, np.ndarray]:
        return (self.folder / f"{_PREFIX}{save}/{block}.npz").read_arrays()

    def write_block(self, save: str, block: int, arrays: Mapping[str, np.ndarray]) -> None:
        (self.folder / f"{_PREFIX}{save}/{block}.npz").write_arrays(arrays)

    def commit(self, save: str, stage: str, state: Mapping[str, Any]) -> None:
        (self.folder / _MANIFEST).write_json(
            {
                "format": FORMAT_VERSION,
                "fingerprint": self.fingerprint,
                "save": save,
                "stage": stage,
                "state": state,
            }
        )
        self._remove_saves(keep=_PREFIX + save)

    def remove(self) -> None:
        """Delete the checkpoint, and nothing else that its folder holds."""
        (self.folder / _MANIFEST).remove()
        self._remove_saves()
        if not self.folder.names():
            self.folder.remove()

    def _remove_saves(self, keep: str = "") -> None:
        for name in self.folder.names():
            if name.startswith((_PREFIX, f"{_MANIFEST}.")) and name != keep:
                (self.folder / name).remove()
