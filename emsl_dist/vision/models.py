"""Name a model on the driver, and load it once in each process that embeds."""

import functools
import hashlib
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from emsl_dist.errors import InputError, require
from emsl_dist.io.files import filesystem
from emsl_dist.vision import ImageShape
from emsl_dist.vision.source import ImageSource, version_of

PIXELS = "pixels"
PIXELS_MAX_SIDE = 32
MAX_SIDE = 2048


@dataclass(frozen=True)
class Model:
    """All that a worker needs to load the same model as every other."""

    location: str  # PIXELS, a Hugging Face name, or the URL of a folder
    version: str = ""  # the hub's commit, or a digest of the folder's listing
    image_shape: ImageShape | None = None  # None: the model's own
    trained_here: bool = False  # saved by `emsl deep`
    network: str | None = None


@dataclass(frozen=True)
class Encoder:
    image_shape: ImageShape
    embed: Callable[[np.ndarray], np.ndarray]  # (n, *image_shape) uint8 to (n, d) float32


def find_model(
    name: str, images: ImageSource, size: int | None = None, network: str | None = None
) -> Model:
    """Check that the model exists and pin its version, without loading it."""
    if size is not None and not 1 <= size <= MAX_SIDE:
        raise InputError(f"size must be between 1 and {MAX_SIDE}, not {size}.")
    if name == PIXELS:
        return Model(PIXELS, image_shape=_pixels_shape(images, size))
    require("torch", "vision")
    shape = None if size is None else (size, size, 3)
    fs, path = filesystem(name)
    if not fs.isdir(path):
        return Model(name, _hub_commit(name), shape)
    try:
        config = json.loads(fs.cat_file(f"{path}/config.json"))
    except (FileNotFoundError, ValueError) as error:
        raise InputError(
            f"The folder {name} holds no readable config.json. Give a folder written by "
            "save_pretrained or by `emsl deep`."
        ) from error
    trained_here = config.get("model_type") == "emsl_deep"
    if trained_here and size is not None:
        raise InputError(f"{name} works at the size it was trained at: leave out --size.")
    listing = sorted(fs.ls(path, detail=True), key=lambda info: info["name"])
    versions = "".join(version_of(info) for info in listing if info["type"] != "directory")
    version = hashlib.sha256(versions.encode()).hexdigest()
    return Model(fs.unstrip_protocol(path), version, shape, trained_here, network)


_loading = threading.Lock()


def load_encoder(model: Model) -> Encoder:
    """A process's threads share one copy, on the GPU if there is one."""
    with _loading:
        return _load(model)


@functools.lru_cache(maxsize=1)
def _load(model: Model) -> Encoder:
    if model.location == PIXELS and model.image_shape:
        return Encoder(model.image_shape, lambda x: x.reshape(len(x), -1) / np.float32(255))
    torch = require("torch", "vision")
    network: Any
    if model.trained_here:
        from emsl_dist.vision.networks import load_classifier

        network = load_classifier(model.location, model.network)
    else:
        from emsl_dist.vision.pretrained import load_pretrained

        side = model.image_shape[0] if model.image_shape else None
        network = load_pretrained(model.location, model.version, side)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if torch.backends.mps.is_available():
        device = "mps"
    network.to(device)

    def embed(pixels: np.ndarray) -> np.ndarray:
        # Batches already run side by side, one to a core.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return network.embed(torch.from_numpy(pixels)).cpu().numpy()
        finally:
            torch.set_num_threads(threads)

    return Encoder(network.image_shape, embed)


def _pixels_shape(images: ImageSource, size: int | None) -> ImageShape:
    """Small images keep their size, and grey ones their single channel, judged on a sample."""
    sample = images.select(range(min(len(images), 64))).read()
    shapes = [
        (image.height, image.width, 3 if _has_colour(image) else 1)
        for image in sample
        if isinstance(image, Image.Image)
    ]
    height, width, channels = np.max(shapes or [(PIXELS_MAX_SIDE,) * 2 + (3,)], axis=0).tolist()
    return size or min(height, PIXELS_MAX_SIDE), size or min(width, PIXELS_MAX_SIDE), channels


def _has_colour(image: Image.Image) -> bool:
    return image.mode == "RGB" and bool(np.ptp(np.asarray(image), axis=2).any())


def _hub_commit(name: str) -> str:
    hub = require("huggingface_hub", "vision")
    try:
        return Path(hub.hf_hub_download(name, "config.json")).parent.name
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {name!r} is not a folder, and Hugging Face did not serve it "
            f"({str(error).strip().splitlines()[0]}). Check the name and the network, or use "
            "--model pixels."
        ) from error
