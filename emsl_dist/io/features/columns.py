"""Decide which of a table's columns hold the ids and which the features."""

import logging
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.samples import Ids, ids_in_doubt, wants_row_numbers
from emsl_dist.io.tables import GROUP_NAMES, ID_NAMES, LABEL_NAMES, TEXT_NAMES, Column, Header, some
from emsl_dist.io.tables.header import name_key

EMBED_FIRST = "Texts and images become features through `emsl embed`."
EDGES = (
    "The way in for a graph is Graph.from_scipy(W, store) in Python; `emsl propagate` then takes "
    "that store."
)
_ENDS_OF_EDGES = (
    *(("source", "target"), ("source id", "target id"), ("source", "destination")),
    *(("src", "dst"), ("src", "dest"), ("from", "to"), ("from id", "to id")),
    *(("from node", "to node"), ("from node id", "to node id"), ("node 1", "node 2")),
    *(("node a", "node b"), ("id 1", "id 2"), ("citing", "cited"), ("head", "tail")),
)
_OPTION = "--feature-columns (in Python, build_graph's feature_columns)"
_NO_FEATURES = (*LABEL_NAMES, *GROUP_NAMES, "annotator")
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
    ids: Ids | None = None  # what they are, if they may name the samples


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
    excluded: Sequence[str] = ()  # the job's own columns of labels and groups


@dataclass(frozen=True)
class ColumnNames:
    """The columns of a table that gave the features and the ids, and those that gave neither."""

    features: Sequence[str] = ()
    ids: str | None = None
    others: Sequence[str] = ()


@dataclass(frozen=True)
class Choice:
    id_at: int | None
    features: dict[int, Content]
    names: ColumnNames


def choose_columns(
    path: PathLike,
    header: Header,
    contents: Mapping[int, Content | None],
    request: Request,
    index_at: int | None = None,
) -> Choice:
    """The id column and the feature columns. `contents` has None for a column without numbers.

    The column at `index_at` is an index that pandas or R saved. It is never a feature.
    """
    _refuse_edges(path, header, contents, request)
    id_at = find_ids(path, header, contents, request, index_at)
    numeric = {at: held for at, held in contents.items() if held and at not in (id_at, index_at)}
    others = [at for at in contents if at not in (id_at, index_at)]
    features = {at: numeric[at] for at in _features(path, header, numeric, request, id_at, others)}
    names = ColumnNames(
        [header.names[at] for at in features],
        None if id_at is None else header.names[id_at],
        [header.names[at] for at in others if at not in features and header.names[at]],
    )
    return Choice(id_at, features, names)


def find_ids(
    path: PathLike,
    header: Header,
    contents: Mapping[int, Content | None],
    request: Request,
    index_at: int | None,
    option: str = "--feature-id-column",
) -> int | None:
    """The column of ids; None for row numbers, unless another column contradicts those."""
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


def named_columns(
    path: PathLike, header: Header, usable: Collection[int], request: Request
) -> list[int]:
    """Return the columns that `request.columns` names. No pattern matches labels or groups."""
    entries = [part for entry in request.columns for part in (entry, *entry.split(","))]
    by_name = {header.find(entry) for entry in entries}
    if clashes := sorted(by_name & _all_named(header, request.excluded)):
        raise InputError(
            f"{path}: {header.names[clashes[0]]!r} holds labels or groups, and cannot be a feature "
            f"too. Take it out of {_OPTION}."
        )
    reserved = _reserved(header, request) - by_name
    return header.choose(
        request.columns, [at for at in usable if at not in reserved], path, _OPTION
    )


def _reserved(header: Header, request: Request) -> set[int]:
    """A label among the features would leak the answer into the graph."""
    return _all_named(header, [*_NO_FEATURES, *request.excluded])


def _all_named(header: Header, names: Sequence[str]) -> set[int]:
    keys = set(map(name_key, names))
    return {at for at, name in enumerate(header.names) if name_key(name) in keys}


def _refuse_edges(
    path: PathLike, header: Header, contents: Mapping[int, Content | None], request: Request
) -> None:
    """Beside its two ends, an edge may have a weight, a kind and a time."""
    has_vectors = any(held and held.is_vector for held in contents.values())
    if request.columns or request.precedent.width or has_vectors or len(contents) > 5:
        return
    for ends in _ENDS_OF_EDGES:
        if None not in map(header.find, ends):
            raise InputError(
                f"{path}: with the columns {some(ends)}, this is a list of edges, and no table of "
                f"features. {EDGES} If its rows are samples, name the features with {_OPTION}."
            )


def _features(
    path: PathLike,
    header: Header,
    numeric: Mapping[int, Content],
    request: Request,
    id_at: int | None,
    others: list[int],
) -> list[int]:
    if request.columns:
        return header.choose(request.columns, numeric, path, _OPTION)
    by_name = {header.names[at].casefold(): at for at in numeric}
    earlier = [name.casefold() for name in request.precedent.columns]
    if earlier and all(name in by_name for name in earlier):
        return [by_name[name] for name in earlier]

    # A label among the features would leak the answer into the graph.
    labels = {header.find(name) for name in LABEL_NAMES}
    numeric = {at: held for at, held in numeric.items() if at not in labels}
    is_as_wide = sum(held.width for held in numeric.values()) == request.precedent.width
    features = list(numeric) if is_as_wide else _vectors_or_numbers(path, header, numeric)
    ignored = sorted(set(others) - set(features))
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
        warnings.warn(message, stacklevel=5)
    return features


def _names(header: Header, columns: Sequence[int]) -> str:
    return some(header.names[column] or f"column {column + 1}" for column in columns)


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
        raise InputError(
            f"{path}: the features may be any or all of the vectors in {_names(header, vectors)}. "
            f"Name them with {_OPTION}; several are joined end to end."
        )
    return vectors
