"""Collect an embedder's files for an exported model, converting any pickled weights."""

import io
import os
from collections.abc import Iterator
from pathlib import Path

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.in_memory import LoadedEmbedder
from emsl_dist.embedding.listing import walk
from emsl_dist.embedding.model_files import folder_checksum
from emsl_dist.errors import InputError, require
from emsl_dist.io.files import filesystem

_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".spm", ".jinja")
_PICKLED_WEIGHTS, _WEIGHTS = "pytorch_model.bin", "model.safetensors"
_OTHER_RUNTIMES = ("onnx/", "openvino/", "checkpoint-")


def embedder_files(embedder: Embedder) -> Iterator[tuple[str, bytes]]:
    """Yield the path within the model's folder and the content of each file that loading reads."""
    is_nested = embedder.kind == "texts"
    fs, folder = filesystem(_folder_of(embedder, is_nested))
    files = {
        name: info["name"]
        for name, info in sorted(walk(fs, folder).items())
        if (is_nested or "/" not in name) and not name.startswith(_OTHER_RUNTIMES)
    }
    for name, path in files.items():
        parent = name.removesuffix(os.path.basename(name))
        if name.endswith(_SUFFIXES):
            yield name, fs.cat_file(path)
        elif name == parent + _PICKLED_WEIGHTS and parent + _WEIGHTS not in files:
            yield parent + _WEIGHTS, _as_safetensors(fs.cat_file(path))
    if not any(name.endswith((".safetensors", _PICKLED_WEIGHTS)) for name in files):
        raise InputError(
            f"The embedder {embedder.model} has no weights in safetensors, and a model holds no "
            "pickle. Save it with save_pretrained, and give that folder to `emsl init --update`."
        )


def _folder_of(embedder: Embedder, is_nested: bool) -> str:
    name = str(embedder.model)
    if "://" in name:
        folder_checksum(name, embedder.revision, nested=is_nested)
        return name
    # Running the model once downloads just the files that it needs, of the many on a hub.
    if is_nested:
        LoadedEmbedder(embedder, "cpu").embed_texts(["a"])
    else:
        LoadedEmbedder(embedder, "cpu").embed_images([[[0.0, 1.0]]])
    hub = require("huggingface_hub", "text" if is_nested else "vision")
    markers = ("modules.json", "config.json")
    cached = (hub.try_to_load_from_cache(name, x, revision=embedder.revision) for x in markers)
    return str(Path(next(path for path in cached if isinstance(path, str))).parent)


def _as_safetensors(pickled: bytes) -> bytes:
    import safetensors.torch
    import torch

    tensors = torch.load(io.BytesIO(pickled), map_location="cpu", weights_only=True)
    unshared = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(unshared, {"format": "pt"})
