"""Find, open, identify and replace files, whether local or behind an fsspec URL."""

import glob
import hashlib
import os
import re
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from emsl_dist.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

# Up to this size a fingerprint is a hash of the content, so that it survives a copy.
MAX_HASHED_BYTES = 256 * 2**20
# Up to this size a file on the web is fetched whole, so its server need not send ranges.
MAX_FETCHED_BYTES = 32 * 2**20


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


def file_name(path: PathLike) -> str:
    """The path in lower case and without a URL's query, so that it ends in its extension."""
    name = os.fspath(path).lower()
    return re.sub(r"[?#].*" if _is_web(path) else r"\?versionid=.*", "", name).rstrip("/")


def is_folder(path: PathLike) -> bool:
    fs, inner = filesystem(path)
    return not _is_web(path) and fs.isdir(inner)  # to fsspec, any page with links is a folder


def open_input(path: PathLike, compression: str | None = None) -> IO[bytes]:
    """Open a file that the user named, or say why it cannot be read."""
    fs, inner = filesystem(path)
    try:
        is_short = _is_web(path) and 0 < (fs.size(inner) or 0) <= MAX_FETCHED_BYTES
        options = {"cache_type": "all"} if is_short else {}
        return fs.open(inner, "rb", compression=compression, **options)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror or error}). Give the path of a readable file."
        ) from error


def read_ranges(path: PathLike, starts: list[int], ends: list[int]) -> list[bytes]:
    fs, inner = filesystem(path)
    parts = fs.cat_ranges([inner] * len(starts), starts, ends, on_error="raise")
    # A plain web server answers with the whole file.
    ranges = zip(parts, starts, ends, strict=True)
    return [part if len(part) <= end - start else part[start:end] for part, start, end in ranges]


def fingerprint(path: PathLike) -> str:
    """A digest of a file or folder that changes whenever its content does."""
    fs, inner = filesystem(path)
    files = fs.find(inner, detail=True) if is_folder(path) else {inner: fs.info(inner)}
    is_small = sum(info["size"] or 0 for info in files.values()) <= MAX_HASHED_BYTES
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
            mode = os.stat(target if os.path.exists(target) else staged).st_mode
            os.chmod(staged, mode | stat.S_IWUSR)
            yield file
        if not os.path.exists(staged):
            raise OSError(f"{path}: another command wrote this file at the same time.")
        with open(staged, "r+b") as written:  # Windows cannot sync a file opened only to read
            os.fsync(written.fileno())
        os.chmod(staged, mode)
        os.replace(staged, target)
    finally:
        with suppress(FileNotFoundError):
            os.remove(staged)
    for leftover in glob.glob(glob.escape(_temporary_stem(target)) + "*.partial"):
        with suppress(OSError):  # of a command that was killed
            os.remove(leftover)


def _is_web(path: PathLike) -> bool:
    return os.fspath(path).lower().startswith(("http://", "https://"))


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


def _temporary_stem(target: str) -> str:
    folder, name = os.path.split(target)
    return f"{folder}/.emsl-{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}-"


def _temporary_name(target: str) -> str:
    return f"{_temporary_stem(target)}{uuid.uuid4().hex}.partial"


def _is_same_file(first: PathLike, second: PathLike) -> bool:
    first, second = locate(first), locate(second)
    both_exist = os.path.exists(first) and os.path.exists(second)
    return os.path.samefile(first, second) if both_exist else first == second
