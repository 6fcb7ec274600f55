"""Decide which of a table's columns hold the ids and which the features."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.tables import ID_NAMES, LABEL_NAMES, TEXT_NAMES, Header, some

EMBED_FIRST = "Texts and images become features through `emsl embed`."
_OPTION = "--feature-columns (in Python, build_graph's feature_columns)"
# A vector this short may be a box or a place, and no embedding.
_SHORT_VECTOR = 4
logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Content:
    """The numbers in each cell of a column."""

    width: int = 1
    is_vector: bool = False
    is_whole: bool = False
    is_ragged: bool = False


@dataclass(frozen=True)
class Precedent:
    """How a graph's own features were read. New samples follow it where they can."""

    id_column: str | None = None
    columns: Sequence[str] = ()
    width: int | None = None


@dataclass(frozen=True)
class Request:
    """What the user said about a table. `columns` holds names, or patterns such as `pc_*`."""

    id_column: str | None = None
    columns: Sequence[str] = ()
    allow_missing: bool = False
    precedent: Precedent = Precedent()


def choose_columns(
    path: PathLike,
    header: Header,
    contents: Mapping[int, Content | None],
    request: Request,
    index_at: int | None = None,
) -> tuple[int | None, list[int]]:
    """The id column and the feature columns. `contents` has None for a column without numbers.

    The column at `index_at` is an index that pandas or R saved. It is never a feature.
    """
    id_at = _id_column(path, header, request, index_at)
    numeric = {at: held for at, held in contents.items() if held and at not in (id_at, index_at)}
    if request.columns:
        return id_at, header.choose(request.columns, numeric, path, _OPTION)
    by_name = {header.names[at].casefold(): at for at in numeric}
    earlier = [name.casefold() for name in request.precedent.columns]
    if earlier and all(name in by_name for name in earlier):
        return id_at, [by_name[name] for name in earlier]

    # A label among the features would leak the answer into the graph.
    labels = {header.find(name) for name in LABEL_NAMES}
    numeric = {at: held for at, held in numeric.items() if at not in labels}
    is_as_wide = sum(held.width for held in numeric.values()) == request.precedent.width
    features = list(numeric) if is_as_wide else _vectors_or_numbers(path, header, numeric)
    ignored = sorted(set(contents) - {id_at, index_at, *features})
    if not features:
        found = f" Its other columns are {_names(header, ignored)}." if ignored else ""
        raise InputError(f"{path}: no column holds features, as numbers.{found} {EMBED_FIRST}")
    if ignored:
        hints = ["With no column named id, ids are row numbers."] * (id_at is None)
        hints += [EMBED_FIRST] * (header.find(*TEXT_NAMES) in ignored)
        hints += [f"To choose others, pass {_OPTION}."] * any(at in numeric for at in ignored)
        reason = "text or labels are not features"
        if numeric[features[0]].is_vector:
            reason = f"the features are the vectors in {_names(header, features)}"
        message = " ".join([f"{path}: {reason}: left out {_names(header, ignored)}.", *hints])
        warnings.warn(message, stacklevel=4)
    return id_at, features


def _names(header: Header, columns: Sequence[int]) -> str:
    return some(header.names[column] or f"column {column + 1}" for column in columns)


def _id_column(
    path: PathLike, header: Header, request: Request, index_at: int | None
) -> int | None:
    if request.id_column:
        if (id_at := header.find_chosen(request.id_column)) is None:
            raise InputError(
                f"{path}: no column is named {request.id_column!r} (found {some(header.names)}). "
                "Name the column that holds the ids."
            )
        return id_at
    id_at = header.find(*filter(None, [request.precedent.id_column, *ID_NAMES]))
    if id_at is None and index_at is not None:
        logger.info("%s has no column named id: the ids are its index.", path)
    return index_at if id_at is None else id_at


def _vectors_or_numbers(
    path: PathLike, header: Header, numeric: Mapping[int, Content]
) -> list[int]:
    """Beside an embedding, single numbers are notes on the sample, and so are lists of tokens."""
    numbers = [at for at, held in numeric.items() if not held.is_vector]
    vectors = [at for at, held in numeric.items() if held.is_vector]
    signs: list[Callable[[Content], bool]] = [
        lambda held: held.width > _SHORT_VECTOR,
        lambda held: not held.is_whole,
        lambda held: not held.is_ragged,
    ]
    for is_embedding in signs:
        vectors = [at for at in vectors if is_embedding(numeric[at])] or vectors
    width = max((numeric[at].width for at in vectors), default=0)
    are_tokens = all(numeric[at].is_ragged and numeric[at].is_whole for at in vectors)
    if numbers and (are_tokens or width <= min(_SHORT_VECTOR, len(numbers) - 1)):
        return numbers
    if width < len(numbers):
        raise InputError(
            f"{path}: the features may be the vectors in {_names(header, vectors)} or the "
            f"{len(numbers):,} columns of single numbers. Name them with {_OPTION}."
        )
    if len(vectors) > 1:
        warnings.warn(
            f"{path}: the vectors in {_names(header, vectors)} are joined end to end. "
            f"To use only some, pass {_OPTION}.",
            stacklevel=5,
        )
    return vectors
