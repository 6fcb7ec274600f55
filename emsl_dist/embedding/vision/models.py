"""Find an image model on the driver, and load it once in each process that embeds."""

import copy
import functools
import json
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from emsl_dist.embedding import Compute
from emsl_dist.embedding.model_files import folder_checksum, hub_commit
from emsl_dist.embedding.vision import REDUCING_MARGIN, ImageShape
from emsl_dist.embedding.vision.decode import resize
from emsl_dist.embedding.vision.source import ImageSource
from emsl_dist.errors import InputError, require
from emsl_dist.io.files import filesystem

PIXELS = "pixels"
PIXELS_MAX_SIDE = 32
MAX_SIDE = 2048
PIXELS_PER_PASS = 2 * 224 * 224  # on one core


@dataclass(frozen=True)
class ImageModel:
    """All that a worker needs to load the same model as every other."""

    location: str  # PIXELS, a Hugging Face name, or the URL of a folder
    version: str = ""  # the hub's commit, or a checksum of the folder
    image_shape: ImageShape | None = None  # None: the model's own
    trained_here: bool = False  # saved by `emsl deep`
    network: str | None = None

    @property
    def is_pretrained(self) -> bool:
        """Return False for "pixels" and `emsl deep` networks, which always run in float32."""
        return self.location != PIXELS and not self.trained_here

    def settled(self, compute: Compute) -> Compute:
        """Return `compute` with the precision in which this model will run."""
        return compute if self.is_pretrained else replace(compute, precision="float32")


@dataclass(frozen=True)
class ImageEncoder:
    """A loaded model, and the way to resize pictures for it."""

    image_shape: ImageShape
    embed: Callable[[np.ndarray], np.ndarray]  # (n, *image_shape) uint8 to (n, d) float32
    batch_size: Callable[[], int] = lambda: 256  # which falls if memory runs out
    at_work: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered around each task
    margin: int | None = None  # that of `resize`, unless the features must be exact

    @property
    def least_side(self) -> int | None:
        """The side down to which a picture may be decoded, or None for its full size."""
        return self.margin and self.margin * max(self.image_shape[:2])

    def resized(self, image: Image.Image) -> np.ndarray:
        return resize(image, self.image_shape, self.margin)


def find_model(
    name: str,
    images: ImageSource | None,
    size: int | ImageShape | None = None,
    network: str | None = None,
    revision: str | None = None,
) -> ImageModel:
    """Return the model with its version pinned. It must exist, but is not loaded.

    Only "pixels" takes a whole shape for its `size`. Without one, it needs `images` to choose it.
    """
    if isinstance(size, tuple):
        if name != PIXELS:
            raise InputError(f"size must be one number for the model {name}, not {size}.")
        return ImageModel(PIXELS, image_shape=size)
    if size is not None and not 1 <= size <= MAX_SIDE:
        raise InputError(f"size must be between 1 and {MAX_SIDE}, not {size}.")
    if name == PIXELS:
        assert images is not None
        return ImageModel(PIXELS, image_shape=_pixels_shape(images, size))
    require("torch", "vision")
    shape = None if size is None else (size, size, 3)
    fs, path = filesystem(name)
    if not fs.isdir(path):
        return ImageModel(name, hub_commit(name, revision, "vision"), shape)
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
    return ImageModel(
        fs.unstrip_protocol(path), folder_checksum(name, revision), shape, trained_here, network
    )


_loading = threading.Lock()


def load_encoder(model: ImageModel, compute: Compute) -> ImageEncoder:
    """Return the loaded model, of which a process's threads share one copy."""
    with _loading:
        return _load(model, model.settled(compute))


@functools.lru_cache(maxsize=1)
def _load(model: ImageModel, compute: Compute) -> ImageEncoder:
    if model.location == PIXELS and model.image_shape:
        return ImageEncoder(model.image_shape, lambda x: x.reshape(len(x), -1) / np.float32(255))
    torch = require("torch", "vision")
    from emsl_dist.embedding.runner import Runner, one_core

    network: Any
    with one_core():
        if model.trained_here:
            from emsl_dist.embedding.vision.networks import load_classifier

            network = load_classifier(model.location, model.network)
            runner = Runner(network, torch.from_numpy, _copy_for_each_thread(network), compute, [])
        else:
            from emsl_dist.embedding.vision.pretrained import load_pretrained

            side = model.image_shape[0] if model.image_shape else None
            network = load_pretrained(model.location, model.version, side)
            runner = Runner(network, network.prepare, network, compute, network.probe())
            if runner.arithmetic == "integers":
                from emsl_dist.embedding.vision.attention import use_own_attention

                use_own_attention(network.backbone)
    height, width, _ = network.image_shape

    def batch_size() -> int:
        return max(PIXELS_PER_PASS * runner.batch_scale // (height * width), 1)

    margin = None if compute.precision == "float32" else REDUCING_MARGIN
    return ImageEncoder(network.image_shape, runner, batch_size, one_core, margin)


def _copy_for_each_thread(network: Any) -> Callable[[Any], Any]:
    """Return a function that embeds with a copy of the network for each thread.

    A user's module may keep state during a pass. The copies share their weights.
    """
    own = threading.local()

    def embed(pixels: Any) -> Any:
        if not hasattr(own, "network"):
            own.network = copy.deepcopy(network, {id(x): x for x in network.parameters()})
        return own.network.embed(pixels)

    return embed


def _pixels_shape(images: ImageSource, size: int | None) -> ImageShape:
    """Return a shape from the first images: small ones keep their size, grey ones one channel."""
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
