"""Turn a table's texts into features on the workers, embedding only those that are new."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from emsl_dist.embedding import Compute
from emsl_dist.embedding.batches import (
    APPROXIMATE,
    CHUNKED,
    EXCERPTED,
    KEY,
    UNREADABLE,
    Batch,
    check_finite,
    count_threads,
    digest,
    make_keys,
    rows_to_embed,
    split_evenly,
)
from emsl_dist.embedding.model_files import model_attributes
from emsl_dist.embedding.output import FeaturesOutput
from emsl_dist.embedding.samples import Samples, make_marks, new_rows
from emsl_dist.embedding.text import DEFAULT_MODEL, MULTILINGUAL_MODEL
from emsl_dist.embedding.text.chunks import MOST_CHARACTERS
from emsl_dist.embedding.text.models import TextModel, find_text_model, load_text_encoder
from emsl_dist.errors import InputError, counted
from emsl_dist.io.files import PathLike, locate
from emsl_dist.io.ids import check_ids, to_numpy
from emsl_dist.io.tables import open_table, some
from emsl_dist.io.texts import stream_texts, text_layout
from emsl_dist.progress import progress
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.tasks import run_tasks
from emsl_dist.store.location import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger("emsl_dist")

# Each task's result is saved for resuming, and its texts are sorted by length to save padding.
TEXTS_PER_TASK, _CHARACTERS_PER_TASK = 1024, 2**20
# The driver holds the texts of this many tasks for each thread.
_TASKS_IN_HAND = 16
# A table is refused if more than this share of it is in scripts that the model cannot read.
_MOST_UNREADABLE = 0.01


class EmbeddedTexts(NamedTuple):
    n_texts: int
    n_features: int
    n_empty: int
    n_truncated: int


class TextEmbedJob:
    """Turn a table's texts into a zarr array of features, as `emsl embed` does.

    Creating a job reads the table once, so that its errors show before any work. The workers need
    no access to it. A text over the model's limit is read in chunks, and pooled into one row.

    Parameters
    ----------
    table : str or path-like
        A table in any format that the commands read.
    output : str or path-like
        The zarr array to write. Rows that it holds already are not embedded again.
    model : str or path-like, default "sentence-transformers/all-MiniLM-L6-v2"
        A Hugging Face name, or a folder that sentence-transformers loads.
    revision : str, optional
        The hub's commit, or the folder's checksum, to insist on. By default, the model as it is.
    text_column : str or sequence of str, optional
        The column of texts, or several to join. By default `text` or the like.
    id_column : str, optional
        The column of ids. By default `id` or the like, or else the row numbers.
    prefix : str, optional
        Goes before every text, in place of the model's own prefix.
    device : str, default "auto"
        "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" takes a GPU if there is one.
    precision : {"auto", "float32"}, default "auto"
        "auto" takes a quicker arithmetic where it agrees with float32.

    Attributes
    ----------
    written : Samples
        After `run`, the `ids` of the output's rows and their `positions` in the table.

    Examples
    --------
    A model that counts two words stands in here for the default, which would be downloaded.

    >>> import pandas as pd
    >>> from sentence_transformers import SentenceTransformer
    >>> from sentence_transformers.sentence_transformer.modules import BoW
    >>> from emsl_dist.text.embed import TextEmbedJob
    >>> SentenceTransformer(modules=[BoW(["card", "refund"])]).save("model")
    >>> pd.DataFrame({"body": ["my card is lost", "refund me"]}).to_csv("tickets.csv", index=False)
    >>> TextEmbedJob("tickets.csv", "features.zarr", "model", text_column="body").run()
    EmbeddedTexts(n_texts=2, n_features=2, n_empty=0, n_truncated=0)
    """

    def __init__(
        self,
        table: PathLike,
        output: PathLike,
        model: PathLike = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        text_column: str | Sequence[str] | None = None,
        id_column: str | None = None,
        prefix: str | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.compute = Compute(device, precision)
        self.output = FeaturesOutput(os.fspath(output))
        self.table, self.text_column, self.id_column = table, text_column, id_column
        self.model = find_text_model(os.fspath(model), prefix, revision)
        parts = [self._scan(frame) for frame in self._frames()]
        if not any(sizes.any() for *_, sizes in parts):
            raise InputError(f"{table}: no row has a text. Check --text-column.")
        ids, marks, self.keys, self.sizes = map(np.concatenate, zip(*parts, strict=True))
        check_ids(ids, table)
        self.samples, self.written = Samples(ids, np.arange(len(ids)), marks), Samples.none()

    def run(
        self,
        client: Client | None = None,
        *,
        earlier: Sequence[PathLike] = (),
    ) -> EmbeddedTexts:
        """Write a float32 row for every row of the table, with the ids in `<output>/ids`.

        Parameters
        ----------
        client : distributed.Client, optional
            By default the current Dask client, or else threads.
        earlier : sequence of str or path-like, optional
            Arrays that the same model wrote. Their samples are left out.

        Returns
        -------
        EmbeddedTexts
            The counts `n_texts`, `n_features`, `n_empty` and `n_truncated`. The last is of texts
            so long that only parts were read.
        """
        if client := resolve_client(client):
            is_folder = "://" in self.model.location
            preflight(client, [Location.of(self.model.location)] if is_folder else [])
        samples = self.written = self._new_samples(earlier)
        if not len(samples):
            return EmbeddedTexts(0, 0, 0, 0)
        keys, is_empty = self.keys[samples.positions], self.sizes[samples.positions] == 0
        self.output.start(exact=self.compute.precision == "float32")
        if len(rows := rows_to_embed(keys, self.output.has(keys), "texts")):
            self._embed_rows(samples.positions[rows], keys, client)
        is_unreadable = self._check_scripts(keys)
        is_truncated = self.output.flags(keys) & EXCERPTED > 0
        n_empty, n_truncated = int(is_empty.sum()), int(is_truncated.sum())
        attributes = {
            **model_attributes(self.model.location, self.model.version, nested=True),
            "model_settings": {"prefix": self.model.prefix},
            "table": locate(self.table),
            "n_empty": n_empty,
            "n_chunked": int(np.count_nonzero(self.output.flags(keys) & CHUNKED)),
            "n_truncated": n_truncated,
            "n_unreadable": int(is_unreadable.sum()),
        }
        width = self.output.finish(keys, samples, attributes)
        self._warn(is_empty, "empty (all empty texts get the same features)")
        self._warn(is_unreadable, "in a script that only a multilingual model reads")
        self._warn(is_truncated, "so long that only evenly spaced parts were read")
        return EmbeddedTexts(len(samples), width, n_empty, n_truncated)

    def _scan(self, frame: pd.DataFrame) -> tuple[np.ndarray, ...]:
        """Return the rows' ids, marks and keys, and the lengths of their texts."""
        contents = _digests(frame["text"].tolist())
        marks, sizes = make_marks(frame["id"].tolist(), contents), frame["text"].str.len()
        return to_numpy(frame["id"]), marks, _keys(self.model, contents), sizes.to_numpy(np.int64)

    def _new_samples(self, earlier: Sequence[PathLike]) -> Samples:
        if not earlier:
            return self.samples
        layout = text_layout(open_table(self.table), self.text_column, self.id_column)
        is_numbered = layout.id_at is None
        return new_rows(
            self.samples, list(map(Samples.read, earlier)), str(self.table), is_numbered
        )

    def _embed_rows(self, rows: np.ndarray, keys: np.ndarray, client: Client | None) -> None:
        threads, texts = count_threads(client), self._texts(rows)
        mean_size = float(np.minimum(self.sizes[rows], MOST_CHARACTERS).mean())
        per_task = int(np.clip(_CHARACTERS_PER_TASK / max(mean_size, 1), 1, TEXTS_PER_TASK))
        parts, n_unreadable = iter(split_evenly(rows, per_task, threads)), 0
        with progress("Embedding", len(rows), "text") as bar:
            while tasks := [
                (self.model, self.compute, list(itertools.islice(texts, len(part))))
                for part in itertools.islice(parts, _TASKS_IN_HAND * threads)
            ]:
                for batch in run_tasks(_embed, [task for task in tasks if task[2]], client=client):
                    self.output.save(batch)
                    bar.update(len(batch.keys))
                    n_unreadable += int(np.count_nonzero(batch.flags & UNREADABLE))
                    if n_unreadable > _MOST_UNREADABLE * len(keys):
                        self._check_scripts(keys)

    def _check_scripts(self, keys: np.ndarray) -> np.ndarray:
        """Refuse a table that the model cannot read. Returns a mask of the unreadable texts."""
        is_unreadable = self.output.flags(keys) & UNREADABLE > 0
        if is_unreadable.mean() > _MOST_UNREADABLE:
            self.output.discard_batches()
            raise InputError(
                f"{self.table}: the model {self.model.location} has no tokens for the script of "
                f"the texts {some(self.written.ids[is_unreadable])}, and cannot tell them apart. "
                f"Choose a multilingual model that has, such as --model {MULTILINGUAL_MODEL}."
            )
        return is_unreadable

    def _frames(self) -> Iterator[pd.DataFrame]:
        return stream_texts(self.table, self.text_column, self.id_column)

    def _texts(self, rows: np.ndarray) -> Iterator[str]:
        start = 0
        for frame in self._frames():
            first, last = np.searchsorted(rows, [start, start + len(frame)])
            yield from frame["text"].iloc[rows[first:last] - start]
            start += len(frame)

    def _warn(self, is_affected: np.ndarray, fault: str) -> None:
        ids = self.written.ids[is_affected]
        if len(ids):
            share = f"{len(ids):,} of {counted(len(self.written), 'text')}"
            verb = "is" if len(ids) == 1 else "are"
            logger.warning("warning: %s %s %s: %s", share, verb, fault, some(ids))


def _digests(texts: list[str]) -> np.ndarray:
    return np.array([digest(text.encode()) for text in texts], KEY)


def _keys(model: TextModel, contents: np.ndarray) -> np.ndarray:
    return make_keys(repr((model.version, model.prefix)), contents)


def _embed(model: TextModel, compute: Compute, texts: list[str]) -> Batch:
    encoder = load_text_encoder(model, compute)
    features, flags = encoder.embed(texts)
    flags |= UNREADABLE * encoder.unreadable(texts)
    flags |= APPROXIMATE * (encoder.runner.arithmetic != "float32")
    return Batch(
        _keys(model, _digests(texts)),
        check_finite(features, model.location),
        flags.astype(np.uint8),
    )
