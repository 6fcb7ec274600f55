"""Turn images into features on the workers, embedding only those that are new."""

from __future__ import annotations

import itertools
import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emsl_dist.embedding import Compute
from emsl_dist.embedding.batches import (
    APPROXIMATE,
    Batch,
    check_finite,
    count_threads,
    make_keys,
    rows_to_embed,
    split_evenly,
)
from emsl_dist.embedding.output import FeaturesOutput
from emsl_dist.embedding.vision import DEFAULT_MODEL
from emsl_dist.embedding.vision.arrays import ArrayImages
from emsl_dist.embedding.vision.batch_keys import rows_with_batch_keys
from emsl_dist.embedding.vision.decode import resize
from emsl_dist.embedding.vision.images import ImageSource, Unreadable, as_list, open_images, to_url
from emsl_dist.embedding.vision.models import PIXELS, ImageModel, find_model, load_encoder
from emsl_dist.embedding.vision.source import read_ahead
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import TEXT
from emsl_dist.progress import progress
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.location import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("emsl_dist")

# A task is the unit of resuming; a forward pass is the unit of memory.
IMAGES_PER_TASK = 128
# An image reduced to no less than twice the model's side resizes to nearly the same picture.
_REDUCING_MARGIN = 2
_IMAGES_AHEAD = 8


class Embedded(NamedTuple):
    n_images: int
    n_features: int
    skipped: list[Unreadable]


class EmbedJob:
    """Making a job checks the images, the model and the output, so mistakes show before any work.

    `images` and `key` are as for `open_images`. `model` is a Hugging Face name, a model's folder
    or "pixels". `size` overrides the side to which images are resized. `network` names the code
    of a custom network trained by `emsl deep`. `device` and `precision` are as for `emsl embed`.
    """

    def __init__(
        self,
        images: PathLike | Sequence[PathLike],
        output: PathLike,
        model: str = DEFAULT_MODEL,
        *,
        size: int | None = None,
        key: str | None = None,
        network: str | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.compute = Compute(device, precision)
        self.output = FeaturesOutput(os.fspath(output))
        self.images = open_images(images, key, checksums=True)
        self.urls = [to_url(location) for location in as_list(images)]
        self.model = find_model(os.fspath(model), self.images, size, network)
        if not self.model.is_pretrained:
            self.compute = replace(self.compute, precision="float32")
        if self.model.location == PIXELS and device not in ("auto", "cpu"):
            warnings.warn(f"The model {PIXELS} does not use the device {device}.", stacklevel=2)

    def run(self, client: Client | None = None) -> Embedded:
        """Write the float32 array, with its rows' ids in the array `<output>/ids`."""
        if client := resolve_client(client):
            folders = [self.model.location] if "://" in self.model.location else []
            preflight(client, [Location.of(url) for url in (*self.urls, *folders)])
        self.output.start(exact=self.compute.precision == "float32")
        keys = self._keys(client)
        self._take_over_old_rows(keys, client)
        reasons = self._embed_missing(keys, client)
        is_read = self.output.has(keys)
        ids = np.array(self.images.ids, TEXT)
        skipped = [Unreadable(ids[row], reasons[keys[row]]) for row in np.flatnonzero(~is_read)]
        if not is_read.any():
            self.output.discard_batches()
            raise InputError(
                f"None of the {len(ids):,} images can be read. "
                f"{skipped[0].id}: {skipped[0].reason}."
            )
        shape = self.model.image_shape
        attributes = {
            "model": self.model.location,
            "model_version": self.model.version,
            "model_settings": {"image_shape": shape and list(shape)},
            "images": self.urls,
            "skipped": dict(skipped),
        }
        width = self.output.finish(keys[is_read], ids[is_read], attributes)
        return Embedded(int(is_read.sum()), width, skipped)

    def _keys(self, client: Client | None) -> np.ndarray:
        if not isinstance(self.images, ArrayImages):
            return _keys(self.model, self.images)
        # An array's rows must be read to be told apart, which is work for the workers.
        parts = split_evenly(np.arange(len(self.images)), 4096, count_threads(client))
        tasks = [(self.model, self.images.select(rows)) for rows in parts]
        return np.concatenate(list(run_tasks(_keys, tasks, client=client)))

    def _take_over_old_rows(self, keys: np.ndarray, client: Client | None) -> None:
        old = rows_with_batch_keys(self.output, self.model, self.images)
        for number, (rows, features) in enumerate(old):
            if number == 0 and self.model.is_pretrained:
                # Version 0.1.0 preprocessed some models wrongly, and one image shows whether.
                compute = replace(self.compute, precision="float32")
                task = (self.model, compute, self.images.select(rows[:1]), keys[rows[:1]])
                ((now, _),) = run_tasks(_embed, [task], client=client)
                then = features[:1]
                if now.features.shape != then.shape or np.linalg.norm(now.features - then) > 1e-3:
                    return
            self.output.save(Batch(keys[rows], features, np.zeros(len(rows), np.uint8)))

    def _embed_missing(self, keys: np.ndarray, client: Client | None) -> dict[bytes, str]:
        """Returns why each unreadable image is so. The next run tries those again."""
        reasons: dict[bytes, str] = {}
        if not len(missing := rows_to_embed(keys, self.output.has(keys), "images")):
            return reasons
        most = IMAGES_PER_TASK * (8 if self.model.location == PIXELS else 1)
        parts = split_evenly(missing, most, count_threads(client))
        tasks = [(self.model, self.compute, self.images.select(rows), keys[rows]) for rows in parts]
        with progress("Embedding", len(missing), "image") as bar:
            for batch, skipped in run_tasks(_embed, tasks, client=client):
                self.output.save(batch)
                for key, image in skipped.items():
                    logger.warning("warning: skipped %s: %s", *image)
                    reasons[key] = image.reason
                bar.update(len(batch.keys) + len(skipped))
        return reasons


def _keys(model: ImageModel, images: ImageSource) -> np.ndarray:
    return make_keys(repr(model), images.identities())


def _embed(
    model: ImageModel, compute: Compute, images: ImageSource, keys: np.ndarray
) -> tuple[Batch, dict[bytes, Unreadable]]:
    encoder = load_encoder(model, compute)
    shape, is_exact = encoder.image_shape, compute.precision == "float32"
    margin = None if is_exact else _REDUCING_MARGIN
    resized: Iterator[np.ndarray | Unreadable] = (
        image if isinstance(image, Unreadable) else resize(image, shape, margin)
        for image in images.read(margin and margin * max(shape[:2]))
    )
    if model.is_pretrained:  # With the others there is too little to overlap.
        resized = read_ahead(resized, len(images), max(encoder.batch_size(), _IMAGES_AHEAD))
    skipped: dict[bytes, Unreadable] = {}

    def readable() -> Iterator[np.ndarray]:
        for key, image in zip(keys, resized, strict=True):
            if isinstance(image, Unreadable):
                skipped[key] = image
            else:
                yield image

    pictures, parts = readable(), []
    with encoder.at_work():
        while pixels := list(itertools.islice(pictures, encoder.batch_size())):
            parts.append(check_finite(encoder.embed(np.stack(pixels)), model.location))
    keys = keys[[key not in skipped for key in keys]]
    features = np.concatenate(parts) if parts else np.empty((0, 0), np.float32)
    return Batch(
        keys, features, np.full(len(keys), 0 if is_exact else APPROXIMATE, np.uint8)
    ), skipped
