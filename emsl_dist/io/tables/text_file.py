"""A file of text, and what the user said about how such files are written."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import IO

import chardet
from fsspec.utils import infer_compression

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, file_name, locate, open_input
from emsl_dist.io.tables.base import reading
from emsl_dist.io.tables.quoting import QUOTINGS
from emsl_dist.limits import check_choice

ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("cp1252", "cp1251", "koi8-r", "gb18030", "big5", "cp932", "cp949"),
)
SAMPLE_BYTES = 16 * 2**20
# What is left of an emoji in UTF-8 when a text is cut after so many bytes, or UTF-16 units.
_HALF_EMOJI = re.compile(rb"\xf0\x9f[\x80-\xbf]?(?![\x80-\xff])|\xed[\xa0-\xbf][\x80-\xbf]")
_NOT_ASCII = re.compile(rb"[\x80-\xff][^\x00-\x1f,;]*")


@dataclass(frozen=True)
class TableFormat:
    """How text tables are written. A field that is None is detected in each file.

    A job reads several tables, so `encoding` is not applied to those that are plainly Unicode, nor
    `delimiter` to those that do not have it in their first line.
    """

    delimiter: str | None = None
    encoding: str | None = None
    quoting: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and not re.fullmatch(r'[^"\\\r\n]', self.delimiter):
            raise InputError(f"--delimiter must be one sign, such as '|'; got {self.delimiter!r}.")
        if self.quoting is not None:
            check_choice("--quoting", self.quoting, QUOTINGS)
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, UnicodeError):
            raise InputError(
                f"--encoding must name an encoding, such as cp1250; got {self.encoding!r}."
            ) from None

    @staticmethod
    def current() -> "TableFormat":
        return _current.get() or TableFormat()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Apply this format to every table that this thread opens within the context."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[TableFormat | None] = ContextVar("table_format", default=None)


@dataclass(frozen=True)
class TextFile:
    """All that any process needs to read a file as text."""

    path: PathLike
    url: str
    compression: str | None
    encoding: str
    errors: str
    newline: str
    is_long: bool  # than the sample that it was judged by

    @classmethod
    def examine(cls, path: PathLike) -> tuple["TextFile", str]:
        """Detect a file's encoding and line ends, and return the file and the start of its text."""
        compression, given = infer_compression(file_name(path)), TableFormat.current().encoding
        with reading(path), open_input(path, compression) as file:
            sample = file.read(SAMPLE_BYTES)
        whole, n_halves = _HALF_EMOJI.subn(b"", sample)
        clues = _clues(whole)
        found = chardet.detect(clues, include_encodings=ENCODINGS)["encoding"]
        is_unicode = clues and str(found).lower().startswith("utf")
        encoding = found if is_unicode else given or found
        if encoding is None:
            raise InputError(f"{path}: this is not a text table. Save it as CSV or .xlsx.")
        if not given and _is_broken_utf8(clues):
            raise InputError(
                f"{path}: is UTF-8 but for a few broken characters. Fix those, or pass "
                "--encoding utf-8 to have them replaced."
            )
        encoding = codecs.lookup(encoding).name
        may_be_cut = n_halves or given or encoding.startswith("utf-16")
        errors = "replace" if may_be_cut and encoding.startswith("utf") else "strict"
        with reading(path):
            text = codecs.getincrementaldecoder(encoding)(errors).decode(sample)
        # Where lines end in a line feed, a lone carriage return belongs to a cell.
        newline = "" if re.match(r"[^\r\n]*\r+[^\r\n]", text) else "\n"
        is_long = len(sample) == SAMPLE_BYTES
        return cls(path, locate(path), compression, encoding, errors, newline, is_long), text

    @property
    def is_seekable(self) -> bool:
        """Whether its lines can be found and read without decoding all before them."""
        is_wide = self.encoding.startswith(("utf-16", "utf-32"))
        return not self.compression and not is_wide and self.newline == "\n"

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[IO[str]]:
        with reading(self.path), open_input(self.url, self.compression) as file:
            if offset:
                file.seek(offset)
            with io.TextIOWrapper(file, self.encoding, self.errors, self.newline) as text:
                yield text


def _is_broken_utf8(clues: bytes) -> bool:
    """Return whether the text is UTF-8 but for a few bytes, so that other encodings garble it."""
    text = clues.decode("utf-8", "ignore")
    n_broken = len(clues) - len(text.encode())
    return 0 < 4 * n_broken < sum(not sign.isascii() for sign in text)


def _clues(sample: bytes, n_bytes: int = 2**16) -> bytes:
    """Return the first non-ASCII words, from which to detect the encoding.

    The ids and numbers around them would outweigh them.
    """
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return sample[:8]
    if len(re.findall(rb"[\x00-\x08]", sample[:200])) > 4:  # no words, unless it is UTF-16
        return sample[:200]
    clues = bytearray()
    for match in () if sample.isascii() else _NOT_ASCII.finditer(sample):
        before = sample[max(0, match.start() - 20) : match.start()]
        clues += re.split(rb"[^A-Za-z]", before)[-1] + match[0] + b" "
        if len(clues) > n_bytes:
            break
    return bytes(clues)
