"""A project's class names as a source: which mean something, and their embeddings."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from emsl_dist.embedding.names import embed_names, phrases_of
from emsl_dist.embedding.vision import CAPTIONED_MODEL
from emsl_dist.embedding.vision.models import PIXELS
from emsl_dist.errors import StoreError
from emsl_dist.project.answers import Answers
from emsl_dist.project.data import as_paths, check_exists, kind_of
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.manifest import IMAGES, Setup, is_project

_FILE = "class-names.npz"
logger = logging.getLogger("emsl_dist")


def usable_names(rows: Rows, answers: Answers) -> dict[str, str]:
    """Return the text of each class whose name or description can be of use.

    Names count once the project has been given a list of classes.
    """
    embedder = rows.contents.embedder
    if not answers.descriptions or embedder is None or embedder.model == PIXELS:
        return {}
    return _usable(
        {name: answers.descriptions.get(name) for name in answers.classes}, answers.multilabel
    )


def name_vectors(rows: Rows, phrases: Mapping[str, str]) -> np.ndarray | None:
    """Return each phrase's embedding, or None if the model reads no texts. The result is cached."""
    embedder, file = rows.contents.embedder, rows.storage / _FILE
    if not phrases or embedder is None:
        return None
    key = np.array(hashlib.sha256(repr((embedder, list(phrases.values()))).encode()).hexdigest())
    saved = {}
    with suppress(OSError, StoreError):
        saved = file.read_arrays()
    if saved.get("key") != key:
        n_features = len(rows.store.read_model()["offset"])
        vectors = embed_names(list(phrases.values()), embedder, n_features)
        saved = {"key": key} | ({} if vectors is None else {"vectors": vectors})
        file.write_arrays(saved)
    if "vectors" not in saved:
        logger.info(
            "%s reads no text, so the classes' names are not used. A model that does is set by "
            "`emsl init %s --update --model %s`.",
            *(embedder.model, rows.folder.name, CAPTIONED_MODEL),
        )
    return saved.get("vectors")


def setup_for_names(
    folder: Folder, data: Any, setup: Setup, classes: Mapping[str, str | None]
) -> Setup:
    """Return `setup` with a model that also embeds text, for new images with class names."""
    paths = as_paths(data)
    is_built = is_project(folder.path) and folder.manifest().contents is not None
    if is_built or not paths or setup.get("model") or setup.get("size") or not _usable(classes):
        return setup
    check_exists(paths)
    with setup.table_format().applied():
        if kind_of(paths, setup) != IMAGES:
            return setup
    logger.info("Embedding with %s, which also reads the classes' names.", CAPTIONED_MODEL)
    return Setup(setup.given | {"model": CAPTIONED_MODEL})


def _usable(classes: Mapping[str, str | None], multilabel: bool = False) -> dict[str, str]:
    phrases = {name: text for name, text in zip(classes, phrases_of(classes), strict=True) if text}
    return phrases if len(phrases) > (0 if multilabel else 1) else {}
