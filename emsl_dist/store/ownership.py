"""The one way to delete a folder: a command deletes only the files that it wrote.

A *pattern* is the path of such files within the folder, with a regular expression for each name
and `/` between them. Whatever matches none is somebody else's. It stays, with the folders above it.
"""

import os
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from emsl_dist.store.disk import DRAFT
from emsl_dist.store.location import Location

# The files of a zarr array of up to four dimensions.
ZARR_ARRAY = (r"zarr\.json", *("c" + r"/\d+" * depth for depth in range(1, 5)))
_DELETES_AT_ONCE = 16


class _Entry(NamedTuple):
    path: str  # as its file system knows it
    names: list[str]  # the path within the folder
    kind: str  # "file", "directory", or another for a link


def inside(folder: str, patterns: Iterable[str]) -> tuple[str, ...]:
    """Return the patterns for the same files one level down, in folders that match `folder`."""
    return tuple(f"{folder}/{pattern}" for pattern in patterns)


def foreign_files(folder: Location, patterns: Iterable[str]) -> list[str]:
    """Return the paths, within the folder, of the files and links that match no pattern."""
    paths = [pattern.split("/") for pattern in patterns]
    found = (entry for entry in _entries(folder) if entry.kind != "directory")
    return sorted("/".join(entry.names) for entry in found if not _is_own(entry, paths))


def remove_own(folder: Location, patterns: Iterable[str]) -> None:
    """Delete the files that match a pattern, their drafts, and their folders if these end up empty.

    No link within the folder is followed or deleted. If `folder` is a file, it stays.
    """
    paths, files = [pattern.split("/") for pattern in patterns], folder.filesystem
    own = [entry for entry in _entries(folder) if _is_own(entry, paths)]
    delete = os.remove if folder.is_local else files.rm_file

    def remove(path: str) -> None:
        with suppress(FileNotFoundError):
            delete(path)

    doomed = [entry.path for entry in own if entry.kind == "file"]
    if files.async_impl:  # an object store, whose folders go with their last object
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as pool:
            list(pool.map(remove, doomed))
        return
    for path in doomed:
        remove(path)
    folders = [entry.path for entry in own if entry.kind == "directory"]
    for path in [*sorted(folders, reverse=True), folder.path]:
        with suppress(OSError):  # it holds somebody else's file
            files.rmdir(path)


def remove_drafts(folder: Location) -> None:
    """Delete what writers that were killed left half written, anywhere in a local folder."""
    for entry in _entries(folder) if folder.is_local else ():
        if entry.kind == "file" and re.fullmatch(DRAFT, entry.names[-1]):
            Location(entry.path).remove()


def _entries(folder: Location) -> list[_Entry]:
    root = folder.path
    if folder.is_local:
        kinds, unread = {}, [root]
        while unread:
            with suppress(OSError), os.scandir(unread.pop()) as entries:
                for entry in entries:
                    kind = "directory" if entry.is_dir(follow_symlinks=False) else "file"
                    kinds[entry.path] = "link" if entry.is_symlink() else kind
                    if kind == "directory":
                        unread.append(entry.path)
    else:
        files = folder.filesystem
        found = files.find(root, withdirs=not files.async_impl, detail=True)
        kinds = {path: info["type"] for path, info in found.items()}
    return [
        _Entry(path, path[len(root) + 1 :].replace(os.sep, "/").split("/"), kind)
        for path, kind in kinds.items()
        if path.startswith((f"{root}/", root + os.sep))
        and not path.endswith("/")  # S3's console makes such objects
    ]


def _is_own(entry: _Entry, paths: Sequence[Sequence[str]]) -> bool:
    def is_own_folder(names: Sequence[str]) -> bool:
        return any(len(path) > len(names) and _starts(path, names) for path in paths)

    if entry.kind == "directory":
        return is_own_folder(entry.names)
    if entry.kind != "file":
        return False
    if re.fullmatch(DRAFT, entry.names[-1]):
        return is_own_folder(entry.names[:-1])
    return any(len(path) == len(entry.names) and _starts(path, entry.names) for path in paths)


def _starts(path: Sequence[str], names: Sequence[str]) -> bool:
    return all(map(re.fullmatch, path, names))
