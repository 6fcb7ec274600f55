"""The one way to replace a local file, to make it outlast a power cut, and to lock one."""

import errno
import hashlib
import os
import stat
import uuid
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import locket

# The name of a file that is still being written, by `replacing` or by zarr.
DRAFT = r".+[.-][0-9a-f]{32}\.partial"
_SYNCS_AT_ONCE = 16
_LOST_DATA = (errno.EIO, errno.ENOSPC, errno.EDQUOT)


@contextmanager
def replacing(path: Path, clear_drafts: bool = True) -> Iterator[IO[bytes]]:
    """Yield a hidden draft, which takes the file's place if the block ends without an error.

    A link is followed and permissions are kept. With `clear_drafts`, the drafts of this file that
    killed writers left are then deleted, and a writer who is still at work gets an OSError.
    """
    target = Path(os.path.realpath(path))
    # A digest keeps the draft's name short, however long the file's is.
    prefix = f".emsl-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"
    draft = target.with_name(f"{prefix}{uuid.uuid4().hex}.partial")
    make_folder(target.parent)
    try:
        with open(draft, "wb") as file:
            mode = (target if target.exists() else draft).stat().st_mode
            _set_mode(draft, mode | stat.S_IWUSR)
            yield file
        try:
            sync(draft)
            _set_mode(draft, mode)
            draft.replace(target)
        except FileNotFoundError as error:
            message = f"{path}: another command wrote this file at the same time."
            raise OSError(message) from error
    finally:
        draft.unlink(missing_ok=True)
    sync(target.parent)
    if clear_drafts:
        for leftover in target.parent.glob(f"{prefix}*.partial"):
            with suppress(OSError):
                leftover.unlink()


def replace_unsynced(path: str, content: bytes | memoryview) -> None:
    """`replacing` for the many small scratch files, at a third of the cost: no link is followed."""
    draft = f"{path}.{uuid.uuid4().hex}.partial"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(draft, "wb") as file:
            file.write(content)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise


def _set_mode(file: Path, mode: int) -> None:
    if file.stat().st_mode != mode:  # some disks refuse any chmod
        file.chmod(mode)


def make_folder(folder: Path, synced: bool = True) -> None:
    """Make the folder and its missing parents."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()] if synced else []
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    try:
        # Windows syncs only a file that is open for writing, and no folder.
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno in _LOST_DATA:  # any other means that this disk has no way to sync
            raise
    finally:
        os.close(descriptor)


def sync_all(folder: Path, done: Collection[Path] = ()) -> None:
    """Sync a folder with all that it holds, but for what lies in the folders that are `done`.

    Threads let the disk take many files in one go.
    """
    paths = [folder.parent]
    for name, folders, files in os.walk(folder):
        parent = Path(name)
        paths += parent, *(parent / file for file in files)
        folders[:] = [inner for inner in folders if parent / inner not in done]
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        list(pool.map(sync, paths))


@contextmanager
def locked(file: str | os.PathLike[str], wait: bool = True) -> Iterator[bool]:
    """Keep out other processes and threads that lock this file. The lock ends with its process.

    Yields False, with nobody kept out, on a disk that has no locks. Without `wait`, raises
    BlockingIOError if the lock is taken. The file is made empty if it exists, and is left behind.
    """
    make_folder(Path(file).parent)
    with ExitStack() as stack:
        try:
            stack.enter_context(locket.lock_file(os.fspath(file), timeout=None if wait else 0))
            is_held = True
        except locket.LockError as error:
            raise BlockingIOError(errno.EAGAIN, "Another process holds this lock", file) from error
        except OSError as error:
            # An error of `open` names the file. Any error of `flock` means that there are no locks,
            # which each cluster file system says in its own way: ENOSYS, ENOLCK, Cray's 524.
            if error.filename is not None:
                raise
            is_held = False
        yield is_held
