"""Find the samples' pictures by id, for a page."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from emsl_dist.io.ids import find_rows


def image_finder(locations: Sequence[str]) -> Callable[[Sequence[str]], dict[str, Any]]:
    from emsl_dist.embedding.vision.images import Unreadable, open_images

    source = open_images(locations)

    def find(ids: Sequence[str]) -> dict[str, Any]:
        rows = find_rows(ids, source.ids, len(source)).tolist()
        found = sorted((row, name) for row, name in zip(rows, ids, strict=True) if row >= 0)
        read = zip(found, source.select(row for row, _ in found).read(), strict=True)
        images = {name: image for (_, name), image in read if not isinstance(image, Unreadable)}
        if missing := sorted(set(ids) - set(images)):
            warnings.warn(f"The page has no image of {', '.join(missing[:5])}.", stacklevel=1)
        return images

    return find
