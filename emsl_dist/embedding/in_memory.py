"""Embed texts and images that are in memory, without Dask tasks or an output file."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from emsl_dist.embedding import Compute
from emsl_dist.embedding.batches import check_finite
from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.text.models import TextModel, load_text_encoder
from emsl_dist.embedding.vision.decode import check_size, decode, from_pixels
from emsl_dist.embedding.vision.models import find_model, load_encoder
from emsl_dist.errors import InputError, MissingExtraError
from emsl_dist.io.files import open_input


class LoadedEmbedder:
    """An embedder whose network is loaded on first use. Threads may share it."""

    def __init__(self, embedder: Embedder, device: str = "auto") -> None:
        self.embedder, self.compute = embedder, Compute(device, embedder.precision)
        self._encoder: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.embedder, self.compute.device)

    def embed_texts(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the features, and a mask of the texts in a script that the model cannot read."""
        name = str(self.embedder.model)
        if self._encoder is None:
            model = TextModel(name, str(self.embedder.revision), self.embedder.prefix)
            self._encoder = load_text_encoder(model, self.compute)
        return check_finite(self._encoder.embed(texts)[0], name), self._encoder.unreadable(texts)

    def embed_images(self, images: Sequence[Any]) -> np.ndarray:
        """Return a row of features for each path, file's bytes, Pillow image or array."""
        settings = self.embedder
        name, size = str(settings.model), settings.image_shape or settings.size
        if self._encoder is None:
            model = find_model(name, None, size, settings.network, settings.revision)
            self._encoder = load_encoder(model, self.compute)
        encoder, step, parts = self._encoder, self._encoder.batch_size(), []
        with encoder.at_work():
            for start in range(0, len(images), step):
                positions = range(start, min(start + step, len(images)))
                read = (_read(images, at, encoder.least_side) for at in positions)
                parts.append(encoder.embed(np.stack([encoder.resized(image) for image in read])))
        return check_finite(np.concatenate(parts), name)


def _read(images: Sequence[Any], position: int, least_side: int | None) -> Image.Image:
    try:
        return _picture(images[position], least_side)
    except (MissingExtraError, MemoryError):
        raise
    except Exception as error:  # Decoders raise errors of every type on damaged files.
        raise InputError(
            f"This model takes images, and item {position} (counting from 0) cannot be read as "
            f"one: {error}"
        ) from error


def _picture(item: Any, least_side: int | None) -> Image.Image:
    if isinstance(item, Mapping):  # a cell of a Hugging Face data set
        item = item.get("bytes") or item["path"]
    if isinstance(item, str | os.PathLike):
        with open_input(item) as file:
            item = file.read()
    if isinstance(item, bytes | bytearray | memoryview):
        return decode(bytes(item), least_side)
    if isinstance(item, Image.Image):
        check_size(item.height, item.width)
        item = ImageOps.exif_transpose(item)
        if not item.mode.startswith(("I", "F", "L")) or item.mode == "LAB":
            item = item.convert("RGBA" if item.has_transparency_data else "RGB")
    pixels = np.asarray(item)
    if pixels.ndim not in (2, 3):
        raise ValueError(f"its shape is {pixels.shape}, not (height, width) with any channels")
    return from_pixels(pixels)
