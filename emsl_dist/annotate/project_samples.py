"""What the page shows of a project's sample: the text or picture that was embedded, or its row."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np

from emsl_dist.annotate.exhibits import as_png, shortened
from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.project.folder import Rows
from emsl_dist.project.manifest import TEXTS
from emsl_dist.project.samples import image_finder, texts_at

_MOST_COLUMNS = 30
_REMEMBERED_TEXTS = 512  # a labelled neighbour is shown again and again


class ProjectSamples:
    def __init__(self, rows: Rows, ids: np.ndarray | None) -> None:
        self._rows, self._ids, self._find_images = rows, ids, image_finder(rows)
        self._finding = threading.Lock()  # the finder lists the images at its first use
        self._text_of = lru_cache(_REMEMBERED_TEXTS)(self._read_text)

    def id_of(self, row: int) -> str:
        return str(row if self._ids is None else self._ids[row])

    def describe(self, row: int) -> dict[str, Any]:
        sample: dict[str, Any] = {"row": row, "id": self.id_of(row)}
        if self._find_images:
            return sample | {"image": True}
        text = self._text_of(row)
        return sample | {"text": text} if text else sample

    def png(self, row: int, is_small: bool) -> bytes:
        if self._find_images is None or row >= self._rows.count:
            raise InputError("This job has no such image.")
        name = self.id_of(row)
        with self._finding:
            found = self._find_images([name])
        if name not in found:
            raise InputError(f"{name} is missing, or is no longer the picture that was embedded.")
        return as_png(found[name], is_small)

    def _read_text(self, row: int) -> str:
        rows = self._rows
        if rows.contents.kind == TEXTS:
            return shortened(texts_at(rows, [row])[0])
        names = [name for name in rows.columns.schema.names if name != rows.contents.id_column]
        columns = rows.columns.take(np.array([row]), names[:_MOST_COLUMNS])
        cells = {name: as_text(column).iloc[0] for name, column in columns.items()}
        return shortened("\n".join(f"{name}: {cell}" for name, cell in cells.items() if cell))
