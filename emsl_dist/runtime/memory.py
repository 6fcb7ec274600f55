"""Arrays that lie in memory up to a budget, and in a file on local disk beyond it."""

import mmap
import os
import tempfile
import threading
import weakref
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np

from emsl_dist.kernels.simd import aligned_zeros

_SEGMENT_BYTES = 2**27
_NEVER_SPILLED_BYTES = 2**14
_COLD_SHARE = 0.5  # of the budget, beyond which only arrays that iterations read stay in memory

Extent = tuple[mmap.mmap, int, int]


class Allocator:
    """Spilled arrays are mapped files. Evicting one gives its pages back and keeps its content."""

    def __init__(self, budget: int, folder: str | None) -> None:
        self.budget = budget
        self.folder = folder
        self.resident_bytes = 0
        self.spilled_bytes = 0
        self._lock = threading.RLock()
        self._unused: Extent | None = None
        self._freed: defaultdict[int, list[Extent]] = defaultdict(list)

    def pinned(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Zeros that all blocks read, and that never spill. The plan leaves them room."""
        return aligned_zeros(shape, dtype)

    def zeros(
        self, shape: tuple[int, ...], dtype: Any, cold: bool = False
    ) -> tuple[np.ndarray, Extent | None]:
        """A new array and, if it is spilled, the handle that evicts it."""
        count = int(np.prod(shape))
        size = count * np.dtype(dtype).itemsize
        budget = self.budget * (_COLD_SHARE if cold else 1)
        with self._lock:
            if size < _NEVER_SPILLED_BYTES or self.resident_bytes + size <= budget:
                array = aligned_zeros(shape, dtype)
                self.resident_bytes += size
                weakref.finalize(array.base, self._forget, size)
                return array, None
            extent = self._reserve(-(-size // mmap.PAGESIZE) * mmap.PAGESIZE)
        flat = np.frombuffer(extent[0], dtype, count, extent[1])
        flat[:] = 0
        weakref.finalize(flat, self._freed[extent[2]].append, extent)
        return flat.reshape(shape), extent

    def _forget(self, size: int) -> None:
        with self._lock:
            self.resident_bytes -= size

    def _reserve(self, size: int) -> Extent:
        if self._freed[size]:
            return self._freed[size].pop()
        if self._unused is None or self._unused[2] < size:
            length = max(size, _SEGMENT_BYTES)
            self._unused = _map_new_file(self.folder, length), 0, length
        segment, start, room = self._unused
        self._unused = segment, start + size, room - size
        self.spilled_bytes += size
        return segment, start, size


def _map_new_file(folder: str | None, length: int) -> mmap.mmap:
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(length)
        if hasattr(os, "posix_fallocate"):  # so that a full disk is an error, not SIGBUS
            os.posix_fallocate(file.fileno(), 0, length)
        segment = mmap.mmap(file.fileno(), length)
    # After an eviction every page that is written faults again, so large pages save most of the
    # cost of spilling. Not every system has them.
    with suppress(AttributeError, OSError):
        segment.madvise(mmap.MADV_HUGEPAGE)
    return segment


def evict(extent: Extent) -> None:
    segment, start, size = extent
    if hasattr(mmap, "MADV_DONTNEED"):
        segment.madvise(mmap.MADV_DONTNEED, start, size)
