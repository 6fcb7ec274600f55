"""Turn images into features on the workers, resuming where an earlier run stopped."""

from __future__ import annotations

import hashlib
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.progress import progress
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.location import Location
from emsl_dist.version import __version__
from emsl_dist.vision import DEFAULT_MODEL
from emsl_dist.vision.decode import resize
from emsl_dist.vision.images import ImageSource, Unreadable, as_list, open_images, to_url
from emsl_dist.vision.models import PIXELS, Model, find_model, load_encoder
from emsl_dist.vision.output import Batch, FeaturesOutput

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("emsl_dist")

# A task is the unit of resuming; a forward pass is the unit of memory.
IMAGES_PER_TASK = 128
PIXELS_PER_PASS = 16 * 224 * 224


class Embedded(NamedTuple):
    n_images: int
    n_features: int
    skipped: list[Unreadable]


class EmbedJob:
    """Making a job checks the images, the model and the output, so mistakes show before any work.

    `images` and `key` are as for `open_images`. `model` is a Hugging Face name, a model's folder
    or "pixels". `size` overrides the side to which images are resized. `network` names the code
    of a custom network trained by `emsl deep`.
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
    ) -> None:
        self.output = FeaturesOutput(os.fspath(output))
        self.images = open_images(images, key)
        self.urls = [to_url(location) for location in as_list(images)]
        self.model = find_model(os.fspath(model), self.images, size, network)

    def run(self, client: Client | None = None) -> Embedded:
        """Write the float32 array, with its rows' ids in the array `<output>/ids`."""
        if client := resolve_client(client):
            folders = [self.model.location] if "://" in self.model.location else []
            preflight(client, [Location.of(url) for url in (*self.urls, *folders)])
        self.output.start()
        n = len(self.images)
        step = IMAGES_PER_TASK * (8 if self.model.location == PIXELS else 1)
        parts = [self.images.select(range(a, min(a + step, n))) for a in range(0, n, step)]
        batches = {self._key(part): part for part in parts}
        width, skipped = self._embed_missing(batches, client)
        if len(skipped) == n:
            self.output.discard_batches()
            raise InputError(
                f"None of the {n:,} images can be read. {skipped[0].id}: {skipped[0].reason}."
            )
        left_out = {image.id for image in skipped}
        attributes = {
            "embedded_by": f"emsl {__version__}",
            "model": self.model.location,
            "model_version": self.model.version,
            "images": self.urls,
            "fingerprint": self._key(self.images),
            "skipped": dict(skipped),
        }
        ids = [name for name in self.images.ids if name not in left_out]
        if not self.output.holds(list(batches), ids):
            self.output.finish(list(batches), ids, width, attributes)
        self.output.discard_batches()
        return Embedded(len(ids), width, skipped)

    def _embed_missing(
        self, batches: dict[str, ImageSource], client: Client | None
    ) -> tuple[int, list[Unreadable]]:
        width, missing = 0, {}
        skipped: list[Unreadable] = []
        for key, part in batches.items():
            # A batch with a gap is tried again: the cause may have been the network.
            if (saved := self.output.load(key)) and not saved.skipped:
                width = saved.features.shape[1]
            else:
                missing[key] = part
        done = len(self.images) - sum(map(len, missing.values()))
        if done:
            logger.info("%s of %s images are done already.", f"{done:,}", f"{len(self.images):,}")
        if not missing:
            return width, skipped
        tasks = [(self.model, part) for part in missing.values()]
        with progress("Embedding", len(self.images) - done, "image") as bar:
            for key, batch in zip(missing, run_tasks(_embed, tasks, client=client), strict=True):
                self.output.save(key, batch)
                width = max(width, batch.features.shape[1])
                for image in batch.skipped:
                    logger.warning("warning: skipped %s: %s", *image)
                skipped += batch.skipped
                bar.update(len(missing[key]))
        return width, skipped

    def _key(self, images: ImageSource) -> str:
        job = f"{__version__} {self.model} {images.fingerprint}"
        return hashlib.sha256(job.encode()).hexdigest()[:32]


def _embed(model: Model, images: ImageSource) -> Batch:
    encoder = load_encoder(model)
    skipped: list[Unreadable] = []

    def readable() -> Iterator[np.ndarray]:
        for image in images.read():
            if isinstance(image, Unreadable):
                skipped.append(image)
            else:
                yield resize(image, encoder.image_shape)

    pictures, features = readable(), []
    per_pass = max(PIXELS_PER_PASS // (encoder.image_shape[0] * encoder.image_shape[1]), 1)
    while pixels := list(itertools.islice(pictures, per_pass)):
        features.append(encoder.embed(np.stack(pixels)))
        if not np.isfinite(features[-1]).all():
            raise InputError(f"The model {model.location} gives NaN: its weights are damaged.")
    return Batch(np.concatenate(features) if features else np.empty((0, 0), np.float32), skipped)
