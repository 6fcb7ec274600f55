"""Find samples' pictures by id, for display. One that may be another sample's is left out."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import zarr
from PIL import Image

from emsl_dist.embedding.batches import KEY
from emsl_dist.embedding.samples import Samples, make_marks
from emsl_dist.embedding.vision.files import FileImages
from emsl_dist.embedding.vision.images import ImageSource, Unreadable, open_images
from emsl_dist.io.files import PathLike, locate
from emsl_dist.io.ids import find_rows
from emsl_dist.io.tables import some

logger = logging.getLogger("emsl_dist")

Locations = PathLike | Sequence[PathLike]
ImageFinder = Callable[[Sequence[str]], dict[str, Image.Image]]


def image_finder(locations: Locations, key: str | None = None) -> ImageFinder:
    """Return a function from ids to their pictures, which matches the ids to the images' names."""
    source = open_images(locations, key)

    def find(ids: Sequence[str]) -> dict[str, Image.Image]:
        rows = match_images(ids, source).tolist()
        return _reported(ids, _read(source, dict(zip(ids, rows, strict=True))))

    return find


def embedded_image_finder(
    parts: Sequence[tuple[PathLike, Locations]], key: str | None = None
) -> ImageFinder:
    """Return a function from ids to the very pictures that were embedded.

    Each part is an array of features and where its images now lie.
    """
    sources = [_EmbeddedImages(features, locations, key) for features, locations in parts]

    def find(ids: Sequence[str]) -> dict[str, Image.Image]:
        return _reported(ids, {k: v for source in sources for k, v in source.find(ids).items()})

    return find


def match_images(ids: Sequence[str], source: ImageSource) -> np.ndarray:
    """Return each id's row in the source, or -1. A folder in an id must match the file's."""
    rows = find_rows(ids, source.ids, len(source))
    if not isinstance(source, FileImages):
        return rows
    for at, (name, row) in enumerate(zip(ids, rows.tolist(), strict=True)):
        if (
            row >= 0
            and name != source.ids[row]
            and not _share_folders(name, source.files[row].path)
        ):
            rows[at] = -1
    return rows


def _share_folders(name: str, path: str) -> bool:
    """Return whether the last folder that an id names, if any, is the one that the file lies in."""
    ours, theirs = (unicodedata.normalize("NFKD", text).replace("\\", "/") for text in (name, path))
    return "/" not in ours or ours.split("/")[-2] == theirs.split("/")[-2]


class _EmbeddedImages:
    """The pictures behind one array of features. They are listed when one is first asked for."""

    def __init__(self, features: PathLike, locations: Locations, key: str | None) -> None:
        self.features, self.locations, self.key = features, locations, key

    def find(self, ids: Sequence[str]) -> dict[str, Image.Image]:
        rows = {name: self._locate(self._rows[name]) for name in ids if name in self._rows}
        return _read(self._source, rows) if rows else {}

    def _locate(self, row: int) -> int:
        """Return the source's row with this sample's name and content, or -1 if there is none."""
        source, mark = self._source, self._samples.marks[row]
        position, name = int(self._samples.positions[row]), str(self._samples.ids[row])
        places = [position] if position < len(source) else []
        for at in (*places, *self._by_name.get(name.rpartition("/")[2], ())):
            if make_marks([self._names[at]], np.array([source.checksum(at)], KEY))[0] == mark:
                return at
        return -1

    @cached_property
    def _samples(self) -> Samples:
        return Samples.read(self.features)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self._samples.ids.tolist())}

    @cached_property
    def _source(self) -> ImageSource:
        attributes = zarr.open_array(locate(self.features), mode="r").attrs
        return open_images(self.locations, self.key, cast(str | None, attributes.get("id_column")))

    @cached_property
    def _names(self) -> list[str]:
        return self._source.names()

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, name in enumerate(self._names):
            rows[name.rpartition("/")[2]].append(row)
        return rows


def _read(source: ImageSource, rows: dict[str, int]) -> dict[str, Image.Image]:
    found = sorted((row, name) for name, row in rows.items() if row >= 0)
    read = zip(found, source.select(row for row, _ in found).read(), strict=True)
    return {name: image for (_, name), image in read if not isinstance(image, Unreadable)}


def _reported(ids: Sequence[str], images: dict[str, Image.Image]) -> dict[str, Image.Image]:
    if missing := sorted(set(ids) - set(images)):
        logger.warning("warning: no picture is shown of %s: missing or changed.", some(missing))
    return images
