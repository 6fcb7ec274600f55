"""Files under a local folder or an fsspec URL."""

import io
import json
import os
import re
import shutil
import stat
import uuid
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import fsspec
import numpy as np

from emsl_dist.errors import StoreError

_DELETES_AT_ONCE = 16


@dataclass(frozen=True)
class Location:
    """An absolute path or URL, so that it means the same on every worker."""

    url: str

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> Self:
        text = os.fspath(path).removeprefix("file://")
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().absolute()))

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
    def in_memory(self) -> bool:
        return self.url.startswith("memory://")

    @property
    def filesystem(self) -> fsspec.AbstractFileSystem:
        # The whole URL goes in, because it may name a host and a login.
        filesystem = fsspec.filesystem("file") if self.is_local else fsspec.url_to_fs(self.url)[0]
        filesystem.invalidate_cache()  # other processes write here too
        return filesystem

    @property
    def path(self) -> str:
        """The name that `filesystem` knows it by."""
        return self.url if self.is_local else fsspec.url_to_fs(self.url)[1]

    def exists(self) -> bool:
        return self.filesystem.exists(self.path)

    def names(self) -> list[str]:
        """What the folder holds; nothing if there is no folder."""
        try:
            paths = self.filesystem.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        marker = f"{self.path}/"  # the empty object by which S3's console shows a folder
        return sorted({path.rstrip("/").rpartition("/")[2] for path in paths if path != marker})

    def remove(self) -> None:
        """Delete a file, or a folder with all that it holds. No character is a wildcard."""
        with suppress(FileNotFoundError):
            if not self.is_local:
                self._remove_remote()
            elif stat.S_ISDIR(os.lstat(self.url).st_mode):
                shutil.rmtree(self.url)
            else:
                os.remove(self.url)

    def _remove_remote(self) -> None:
        files, root = self.filesystem, self.path  # `rm` would take the path for a pattern
        if files.async_impl:  # an object store, whose folders go with their last object
            with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
                list(pool.map(files.rm_file, files.find(root)))
            return
        for path, entry in sorted(files.find(root, withdirs=True, detail=True).items())[::-1]:
            with suppress(FileNotFoundError):
                (files.rmdir if entry["type"] == "directory" else files.rm_file)(path)

    def remove_if_empty(self) -> None:
        """Safe while another process starts to write here."""
        if self.is_local:
            with suppress(OSError):
                os.rmdir(self.url)

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        return self.filesystem.cat_file(self.path, start=start, end=stop)

    def read_ranges(
        self, names: Sequence[str], starts: Sequence[int], stops: Sequence[int]
    ) -> np.ndarray:
        """Ranges of this folder's files, end to end. An object store sends them all at once."""
        if not self.is_local:
            paths = [f"{self.path}/{name}" for name in names]
            parts = (
                self.filesystem.cat_ranges(paths, starts, stops, on_error="raise") if paths else []
            )
            return np.frombuffer(bytearray().join(parts), np.uint8)
        content, filled = np.empty(sum(stops) - sum(starts), np.uint8), 0
        for name, ranges in groupby(zip(names, starts, stops, strict=True), itemgetter(0)):
            with open(f"{self.url}/{name}", "rb") as file:
                for _, start, stop in ranges:
                    file.seek(start)
                    filled += file.readinto(content.data[filled : filled + stop - start])
        return content[:filled]

    def write(self, content: bytes | memoryview) -> None:
        """Replace the file whole or not at all. Object stores do so by themselves."""
        if not self.is_local:
            files = self.filesystem
            if not files.async_impl and not self.in_memory:  # a server with real folders
                files.makedirs(self.parent.path, exist_ok=True)
            files.pipe_file(self.path, bytes(content))
            return
        partial = Path(f"{self.url}.{uuid.uuid4().hex}.partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(self.url)
        finally:
            partial.unlink(missing_ok=True)

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise StoreError(f"{self} is damaged: {error}") from error

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=1).encode())

    def read_arrays(self) -> dict[str, np.ndarray]:
        """The arrays of an .npz file, whose own checksums catch damage."""
        try:
            with np.load(io.BytesIO(self.read()), allow_pickle=False) as arrays:
                return dict(arrays)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            raise StoreError(f"{self} is missing or damaged ({error}).") from error

    def write_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.write(pack_arrays(arrays))


def pack_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """An .npz file. Before numpy 2.2, `savez` takes `allow_pickle` for the name of an array."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asanyarray(values), allow_pickle=False)
    return buffer.getvalue()
