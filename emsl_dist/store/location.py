"""Files under a local folder or an fsspec URL."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import fsspec
import numpy as np

from emsl_dist.errors import StoreError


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
        return self.url

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def in_memory(self) -> bool:
        return self.url.startswith("memory://")

    @property
    def filesystem(self) -> fsspec.AbstractFileSystem:
        protocol = "file" if self.is_local else fsspec.utils.get_protocol(self.url)
        filesystem = fsspec.filesystem(protocol)
        filesystem.invalidate_cache()  # other processes write here too
        return filesystem

    def exists(self) -> bool:
        return self.filesystem.exists(self.url)

    def names(self) -> list[str]:
        """What the folder holds; nothing if there is no folder."""
        try:
            paths = self.filesystem.ls(self.url, detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.rm(self.url, recursive=True)

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        return self.filesystem.cat_file(self.url, start=start, end=stop)

    def write(self, content: bytes) -> None:
        """Replace the file whole or not at all. Object stores do so by themselves."""
        if not self.is_local:
            self.filesystem.pipe_file(self.url, content)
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
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        self.write(buffer.getvalue())
