"""What the page shows of a sample. It is looked up by its row, so nothing else can be asked for."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from emsl_dist.embedding.vision.images import Unreadable, open_images
from emsl_dist.errors import InputError
from emsl_dist.io.ids import find_rows
from emsl_dist.io.tables import some
from emsl_dist.io.texts import read_texts

_MOST_CHARACTERS = 50_000
_LARGEST_SIDE, _THUMBNAIL_SIDE = 4096, 256


class Exhibits:
    def __init__(
        self,
        ids: np.ndarray | None,
        n_samples: int,
        images: Sequence[str] = (),
        texts: str | None = None,
        text_column: str | None = None,
    ) -> None:
        self.n_samples, self._ids = n_samples, ids
        self._images = open_images(images) if images else None
        self._texts = read_texts(texts, text_column=text_column) if texts else None
        if self._images is not None:
            self._places = self._match(self._images.ids, images[0])
        elif self._texts is not None:
            self._places = self._match(self._texts.index, str(texts))

    def describe(self, row: int) -> dict[str, Any]:
        sample: dict[str, Any] = {
            "row": row,
            "id": str(row if self._ids is None else self._ids[row]),
        }
        if self._images is not None:
            sample["image"] = bool(self._places[row] >= 0)
        elif self._texts is not None and self._places[row] >= 0:
            text = self._texts.iloc[self._places[row]]
            sample["text"] = text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)
        return sample

    def png(self, row: int, is_small: bool) -> bytes:
        if self._images is None or row >= self.n_samples or self._places[row] < 0:
            raise InputError("This job has no such image.")
        (image,) = self._images.select([self._places[row]]).read()
        if isinstance(image, Unreadable):
            raise InputError(f"{image.id} cannot be read: {image.reason}")
        image.thumbnail((_THUMBNAIL_SIDE if is_small else _LARGEST_SIDE,) * 2)
        image.save(content := io.BytesIO(), "PNG", compress_level=1)
        return content.getvalue()

    def _match(self, names: Any, source: str) -> np.ndarray:
        """Each row's place among the names, or -1."""
        rows, places = find_rows(names, self._ids, self.n_samples), np.full(self.n_samples, -1)
        places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        if (n_missing := np.count_nonzero(places < 0)) == self.n_samples:
            known = "row numbers" if self._ids is None else some(self._ids[:3], 2)
            raise InputError(
                f"None of the ids in {source} ({some(names, 2)}) is a sample's. The samples' ids "
                f"are {known}. Give what the features were made from."
            )
        if self._ids is None and len(names) != self.n_samples and (rows < 0).any():
            warnings.warn(
                f"{source} has {len(names):,} samples and the graph {self.n_samples:,}. They are "
                "matched by row number, so check that the rows are the same.",
                stacklevel=2,
            )
        elif n_missing:
            warnings.warn(
                f"{source} lacks {n_missing:,} of the samples. The page shows their ids alone.",
                stacklevel=2,
            )
        return places
