"""Find, open, identify and replace files, whether local or behind an fsspec URL."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from emsl_dist.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

# Up to this size a fingerprint is a hash of the content, so that it survives a copy.
MAX_HASHED_BYTES = 256 * 2**20


def filesystem(path: PathLike) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `path`, and the path inside it."""
    path = os.fspath(path).removeprefix("file://")
    if "://" not in path:
        # fsspec would take "::" in a local name for a chain of file systems.
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(path))
    try:
        fs, inner = fsspec.url_to_fs(path)
    except (ImportError, ValueError) as error:
        raise InputError(f"{path}: cannot use this kind of URL. {error}") from error
    # Other processes write these files, so a remembered listing may be out of date.
    fs.invalidate_cache()
    return fs, inner


def locate(path: PathLike) -> str:
    """An absolute path or a URL, which means the same in any process."""
    fs, inner = filesystem(path)
    return inner if isinstance(fs, LocalFileSystem) else os.fspath(path)


def open_input(path: PathLike, compression: str | None = None) -> IO[bytes]:
    """Open a file that the user named, or say why it cannot be read."""
    fs, inner = filesystem(path)
    try:
        return fs.open(inner, "rb", compression=compression)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror or error}). Give the path of a readable file."
        ) from error


def fingerprint(path: PathLike) -> str:
    """A digest of a file or folder that changes whenever its content does."""
    fs, inner = filesystem(path)
    files = fs.find(inner, detail=True) if fs.isdir(inner) else {inner: fs.info(inner)}
    is_small = sum(info["size"] for info in files.values()) <= MAX_HASHED_BYTES
    digest = hashlib.sha256()
    for name, info in sorted(files.items()):
        version = info.get("ETag") or (
            hashlib.sha256(fs.cat_file(name)).hexdigest()
            if is_small
            else info.get("mtime") or fs.ukey(name)
        )
        digest.update(repr((name.removeprefix(inner), info["size"], version)).encode())
    return digest.hexdigest()


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse an output file that cannot be written, or that would replace one of `inputs`."""
    fs, target = _output_target(path)
    for source in inputs:
        if source is not None and _is_same_file(path, source):
            raise InputError(f"{path}: this is also the input {source}. Choose another output.")
    probe = _temporary_name(target)
    try:
        if isinstance(fs, LocalFileSystem):
            fs.makedirs(os.path.dirname(target), exist_ok=True)
        fs.pipe_file(probe, b"")
        fs.rm_file(probe)
    except (OSError, NotImplementedError) as error:
        reason = getattr(error, "strerror", None) or str(error) or "a read-only kind of URL"
        raise InputError(f"{path}: cannot be written ({reason}). Choose another output.") from error


@contextmanager
def atomic_output(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only if the block ends without an error."""
    fs, target = _output_target(path)
    if not isinstance(fs, LocalFileSystem):
        # An object store shows an object only once its upload is complete.
        with tempfile.TemporaryDirectory() as folder:
            staged = os.path.join(folder, "output")
            with open(staged, "wb") as file:
                yield file
            fs.put_file(staged, target)
        return
    fs.makedirs(os.path.dirname(target), exist_ok=True)
    staged = _temporary_name(target)
    try:
        with open(staged, "wb") as file:
            if os.path.exists(target):
                os.chmod(staged, os.stat(target).st_mode)
            yield file
        with open(staged, "rb") as written:
            os.fsync(written.fileno())
        os.replace(staged, target)
    finally:
        if os.path.exists(staged):
            os.remove(staged)


def _output_target(path: PathLike) -> tuple[fsspec.AbstractFileSystem, str]:
    fs, inner = filesystem(path)
    if isinstance(fs, LocalFileSystem):
        is_special = os.path.exists(inner) and not os.path.isfile(inner)
        inner = os.path.realpath(inner)
    else:
        is_special = fs.isdir(inner)
    if is_special or os.fspath(path).endswith("/"):
        raise InputError(f"{path}: this is a folder or a device. Give the name of a file to write.")
    return fs, inner


def _temporary_name(target: str) -> str:
    return f"{os.path.dirname(target)}/.emsl-{uuid.uuid4().hex}.partial"


def _is_same_file(first: PathLike, second: PathLike) -> bool:
    first, second = locate(first), locate(second)
    both_exist = os.path.exists(first) and os.path.exists(second)
    return os.path.samefile(first, second) if both_exist else first == second
