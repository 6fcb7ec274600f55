"""A solver's state between steps, from which a fit goes on after a failure."""

import json
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from emsl_dist.errors import StoreError
from emsl_dist.store.commit import BESIDE_POINTER, ConflictError, Pointer, sweep
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import inside, remove_own

FORMAT_VERSION = 2
_MANIFEST = "checkpoint.json"
_PREFIX = "state-"
_SAVE, _LOCK = r"state-[0-9a-f]{32}(-\d+)?", rf"checkpoint\.json{BESIDE_POINTER}"
_SAVE_FILES = (r"\d+\.npz",)


@dataclass(frozen=True)
class Checkpoint:
    """One file a block, so that any number of workers can resume. The manifest is a pointer."""

    folder: Location
    fingerprint: str  # of the graph, the labels and the settings

    def latest(self) -> dict[str, Any] | None:
        """Return the manifest of the last save, or None. That of another job is refused."""
        manifest = self._read()[1]
        if not manifest:
            return None
        if (manifest["format"], manifest["fingerprint"]) != (FORMAT_VERSION, self.fingerprint):
            raise StoreError(
                f"The checkpoint {self.folder} was made from another graph, other labels or "
                "other settings, or by another release. Restore those to resume it, or "
                "delete it (--restart)."
            )
        return manifest

    def new_save(self) -> str:
        """Return a name for the next save. It ends in the count that the manifest will have."""
        return f"{uuid.uuid4().hex}-{self._read()[1].get('generation', 0) + 1}"

    def read_block(self, save: str, block: int) -> dict[str, np.ndarray]:
        return (self.folder / f"{_PREFIX}{save}/{block}.npz").read_arrays()

    def write_block(self, save: str, block: int, arrays: Mapping[str, np.ndarray]) -> None:
        (self.folder / f"{_PREFIX}{save}/{block}.npz").write_arrays(arrays)

    def commit(self, save: str, stage: str, state: Mapping[str, Any]) -> None:
        """Make this save the latest, unless another run has committed one since it was begun."""
        pointer, previous = self._read()
        generation = previous.get("generation", 0) + 1
        manifest = {
            "format": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "generation": generation,
            "save": save,
            "stage": stage,
            "state": state,
        }
        if save.endswith(f"-{generation}"):
            try:
                with suppress(ConflictError):
                    pointer.advance(json.dumps(manifest, indent=1).encode(), generation, wait=False)
            except BlockingIOError:  # a frozen worker may hold the lock, and a fit needs no save
                remove_own(self.folder / f"{_PREFIX}{save}", _SAVE_FILES)
        entries = [name for name in self.folder.names() if re.fullmatch(f"{_SAVE}|{_LOCK}", name)]
        if now := self._read()[1]:
            named = {_PREFIX + now["save"]}
            sweep(self.folder, entries, named, now.get("generation", 0), _SAVE_FILES)

    def remove(self) -> None:
        """Delete the checkpoint, and nothing else that its folder holds."""
        pointer, manifest = self._read()
        if manifest:
            pointer.file.remove()
        remove_own(self.folder, [_LOCK, *inside(_SAVE, _SAVE_FILES)])

    def _read(self) -> tuple[Pointer, dict[str, Any]]:
        """Return the pointer and its content, which is empty if nothing has been saved."""
        pointer = Pointer.read(self.folder / _MANIFEST)
        if pointer.seen is None and not self.folder.filesystem.isfile(self.folder.path):
            return pointer, {}
        with suppress(ValueError):
            manifest = json.loads(pointer.seen or "")
            if isinstance(manifest, dict) and {"format", "fingerprint", "save"} <= set(manifest):
                return pointer, manifest
        raise StoreError(
            f"{self.folder if pointer.seen is None else pointer.file} is in the place of this "
            "job's checkpoint, and is another file or a damaged one. Move it away."
        )
