"""Read image files from a folder tree, or from inside zip and tar archives."""

import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Self

from fsspec import AbstractFileSystem
from PIL import Image

from emsl_dist.embedding.batches import digest
from emsl_dist.embedding.listing import is_hidden, version_of, walk
from emsl_dist.embedding.vision.decode import decode
from emsl_dist.embedding.vision.dicom import DICOM_PREAMBLE, is_dicom
from emsl_dist.embedding.vision.source import ImageSource, keep_open, open_binary
from emsl_dist.errors import InputError
from emsl_dist.io.ids import IMAGE_SUFFIX
from emsl_dist.runtime.cluster import local_threads

MAX_FILE_BYTES = 1_000_000_000
# Pictures that are not decoded. They are listed all the same, so that each is named as skipped.
UNSUPPORTED_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".svg", ".psd", ".exr", ".hdr", ".tga", ".pcx"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"),
    *(".nii", ".nii.gz", ".nrrd", ".mha", ".svs", ".ndpi", ".czi", ".nd2", ".fits"),
)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# Common sidecar files, which are not worth opening to look for DICOM.
_OTHER_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".xml", ".yaml", ".md", ".html", ".npy", ".cls")
# JPEG, PNG, GIF, WebP, and the boxes of AVIF and HEIC.
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(avif|hei|mif1)", re.DOTALL
)


class ImageFile(NamedTuple):
    url: str  # of the file, or of the archive that holds it
    name: str  # the path inside the folder or archive
    size: int
    version: str
    member: str | int | None = None  # a zip member's name, or a tar member's offset
    checksum: bytes | None = None  # of a tar member, which was read to be listed
    folder: str = ""  # the input folder that holds it, if several were given

    @property
    def path(self) -> str:
        """Return the whole address, as if an archive were a folder."""
        return self.url if self.member is None else f"{self.url}/{self.name}"


_Member = tuple[str, int, str | int, bytes | None]  # name, size, address and checksum


class FileImages(ImageSource):
    """Images that are files, loose or in archives."""

    def __init__(self, files: list[ImageFile], ids: list[str]) -> None:
        self.files, self.ids = files, ids

    def select(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return type(self)([self.files[row] for row in rows], [self.ids[row] for row in rows])

    def names(self) -> list[str]:
        return [as_text(file.name.rpartition("/")[2]) for file in self.files]

    def _checksum(self, row: int) -> bytes:
        file = self.files[row]
        return file.checksum or digest(_read_bytes(file))

    def _read_one(self, row: int, least_side: int | None) -> Image.Image:
        file = self.files[row]
        if file.name.lower().endswith(UNSUPPORTED_SUFFIXES):
            raise ValueError("this format is not read; save it as PNG, JPEG or TIFF")
        return decode(_read_bytes(file), least_side)


def name_files(files: list[ImageFile]) -> list[str]:
    """Return file names where those are unique, else the shortest kind of path that is."""
    names = [file.name.rpartition("/")[2] for file in files]
    if len(set(names)) < len(files):
        names = [file.folder + file.name for file in files]
    if len(set(names)) < len(files):
        paths = [file.path for file in files]
        common = posixpath.commonpath([posixpath.dirname(path) for path in paths])
        names = [posixpath.normpath(path).removeprefix(common).lstrip("/") for path in paths]
    if len(set(names)) < len(files):
        ((name, _),) = Counter(paths).most_common(1)
        raise InputError(f"The image {name} is there twice. Give or pack each image once.")
    return list(map(as_text, names))


def as_text(name: str) -> str:
    """Return a file's name as valid Unicode, escaping any bytes of a legacy encoding."""
    return os.fsencode(name).decode(errors="backslashreplace")


def list_files(filesystem: AbstractFileSystem, path: str) -> list[ImageFile]:
    """Return the images at a path: a file, an archive, or a tree of both."""
    expand, named = partial(_expand, filesystem), walk(filesystem, path)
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
        return loose + _not_unpacked(packed, loose, pool)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _not_unpacked(
    packed: list[ImageFile], loose: list[ImageFile], pool: ThreadPoolExecutor
) -> list[ImageFile]:
    """Return the archived files that have no loose copy. People often keep what they unpack."""

    def name_and_size(file: ImageFile) -> tuple[str, int]:
        return file.name.rpartition("/")[2], file.size

    def name_and_content(file: ImageFile) -> tuple[str, bytes]:
        return name_and_size(file)[0], FileImages([file], [as_text(file.path)]).checksum(0)

    shared = set(map(name_and_size, loose)) & set(map(name_and_size, packed))
    suspects = [file for file in loose if name_and_size(file) in shared]
    unpacked = set(pool.map(name_and_content, suspects))
    return [
        file
        for file in packed
        if name_and_size(file) not in shared or name_and_content(file) not in unpacked
    ]


def _expand(filesystem: AbstractFileSystem, info: dict[str, Any], name: str) -> list[ImageFile]:
    url, version = filesystem.unstrip_protocol(info["name"]), version_of(info)
    if name.lower().endswith(ARCHIVE_SUFFIXES):
        try:
            with open_binary(url) as stream:
                if name.lower().endswith(".zip"):
                    members = _zip_members(stream)
                else:
                    members = _tar_members(stream, not name.lower().endswith(".tar"))
                return [
                    ImageFile(url, inner, size, version, at, checksum)
                    for inner, size, at, checksum in members
                ]
        except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
            raise InputError(
                f"{info['name']} is damaged or incomplete ({str(error).splitlines()[0]}). "
                "Download or pack it again."
            ) from error
    if is_image(name, partial(open_binary, url)):
        return [ImageFile(url, name, info["size"], version)]
    return []


def _zip_members(stream: Any) -> Iterator[_Member]:
    with zipfile.ZipFile(stream) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            name = member.filename.replace("\\", "/")
            if not member.is_dir() and is_image(name, partial(archive.open, member)):
                yield name, member.file_size, member.filename, None


def _tar_members(stream: Any, is_compressed: bool) -> Iterator[_Member]:
    """Yield the images in the archive's own order, the only fast one for a compressed tar."""
    with tarfile.open(fileobj=stream) as archive:
        for entry in archive:
            # tar stores a second name of a file as a link to the first.
            member = _link_target(archive, entry) if entry.islnk() or entry.issym() else entry
            if member is None or not member.isfile():
                continue
            content: Any = partial(archive.extractfile, member)
            if is_image(entry.name, content):
                is_read = is_compressed and member is entry and member.size <= MAX_FILE_BYTES
                checksum = digest(content().read()) if is_read else None
                yield str(PurePosixPath(entry.name)), member.size, member.offset_data, checksum


def _link_target(archive: tarfile.TarFile, link: tarfile.TarInfo) -> tarfile.TarInfo | None:
    folder = posixpath.dirname(link.name) if link.issym() else ""
    target = posixpath.normpath(posixpath.join(folder, link.linkname))
    for name in (target, f"./{target}"):
        with suppress(KeyError):
            return archive.getmember(name)
    return None


def is_image(name: str, open_file: Callable[[], Any]) -> bool:
    """Return whether a file is a picture, by its name or else by its first bytes."""
    name = name.lower()
    if is_hidden(name) or name.rpartition("/")[2] == "dicomdir" or name.endswith(_OTHER_SUFFIXES):
        return False
    if re.search(IMAGE_SUFFIX, name) or name.endswith(UNSUPPORTED_SUFFIXES):
        return True
    # Scanners name DICOM files IM0001 or 1.2.840.113619, and scrapers leave out the extension.
    try:
        with open_file() as stream:
            head = stream.read(DICOM_PREAMBLE)
    except (OSError, RuntimeError):  # zipfile raises the latter for a password
        return False
    return is_dicom(head) or _SIGNATURES.match(head) is not None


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
