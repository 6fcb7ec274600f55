"""What every collection of images offers, whatever holds it."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple, Self, TypeVar

from PIL import Image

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

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def select(self, rows: Iterable[int]) -> Self:
        """These rows alone, under the same ids. Compressed containers read fastest in order."""

    def read(self, least_side: int | None = None) -> Iterator[Image.Image | Unreadable]:
        """Each image in turn, as 8-bit grey or RGB, or the reason why it cannot be read.

        `least_side` lets a large one come at reduced size, where that is quicker.
        """
        for row, name in enumerate(self.ids):
            try:
                yield self._read_one(row, least_side)
            except (MissingExtraError, MemoryError):
                raise
            except Exception as error:  # Decoders answer damage with errors of every type.
                yield Unreadable(name, " ".join(str(error).split()) or type(error).__name__)

    @property
    def fingerprint(self) -> str:
        """Changes when an image is added, removed, renamed or written again."""
        digest = hashlib.sha256()
        for item in zip(self.ids, self._versions(), strict=True):
            digest.update(repr(item).encode())
        return digest.hexdigest()

    @abstractmethod
    def identities(self) -> list[str]:
        """For each image, a text that changes with it and not with the images around it."""

    @abstractmethod
    def _read_one(self, row: int, least_side: int | None) -> Image.Image: ...

    @abstractmethod
    def _versions(self) -> Iterable[str]: ...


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
    """This thread's last container stays open from one batch to the next.

    A compressed stream can only be read forwards, so opening it for each batch would take time
    quadratic in its length.
    """
    held = getattr(_per_thread, "held", None)
    if held is None or held.key != key:
        held = _per_thread.held = _Held(key, opener)
    return held.value


def read_ahead(items: Iterator[T], count: int, depth: int) -> Iterator[T]:
    """`count` items, which a helper thread makes up to `depth` before they are wanted.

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
