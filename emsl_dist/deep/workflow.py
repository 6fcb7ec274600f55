"""From files of images and labels to a table of predictions and a saved network."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from emsl_dist.deep.estimator import DeepEMS1L
from emsl_dist.deep.images import choose_shape, read_pixels
from emsl_dist.deep.recipe import Recipe
from emsl_dist.deep.saving import check_model_folder
from emsl_dist.embedding.vision.images import open_images
from emsl_dist.errors import InputError, counted
from emsl_dist.io.files import locate
from emsl_dist.io.ids import TEXT
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import read_labels
from emsl_dist.io.predictions import write_predictions
from emsl_dist.io.records import check_predictions_output, write_record
from emsl_dist.store.location import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("emsl_dist")

CHECKPOINT = "checkpoint.safetensors"


@dataclasses.dataclass(frozen=True)
class Training:
    """The settings of `emsl deep`, under the names of its options."""

    network: str
    recipe: Recipe
    key: str | None = None
    size: int | None = None
    channels: int | None = None
    device: str | None = None
    seed: int = 0
    scratch: str | None = None


def label_images(
    images: Sequence[str],
    labels_path: str,
    output: str,
    folder: str,
    training: Training,
    label_options: LabelOptions,
    client: Client | None = None,
) -> None:
    """Write the predictions to `output`, and the network to `folder`, where a run also resumes."""
    source = open_images(images, training.key)
    ids = np.array(source.ids, TEXT)
    labels = read_labels(labels_path, ids, len(source), label_options)
    if labels.multilabel:
        raise InputError(
            f"{labels_path} gives several labels an image, and `emsl deep` learns one. "
            "Use `emsl embed` and then `emsl run`."
        )
    check_predictions_output(output, [*images, labels_path])
    check_model_folder(folder)
    pixels, readable = read_pixels(source, choose_shape(source, training.size, training.channels))

    checkpoint = Location.of(folder) / CHECKPOINT
    model = DeepEMS1L(
        training.network,
        training.recipe,
        device=training.device,
        checkpoint=checkpoint.url,
        scratch=training.scratch,
        client=client,
        random_state=training.seed,
    ).fit(pixels, labels.y[readable])
    classes = model.network_.classes = labels.classes[model.classes_].tolist()
    model.save(folder)
    scores = model.label_distributions_
    rows = (ids[readable], scores.argmax(axis=1), scores.max(axis=1), scores)
    fingerprint = write_predictions(output, classes, [rows])
    settings = {"network": training.network, "seed": training.seed}
    facts = {
        "images": [locate(path) for path in images],
        "labels": [locate(labels_path)],
        "classes": classes,
        "multilabel": False,
        "settings": settings | dataclasses.asdict(training.recipe),
    }
    write_record(output, facts, ids[readable & (labels.y >= 0)], ["torch"], fingerprint)
    checkpoint.remove()
    logger.info("%s labels %s images. The network is in %s.", output, f"{len(scores):,}", folder)
    if not readable.all():
        skipped = counted((~readable).sum(), "unreadable image")
        logger.warning("warning: left out %s, named above.", skipped)
