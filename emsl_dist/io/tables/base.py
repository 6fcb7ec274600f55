"""What tables of every format have in common."""

import csv
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.tables.header import Column, Header, some

HEAD_ROWS = 100
FRAME_ROWS = 2**16
FRAME_CELLS = 2_000_000
FRAME_BYTES = 32 * 2**20
_PARSER_ERRORS = (
    ValueError,
    EOFError,
    csv.Error,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)


class Table:
    """A table as rows of stripped text, without blank rows.

    Lines count from 1, and columns from 0.
    """

    path: PathLike
    head: pd.DataFrame
    line_word = "line"
    index_names: Sequence[str] = ("Unnamed: 0",)

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """Yield the chosen columns of the rows below `header`, in batches of a bounded size."""
        raise NotImplementedError

    def read(self, header: Header, columns: Sequence[int]) -> pd.DataFrame:
        nothing = pd.DataFrame(columns=list(columns), dtype="string[pyarrow]")
        return pd.concat([nothing, *self.frames(header, columns)])

    def headers(self) -> Iterator[Header]:
        """Yield each of the first rows as a candidate header."""
        for line, cells in zip(self.head.index, self.head.to_numpy().tolist(), strict=True):
            yield Header(line, cells)

    def find_columns(self, *columns: Column) -> tuple[Header, list[Any]]:
        """Return the first header that has these columns, and where each is.

        One that is neither required nor chosen by the user may be None.
        """
        needed = [column for column in columns if column.required or column.chosen]
        for header in self.headers():
            found = [column.find(header) for column in needed]
            if None not in found and len(set(found)) == len(found):
                return header, [column.find(header) for column in columns]
        names = " and ".join(repr(column.chosen or column.usual[0]) for column in needed)
        options = " and ".join(dict.fromkeys(column.option for column in needed if column.option))
        fix = f"Name the right columns with {options}." if options else "Give another table."
        raise self.missing_columns(names, fix)

    def find_index(self, header: Header) -> int | None:
        """Return the column in which pandas or R saved the names of the rows, or None."""
        used = np.flatnonzero((self.head.loc[header.line :].to_numpy() != "").any(axis=0))
        if used.size and any(header.names) and not header.names[used[0]]:
            return int(used[0])
        return header.find(*self.index_names)

    def no_header(self) -> Header:
        return Header(0, [""] * self.head.shape[1])

    def place(self, line: int) -> str:
        return f"{self.path}, {self.line_word} {line}"

    def missing_columns(self, what: str, fix: str) -> InputError:
        # A header may leave its first column without a name.
        widest = max(self.headers(), key=lambda header: sum(map(bool, header.names[1:])))
        found = some(name for name in widest.names if name)
        return InputError(f"{self.path}: found no header with {what} (found {found}). {fix}")


class NamedTable(Table):
    """A table whose format names its columns, and in which every row is a sample."""

    names: list[str]

    def headers(self) -> Iterator[Header]:
        yield Header(0, self.names)

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """Yield what `frames` does, but with the blank rows too, so that rows can be numbered."""
        raise NotImplementedError

    def frames(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        return (frame[(frame != "").any(axis=1)] for frame in self.samples(header, columns))


@contextmanager
def reading(path: PathLike, *more_errors: type[Exception]) -> Iterator[None]:
    """Turn a parser's complaint about a file into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path}: cannot be decoded ({error}). Name its encoding with --encoding."
        ) from error
    except (OSError, *_PARSER_ERRORS, *more_errors) as error:
        raise InputError(
            f"{path}: cannot be read ({str(error).strip()}). Correct that, or save the file again."
        ) from error
