"""Find a sentence model on the driver, and load it once in each process that embeds."""

from __future__ import annotations

import functools
import importlib.util
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING

from emsl_dist.embedding import Compute
from emsl_dist.embedding.model_files import folder_checksum, hub_commit
from emsl_dist.errors import InputError, require
from emsl_dist.io.files import filesystem

if TYPE_CHECKING:
    from emsl_dist.embedding.text.encoder import TextEncoder

_MARKERS = ("modules.json", "config.json")


@dataclass(frozen=True)
class TextModel:
    """All that a worker needs to load the same model as every other."""

    location: str  # a Hugging Face name, or the URL of a folder
    version: str  # the hub's commit, or a checksum of the folder
    prefix: str | None = None  # None: the model's own


def find_text_model(name: str, prefix: str | None = None, revision: str | None = None) -> TextModel:
    """Return the model with its version pinned. It must exist, but is not loaded."""
    if importlib.util.find_spec("sentence_transformers") is None:  # Importing it takes seconds.
        require("sentence_transformers", "text")
    fs, path = filesystem(name)
    if not fs.isdir(path):
        return TextModel(name, hub_commit(name, revision, "text", _MARKERS), prefix)
    if not any(fs.exists(f"{path}/{marker}") for marker in _MARKERS):
        raise InputError(
            f"The folder {name} holds no modules.json or config.json. Give a folder written by "
            "save_pretrained."
        )
    return TextModel(
        fs.unstrip_protocol(path), folder_checksum(name, revision, nested=True), prefix
    )


_loading = threading.Lock()


def load_text_encoder(model: TextModel, compute: Compute) -> TextEncoder:
    """Return the loaded model, of which a process's threads share one copy."""
    with _loading:
        return _load(model, compute)


@functools.lru_cache(maxsize=1)
def _load(model: TextModel, compute: Compute) -> TextEncoder:
    require("sentence_transformers", "text")
    from emsl_dist.embedding.text.encoder import TextEncoder

    return TextEncoder(model.location, model.version, model.prefix, compute)
