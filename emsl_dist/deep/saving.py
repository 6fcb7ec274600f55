"""Write a trained network to its folder, replacing only a network that `emsl deep` wrote."""

import json
from contextlib import suppress

import safetensors.torch
import torch
from torch import Tensor

from emsl_dist.embedding.vision.networks import MODEL_TYPE, ImageClassifier
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.store.location import Location

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_MARK = {"model_type": MODEL_TYPE}
_MAX_HEADER_BYTES = 2**24


def pack_tensors(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the tensors in safetensors format, which takes none that is strided or shared."""
    plain = {k: t.cpu().clone(memory_format=torch.contiguous_format) for k, t in tensors.items()}
    return safetensors.torch.save(plain, metadata)


def save_classifier(network: ImageClassifier, folder: PathLike) -> None:
    """Write model.safetensors and config.json."""
    check_model_folder(folder)
    config = {
        **_MARK,
        "architecture": network.architecture,
        "image_shape": network.image_shape,
        "classes": network.classes,
        "marked_weights": True,
    }
    location = Location.of(folder)
    weights = pack_tensors(network.state_dict(), _MARK)
    with (location / _WEIGHTS).replacing() as file:
        file.write(weights)
        # After a kill, the new weights must not stand beside the old classes.
        (location / _CONFIG).remove()
    (location / _CONFIG).write_json(config)


def check_model_folder(folder: PathLike) -> None:
    """Refuse a folder that holds another library's model under the same two file names."""
    location, config = Location.of(folder), {}
    if location.filesystem.isfile(location.path):
        raise InputError(
            f"{folder} is a file, and cannot be written to. Choose another folder for the network."
        )
    foreign = []
    if (location / _CONFIG).exists():
        with suppress(ValueError, TypeError, OSError):
            config = dict((location / _CONFIG).read_json())
        if config.get("model_type") != MODEL_TYPE:
            foreign.append(_CONFIG)
    may_lack_mark = config and "marked_weights" not in config  # as earlier releases wrote them
    if (location / _WEIGHTS).exists() and not (may_lack_mark or _is_marked(location / _WEIGHTS)):
        foreign.append(_WEIGHTS)
    if foreign:
        raise InputError(
            f"{folder} holds a {foreign[0]} that `emsl deep` did not write. "
            "Choose another folder for the network, with --model-dir."
        )


def _is_marked(weights: Location) -> bool:
    files = weights.filesystem
    with suppress(ValueError, AttributeError, OSError), files.open(weights.path, "rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)
        return json.loads(file.read(length)).get("__metadata__") == _MARK
    return False
