"""The one way to embed texts or images, for a project and for `emsl embed` alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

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
    run = _embed_texts if embedder.kind == "texts" else _embed_images
    return run(as_list(data), output, embedder, client, device, earlier)


def _embed_texts(
    paths: list[str],
    output: PathLike,
    embedder: Embedder,
    client: Client | None,
    device: str,
    earlier: Sequence[PathLike],
) -> Embedded:
    if len(paths) > 1:
        raise InputError("Give one table of texts. Several Parquet parts go as their folder.")
    columns = embedder.text_columns
    job = TextEmbedJob(
        paths[0],
        output,
        embedder.model or text.DEFAULT_MODEL,
        revision=embedder.revision,
        text_column=columns if len(columns) > 1 else next(iter(columns), None),
        id_column=embedder.id_column,
        prefix=embedder.prefix,
        device=device,
        precision=embedder.precision,
    )
    done = job.run(client, earlier=earlier)
    settled = replace(embedder, model=job.model.location, revision=job.model.version)
    written = job.written
    return Embedded(
        done.n_texts, done.n_features, settled, written.ids, written.positions, [], None
    )


def _embed_images(
    paths: list[str],
    output: PathLike,
    embedder: Embedder,
    client: Client | None,
    device: str,
    earlier: Sequence[PathLike],
) -> Embedded:
    job = EmbedJob(
        paths,
        output,
        embedder.model or vision.DEFAULT_MODEL,
        revision=embedder.revision,
        size=embedder.image_shape or embedder.size,
        key=embedder.key,
        id_column=embedder.id_column,
        network=embedder.network,
        device=device,
        precision=embedder.precision,
    )
    n_rows, n_features, skipped = job.run(client, earlier=earlier)
    model, written = job.model, job.written
    shape = model.image_shape if model.location == PIXELS else None
    settled = replace(embedder, model=model.location, revision=model.version, image_shape=shape)
    return Embedded(
        n_rows, n_features, settled, written.ids, written.positions, skipped, job.fingerprint
    )
