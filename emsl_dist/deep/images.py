"""Images as one (n, height, width, channels) uint8 array, which training draws from at random."""

import logging
import tempfile
from typing import Any

import numpy as np

from emsl_dist.embedding.vision.decode import from_pixels, resize
from emsl_dist.embedding.vision.images import ImageSource, Unreadable
from emsl_dist.embedding.vision.models import PIXELS, ImageShape, find_model
from emsl_dist.errors import InputError
from emsl_dist.progress import progress
from emsl_dist.runtime.tasks import run_tasks

logger = logging.getLogger("emsl_dist")

IMAGES_PER_TASK = 512


def choose_shape(source: ImageSource, size: int | None, channels: int | None) -> ImageShape:
    """Return the image shape: that of `emsl embed --model pixels`, unless another is asked for."""
    shape = find_model(PIXELS, source, size).image_shape
    assert shape is not None
    return shape[0], shape[1], channels or shape[2]


def read_pixels(source: ImageSource, shape: ImageShape) -> tuple[np.ndarray, np.ndarray]:
    """Return the readable images, mapped from a temporary file, and a mask of which those are."""
    n = len(source)
    starts = range(0, n, IMAGES_PER_TASK)
    tasks = [(source.select(range(a, min(a + IMAGES_PER_TASK, n))), shape) for a in starts]
    readable = []
    with tempfile.TemporaryFile() as file, progress("Reading", n, "image") as bar:
        for images in run_tasks(_decode, tasks):
            for image in images:
                readable.append(not isinstance(image, Unreadable))
                if isinstance(image, Unreadable):
                    logger.warning("warning: skipped %s: %s", *image)
                else:
                    file.write(image.tobytes())
            bar.update(len(images))
        if not any(readable):
            raise InputError("None of the images can be read.")
        file.flush()
        return np.memmap(file, np.uint8, "r", shape=(sum(readable), *shape)), np.array(readable)


def as_pixels(images: Any, shape: ImageShape | None = None) -> np.ndarray:
    """Return an array of images as uint8, converted by the rules of `emsl embed`.

    An array that already has the right type and shape is not copied.
    """
    images = np.asarray(images)
    has_channels = images.ndim == 4 and min(images.shape[1], images.shape[3]) <= 4
    if images.dtype.kind not in "buif" or not (images.ndim == 3 or has_channels) or not images.size:
        raise InputError(
            "images must be an array of numbers of shape (n, height, width), with up to 4 "
            f"optional channels, not {images.dtype} of shape {images.shape}."
        )
    images = images[..., None] if images.ndim == 3 else images
    is_plain = images.dtype == np.uint8 and images.shape[3] in (1, 3)
    if is_plain and shape in (None, images.shape[1:]):
        return images
    converted = []
    for row, pixels in enumerate(images):
        try:
            picture = from_pixels(pixels)
        except ValueError as error:
            raise InputError(f"Image {row}: {error}.") from error
        shape = shape or (picture.height, picture.width, len(picture.getbands()))
        converted.append(resize(picture, shape))
    return np.stack(converted)


def _decode(source: ImageSource, shape: ImageShape) -> list[np.ndarray | Unreadable]:
    return [im if isinstance(im, Unreadable) else resize(im, shape) for im in source.read()]
