"""The samples' pictures as files for a browser, at the contrast that it asks for."""

import io
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from PIL import Image

from emsl_dist.embedding.vision.decode import keeping_depth
from emsl_dist.embedding.vision.pictures import ImageFinder
from emsl_dist.errors import InputError

_LARGEST_SIDE, _THUMBNAIL_SIDE = 4096, 320
_MOST_PNG_THUMBNAIL = 96  # pixels a side, above which JPEG is quicker and its loss does not show
_KEPT_THUMBNAILS, _KEPT_PICTURES = 2000, 4


class Pictures:
    """A job's pictures by row. `find` gives pictures by id, and `id_of` a row's id.

    An archive stays open for each thread that reads it, so one thread reads all the thumbnails and
    another all the whole pictures.
    """

    def __init__(self, find: ImageFinder, id_of: Callable[[int], str]) -> None:
        self._find, self._id_of = find, id_of
        self._small_reader, self._large_reader = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._thumbnails: dict[int, Future[dict[int, bytes]]] = {}
        self._lock = threading.RLock()
        self._picture = lru_cache(_KEPT_PICTURES)(self._read_picture)

    def prepare(self, rows: Sequence[int]) -> None:
        """Begin to make these rows' thumbnails, in one pass over their archive."""
        with self._lock:
            if new := [row for row in rows if row not in self._thumbnails]:
                batch = self._small_reader.submit(self._read_thumbnails, new)
                self._thumbnails.update(dict.fromkeys(new, batch))
            for row in list(self._thumbnails)[:-_KEPT_THUMBNAILS]:
                del self._thumbnails[row]

    def thumbnail(self, row: int) -> bytes:
        """Return a small PNG or JPEG file."""
        with self._lock:  # or another thread's `prepare` could drop it from the cache
            self.prepare([row])
            batch = self._thumbnails[row]
        made = batch.result()
        if row not in made:
            raise self._missing(row)
        return made[row]

    def png(self, row: int, contrast: float = 1, level: float = 0.5) -> bytes:
        """Return the picture, with the values around `level` spread by `contrast`.

        That is done before the cut to 8 bits, so it brings out the detail of a deep picture.
        """
        image = self._large_reader.submit(self._picture, row).result()
        if (contrast, level) != (1, 0.5):
            values = image.info.get("brightness")
            values = np.asarray(image, np.float32) / 255 if values is None else values
            values = ((values - level) * contrast + 0.5).clip(0, 1)
            image = Image.fromarray(np.rint(255 * values).astype(np.uint8))
        return _as_file(image, _LARGEST_SIDE, "PNG", compress_level=1)

    def close(self) -> None:
        for reader in self._small_reader, self._large_reader:
            reader.shutdown(wait=False, cancel_futures=True)

    def _read_picture(self, row: int) -> Image.Image:
        name = self._id_of(row)
        with keeping_depth():
            found = self._find([name])
        if name not in found:
            raise self._missing(row)
        return found[name]

    def _read_thumbnails(self, rows: Sequence[int]) -> dict[int, bytes]:
        names = {self._id_of(row): row for row in rows}
        return {
            names[name]: _as_file(image, _THUMBNAIL_SIDE, "JPEG", quality=88)
            if max(image.size) > _MOST_PNG_THUMBNAIL
            else _as_file(image, _THUMBNAIL_SIDE, "PNG", compress_level=1)
            for name, image in self._find(list(names)).items()
        }

    def _missing(self, row: int) -> InputError:
        name = self._id_of(row)
        return InputError(f"{name} is missing, or is no longer the picture that was embedded.")


def _as_file(image: Image.Image, most_side: int, kind: str, **options: int) -> bytes:
    if max(image.size) > most_side:
        image = image.copy()
        image.thumbnail((most_side, most_side))
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()
