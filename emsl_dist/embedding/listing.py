"""List the files of a folder tree, following links."""

import os
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from emsl_dist.io.files import ZARR_MARKERS

# A folder that holds one of these is a zarr store, or features that are being written.
_STORE_MARKERS = (*ZARR_MARKERS, "emsl-commit.json")


def walk(filesystem: AbstractFileSystem, path: str) -> dict[str, dict[str, Any]]:
    """Return the fsspec details of each file by its path below `path`, or of `path` as a file.

    Hidden files are left out, and so are zarr stores and projects in the tree.
    """
    if not filesystem.isdir(path):
        info = _stat(path) if isinstance(filesystem, LocalFileSystem) else filesystem.info(path)
        return {PurePosixPath(path).name: info}
    if isinstance(filesystem, LocalFileSystem):
        listing = {info["name"]: info for info in _walk_local(path, ())}
    else:
        listing = filesystem.find(path, detail=True)
    named = {full[len(path) :].lstrip("/"): listing[full] for full in sorted(listing)}
    stores = tuple(
        f"{name.rpartition('/')[0]}/"
        for name, info in named.items()
        if "/" in name and _marks_store(filesystem, info["name"])
    )
    return {
        name: info
        for name, info in named.items()
        if not is_hidden(name) and not name.startswith(stores)
    }


def _marks_store(filesystem: AbstractFileSystem, path: str) -> bool:
    name = path.rpartition("/")[2]
    if name == "project.json":  # Labelling tools keep a file of this name beside their pictures.
        return b'"written_by"' in filesystem.cat_file(path, 0, 200)
    return name in _STORE_MARKERS


def is_hidden(name: str) -> bool:
    parts = name.split("/")
    return any(part.startswith((".", "__MACOSX")) and part not in (".", "..") for part in parts)


def version_of(info: dict[str, Any]) -> str:
    """Return a text that changes when the file is written again, or another takes its name."""
    return repr([info.get(key) for key in ("size", "ETag", "mtime", "created", "ino")])


def _walk_local(folder: str, above: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    above = (*above, os.path.realpath(folder))
    with os.scandir(folder) as entries:
        found = [(entry.name, entry.is_dir()) for entry in entries]
    for name, is_folder in found:
        path = f"{folder.rstrip('/')}/{name}"
        if not is_folder:
            yield _stat(path)
        elif not is_hidden(name) and not _leads_back(path, above):
            yield from _walk_local(path, above)


def _leads_back(folder: str, above: tuple[str, ...]) -> bool:
    """Return whether a linked folder contains one of the folders `above`, which makes a cycle."""
    target = os.path.join(os.path.realpath(folder), "")
    return any(os.path.join(passed, "").startswith(target) for passed in above)


def _stat(path: str) -> dict[str, Any]:
    try:
        stat = os.stat(path)
    except OSError:  # a broken link, which is reported later, when it is read
        return {"name": path, "size": 0}
    times = {"mtime": stat.st_mtime_ns, "created": stat.st_ctime_ns}
    return {"name": path, "size": stat.st_size, "ino": stat.st_ino, **times}
