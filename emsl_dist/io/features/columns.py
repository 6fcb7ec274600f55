"""What is known of a table's columns, and which of them holds the ids."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.features.encoder import Encoder
from emsl_dist.io.files import PathLike
from emsl_dist.io.samples import Ids, ids_in_doubt, wants_row_numbers
from emsl_dist.io.tables import ID_NAMES, Column, Header, some

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Content:
    """What the first rows of a column of numbers, or of vectors, show of it."""

    width: int = 1
    is_vector: bool = False
    is_whole: bool = False
    is_ragged: bool = False
    ids: Ids | None = None  # what they are, if they may name the samples
    is_text: bool = False  # they are written as text, so words may lie among them
    is_doubtful: bool = False  # the first rows have such words, or no number


@dataclass(frozen=True)
class Precedent:
    """How a graph's own features were read. New samples follow it where they can."""

    id_column: str | None = None
    columns: Sequence[str] = ()
    width: int | None = None
    encoder: Encoder = field(default_factory=Encoder)

    @classmethod
    def of(cls, reading: Mapping[str, Any], columns: Sequence[str], width: int | None) -> Self:
        """Return the precedent of a graph or a model, from what it noted of its `reading`."""
        encoder = Encoder.from_json(reading.get("encoder", ()))
        return cls(reading.get("id_column"), reading.get("columns") or columns, width, encoder)


@dataclass(frozen=True)
class Request:
    """What the user said about a table. `columns` holds names, or patterns such as `pc_*`."""

    id_column: str | None = None
    columns: Sequence[str] = ()
    allow_missing: bool = False
    precedent: Precedent = field(default_factory=Precedent)
    excluded: Sequence[str] = ()  # the job's own columns of labels and groups
    quiet: bool = False  # whether columns are left out with no warning
    # From names to those columns of further tables, whose categories the encoder should know too.
    more_rows: Callable[[list[str]], Iterable[pa.Table]] | None = None


@dataclass(frozen=True)
class ColumnNames:
    """The columns of a table that gave the features and the ids, and those that gave neither."""

    features: Sequence[str] = ()
    ids: str | None = None
    others: Sequence[str] = ()
    encoder: Encoder = field(default_factory=Encoder)  # of the last of `features`
    fills_gaps: bool = False  # as a table with a header does, unless it holds vectors


def find_ids(
    path: PathLike,
    header: Header,
    contents: Mapping[int, Content | None],
    request: Request,
    index_at: int | None,
    option: str = "--feature-id-column",
) -> int | None:
    """Return the column of ids, or None for row numbers. Raise if another column may hold ids."""
    earlier = request.precedent
    if wants_row_numbers(header, request.id_column or earlier.id_column):
        return None
    usual = [*filter(None, [earlier.id_column]), *ID_NAMES]
    if (id_at := Column(usual, request.id_column).find(header)) is not None:
        return id_at
    if request.id_column:
        raise InputError(
            f"{path}: no column is named {request.id_column!r} (found {some(header.names)}). "
            "Name the column that holds the ids."
        )
    # New samples are read as the graph's were, and no label names them.
    suspects = {at: held.ids for at, held in contents.items() if held and held.ids}
    if index_at is None and suspects and earlier.width is None:
        for at, ids in suspects.items():
            if ids == "row numbers":
                return at
        raise ids_in_doubt(path, header.names[min(suspects)], option)
    if index_at is not None:
        logger.info("%s has no column named id: the ids are its index.", path)
    return index_at
