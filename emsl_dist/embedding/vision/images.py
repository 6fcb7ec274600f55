"""Open a folder tree, archives or an array as one source of images."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath

from emsl_dist.embedding.model_files import folder_version, version_of
from emsl_dist.embedding.vision.arrays import ArrayImages, StoredArray
from emsl_dist.embedding.vision.files import FileImages, list_files, name_files
from emsl_dist.embedding.vision.source import ImageSource, Unreadable
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, filesystem

__all__ = ["ImageSource", "Unreadable", "open_images"]


def open_images(
    locations: PathLike | Sequence[PathLike], key: str | None = None, *, checksums: bool = False
) -> ImageSource:
    """List the images at some paths or fsspec URLs, without decoding any.

    A location is a folder tree, a zip or tar archive, a folder of archives, or one image; ids are
    then file names, or relative paths if names repeat. Or it is a single .npy, .npz or zarr
    array, and ids are row numbers. `key` names the array in a .npz that has no `images`.
    `checksums` reads every member of a tar, so that its identity outlasts changes to the others.
    """
    names = as_list(locations)
    files = []
    for name in names:
        fs, path = filesystem(name)
        if not fs.exists(path):
            raise InputError(f"{name} does not exist. Give a folder, archive or array of images.")
        if array := _as_array(name, key):
            if len(names) > 1:
                raise InputError(f"{name} is an array, whose ids are row numbers: give it alone.")
            source = ArrayImages.whole(array, name)
            found = len(source)
        else:
            listed = list_files(fs, path, checksums)
            if len(names) > 1 and fs.isdir(path):
                folder = PurePosixPath(path).name
                listed = [file._replace(name=f"{folder}/{file.name}") for file in listed]
            files += listed
            found = len(listed)
        if not found:
            raise InputError(
                f"{name} holds no images. PNG, JPEG, TIFF and DICOM files are read; for a table of "
                "texts, give `emsl embed` its --text-column."
            )
    return FileImages(files, name_files(files)) if files else source


def as_list(locations: PathLike | Sequence[PathLike]) -> list[str]:
    several = [locations] if isinstance(locations, str | os.PathLike) else locations
    return [os.fspath(location) for location in several]


def to_url(location: str) -> str:
    """An address that means the same from any working directory."""
    fs, path = filesystem(location)
    return fs.unstrip_protocol(path)


def _as_array(name: str, key: str | None) -> StoredArray | None:
    fs, path = filesystem(name)
    url = to_url(name)
    if path.lower().endswith((".npy", ".npz")):
        return StoredArray(url, version_of(fs.info(path)), key=key)
    if any(fs.exists(f"{path}/{marker}") for marker in ("zarr.json", ".zarray", ".zgroup")):
        return StoredArray(url, folder_version(name, nested=True), is_zarr=True)
    return None
