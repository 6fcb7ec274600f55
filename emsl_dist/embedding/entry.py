"""The one way to embed texts or images, for a project and for `emsl embed` alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from emsl_dist.embedding import text, vision
from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.text.job import TextEmbedJob
from emsl_dist.embedding.vision.fingerprint import Fingerprint
from emsl_dist.embedding.vision.images import Unreadable, as_list
from emsl_dist.embedding.vision.job import EmbedJob
from emsl_dist.embedding.vision.models import PIXELS
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike

if TYPE_CHECKING:
    from distributed import Client


class Embedded(NamedTuple):
    """A summary of what `embed` wrote. If `n_rows` is 0, it wrote nothing."""

    n_rows: int
    n_features: int
    embedder: Embedder  # with its model and revision pinned
    ids: np.ndarray
    positions: np.ndarray  # where each row's sample stands in the data
    skipped: list[Unreadable]
    fingerprint: Fingerprint | None  # of all the data, if it is images


def embed(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    embedder: Embedder,
    client: Client | None = None,
    device: str = "auto",
    earlier: Sequence[PathLike] = (),
) -> Embedded:
    """Write the features of a table's texts or of images to the zarr array `output`.

    `earlier` names arrays that the same embedder wrote: their samples are left out, and their ids
    are not given again. Returns a summary of the rows that were written.
    """
    paths = as_list(data)
    shared: dict[str, Any] = {
        "revision": embedder.revision,
        "id_column": embedder.id_column,
        "device": device,
        "precision": embedder.precision,
    }
    if embedder.kind == "texts":
        if len(paths) > 1:
            raise InputError("Give one table of texts. Several Parquet parts go as their folder.")
        name = embedder.model or text.DEFAULT_MODEL
        columns, prefix = embedder.text_columns, embedder.prefix
        texts = TextEmbedJob(paths[0], output, name, text_column=columns, prefix=prefix, **shared)
        n_rows, n_features, *_ = texts.run(client, earlier=earlier)
        pinned = replace(embedder, model=texts.model.location, revision=texts.model.version)
        written, skipped, fingerprint = texts.written, list[Unreadable](), None
    else:
        name, size = embedder.model or vision.DEFAULT_MODEL, embedder.image_shape or embedder.size
        images = EmbedJob(
            paths, output, name, size=size, key=embedder.key, network=embedder.network, **shared
        )
        n_rows, n_features, skipped = images.run(client, earlier=earlier)
        model = images.model
        shape = model.image_shape if model.location == PIXELS else None
        pinned = replace(embedder, model=model.location, revision=model.version, image_shape=shape)
        written, fingerprint = images.written, images.fingerprint
    return Embedded(
        n_rows, n_features, pinned, written.ids, written.positions, skipped, fingerprint
    )
