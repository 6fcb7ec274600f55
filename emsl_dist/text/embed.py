"""Turn a table's texts into features on the workers, embedding only those that are new."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from emsl_dist.embedding import Compute
from emsl_dist.embedding.batches import (
    APPROXIMATE,
    TRUNCATED,
    Batch,
    check_finite,
    count_threads,
    make_keys,
    rows_to_embed,
    split_evenly,
)
from emsl_dist.embedding.output import FeaturesOutput
from emsl_dist.embedding.text import DEFAULT_MODEL
from emsl_dist.embedding.text.models import TextModel, find_text_model, load_text_encoder
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, locate
from emsl_dist.io.ids import check_ids, to_numpy
from emsl_dist.io.tables import some
from emsl_dist.io.texts import stream_texts
from emsl_dist.progress import progress
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.location import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("emsl_dist")

# A task is the unit of resuming, and of sorting by length.
TEXTS_PER_TASK = 1024
# The driver holds the texts of this many tasks for each thread.
_TASKS_IN_HAND = 16


class EmbeddedTexts(NamedTuple):
    n_texts: int
    n_features: int
    n_empty: int
    n_truncated: int


class TextEmbedJob:
    """Making a job reads the table once, so that its mistakes show before any work.

    `model` is a Hugging Face name or a folder that sentence-transformers loads. `prefix` goes
    before every text, in place of the model's default. `device` and `precision` are as for
    `emsl embed`. Only this process reads the table.
    """

    def __init__(
        self,
        table: PathLike,
        output: PathLike,
        model: PathLike = DEFAULT_MODEL,
        *,
        text_column: str | None = None,
        id_column: str | None = None,
        prefix: str | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.compute = Compute(device, precision)
        self.output = FeaturesOutput(os.fspath(output))
        self.table, self.text_column, self.id_column = table, text_column, id_column
        self.model = find_text_model(os.fspath(model), prefix)
        parts = [
            (
                to_numpy(x["id"]),
                _keys(self.model, x["text"].tolist()),
                x["text"].eq("").to_numpy(bool),
            )
            for x in self._frames()
        ]
        if all(is_empty.all() for _, _, is_empty in parts):
            raise InputError(f"{table}: no row has a text. Check --text-column.")
        self.ids, self.keys, self.is_empty = map(np.concatenate, zip(*parts, strict=True))
        check_ids(self.ids, table)

    def run(self, client: Client | None = None) -> EmbeddedTexts:
        """Write a float32 row for every row of the table, with the ids in `<output>/ids`."""
        if client := resolve_client(client):
            is_folder = "://" in self.model.location
            preflight(client, [Location.of(self.model.location)] if is_folder else [])
        self.output.start(exact=self.compute.precision == "float32")
        if len(rows := rows_to_embed(self.keys, self.output.has(self.keys), "texts")):
            self._embed_rows(rows, client)
        is_truncated = self.output.flags(self.keys) & TRUNCATED > 0
        counts = int(self.is_empty.sum()), int(is_truncated.sum())
        attributes = {
            "model": self.model.location,
            "model_version": self.model.version,
            "model_settings": {"prefix": self.model.prefix},
            "table": locate(self.table),
            "n_empty": counts[0],
            "n_truncated": counts[1],
        }
        width = self.output.finish(self.keys, self.ids, attributes)
        self._warn(self.is_empty, "empty, so their features and labels mean nothing")
        self._warn(is_truncated, "too long for the model, which read only a part")
        return EmbeddedTexts(len(self.ids), width, *counts)

    def _embed_rows(self, rows: np.ndarray, client: Client | None) -> None:
        threads, texts = count_threads(client), self._texts(rows)
        parts = iter(split_evenly(rows, TEXTS_PER_TASK, threads))
        with progress("Embedding", len(rows), "text") as bar:
            while tasks := [
                (self.model, self.compute, list(itertools.islice(texts, len(part))))
                for part in itertools.islice(parts, _TASKS_IN_HAND * threads)
            ]:
                for batch in run_tasks(_embed, [task for task in tasks if task[2]], client=client):
                    self.output.save(batch)
                    bar.update(len(batch.keys))

    def _frames(self) -> Iterator[pd.DataFrame]:
        return stream_texts(self.table, self.text_column, self.id_column)

    def _texts(self, rows: np.ndarray) -> Iterator[str]:
        start = 0
        for frame in self._frames():
            first, last = np.searchsorted(rows, [start, start + len(frame)])
            yield from frame["text"].iloc[rows[first:last] - start]
            start += len(frame)

    def _warn(self, is_affected: np.ndarray, fault: str) -> None:
        if count := is_affected.sum():
            share = f"{count:,} of {len(self.ids):,}"
            logger.warning(
                "warning: %s texts are %s: %s", share, fault, some(self.ids[is_affected])
            )


def _keys(model: TextModel, texts: list[str]) -> np.ndarray:
    return make_keys(repr(model), texts)


def _embed(model: TextModel, compute: Compute, texts: list[str]) -> Batch:
    encoder = load_text_encoder(model, compute)
    features, is_truncated = encoder.embed(texts)
    flags = TRUNCATED * is_truncated | APPROXIMATE * (encoder.runner.arithmetic != "float32")
    return Batch(
        _keys(model, texts), check_finite(features, model.location), flags.astype(np.uint8)
    )
