"""The interface that folders, archives, arrays and tables of images share."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar

from PIL import Image

from emsl_dist.embedding.batches import digest
from emsl_dist.errors import MissingExtraError
from emsl_dist.io.files import filesystem

T = TypeVar("T")


class Unreadable(NamedTuple):
    """Stands in for an image that could not be read."""

    id: str
    reason: str


class ImageSource(ABC):
    """Named images. It holds addresses and no pixels, so a worker can be sent a part to read."""

    ids: list[str]
    is_numbered = False  # whether the ids are only row numbers

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def select(self, rows: Iterable[int]) -> Self:
        """Return a source of these rows, with the same ids. Archives read fastest in order."""

    def read(self, least_side: int | None = None) -> Iterator[Image.Image | Unreadable]:
        """Yield each image as 8-bit grey or RGB, or the reason why it cannot be read.

        `least_side` lets a large one come at reduced size, where that is quicker.
        """
        for row, name in enumerate(self.ids):
            try:
                yield self._read_one(row, least_side)
            except (MissingExtraError, MemoryError):
                raise
            except Exception as error:  # Decoders raise errors of every type on damaged files.
                yield Unreadable(name, " ".join(str(error).split()) or type(error).__name__)

    def checksum(self, row: int) -> bytes:
        """Return a digest of the image's content. If it cannot be fetched, its id is used."""
        try:
            return self._checksum(row)
        except MemoryError:
            raise
        except Exception:  # `read` gives the reason.
            return digest(f"unreadable {self.ids[row]}".encode())

    def names(self) -> list[str]:
        """Return each image's own name, which unlike its id does not depend on other images."""
        return self.ids

    @abstractmethod
    def _checksum(self, row: int) -> bytes: ...

    @abstractmethod
    def _read_one(self, row: int, least_side: int | None) -> Image.Image: ...


def open_binary(url: str) -> Any:
    fs, path = filesystem(url)
    return fs.open(path, "rb")


class _Held:
    def __init__(self, key: Hashable, opener: Callable[[ExitStack], Any]) -> None:
        self.key, self.stack = key, ExitStack()
        self.value = opener(self.stack)

    def __del__(self) -> None:
        self.stack.close()


_per_thread = threading.local()


def keep_open(key: Hashable, opener: Callable[[ExitStack], T]) -> T:
    """Return the container that `opener` opens. Each thread keeps its last one open, by `key`.

    A compressed stream can only be read forwards, so opening it for each batch would take time
    quadratic in its length.
    """
    held = getattr(_per_thread, "held", None)
    if held is None or held.key != key:
        held = _per_thread.held = _Held(key, opener)
    return held.value


def read_ahead(items: Iterator[T], count: int, depth: int) -> Iterator[T]:
    """Yield `count` items, which a helper thread prefetches up to `depth` items ahead.

    Each thread keeps its helper, and so the container that the helper has open.
    """
    if not hasattr(_per_thread, "helper"):
        _per_thread.helper = ThreadPoolExecutor(1, "emsl-read")
    coming = deque(_per_thread.helper.submit(next, items) for _ in range(min(depth, count)))
    try:
        for position in range(count):
            if position + depth < count:
                coming.append(_per_thread.helper.submit(next, items))
            yield coming.popleft().result()
    finally:
        for future in coming:
            future.cancel()
