"""Files under a local folder or an fsspec URL. All paths are resolved, and files replaced, here."""

import io
import json
import os
import re
import tempfile
import threading
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, ClassVar, Self, TypeVar

import fsspec
import numpy as np

from emsl_dist.errors import InputError, StoreError
from emsl_dist.store import disk, packing

Content = TypeVar("Content", bound=Sized)


class _Traffic(threading.local):
    """What this thread has read and written, which `emsl bench` charges to a simulated network."""

    n_bytes = n_files = 0

    def count(self, content: Content, n_files: int = 1) -> Content:
        self.n_bytes += len(content)
        self.n_files += n_files
        return content


traffic = _Traffic()


@dataclass(frozen=True)
class Location:
    """An absolute path or URL, so that it means the same on every worker."""

    url: str
    _is_synced: ClassVar[bool] = True

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        text = os.fspath(path).removeprefix("file://")
        if "://" not in text:
            return cls(str(Path(os.path.expanduser(text)).absolute()))
        return cls(text if cls(text).is_web else text.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}")

    def __str__(self) -> str:
        """The URL without its password, for messages."""
        return re.sub(r"(://[^/:@]*):[^/]*@", r"\1:***@", self.url)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0])

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def is_web(self) -> bool:
        return self.url.lower().startswith(("http://", "https://"))

    @property
    def in_memory(self) -> bool:
        return self.url.startswith("memory://")

    @property
    def filesystem(self) -> fsspec.AbstractFileSystem:
        if self.is_local:  # fsspec would take "::" in its name for a chain of file systems
            return fsspec.filesystem("file")
        if self.in_memory:
            return fsspec.filesystem("memory")
        try:
            filesystem = fsspec.url_to_fs(self.url)[0]  # the URL may name a host and a login
        except (ImportError, ValueError) as error:
            raise InputError(f"{self}: cannot use this kind of URL. {error}") from error
        filesystem.invalidate_cache()  # other processes write here too
        return filesystem

    @property
    def path(self) -> str:
        """The name that `filesystem` knows it by."""
        return self.url if self.is_local else fsspec.url_to_fs(self.url)[1]

    @property
    def zarr_store(self) -> Any:
        """What zarr's functions take as this folder."""
        if not self.in_memory:
            return self.url
        from zarr.storage import FsspecStore  # here, as an exported model runs without zarr

        return FsspecStore(_async_memory(), path=self.path)

    def exists(self) -> bool:
        return self.filesystem.exists(self.path)

    def names(self) -> list[str]:
        """Return the names in the folder, sorted. A missing folder has none."""
        try:
            paths = self.filesystem.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        marker = f"{self.path}/"  # the empty object by which S3's console shows a folder
        return sorted({path.rstrip("/").rpartition("/")[2] for path in paths if path != marker})

    def remove(self) -> None:
        """Delete this file, if it exists. `ownership.remove_own` is for folders."""
        with suppress(FileNotFoundError):
            self.filesystem.rm_file(self.path)  # `rm` would take the path for a pattern

    def remove_if_empty(self) -> None:
        """Delete this folder if it is empty. Another process may be starting to write in it."""
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.url)

    def sync(self, done: Iterable[str] = ()) -> None:
        """Make all that a folder holds outlast a power cut, as files that zarr wrote do not.

        The folders within it that are `done` are left out.
        """
        if self.is_local:
            disk.sync_all(Path(self.url), {Path(self.url, name) for name in done})

    def write_within(self, folder: "Location", content: memoryview) -> None:
        """Write a file that two tasks may write at once, and sync every name from `folder` on."""
        if not self.is_local:
            self.write(content)
            return
        file = Path(self.url)
        disk.make_folder(file.parent, synced=False)
        self.write(content, clear_drafts=False)
        for parent in file.relative_to(folder.url).parents[1:]:
            disk.sync(Path(folder.url, parent))

    def read(self) -> bytes:
        if self.is_local:
            with open(self.url, "rb", buffering=0) as file:
                return traffic.count(file.read())
        return traffic.count(self.filesystem.cat_file(self.path))

    def read_buffer(self) -> np.ndarray:
        """Return the file's bytes as an array, which fills faster than `bytes` does."""
        if self.is_local:
            with open(self.url, "rb") as file:
                content = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
                return traffic.count(content[: file.readinto(content.data)])
        return np.frombuffer(bytearray(self.read()), np.uint8)

    def write(self, content: bytes | memoryview, clear_drafts: bool = True) -> None:
        """Replace the file whole or not at all."""
        traffic.count(content)
        if self.is_local and not self._is_synced:
            disk.replace_unsynced(self.url, content)
        elif self.is_local:
            with self.replacing(clear_drafts) as file:
                file.write(content)
        else:
            self._make_remote_parent().pipe_file(self.path, bytes(content))

    def touch(self) -> None:
        """Make an empty file. It needs no draft, so a kill leaves nothing else behind."""
        if not self.is_local:
            self.write(b"")
            return
        file = Path(self.url)
        disk.make_folder(file.parent)
        file.open("ab").close()
        disk.sync(file.parent)

    @contextmanager
    def replacing(self, clear_drafts: bool = True) -> Iterator[IO[bytes]]:
        """Yield a local file that takes this one's place if the block ends without an error.

        `disk.replacing` says how, on a disk. An object store shows only complete uploads.
        """
        if self.is_local:
            with disk.replacing(Path(self.url), clear_drafts=clear_drafts) as file:
                yield file
            return
        with tempfile.TemporaryDirectory() as folder:
            with open(staged := Path(folder, "draft"), "wb") as file:
                yield file
            self._make_remote_parent().put_file(str(staged), self.path)

    def _make_remote_parent(self) -> fsspec.AbstractFileSystem:
        files = self.filesystem
        if not files.async_impl and not self.in_memory:  # a server with real folders
            files.makedirs(self.parent.path, exist_ok=True)
        return files

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise StoreError(f"{self} is damaged: {error}") from error

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1).encode())

    def read_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of an .npz file, whose own checksums catch damage."""
        try:
            content = self.read()
            # NumPy parses headers with `ast`, which some CPythons fail to do on two threads at
            # once (gh-106905).
            with suppress(SystemError):
                return _unpack_arrays(content)
            return _unpack_arrays(content)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            raise StoreError(f"{self} is missing or damaged ({error}).") from error

    def write_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.write(pack_arrays(arrays))


@cache
def _async_memory() -> Any:
    """Return zarr's wrapper of the files in memory, which is too slow to make for each array."""
    from zarr.storage import FsspecStore

    return FsspecStore.from_url("memory://").fs


class Scratch(Location):
    """A place for files that can be made again, and that several attempts may write at once.

    They are not synced, so a reader must check them.
    """

    _is_synced = False

    def read_arrays(self) -> dict[str, np.ndarray]:
        try:
            return packing.unpack(self.read_buffer())
        except (FileNotFoundError, ValueError) as error:
            raise StoreError(f"{self} is missing or damaged ({error}).") from error

    def write_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.write(packing.pack(arrays).data)


def read_ranges(
    files: Sequence[Location], starts: list[int], stops: list[int], room: np.ndarray | None = None
) -> np.ndarray:
    """Return the bytes of some ranges of files, end to end.

    An object store is asked for all of them at once. They may be put into `room`, which spares a
    run of reads the page faults of new memory.
    """
    if files and not files[0].is_local:
        paths = {file: file.path for file in set(files)}
        asked = [paths[file] for file in files], starts, stops
        parts = files[0].filesystem.cat_ranges(*asked, on_error="raise")
        # A plain web server answers with the whole file.
        ranges = zip(parts, starts, stops, strict=True)
        parts = [part if len(part) <= b - a else part[a:b] for part, a, b in ranges]
        return traffic.count(np.frombuffer(bytearray().join(parts), np.uint8), len(paths))
    content = np.empty(sum(stops) - sum(starts), np.uint8) if room is None else room
    filled = 0
    for location, own in groupby(zip(files, starts, stops, strict=True), itemgetter(0)):
        with open(location.url, "rb") as file:
            for _, start, stop in own:
                file.seek(start)
                filled += file.readinto(content.data[filled : filled + stop - start])
    return traffic.count(content[:filled], len(set(files)))


def _unpack_arrays(content: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return dict(arrays)


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return the bytes of an .npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()
