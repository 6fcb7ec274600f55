"""Match the texts or the images that the user names to a graph's samples, or refuse them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from emsl_dist.annotate.pictures import Pictures
from emsl_dist.annotate.samples import MOST_COLUMNS, Samples
from emsl_dist.embedding.samples import Samples as Embedded
from emsl_dist.embedding.vision.images import ImageSource, Unreadable, open_images
from emsl_dist.embedding.vision.pictures import ImageFinder, embedded_image_finder, match_images
from emsl_dist.errors import InputError, StoreError, counted
from emsl_dist.io.ids import check_ids, find_rows, to_numpy
from emsl_dist.io.tables import open_table, some
from emsl_dist.io.texts import stream_texts, text_layout

_TEXT = ""  # its column's name, which no other has
logger = logging.getLogger("emsl_dist")


def with_texts(
    ids: np.ndarray | None, count: int, table: str, column: str | None, id_column: str | None
) -> Samples:
    """Return the samples with the table's texts and other columns. It may have `id_column`."""
    layout = text_layout(open_table(table), column, None, id_column)
    texts = pd.concat(stream_texts(table, column, likely_id=id_column))
    names, columns = to_numpy(texts["id"]), {_TEXT: texts["text"]}
    check_ids(names, table)
    places = _places(names, ids, count, table, layout.id_at is None)
    others = [at for at in layout.header.named() if at not in (layout.id_at, *layout.text_at)]
    if others and len(texts):
        cells = pd.concat(layout.frames(others[:MOST_COLUMNS]))
        columns |= {layout.header.names[at]: cells[at] for at in others[:MOST_COLUMNS]}
    aligned = pa.table(
        {name: pa.array(cells, pa.large_string()) for name, cells in columns.items()}
    )
    aligned = aligned.take(pa.array(places, mask=places < 0))

    def read(start: int, stop: int) -> dict[str, pa.Array]:
        return dict(zip(columns, aligned[start:stop].columns, strict=True))

    return Samples(ids, count, read, [_TEXT])


def with_images(
    ids: np.ndarray | None, count: int, locations: Sequence[str], features: str | None = None
) -> Samples:
    """Return the samples with their pictures.

    If the graph's `features` are still there, they tell each picture by its content. Otherwise the
    pictures go by their names.
    """
    samples = Samples(ids, count)
    find = _by_content(samples, locations, features) or _by_name(samples, locations)
    samples.pictures = Pictures(find, samples.id_of)
    return samples


def _by_content(
    samples: Samples, locations: Sequence[str], features: str | None
) -> ImageFinder | None:
    """None if these are not the embedded files, as where they are smaller copies of them."""
    with suppress(StoreError, InputError, OSError, ValueError):
        ids = list(map(samples.id_of, range(samples.count)))
        if features and Embedded.read(features).ids.tolist() == ids:
            find = embedded_image_finder([(features, locations)])
            return find if find(ids[:1]) else None
    return None


def _by_name(samples: Samples, locations: Sequence[str]) -> ImageFinder:
    images, ids, count = open_images(locations), samples.ids, samples.count
    if ids is None or images.is_numbered:
        # An array's last images have no features if they cannot be read.
        surplus = images.select(range(count, len(images)))
        is_spare = images.is_numbered and all(isinstance(x, Unreadable) for x in surplus.read())
        names = images.ids[:count] if is_spare else images.ids
        places = _places(names, ids, count, locations[0], images.is_numbered)
    else:
        images = _without_namesakes(images, ids.tolist())
        places = match_images(ids.tolist(), images)
        _check_found(places, images.ids, ids, locations[0])
    place_of = dict(zip(map(samples.id_of, range(count)), places.tolist(), strict=True))

    def find(names: Sequence[str]) -> dict[str, Image.Image]:
        found = sorted((place_of[name], name) for name in names if place_of[name] >= 0)
        read = zip(found, images.select(place for place, _ in found).read(), strict=True)
        return {name: image for (_, name), image in read if not isinstance(image, Unreadable)}

    return find


def _without_namesakes(images: ImageSource, ids: Sequence[str]) -> ImageSource:
    """Leave out the files that share a sample's name, and cannot be that sample.

    Those are the damaged ones and, if only one folder holds all the samples, those outside it.
    """
    wanted, by_name = set(ids) - set(images.ids), defaultdict(list)
    for place, name in enumerate(images.names()):
        if name in wanted:
            by_name[name].append(place)
    shared = sorted(place for places in by_name.values() if len(places) > 1 for place in places)
    if not shared:
        return images
    folders = [name.rpartition("/")[0] for name in images.ids]
    whole = set.intersection(*({folders[at] for at in places} for places in by_name.values()))
    if len(whole) == 1:
        return images.select(at for at, folder in enumerate(folders) if folder in whole)
    read = zip(shared, images.select(shared).read(), strict=True)
    damaged = {place for place, image in read if isinstance(image, Unreadable)}
    return images.select(at for at in range(len(images)) if at not in damaged)


def _places(
    names: Any, ids: np.ndarray | None, count: int, source: str, is_numbered: bool
) -> np.ndarray:
    """Return each row's place among the names, or -1. Row numbers count only if they fit."""
    rows, places = find_rows(names, ids, count), np.full(count, -1)
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    has_surplus = (rows < 0).any()
    # Features of some rows of an array keep those rows' numbers, so they have gaps.
    has_gaps = (places != np.arange(count)).any()
    if (places >= 0).any():
        if is_numbered and ((places < 0).any() or (has_surplus and not has_gaps)):
            raise InputError(
                f"{source} has no ids, and its {len(names):,} rows are not the graph's "
                f"{count:,} samples, so row numbers cannot match them. Give what the "
                "features were made from, with their column of ids if they have one."
            )
        if ids is None and has_surplus:
            raise InputError(
                f"The graph's samples go by row number, from 0 to {count - 1:,}, and "
                f"{source} has other ids ({some(np.asarray(names)[rows < 0], 2)}). Build the "
                "graph from features that have these ids, with --feature-id-column."
            )
    _check_found(places, names, ids, source)
    return places


def _check_found(places: np.ndarray, names: Any, ids: np.ndarray | None, source: str) -> None:
    n_missing = int(np.sum(places < 0))
    if n_missing == len(places):
        known = "row numbers" if ids is None else some(ids[:3], 2)
        raise InputError(
            f"None of the ids in {source} ({some(names, 2)}) is a sample's. The samples' ids "
            f"are {known}. Give what the features were made from."
        )
    if n_missing:
        logger.info(
            "%s lacks %s. The page shows the id instead.", source, counted(n_missing, "sample")
        )
