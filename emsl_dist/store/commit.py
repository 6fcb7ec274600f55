"""The one rule for who may commit and what may be deleted, for graphs, solutions and checkpoints.

A *pointer* is a small file that names the folders of one version, and counts versions. A writer
reads it, fills a new folder whose name ends in the next count, and then replaces the pointer only
if that is still what it read. So of two writers one fails, and a folder that the pointer does not
name may be deleted once the pointer's count has reached the folder's: it can never be committed.
No clock is read and no lock is held during the work, so a killed writer holds nobody up.
"""

import errno
import re
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Self

from emsl_dist.errors import StoreError
from emsl_dist.store.disk import locked
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import remove_own

# What follows a pointer's name in the name of its lock, or of a draft of release 0.2.0.
BESIDE_POINTER = r"\.(lock|partial)-\d+"
_SECONDS_BEFORE_TRIES = (0, 0, 0.1, 0.1, 0.5, 0.5, 2, 2)
_COMMITS_REMEMBERED = 100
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

    def advance(self, content: bytes, generation: int, wait: bool = True) -> None:
        """Compare and replace in one step, or raise ConflictError.

        Without `wait`, BlockingIOError means that another writer is in the middle of that step.
        After any error the pointer may have moved all the same, as when S3's reply is lost and
        another writer builds on this commit. So only `sweep` may delete the folders of `content`.
        """
        try:
            if self.file.is_local:
                # The lock's name has the count, so `sweep` takes it only once it guards nothing.
                with locked(f"{self.file.url}.lock-{generation}", wait) as is_held:
                    self._replace(content, is_held)
            elif "s3" in self.file.filesystem.protocol:
                self._replace_conditionally(content)
            else:
                self._replace(content)
        except Exception:
            if Pointer.read(self.file).seen != content:  # else only the reply was lost
                self.check()
                raise

    def _replace(self, content: bytes, is_guarded: bool = False) -> None:
        with nullcontext() if is_guarded else _process_lock:
            self.check()
            self.file.write(content)

    def _replace_conditionally(self, content: bytes) -> None:
        files, conditions = self.file.filesystem, [{"IfNoneMatch": "*"}]
        if self.seen is not None:
            tag = files.info(self.file.url)["ETag"]
            # Ceph and DigitalOcean answer 412 to a tag in its quotes.
            conditions = [{"IfMatch": tag}, {"IfMatch": tag.strip('"')}]
        for attempt, seconds in enumerate(_SECONDS_BEFORE_TRIES):
            time.sleep(seconds)
            self.check()
            try:
                files.pipe_file(self.file.url, content, **conditions[attempt % len(conditions)])
                return
            except OSError as error:
                if error.errno == errno.ENOSYS:  # an imitation of S3 with no conditional writes
                    return self._replace(content)
                # S3 answers 409 while another request for the object is under way.
                if _http_status(error) not in (409, 412):
                    raise
                refusal = error
        raise refusal


def _http_status(error: OSError) -> int | None:
    """s3fs keeps botocore's error as the cause of its own."""
    response = getattr(error.__cause__, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode")


def commits_after(previous: dict | None, folder: str) -> list[str]:
    """Return the value of "commits" for a pointer that follows `previous` and names `folder`.

    It lists the latest commits, so a writer whose reply was lost can tell that its own was applied.
    """
    return [*(previous or {}).get("commits", ()), folder][-_COMMITS_REMEMBERED:]


def sweep(
    folder: Location,
    entries: Iterable[str],
    named: Collection[str],
    reached: int,
    patterns: Collection[str],
) -> None:
    """Delete those of a pointer's `entries` that it does not name and can no longer come to name.

    An entry is a lock, or a folder whose own files match `patterns`. What cannot be deleted now, as
    in a read-only store, is left for the next commit.
    """
    for entry in entries:
        count = re.search(r"-(\d{1,15})$", entry)
        if entry not in named and (count is None or int(count[1]) <= reached):
            with suppress(OSError):
                if re.search(f"{BESIDE_POINTER}$", entry):
                    (folder / entry).remove()
                else:
                    remove_own(folder / entry, patterns)
