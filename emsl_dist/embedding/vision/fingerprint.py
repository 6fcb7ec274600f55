"""Detect images that were added, removed or changed, even after the collection was copied."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emsl_dist.embedding.batches import KEY, count_threads, split_evenly
from emsl_dist.embedding.listing import version_of, walk
from emsl_dist.embedding.vision.images import ImageSource, as_list, open_images
from emsl_dist.io.files import PathLike, filesystem
from emsl_dist.runtime.tasks import run_tasks

if TYPE_CHECKING:
    from distributed import Client

_IMAGES_PER_TASK = 4096


class Fingerprint(NamedTuple):
    """Identifies a collection of images by `digest`. An unchanged `stamp` saves computing that."""

    stamp: str  # of the files' places, sizes and times
    digest: str  # of the images' ids and content


def fingerprint_images(
    locations: PathLike | Sequence[PathLike],
    key: str | None = None,
    known: Fingerprint | None = None,
    client: Client | None = None,
    id_column: str | None = None,
) -> Fingerprint:
    """Return the images' fingerprint. If no file changed since `known`, no image is read."""
    stamp = stamp_of(locations)
    if known is not None and known.stamp == stamp:
        return known
    images = open_images(locations, key, id_column)
    return Fingerprint(stamp, digest_of(images, checksums_of(images, client)))


def stamp_of(locations: PathLike | Sequence[PathLike]) -> str:
    stamp = hashlib.sha256()
    for location in as_list(locations):
        fs, path = filesystem(location)
        for info in walk(fs, path).values() if fs.exists(path) else ():
            stamp.update(repr((info["name"], version_of(info))).encode())
    return stamp.hexdigest()


def digest_of(images: ImageSource, checksums: np.ndarray) -> str:
    digest = hashlib.sha256()
    for image in sorted(zip(images.ids, checksums.tolist(), strict=True)):
        digest.update(repr(image).encode())
    return digest.hexdigest()


def checksums_of(images: ImageSource, client: Client | None) -> np.ndarray:
    """Return a digest of each image's content, which the workers read."""
    parts = split_evenly(np.arange(len(images)), _IMAGES_PER_TASK, count_threads(client))
    tasks = [(images.select(rows),) for rows in parts]
    return np.concatenate(list(run_tasks(_checksums, tasks, client, "Checking images")))


def _checksums(images: ImageSource) -> np.ndarray:
    return np.array([images.checksum(row) for row in range(len(images))], KEY)
