"""The names of a table's columns, and the one way to find a column by them."""

import fnmatch
import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.parquet_folders import UNNAMED_INDEX

ID_NAMES = ("id", "Image Index", "sample id", "image id", "image", "file name", "file")
NIH_LABELS = "Finding Labels"
LABEL_NAMES = ("label", "labels", NIH_LABELS, "class", "target")
GROUP_NAMES = ("Patient ID", "patient")
TOTAL_NAMES = ("total", "totals", "total:", "grand total")
TEXT_NAMES = ("text", "sentence", "content", "body", "document", "utterance", "message")
# Given as the column of ids, this says that the samples go by row number.
ROW_NUMBERS = "none"


@dataclass(frozen=True)
class Header:
    """A row of column names. A table that has none gets line 0 and empty names."""

    line: int
    names: list[str]

    def find(self, *wanted: str) -> int | None:
        """Return the column of the first name that is there, whatever its case and spacing."""
        exact, loose = self._positions
        found = (exact.get(name, loose.get(name_key(name))) for name in wanted)
        return next((column for column in found if column is not None), None)

    def find_all(self, name: str) -> list[int]:
        """Return every column of this name, whatever its case and spacing."""
        return [at for at, own in enumerate(self.names) if name_key(own) == name_key(name)]

    def find_chosen(self, name: str) -> int | None:
        """Return the column that an option names.

        One that has no name goes by its number, from 1.
        """
        column = self.find(name)
        if column is None and name.isdecimal() and any(self.names):
            at = int(name) - 1
            return at if self.names[at : at + 1] in ([""], [UNNAMED_INDEX]) else None
        return column

    def choose(
        self, wanted: Sequence[str], among: Collection[int], path: PathLike, option: str
    ) -> list[int]:
        """Return the columns that an option lists, as in `a,b`, or matches, as in `pc_*`."""
        chosen: list[int] = []
        for entry in wanted:
            for pattern in [entry] if self.find(entry) is not None else entry.split(","):
                at = self.find(pattern)
                if at is not None:
                    found = [at] if at in among else []
                else:
                    folded = pattern.strip().casefold()
                    found = [c for c in among if fnmatch.fnmatch(self.names[c].casefold(), folded)]
                if not found:
                    raise InputError(
                        f"{path}: no usable column is named {pattern!r} "
                        f"(found {some(self.names[c] for c in among)}). Correct {option}."
                    )
                chosen += found
        return list(dict.fromkeys(chosen))

    def named(self, also: Iterable[int] = ()) -> list[int]:
        """Return the columns that have a name, together with those in `also`."""
        return sorted({*(column for column, name in enumerate(self.names) if name), *also})

    @cached_property
    def _positions(self) -> tuple[dict[str, int], dict[str, int]]:
        numbered = list(enumerate(self.names))[::-1]
        return {n: at for at, n in numbered}, {name_key(n): at for at, n in numbered}


class Column(NamedTuple):
    """A column to look for: the one `chosen` with `option`, or else one of the `usual` names."""

    usual: Sequence[str]
    chosen: str | None = None
    option: str = ""
    required: bool = True

    def find(self, header: Header) -> int | None:
        return header.find_chosen(self.chosen) if self.chosen else header.find(*self.usual)


def some(values: Iterable[object], limit: int = 5) -> str:
    """Return the first few values, quoted, for a message."""
    first = [repr(str(value)[:60]) for value in itertools.islice(values, limit + 1)]
    return ", ".join(first[:limit]) + (", ..." if len(first) > limit else "")


def name_key(name: str) -> str:
    return re.sub(r"[\s_\-#]+", "", name.casefold())
