"""Features written by version 0.1.0, which kept one key for each batch and none for a row."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import zarr

from emsl_dist.embedding.output import BATCH_KEYS, FeaturesOutput
from emsl_dist.embedding.vision.arrays import ArrayImages
from emsl_dist.embedding.vision.models import PIXELS, ImageModel
from emsl_dist.embedding.vision.source import ImageSource

# DICOM files, and files of several pages, were read by other rules.
_READ_ALIKE = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".pgm", ".ppm")


def rows_with_batch_keys(
    output: FeaturesOutput, model: ImageModel, images: ImageSource
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows of `images`, and the features that the old array or its batches hold for them."""
    for rows, features in (
        x for find in (_finished, _partial) for x in find(output, model, images)
    ):
        is_array = isinstance(images, ArrayImages)
        keep = np.array([is_array or images.ids[row].lower().endswith(_READ_ALIKE) for row in rows])
        if keep.any() and np.isfinite(features).all():
            yield np.array(rows)[keep], features[keep]


def _finished(
    output: FeaturesOutput, model: ImageModel, images: ImageSource
) -> Iterator[tuple[list[int], np.ndarray]]:
    try:
        batches = (output.location / BATCH_KEYS).read_json()
        array = zarr.open_array(output.location.url, mode="r")
        ids = np.asarray(zarr.open_array(f"{output.location}/ids", mode="r")[:]).tolist()
    except (FileNotFoundError, ValueError):
        return
    row_of = {name: row for row, name in enumerate(images.ids)}
    for key, (first, last) in batches.items():
        with suppress(KeyError, ValueError):  # An image is gone, or a chunk damaged.
            rows = [row_of[name] for name in ids[first:last]]
            if key == _key(model, images.select(rows)):
                yield rows, np.asarray(array[first:last])


def _partial(
    output: FeaturesOutput, model: ImageModel, images: ImageSource
) -> Iterator[tuple[list[int], np.ndarray]]:
    if not (names := set(output.partial.names())):
        return
    step = 1024 if model.location == PIXELS else 128
    for start in range(0, len(images), step):
        rows = range(start, min(start + step, len(images)))
        if (name := f"{_key(model, images.select(rows))}.npz") in names:
            with suppress(ValueError):
                saved = (output.partial / name).read_arrays()
                skipped = {image for image, _ in saved["skipped"].tolist()}
                yield [row for row in rows if images.ids[row] not in skipped], saved["features"]


def _key(model: ImageModel, images: ImageSource) -> str:
    names = "location", "version", "image_shape", "trained_here", "network"
    described = ", ".join(f"{name}={getattr(model, name)!r}" for name in names)
    job = f"0.1.0 Model({described}) {images.fingerprint}"
    return hashlib.sha256(job.encode()).hexdigest()[:32]
