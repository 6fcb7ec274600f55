"""Decide which of a table's columns hold the features, and which need the encoder."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.edges import END_NAMES
from emsl_dist.io.features.columns import ColumnNames, Content, Request, find_ids
from emsl_dist.io.features.encoder import Encoder, fit_code, sample_rows
from emsl_dist.io.features.judging import holds_numbers, may_be_labels
from emsl_dist.io.files import PathLike
from emsl_dist.io.tables import GROUP_NAMES, LABEL_NAMES, TEXT_NAMES, Header, some
from emsl_dist.io.tables.header import name_key

EMBED_FIRST = "Texts and images become features through `emsl embed`."
EDGES = "Give a graph with --edges (in Python, Graph.from_edges)."
_OPTION = "--feature-columns (in Python, build_graph's feature_columns)"
_NO_FEATURES = (*LABEL_NAMES, *GROUP_NAMES, "annotator")
# A vector this short may be a box or a place, and no embedding.
_SHORT_VECTOR = 4
# More columns of numbers than this are taken for an embedding, and the other columns for notes.
MOST_NUMBERS_BESIDE_TEXT, _MOST_NUMBERS_BESIDE_CATEGORIES = 16, 255

# From the positions of some columns, and of the ids, to those columns' cells in batches of rows.
CellReader = Callable[[list[int], int | None], Iterable[Sequence[pa.Array]]]


@dataclass(frozen=True)
class Choice:
    """The columns that were chosen, by their positions in the header."""

    id_at: int | None
    features: dict[int, Content]  # the columns that hold their features as numbers
    encoded: list[int]  # the columns that `names.encoder` reads
    names: ColumnNames

    @property
    def width(self) -> int:
        return sum(held.width for held in self.features.values()) + self.names.encoder.width


def choose_columns(
    path: PathLike,
    header: Header,
    contents: Mapping[int, Content | None],
    request: Request,
    index_at: int | None,
    read: CellReader,
) -> Choice:
    """Return the id column and the feature columns.

    `contents` has None for a column without numbers. The column at `index_at` is an index that
    pandas or R saved, which is never a feature.
    """
    _refuse_edges(path, header, contents, request)
    id_at = find_ids(path, header, contents, request, index_at)
    held = {at: content for at, content in contents.items() if at not in (id_at, index_at)}
    is_new = request.precedent.width is None
    followed = None if is_new else _follow(path, header, held, request)
    if followed is None:
        wanted = _wanted(path, header, held, request)
        plain, encoded, encoder = _split(header, wanted, request, lambda some: read(some, id_at))
        _report_left_out(path, header, held, [*plain, *encoded], request, id_at)
    else:
        (plain, encoded), encoder = followed, request.precedent.encoder
    features = {at: held[at] or Content() for at in plain}
    used = [header.names[at] for at in (*plain, *encoded)]
    names = ColumnNames(
        used,
        None if id_at is None else header.names[id_at],
        [header.names[at] for at in sorted(held.keys() - {*plain, *encoded}) if header.names[at]],
        encoder,
        is_new and all(used) and not any(content.is_vector for content in features.values()),
    )
    return Choice(id_at, features, encoded, names)


def named_columns(
    path: PathLike, header: Header, usable: Collection[int], request: Request
) -> list[int]:
    """Return the columns that `request.columns` names. No pattern matches labels or groups."""
    entries = [part for entry in request.columns for part in (entry, *entry.split(","))]
    by_name = {header.find(entry) for entry in entries}
    if clashes := sorted(_all_named(header, request.excluded).intersection(by_name)):
        raise InputError(
            f"{path}: {header.names[clashes[0]]!r} holds labels or groups, and cannot be a feature "
            f"too. Take it out of {_OPTION}."
        )
    reserved = _reserved(header, request) - by_name
    return header.choose(
        request.columns, [at for at in usable if at not in reserved], path, _OPTION
    )


def _reserved(header: Header, request: Request) -> set[int]:
    """Return the columns of labels and groups, which as features would leak the answers."""
    return _all_named(header, [*_NO_FEATURES, *request.excluded])


def _all_named(header: Header, names: Sequence[str]) -> set[int]:
    keys = set(map(name_key, names))
    return {at for at, name in enumerate(header.names) if name_key(name) in keys}


def _refuse_edges(
    path: PathLike, header: Header, contents: Mapping[int, Content | None], request: Request
) -> None:
    """Refuse a table of edges: two ends, and at most a weight, a kind and a time."""
    has_vectors = any(held and held.is_vector for held in contents.values())
    if request.columns or request.precedent.width or has_vectors or len(contents) > 5:
        return
    for ends in END_NAMES:
        if None not in map(header.find, ends):
            raise InputError(
                f"{path}: with the columns {some(ends)}, this is a list of edges, and no table of "
                f"features. {EDGES} If its rows are samples, name the features with {_OPTION}."
            )


def _follow(
    path: PathLike, header: Header, held: Mapping[int, Content | None], request: Request
) -> tuple[list[int], list[int]] | None:
    """Return the graph's own plain and encoded columns in new data, or None if one is missing."""
    earlier, n_encoded = request.precedent.columns, len(request.precedent.encoder.codes)
    may_be_renamed = len(earlier) == 1 and not n_encoded  # as a lone vector may
    if not earlier or (request.columns and may_be_renamed):
        return None
    # A few new samples may have nothing but gaps in a column.
    usable = [at for at in held if held[at] or n_encoded or request.allow_missing]
    by_name = {header.names[at].casefold(): at for at in usable}
    by_name |= {header.names[at]: at for at in usable}
    found = [by_name.get(name, by_name.get(name.casefold(), -1)) for name in earlier]
    if -1 not in found:
        return found[: len(found) - n_encoded], found[len(found) - n_encoded :]
    if n_encoded:
        raise InputError(
            f"{path} has no column {earlier[found.index(-1)]!r}, as the graph's features had. "
            "Give its columns the same names."
        )
    return None


def _wanted(
    path: PathLike, header: Header, held: Mapping[int, Content | None], request: Request
) -> dict[int, Content | None]:
    """Return the candidates for features. Only those of a new graph may hold categories."""
    is_new = request.precedent.width is None
    usable = [at for at in held if held[at] or (is_new and header.names[at])]
    if request.columns:
        return {at: held[at] for at in named_columns(path, header, usable, request)}
    reserved = _reserved(header, request)
    usable = [at for at in usable if at not in reserved]
    numeric = {at: content for at in usable if (content := held[at])}
    if sum(content.width for content in numeric.values()) == request.precedent.width:
        return dict(numeric)
    if is_new:  # distinct whole numbers under a name such as `Order ID` are codes
        numeric = {at: content for at, content in numeric.items() if not content.ids}
    chosen = _vectors_or_numbers(path, header, numeric)
    has_text = any(at in held and not held[at] for at in _all_named(header, TEXT_NAMES))
    most = MOST_NUMBERS_BESIDE_TEXT if has_text else _MOST_NUMBERS_BESIDE_CATEGORIES
    if len(chosen) <= most and not any(numeric[at].is_vector for at in chosen):
        chosen = sorted([*chosen, *(at for at in usable if not held[at])])
    return {at: held[at] for at in chosen}


def _split(
    header: Header,
    wanted: Mapping[int, Content | None],
    request: Request,
    read: Callable[[list[int]], Iterable[Sequence[pa.Array]]],
) -> tuple[list[int], list[int], Encoder]:
    """Return the columns of plain numbers, those that need the encoder, and the encoder."""
    unsure = {at: held for at, held in wanted.items() if not held or held.is_text}
    unsure = {at: held for at, held in unsure.items() if header.names[at]}
    is_new = request.precedent.width is None
    if not is_new or not any(not held or held.is_doubtful for held in unsure.values()):
        return list(wanted), [], Encoder()
    tables: Iterable[pa.Table]
    tables = (pa.table(list(batch), list(map(str, unsure))) for batch in read(list(unsure)))
    if request.more_rows:
        more = request.more_rows([header.names[at] for at in unsure])
        tables = chain(tables, (table.rename_columns(list(map(str, unsure))) for table in more))
    sample = dict(zip(unsure, sample_rows(tables, len(header.names)).columns, strict=False))
    sample = {
        at: cells for at, cells in sample.items() if not unsure[at] or not holds_numbers(cells)
    }
    fitted = {
        at: fit_code(header.names[at], cells)
        for at, cells in sample.items()
        if request.columns or not may_be_labels(cells)
    }
    plain = [at for at, held in wanted.items() if held and at not in sample]
    return plain, [at for at in fitted if fitted[at]], Encoder.of(fitted.values())


def _report_left_out(
    path: PathLike,
    header: Header,
    held: Mapping[int, Content | None],
    used: list[int],
    request: Request,
    id_at: int | None,
) -> None:
    """Refuse a table with no features, and warn of the columns that are left out."""
    ignored = sorted(held.keys() - used)
    if not used:
        found = f" Its other columns are {_names(header, ignored)}." if ignored else ""
        raise InputError(
            f"{path}: no column holds features, as numbers, categories or dates.{found} "
            + EMBED_FIRST
        )
    if request.columns or request.quiet or not ignored:
        return
    hints = []
    if id_at is None:
        hints.append("With no column named id, ids are row numbers.")
    if header.find(*TEXT_NAMES) in ignored:
        hints.append(EMBED_FIRST)
    if {*ignored} - _reserved(header, request):
        hints.append(f"To choose others, pass {_OPTION}.")
    reason = "texts, codes, constants and what may be labels are not features"
    if (first := held[used[0]]) and first.is_vector:
        reason = f"the features are the vectors in {_names(header, used)}"
    message = " ".join([f"{path}: {reason}: left out {_names(header, ignored)}.", *hints])
    warnings.warn(message, stacklevel=5)


def _names(header: Header, columns: Sequence[int]) -> str:
    return some(header.names[column] or f"column {column + 1}" for column in columns)


def _vectors_or_numbers(
    path: PathLike, header: Header, numeric: Mapping[int, Content]
) -> list[int]:
    """Return either the column of embeddings or the columns of single numbers.

    Beside an embedding, single numbers are notes on the sample, and so are lists of tokens.
    """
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
