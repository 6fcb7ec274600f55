"""The texts and the pictures of a project's samples, by id, for a page."""

from collections.abc import Callable, Sequence

import numpy as np

from emsl_dist.embedding.vision.pictures import ImageFinder, embedded_image_finder
from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.project.folder import Rows
from emsl_dist.project.manifest import IMAGES, TEXTS


def text_finder(rows: Rows) -> Callable[[Sequence[str]], dict[str, str]] | None:
    """Return a function from ids to their texts, or None if the samples are not texts."""
    if rows.contents.kind != TEXTS:
        return None

    def find(ids: Sequence[str]) -> dict[str, str]:
        found = rows.rows_of(list(ids))
        names = [name for name, row in zip(ids, found, strict=True) if row >= 0]
        return dict(zip(names, texts_at(rows, found[found >= 0]), strict=True))

    return find


def texts_at(rows: Rows, places: Sequence[int] | np.ndarray) -> list[str]:
    """Return the texts of some rows, as they were embedded."""
    assert rows.contents.embedder is not None
    cells = rows.columns.take(np.asarray(places, np.int64), rows.contents.embedder.text_columns)
    columns = [as_text(column).tolist() for column in cells.values()]
    return ["\n".join(filter(None, parts)) for parts in zip(*columns, strict=True)]


def image_finder(rows: Rows) -> ImageFinder | None:
    """Return a function from ids to the very pictures that were embedded; None for other data."""
    contents = rows.contents
    if contents.kind != IMAGES:
        return None
    places = list(map(rows.locate, contents.origins))
    for paths, state in places:
        if state != "unchanged":
            raise InputError(rows.problem_with(paths, state))
    parts = [((rows.storage / str(p.features)).url, places[p.origin][0]) for p in contents.parts]
    return embedded_image_finder(parts, contents.setup.get("key"))
