"""Images as files: loose in a folder tree, or inside zip and tar archives."""

import os
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

from fsspec import AbstractFileSystem
from PIL import Image

from emsl_dist.embedding.model_files import version_of
from emsl_dist.embedding.vision.decode import decode
from emsl_dist.embedding.vision.dicom import DICOM_PREAMBLE, is_dicom
from emsl_dist.embedding.vision.source import ImageSource, keep_open, open_binary
from emsl_dist.errors import InputError
from emsl_dist.runtime.cluster import local_threads

MAX_FILE_BYTES = 1_000_000_000
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".ppm"),
    *(".dcm", ".dicom", ".ima"),
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# What often lies beside images, one to each, and is not worth opening to look for DICOM.
_OTHER_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".xml", ".yaml", ".md", ".html", ".npy", ".cls")


class ImageFile(NamedTuple):
    url: str  # of the file, or of the archive that holds it
    name: str  # the path inside the folder or archive
    size: int
    version: str
    member: str | int | None = None  # a zip member's name, or a tar member's offset
    identity: str = ""  # changes with this file, whatever happens to the rest of its archive


_Member = tuple[str, int, str | int, int | None]  # name, size, address and CRC-32


class FileImages(ImageSource):
    """Each image is a file."""

    def __init__(self, files: list[ImageFile], ids: list[str]) -> None:
        self.files, self.ids = files, ids

    def select(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return type(self)([self.files[row] for row in rows], [self.ids[row] for row in rows])

    def identities(self) -> list[str]:
        # Two folders may hold different files of one name, size and time.
        counts = Counter(file.identity for file in self.files)
        return [repr((f.identity, f.url if counts[f.identity] > 1 else "")) for f in self.files]

    def _read_one(self, row: int, least_side: int | None) -> Image.Image:
        return decode(_read_bytes(self.files[row]), least_side)

    def _versions(self) -> Iterable[str]:
        return (f"{file.size}-{file.version}" for file in self.files)


def name_files(files: list[ImageFile]) -> list[str]:
    """File names where those are unique, else the shortest kind of path that is."""
    names = [PurePosixPath(file.name).name for file in files]
    if len(set(names)) < len(files):
        names = [file.name for file in files]
    if len(set(names)) < len(files):
        first: dict[str, ImageFile] = {}
        for file in files:
            if (other := first.setdefault(file.name, file)) is not file:
                raise InputError(
                    f"The image {file.name} is both in {other.url} and in {file.url}, so its id "
                    "would be ambiguous. Remove one copy, or unpack them into separate folders."
                )
    # A name in a legacy encoding is not text that zarr or a table could hold.
    return [os.fsencode(name).decode(errors="backslashreplace") for name in names]


def list_files(
    filesystem: AbstractFileSystem, path: str, checksums: bool = False
) -> list[ImageFile]:
    """The images at a path: a file, an archive, or a tree of both."""
    expand = partial(_expand, filesystem, checksums)
    if not filesystem.isdir(path):
        return expand(filesystem.info(path), PurePosixPath(path).name)
    listing = filesystem.find(path, detail=True)
    named = {full[len(path) :].lstrip("/"): listing[full] for full in sorted(listing)}
    named = {name: info for name, info in named.items() if not _hidden(name)}
    loose: list[ImageFile] = []
    packed: list[ImageFile] = []
    # A compressed tar must be unpacked to its end to be listed, so archives go side by side.
    pool = ThreadPoolExecutor(local_threads())
    try:
        archives = {
            name: pool.submit(expand, info, name)
            for name, info in named.items()
            if name.lower().endswith(ARCHIVE_SUFFIXES)
        }
        for name, info in named.items():
            for file in archives[name].result() if name in archives else expand(info, name):
                (loose if file.member is None else packed).append(file)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    # People unpack an archive and keep it: that is one set of images, not two.
    unpacked = {(PurePosixPath(file.name).name, file.size) for file in loose}
    return loose + [f for f in packed if (PurePosixPath(f.name).name, f.size) not in unpacked]


def _expand(
    filesystem: AbstractFileSystem, checksums: bool, info: dict[str, Any], name: str
) -> list[ImageFile]:
    url, version = filesystem.unstrip_protocol(info["name"]), version_of(info)
    if info.get("islink") and filesystem.isdir(info["name"]):
        linked = (
            [] if _leads_back(info["name"]) else list_files(filesystem, info["name"], checksums)
        )
        return [file._replace(name=f"{name}/{file.name}") for file in linked]
    if name.lower().endswith(ARCHIVE_SUFFIXES):
        try:
            with open_binary(url) as stream:
                is_zip = name.lower().endswith(".zip")
                members = _zip_members(stream) if is_zip else _tar_members(stream, checksums)
                return [
                    ImageFile(url, inner, size, version, at, f"{inner} {size} {crc or version}")
                    for inner, size, at, crc in members
                ]
        except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
            raise InputError(
                f"{info['name']} is damaged or incomplete ({str(error).splitlines()[0]}). "
                "Download or pack it again."
            ) from error
    if _is_image(name, lambda: open_binary(url)):
        return [ImageFile(url, name, info["size"], version, identity=f"{name} {version}")]
    return []


def _leads_back(link: str) -> bool:
    """Whether a linked folder holds the link itself, or a folder passed on the way to it."""
    target = Path(link).resolve()
    return any(parent.resolve().is_relative_to(target) for parent in Path(link).parents)


def _zip_members(stream: Any) -> Iterator[_Member]:
    with zipfile.ZipFile(stream) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            name = member.filename.replace("\\", "/")
            if not member.is_dir() and _is_image(name, partial(archive.open, member)):
                yield name, member.file_size, member.filename, member.CRC


def _tar_members(stream: Any, checksums: bool) -> Iterator[_Member]:
    """In the archive's own order, the only one in which a compressed tar can be read quickly."""
    with tarfile.open(fileobj=stream) as archive:
        for member in archive:
            if member.isfile() and _is_image(member.name, partial(archive.extractfile, member)):
                # Many tars give every member the same time, so only its bytes tell a change.
                crc = _crc(archive.extractfile(member)) if checksums else None
                yield str(PurePosixPath(member.name)), member.size, member.offset_data, crc


def _crc(stream: Any) -> int:
    crc = 0
    while block := stream.read(2**20):
        crc = zlib.crc32(block, crc)
    return crc


def _hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


def _is_image(name: str, open_file: Callable[[], Any]) -> bool:
    path = PurePosixPath(name)
    suffix = path.suffix.lower()
    if _hidden(name) or path.name.upper() == "DICOMDIR" or suffix in _OTHER_SUFFIXES:
        return False
    if suffix in IMAGE_SUFFIXES:
        return True
    # Scanners name DICOM files IM0001 or 1.2.840.113619, with no extension or one of their own.
    try:
        with open_file() as stream:
            return is_dicom(stream.read(DICOM_PREAMBLE))
    except (OSError, RuntimeError):  # zipfile raises the latter for a password
        return False


def _read_bytes(file: ImageFile) -> bytes:
    if file.size > MAX_FILE_BYTES:
        raise ValueError(f"{file.size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
    if file.member is None:
        with open_binary(file.url) as stream:
            return stream.read()

    def open_archive(stack: ExitStack) -> Any:
        stream = stack.enter_context(open_binary(file.url))
        if isinstance(file.member, str):
            return stack.enter_context(zipfile.ZipFile(stream))
        return stack.enter_context(tarfile.open(fileobj=stream)).fileobj

    archive = keep_open((file.url, file.version), open_archive)
    if isinstance(file.member, str):
        with archive.open(file.member) as stream:
            return stream.read(file.size)
    archive.seek(file.member)
    return archive.read(file.size)
