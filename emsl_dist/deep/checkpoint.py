"""A training run's state in one safetensors file, which is replaced whole."""

import hashlib

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from emsl_dist.deep.saving import pack_tensors
from emsl_dist.errors import StoreError
from emsl_dist.io.files import PathLike, atomic_update, check_writable, filesystem


class TrainingCheckpoint:
    """The checkpoint of one run, identified by its images, class codes and settings."""

    def __init__(self, path: PathLike, pixels: np.ndarray, y: np.ndarray, settings: str) -> None:
        check_writable(path)
        self.path = path
        digest = hashlib.sha256(settings.encode() + y.tobytes())
        for image in pixels:
            digest.update(image.tobytes())
        self.run = _as_tensor(digest.digest())

    def save(self, state: dict[str, Tensor]) -> None:
        state = state | {"run": self.run}
        with atomic_update(self.path) as file:
            file.write(pack_tensors(state | {"checksum": _checksum(state)}))

    def load(self) -> dict[str, Tensor] | None:
        """Return the saved state, or None if nothing has been saved yet."""
        fs, inner = filesystem(self.path)
        if not fs.exists(inner):
            return None
        try:
            state = safetensors.torch.load(fs.cat_file(inner))
            is_whole = torch.equal(state.pop("checksum"), _checksum(state))
        except (safetensors.SafetensorError, KeyError):
            is_whole = False
        if not is_whole:
            raise StoreError(f"{self.path} is damaged or no checkpoint. Delete it to start afresh.")
        if not torch.equal(state.pop("run"), self.run):
            raise StoreError(
                f"{self.path} belongs to a run with other images, labels or settings. Repeat that "
                "run to resume it, or delete the file to start afresh."
            )
        return state


def _checksum(state: dict[str, Tensor]) -> Tensor:
    return _as_tensor(hashlib.sha256(pack_tensors(state)).digest())


def _as_tensor(digest: bytes) -> Tensor:
    return torch.tensor(list(digest), dtype=torch.uint8)
