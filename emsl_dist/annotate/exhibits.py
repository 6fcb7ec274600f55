"""What the page shows of a sample. It is looked up by its row, so nothing else can be asked for."""

import io
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from emsl_dist.embedding.vision.images import ImageSource, Unreadable, open_images
from emsl_dist.embedding.vision.pictures import match_images
from emsl_dist.errors import InputError
from emsl_dist.io.ids import check_ids, find_rows, to_numpy
from emsl_dist.io.tables import open_table, some
from emsl_dist.io.texts import stream_texts, text_layout

logger = logging.getLogger("emsl_dist")

_MOST_CHARACTERS = 50_000
_LARGEST_SIDE, _THUMBNAIL_SIDE = 4096, 256


def shortened(text: str) -> str:
    """Return as much of a text as the page shows."""
    return text[:_MOST_CHARACTERS] + "…" * (len(text) > _MOST_CHARACTERS)


def as_png(image: Image.Image, is_small: bool) -> bytes:
    """Return the picture as a PNG file, after shrinking it in place to the page's size."""
    image.thumbnail((_THUMBNAIL_SIDE if is_small else _LARGEST_SIDE,) * 2)
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=1)
    return content.getvalue()


class Exhibits:
    """The images or texts of a graph's samples. `id_column` names the ids, if the table has it."""

    def __init__(
        self,
        ids: np.ndarray | None,
        n_samples: int,
        images: Sequence[str] = (),
        texts: str | None = None,
        text_column: str | None = None,
        id_column: str | None = None,
    ) -> None:
        self.n_samples, self._ids = n_samples, ids
        self._images = open_images(images) if images else None
        self._texts: pd.Series | None = None
        if self._images is not None:
            self._places = self._place_images(self._images, images[0])
        elif texts:
            self._places = self._place_texts(texts, text_column, id_column)

    def describe(self, row: int) -> dict[str, Any]:
        sample: dict[str, Any] = {
            "row": row,
            "id": str(row if self._ids is None else self._ids[row]),
        }
        if self._images is not None:
            sample["image"] = bool(self._places[row] >= 0)
        elif self._texts is not None and self._places[row] >= 0:
            sample["text"] = shortened(self._texts.iloc[self._places[row]])
        return sample

    def png(self, row: int, is_small: bool) -> bytes:
        if self._images is None or row >= self.n_samples or self._places[row] < 0:
            raise InputError("This job has no such image.")
        (image,) = self._images.select([self._places[row]]).read()
        if isinstance(image, Unreadable):
            raise InputError(f"{image.id} cannot be read: {image.reason}")
        return as_png(image, is_small)

    def _place_images(self, images: ImageSource, source: str) -> np.ndarray:
        if self._ids is None or images.is_numbered:
            # An array's last images have no features if they cannot be read.
            surplus = images.select(range(self.n_samples, len(images)))
            is_spare = images.is_numbered and all(isinstance(x, Unreadable) for x in surplus.read())
            names = images.ids[: self.n_samples] if is_spare else images.ids
            return self._place(names, source, images.is_numbered)
        ids = [str(name) for name in self._ids[:]]
        return self._checked(match_images(ids, images), images.ids, source)

    def _place_texts(
        self, table: str, text_column: str | None, id_column: str | None
    ) -> np.ndarray:
        layout = text_layout(open_table(table), text_column, None, id_column)
        frames = list(stream_texts(table, text_column, likely_id=id_column))
        texts = pd.concat(frames) if frames else pd.DataFrame(columns=["id", "text"])
        self._texts, names = texts["text"], to_numpy(texts["id"])
        check_ids(names, table)
        return self._place(names, table, layout.id_at is None)

    def _place(self, names: Any, source: str, is_numbered: bool) -> np.ndarray:
        """Return each row's place among the names, or -1. Row numbers count only if they fit."""
        rows, places = find_rows(names, self._ids, self.n_samples), np.full(self.n_samples, -1)
        places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        has_surplus = (rows < 0).any()
        # Features of some rows of an array keep those rows' numbers, so they have gaps.
        has_gaps = (places != np.arange(self.n_samples)).any()
        if (places >= 0).any():
            if is_numbered and ((places < 0).any() or (has_surplus and not has_gaps)):
                raise InputError(
                    f"{source} has no ids, and its {len(names):,} rows are not the graph's "
                    f"{self.n_samples:,} samples, so row numbers cannot match them. Give what the "
                    "features were made from, with their column of ids if they have one."
                )
            if self._ids is None and has_surplus:
                raise InputError(
                    f"The graph's samples go by row number, from 0 to {self.n_samples - 1:,}, and "
                    f"{source} has other ids ({some(np.asarray(names)[rows < 0], 2)}). Build the "
                    "graph from features that have these ids, with --feature-id-column."
                )
        return self._checked(places, names, source)

    def _checked(self, places: np.ndarray, names: Any, source: str) -> np.ndarray:
        n_missing = np.count_nonzero(places < 0)
        if n_missing == self.n_samples:
            known = "row numbers" if self._ids is None else some(self._ids[:3], 2)
            raise InputError(
                f"None of the ids in {source} ({some(names, 2)}) is a sample's. The samples' ids "
                f"are {known}. Give what the features were made from."
            )
        if n_missing:
            logger.info("%s lacks %s samples: the page shows their ids.", source, f"{n_missing:,}")
        return places
