"""Open, check and safely write the files that a user names, with errors that name the cause."""

import errno
import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeAlias

import fsspec

from emsl_dist.errors import InputError
from emsl_dist.io import receipts
from emsl_dist.store.location import Location

PathLike: TypeAlias = str | os.PathLike[str]

# Up to this size a fingerprint is a hash of the content, so that it survives a copy.
MAX_HASHED_BYTES = 256 * 2**20
# Up to this size a file on the web is fetched whole, so its server need not send ranges.
MAX_FETCHED_BYTES = 32 * 2**20
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def filesystem(path: PathLike) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the file system that holds `path`, and the path inside it."""
    location = Location.of(path)
    return location.filesystem, location.path


def locate(path: PathLike) -> str:
    """Return an absolute path or a URL, which means the same in any process."""
    return Location.of(path).url


def file_name(path: PathLike) -> str:
    """Return the path in lower case and without a URL's query, so that it ends in its extension."""
    query = r"[?#].*" if Location.of(path).is_web else r"\?versionid=.*"
    return re.sub(query, "", os.fspath(path).lower()).rstrip("/")


def is_folder(path: PathLike) -> bool:
    fs, inner = filesystem(path)
    # To fsspec, any web page with links is a folder.
    return not Location.of(path).is_web and fs.isdir(inner)


def is_zarr(folder: PathLike) -> bool:
    fs, inner = filesystem(folder)
    return any(fs.exists(f"{inner}/{name}") for name in ZARR_MARKERS)


def open_input(path: PathLike, compression: str | None = None) -> IO[bytes]:
    """Open a file that the user named, or say why it cannot be read."""
    fs, inner = filesystem(path)
    try:
        is_short = Location.of(path).is_web and 0 < (fs.size(inner) or 0) <= MAX_FETCHED_BYTES
        options = {"cache_type": "all"} if is_short else {}
        return fs.open(inner, "rb", compression=compression, **options)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file. Check the path.") from error
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror or error}). Give the path of a readable file."
        ) from error


def fingerprint(path: PathLike) -> str:
    """Return a digest of a file or folder that changes whenever its content does."""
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
    """Refuse an output that is unwritable, is one of `inputs`, or holds a person's work.

    Call it before the work, since `atomic_output` would refuse the file only at the end.
    """
    check_writable(path, inputs)
    receipts.check_replaceable(output_target(path), path)


@contextmanager
def atomic_output(
    path: PathLike, holds_answers: bool = False, supersedes: str | None = None
) -> Iterator[IO[bytes]]:
    """Write an output whole or not at all, and never in place of a person's file.

    If it `holds_answers`, it gets no receipt, so that no command replaces it. `supersedes` is the
    hash of a file that may be replaced all the same, because the caller carries its content over.
    """
    target = output_target(path)
    earlier, proof = receipts.receipts_of(target), None
    with target.replacing() as file:
        yield file
        file.close()
        if not os.path.exists(file.name):
            raise OSError(f"{path}: another command wrote this file at the same time.")
        if not holds_answers:
            with open(file.name, "rb") as draft:
                proof = receipts.receipt(target, receipts.content_hash(draft))
        receipts.check_replaceable(target, path, supersedes)
        if proof:  # before the file, so that no kill leaves it without one
            receipts.issue(proof)
    if proof and not proof.exists():  # another writer took it for an old one
        receipts.issue(proof)
    receipts.withdraw([old for old in earlier if old != proof])


def check_writable(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse an output file that cannot be written, or that would replace one of `inputs`."""
    target = output_target(path)
    for source in inputs:
        if source is not None and _is_same_file(path, source):
            raise InputError(f"{path}: this is also the input {source}. Choose another output.")
    probe = target.parent / _probe_name(target)
    try:
        probe.touch()
        with suppress(FileNotFoundError):  # another command has cleared up
            probe.filesystem.rm_file(probe.path)
    except (OSError, NotImplementedError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):  # not the user's fault
            with suppress(OSError):
                probe.remove()
            raise
        reason = getattr(error, "strerror", None) or str(error) or "a read-only kind of URL"
        raise InputError(f"{path}: cannot be written ({reason}). Choose another output.") from error


@contextmanager
def atomic_update(path: PathLike) -> Iterator[IO[bytes]]:
    """Replace a file whole or not at all, whoever wrote it: the caller has read and checked it."""
    with output_target(path).replacing() as file:
        yield file


def output_target(path: PathLike) -> Location:
    """Return the file that writing to `path` replaces, which a link may lead to."""
    target = Location.of(path)
    if target.is_local:
        is_special = os.path.exists(target.url) and not os.path.isfile(target.url)
        target = Location(Path(os.path.realpath(target.url)).as_posix())
    else:
        is_special = target.filesystem.isdir(target.path)
    if is_special or os.fspath(path).endswith("/"):
        raise InputError(f"{path}: this is a folder or a device. Give the name of a file to write.")
    return target


def _probe_name(target: Location) -> str:
    """Return a name like a draft's, so that the next write removes it if this command is killed."""
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]
    # An object store is not searched for leftovers, so there the next probe takes this one's name.
    return f".emsl-{digest}-{uuid.uuid4().hex if target.is_local else 'probe'}.partial"


def _is_same_file(first: PathLike, second: PathLike) -> bool:
    first, second = locate(first), locate(second)
    both_exist = os.path.exists(first) and os.path.exists(second)
    return os.path.samefile(first, second) if both_exist else first == second
