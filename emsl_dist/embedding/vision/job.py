"""Turn images into features on the workers, embedding only those that are new."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emsl_dist.embedding import Compute
from emsl_dist.embedding.batches import (
    APPROXIMATE,
    STRETCHED,
    Batch,
    check_finite,
    count_threads,
    make_keys,
    rows_to_embed,
    split_evenly,
)
from emsl_dist.embedding.model_files import model_attributes
from emsl_dist.embedding.output import FeaturesOutput
from emsl_dist.embedding.samples import (
    Samples,
    is_taken,
    make_marks,
    new_rows,
    unknown,
)
from emsl_dist.embedding.vision import DEFAULT_MODEL, ImageShape
from emsl_dist.embedding.vision.decode import DECODING, is_stretched
from emsl_dist.embedding.vision.files import FileImages, as_text
from emsl_dist.embedding.vision.fingerprint import Fingerprint, checksums_of, digest_of, stamp_of
from emsl_dist.embedding.vision.images import ImageSource, Unreadable, as_list, open_images, to_url
from emsl_dist.embedding.vision.models import PIXELS, ImageModel, find_model, load_encoder
from emsl_dist.embedding.vision.source import read_ahead
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import TEXT
from emsl_dist.io.tables import some
from emsl_dist.progress import progress
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.location import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("emsl_dist")

# Each task's result is saved for resuming. Memory depends only on the size of a forward pass.
IMAGES_PER_TASK = 128
_IMAGES_AHEAD = 8


class EmbeddedImages(NamedTuple):
    n_images: int
    n_features: int
    skipped: list[Unreadable]


class EmbedJob:
    """Turn images into a zarr array of features, as `emsl embed` does.

    Creating a job checks the images, the model and the output, so errors show before any work.

    Parameters
    ----------
    images : str, path-like, or a sequence of them
        Folders or archives of pictures, or one array or Parquet table of them.
    output : str or path-like
        The zarr array to write. Rows that it holds already are not embedded again.
    model : str, optional
        A Hugging Face name, a model's folder, or "pixels". By default that of `emsl embed`.
    revision : str, optional
        The hub's commit, or the folder's checksum, to insist on. By default, the model as it is.
    size : int or tuple of int, optional
        The side to which images are resized, or their height, width and channels. By default the
        model's own.
    key : str, optional
        The array to read from a `.npz` file, or the Parquet column of pictures.
    id_column : str, optional
        A Parquet table's column of ids.
    network : str, optional
        `MODULE:FACTORY`, the code of a custom network that `emsl deep` trained.
    device : str, default "auto"
        "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" takes a GPU if there is one.
    precision : {"auto", "float32"}, default "auto"
        "auto" takes a quicker arithmetic where it agrees with float32.

    Attributes
    ----------
    written : Samples
        After `run`, the `ids` of the output's rows and their `positions` among the images.
    fingerprint : Fingerprint
        After `run`, a checksum of all the images.

    Examples
    --------
    >>> import numpy as np
    >>> from emsl_dist.vision.embed import EmbedJob
    >>> np.save("images.npy", np.random.default_rng(0).integers(256, size=(5, 8, 8), dtype="uint8"))
    >>> EmbedJob("images.npy", "features.zarr", "pixels").run()
    EmbeddedImages(n_images=5, n_features=64, skipped=[])
    """

    def __init__(
        self,
        images: PathLike | Sequence[PathLike],
        output: PathLike,
        model: str = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        size: int | ImageShape | None = None,
        key: str | None = None,
        id_column: str | None = None,
        network: str | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        compute = Compute(device, precision)
        self.output = FeaturesOutput(os.fspath(output))
        self.urls, self.id_column = [to_url(location) for location in as_list(images)], id_column
        self._stamp = stamp_of(self.urls)  # before the listing, so that no later change is missed
        self.images = open_images(images, key, id_column)
        self.model = find_model(os.fspath(model), self.images, size, network, revision)
        self.compute = self.model.settled(compute)
        self.written = Samples.none()
        self.fingerprint: Fingerprint | None = None

    def run(
        self,
        client: Client | None = None,
        *,
        earlier: Sequence[PathLike] = (),
    ) -> EmbeddedImages:
        """Write the float32 array, with its rows' ids in the array `<output>/ids`.

        Parameters
        ----------
        client : distributed.Client, optional
            By default the current Dask client, or else threads.
        earlier : sequence of str or path-like, optional
            Arrays that the same model wrote. Their samples are left out.

        Returns
        -------
        EmbeddedImages
            The counts `n_images` and `n_features`, and the unreadable images that were `skipped`.
        """
        if client := resolve_client(client):
            folders = [self.model.location] if "://" in self.model.location else []
            preflight(client, [Location.of(url) for url in (*self.urls, *folders)])
        self.output.start(exact=self.compute.precision == "float32")
        checksums = checksums_of(self.images, client)
        self.fingerprint = Fingerprint(self._stamp, digest_of(self.images, checksums))
        samples = self._new_samples(checksums, earlier)
        identity = replace(self.model, location="") if self.model.version else self.model
        keys = make_keys(f"{identity} {DECODING}", checksums[samples.positions])
        reasons = self._embed_missing(self.images.select(samples.positions), keys, client)
        is_read = self.output.has(keys)
        skipped = [Unreadable(samples.ids[x], reasons[keys[x]]) for x in np.flatnonzero(~is_read)]
        for image in skipped:
            logger.warning("warning: skipped %s: %s", *image)
        self.written = samples[is_read]
        if is_read.any():
            width = self.output.finish(
                keys[is_read], self.written, self._attributes(keys[is_read], skipped)
            )
            return EmbeddedImages(len(self.written), width, skipped)
        if len(skipped) == len(self.images):
            raise InputError(
                f"None of the images can be read. {skipped[0].id}: {skipped[0].reason}."
            )
        return EmbeddedImages(0, 0, skipped)

    def _new_samples(self, checksums: np.ndarray, earlier: Sequence[PathLike]) -> Samples:
        images, parts = self.images, [Samples.read(features) for features in earlier]
        marks = make_marks(images.names(), checksums)
        samples = Samples(np.array(images.ids, TEXT), np.arange(len(images)), marks)
        if parts and isinstance(images, FileImages):
            return _new_files(images, samples, parts)
        return new_rows(samples, parts, self.urls[0], images.is_numbered)

    def _attributes(self, keys: np.ndarray, skipped: list[Unreadable]) -> dict[str, object]:
        shape = self.model.image_shape
        return {
            **model_attributes(self.model.location, self.model.version),
            "model_settings": {"image_shape": shape and list(shape)},
            "n_stretched": int(np.count_nonzero(self.output.flags(keys) & STRETCHED)),
            "images": self.urls,
            "id_column": self.id_column,
            "skipped": dict(skipped),
        }

    def _embed_missing(
        self, images: ImageSource, keys: np.ndarray, client: Client | None
    ) -> dict[bytes, str]:
        """Embed the images that the output lacks. Returns, by key, why any was unreadable."""
        reasons: dict[bytes, str] = {}
        if not len(missing := rows_to_embed(keys, self.output.has(keys), "images")):
            return reasons
        most = IMAGES_PER_TASK * (8 if self.model.location == PIXELS else 1)
        parts = split_evenly(missing, most, count_threads(client))
        tasks = [(self.model, self.compute, images.select(rows), keys[rows]) for rows in parts]
        with progress("Embedding", len(missing), "image") as bar:
            for batch, skipped in run_tasks(_embed, tasks, client=client):
                self.output.save(batch)
                reasons.update((key, image.reason) for key, image in skipped.items())
                bar.update(len(batch.keys) + len(skipped))
        return reasons


def _new_files(images: FileImages, samples: Samples, earlier: list[Samples]) -> Samples:
    """Return the files that no earlier features hold, adding folders to any id that is taken."""
    new = unknown(samples, earlier)
    for part in earlier:
        # If most of a part is still there, a known name with new content is a changed file.
        is_here = np.isin(part.marks, samples.marks)
        if is_here.mean() >= 0.5 and (is_changed := is_taken(new.ids, [part[~is_here]])).any():
            raise InputError(
                f"These images have changed since they were embedded: "
                f"{some(new.ids[is_changed])} ({is_changed.sum():,} in all). Put the earlier "
                "files back, or start afresh."
            )
    taken = {name for part in earlier for name in part.ids.tolist()}
    ids, in_use = new.ids.copy(), taken | set(new.ids.tolist())
    for row in np.flatnonzero(is_taken(ids, earlier)):
        parts = as_text(images.files[new.positions[row]].path).split("/")
        longer = ("/".join(parts[-n:]) for n in range(2, len(parts) + 1))
        if (name := next((name for name in longer if name not in in_use), None)) is None:
            raise InputError(f"The image {ids[row]} has changed since it was embedded. Rename it.")
        ids[row] = name
        in_use.add(name)
    return replace(new, ids=ids)


def _embed(
    model: ImageModel, compute: Compute, images: ImageSource, keys: np.ndarray
) -> tuple[Batch, dict[bytes, Unreadable]]:
    """Return the batch of the readable images, and the others by key. This is a worker's task."""
    encoder = load_encoder(model, compute)
    approximate = 0 if compute.precision == "float32" else APPROXIMATE
    resized: Iterator[tuple[np.ndarray, bool] | Unreadable] = (
        image if isinstance(image, Unreadable) else (encoder.resized(image), is_stretched(image))
        for image in images.read(encoder.least_side)
    )
    if model.is_pretrained:  # Other models are too quick to gain from reading ahead.
        resized = read_ahead(resized, len(images), max(encoder.batch_size(), _IMAGES_AHEAD))
    skipped: dict[bytes, Unreadable] = {}
    flags: list[int] = []

    def readable() -> Iterator[np.ndarray]:
        for key, image in zip(keys, resized, strict=True):
            if isinstance(image, Unreadable):
                skipped[key] = image
            else:
                pixels, stretched = image
                flags.append(approximate | (STRETCHED if stretched else 0))
                yield pixels

    pictures, parts = readable(), []
    with encoder.at_work():
        while pixels := list(itertools.islice(pictures, encoder.batch_size())):
            parts.append(check_finite(encoder.embed(np.stack(pixels)), model.location))
    keys = keys[[key not in skipped for key in keys]]
    features = np.concatenate(parts) if parts else np.empty((0, 0), np.float32)
    return Batch(keys, features, np.array(flags, np.uint8)), skipped
