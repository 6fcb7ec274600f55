"""Open a folder tree, archives, Parquet files or an array as one source of images."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import PurePosixPath

import pyarrow.parquet as pq

from emsl_dist.embedding.batches import digest
from emsl_dist.embedding.listing import version_of, walk
from emsl_dist.embedding.vision.arrays import ArrayImages, StoredArray
from emsl_dist.embedding.vision.files import (
    ARCHIVE_SUFFIXES,
    FileImages,
    is_image,
    list_files,
    name_files,
)
from emsl_dist.embedding.vision.parquet import ParquetImages, image_columns
from emsl_dist.embedding.vision.source import ImageSource, Unreadable, open_binary
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, filesystem, is_zarr
from emsl_dist.io.parquet_folders import PARQUET_SUFFIXES
from emsl_dist.io.tables import reading

__all__ = ["ImageSource", "Unreadable", "holds_images", "image_table", "open_images"]


def open_images(
    locations: PathLike | Sequence[PathLike], key: str | None = None, id_column: str | None = None
) -> ImageSource:
    """Return the images at some paths or fsspec URLs as one source, without decoding any.

    A location is a folder tree, a zip or tar archive, a folder of archives, or one image; ids are
    then file names, or relative paths if names repeat. Or it is a single .npy, .npz or zarr
    array, whose ids are row numbers, or a table in Parquet, which may have an `id_column`.
    `key` names the array in a .npz that has no `images`, or the table's column of images.
    """
    names = as_list(locations)
    files = []
    for name in names:
        fs, path = filesystem(name)
        if not fs.exists(path):
            raise InputError(f"{name} does not exist. Give a folder, archive or array of images.")
        array = _as_array(name, key)
        if array or _is_table(name, key):
            if len(names) > 1:
                raise InputError(f"{name} is an array or a table: give it alone.")
            source = (
                ArrayImages.whole(array, name)
                if array
                else ParquetImages.whole(name, key, id_column)
            )
            found = len(source)
        else:
            listed = list_files(fs, path)
            if len(names) > 1 and fs.isdir(path):
                folder = PurePosixPath(path).name
                listed = [file._replace(folder=f"{folder}/") for file in listed]
            files += listed
            found = len(listed)
        if not found:
            raise InputError(
                f"{name} holds no images. PNG, JPEG, TIFF and DICOM files are read; for a table of "
                "texts, give `emsl embed` its --text-column."
            )
    if id_column and (files or array):
        raise InputError("--id-column is for a table: add --text-column if it holds texts.")
    return FileImages(files, name_files(files)) if files else source


def holds_images(locations: PathLike | Sequence[PathLike], key: str | None = None) -> bool:
    """Return whether the data is images, as opposed to a table or features. Little is read."""
    return any(_holds_images(name, key) for name in as_list(locations))


def image_table(locations: PathLike | Sequence[PathLike], key: str | None = None) -> bool:
    """Return whether the images lie in a Parquet table, whose other columns can be read too."""
    return any(_is_table(name, key) for name in as_list(locations))


def _holds_images(name: str, key: str | None) -> bool:
    fs, path = filesystem(name)
    if not fs.exists(path):
        return False
    if array := _as_array(name, key):
        try:
            ArrayImages.whole(array, name)
        except InputError:
            return False
        return True
    if _is_table(name, key):
        return True
    for file, info in walk(fs, path).items():
        if file.lower().endswith(ARCHIVE_SUFFIXES):
            if _packs_images(fs.unstrip_protocol(info["name"])):
                return True
        elif is_image(file, partial(fs.open, info["name"], "rb")):
            return True
    return False


def _packs_images(url: str) -> bool:
    """Return whether an archive holds images. A tar is assumed to, as listing it takes long."""
    return not url.lower().endswith(".zip") or bool(list_files(*filesystem(url)))


def _is_table(name: str, key: str | None) -> bool:
    fs, path = filesystem(name)
    files = walk(fs, path) if fs.isdir(path) else {name: {"name": path}}
    for file, info in files.items():
        if file.lower().endswith(PARQUET_SUFFIXES):
            with reading(name), open_binary(fs.unstrip_protocol(info["name"])) as stream:
                schema = pq.read_schema(stream)
            return key in schema.names or bool(image_columns(schema))
    return False


def as_list(locations: PathLike | Sequence[PathLike]) -> list[str]:
    """Return one path or several as a list of strings."""
    several = [locations] if isinstance(locations, str | os.PathLike) else locations
    return [os.fspath(location) for location in several]


def to_url(location: str) -> str:
    """Return a URL that means the same from any working directory."""
    fs, path = filesystem(location)
    return fs.unstrip_protocol(path)


def _as_array(name: str, key: str | None) -> StoredArray | None:
    fs, path = filesystem(name)
    url = to_url(name)
    if path.lower().endswith((".npy", ".npz")):
        return StoredArray(url, version_of(fs.info(path)), key=key)
    if is_zarr(name):
        versions = "".join(map(version_of, walk(fs, path).values()))
        return StoredArray(url, digest(versions.encode()).hex(), is_zarr=True)
    return None
