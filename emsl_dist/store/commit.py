"""The one rule for who may commit and what may be deleted, for graphs and solutions alike.

A *pointer* is a small file that names the folders of one version, and counts versions. A writer
reads it, fills a new folder whose name ends in the next count, and then replaces the pointer only
if that is still what it read. So of two writers one fails, and a folder that the pointer does not
name may be deleted once the pointer's count has reached the folder's: it can never be committed.
No clock is read and no lock is held during the work, so a killed writer holds nobody up.
"""

import errno
import re
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import locket

from emsl_dist.errors import StoreError
from emsl_dist.store.location import Location

# Some cluster file systems have no locks, and some imitations of S3 no conditional writes.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_process_lock = threading.Lock()


class ConflictError(StoreError):
    """Another writer committed first. The store is whole, and holds that writer's work."""


@dataclass(frozen=True)
class Pointer:
    """A pointer as a writer found it. `seen` is None if there was none."""

    file: Location
    seen: bytes | None

    @classmethod
    def read(cls, file: Location) -> Self:
        try:
            return cls(file, file.read())
        except (FileNotFoundError, NotADirectoryError):
            return cls(file, None)

    def check(self) -> None:
        """Raise ConflictError if someone has committed since the pointer was read."""
        if Pointer.read(self.file) != self:
            raise ConflictError(
                f"Another process changed {self.file} while this one was working, so this one's "
                "work was not kept. The store is whole. Run again if you still need to."
            )

    def advance(self, content: bytes, generation: int) -> None:
        """Compare and replace in one step, or raise ConflictError."""
        try:
            if self.file.is_local:
                self._advance_locked(content, generation)
            elif "s3" in self.file.filesystem.protocol:
                self._advance_conditionally(content)
            else:
                self._advance_unguarded(content)
        except OSError as error:
            if error.errno in _UNSUPPORTED:
                self._advance_unguarded(content)
            elif Pointer.read(self.file).seen != content:  # else only the reply was lost
                self.check()
                raise

    def _advance_locked(self, content: bytes, generation: int) -> None:
        # Both files carry the count, so that `sweep` takes them only once they guard nothing.
        Path(self.file.url).parent.mkdir(parents=True, exist_ok=True)
        with locket.lock_file(f"{self.file.url}.lock-{generation}"):
            self.check()
            self.file.write(content, f"{Path(self.file.url).name}.partial-{generation}")

    def _advance_conditionally(self, content: bytes) -> None:
        files = self.file.filesystem
        if self.seen is None:
            files.pipe_file(self.file.url, content, IfNoneMatch="*")
            return
        tag = files.info(self.file.url)["ETag"]
        self.check()
        files.pipe_file(self.file.url, content, IfMatch=tag)

    def _advance_unguarded(self, content: bytes) -> None:
        with _process_lock:
            self.check()
            self.file.write(content)


def sweep(folder: Location, entries: Iterable[str], named: Collection[str], reached: int) -> None:
    """Delete those of a pointer's `entries` that it does not name and can no longer come to name.

    What cannot be deleted now, as in a read-only store, is left for the next commit.
    """
    for entry in entries:
        count = re.search(r"-(\d{1,15})$", entry)
        if entry not in named and (count is None or int(count[1]) <= reached):
            with suppress(OSError):
                (folder / entry).remove()
