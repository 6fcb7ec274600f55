"""What a fit learns from besides the embedding: the texts' words, and the data's other columns.

Each is a *view*. The workers encode the rows of their own blocks, as TF-IDF terms or as numbers,
and cache the result in the project's storage.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from emsl_dist.errors import StoreError
from emsl_dist.io.features.encoder import Encoder, text_of
from emsl_dist.io.tables.header import name_key
from emsl_dist.io.words import Vocabulary, joined_texts, stacked, terms_of
from emsl_dist.project.columns import DataColumns
from emsl_dist.project.folder import Rows
from emsl_dist.project.ingest import side_columns
from emsl_dist.project.manifest import short_digest
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed, is_sampled
from emsl_dist.solvers.views import COLUMNS, WORDS, ColumnRows, WordRows
from emsl_dist.store.location import Location, Scratch
from emsl_dist.store.ownership import remove_own

_FOLDER = "views"
_ENCODING = 3  # the version of the cached files; raise it when their content changes
_CHUNK_ROWS, _SAMPLED_ROWS = 2**14, 4000
_SAMPLED_TERMS, _VOCABULARY = 2**22, 2**17

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class ProjectView:
    """A view that can be sent to the workers, where a call with the team loads its rows.

    Attributes
    ----------
    name : `WORDS` or `COLUMNS`.
    columns : the data's columns that it encodes.
    parts : the files of those columns, as `DataColumns` takes them.
    folder, key : where its cached files lie, and the digest that begins their names.
    """

    name: str
    columns: tuple[str, ...]
    parts: tuple[tuple[Location | None, int], ...]
    folder: str
    key: str

    def __call__(self, team: Team) -> WordRows | ColumnRows | None:
        """Return the encoded rows of the team's blocks, or None if they have no feature.

        They come from the cache, unless any block's file is missing. A file has the block's arrays
        and `by_feature`: each term's weight, or the data column behind each encoded one.
        """
        held = {name: BlockArray() for name in ("indices", "indptr", "lengths", "rows")}
        shared: dict[str, np.ndarray] = {}

        def hold(block: Block, arrays: Arrays) -> None:
            shared.update(by_feature=arrays["by_feature"])
            for name in held.keys() & arrays.keys():
                held[name][block] = arrays[name]

        def is_missing(block: Block) -> int:
            try:
                arrays = self._file(block).read_arrays()
            except StoreError:
                return 1
            hold(block, arrays)
            # The same rows are cut into other blocks if their graph is built on another cluster.
            return int(arrays["block"] != zlib.crc32(block.rows.data))

        def make(block: Block) -> None:
            arrays = {**encoded(block), "block": np.array(zlib.crc32(block.rows.data))}
            hold(block, arrays)
            with suppress(OSError):  # the file only saves time
                self._file(block).write_arrays(arrays)

        if team.sum(is_missing):
            team.report(f"Reading the {self.name}", 0)
            encoded = (self._words if self.name == WORDS else self._columns)(team)
            team.each(make)
        if not len(shared["by_feature"]):
            return None
        if self.name == WORDS:
            return WordRows(held["indices"], held["indptr"], held["lengths"], shared["by_feature"])
        return ColumnRows(held["rows"], shared["by_feature"])

    def cells(self, rows: np.ndarray) -> pa.Table:
        """Return the view's cells of some rows."""
        return cells_of(DataColumns(self.parts), self.columns, rows)

    def _words(self, team: Team) -> Callable[[Block], Arrays]:
        """Fit a vocabulary on a sample of the texts, and return a function to encode a block."""
        terms = _Encoded(team, self, lambda cells: terms_of(joined_texts(cells.columns)))
        rate = _SAMPLED_TERMS / max(team.sum(terms.n_entries), 1)
        sample = team.gather(lambda block: terms.of(block)[is_sampled(block, rate)])
        hashes = np.concatenate([part.indices for part in sample])
        n_texts = sum(part.shape[0] for part in sample)
        vocabulary = agreed(team, lambda: Vocabulary.fit(hashes, n_texts, 2, _VOCABULARY))

        def encoded(block: Block) -> Arrays:
            marks = vocabulary.marks(terms.of(block))
            lengths = np.sqrt(np.maximum(marks @ np.square(vocabulary.weights), 1))
            arrays = {"indices": marks.indices, "indptr": marks.indptr, "lengths": lengths}
            return arrays | {"by_feature": vocabulary.weights}

        return encoded

    def _columns(self, team: Team) -> Callable[[Block], Arrays]:
        """Fit an encoder on a sample of the rows, and return a function to encode a block."""
        n_sampled = min(team.n_rows, _SAMPLED_ROWS)
        sample = np.random.default_rng(0).choice(team.n_rows, n_sampled, replace=False)
        encoder = agreed(team, lambda: Encoder.fit([self.cells(sample)]))
        owners = np.unique(encoder.owners, return_inverse=True)[1]
        features = _Encoded(team, self, lambda cells: sp.csr_array(encoder.transform(cells)))
        return lambda block: {"rows": features.of(block).toarray(), "by_feature": owners}

    def _file(self, block: Block) -> Location:
        return Scratch(self.folder) / f"{self.key}-{block.index}.npz"


class _Encoded:
    """The encoded rows of one worker's blocks, as sparse matrices.

    A block's rows are scattered over the data. So the data is read once, a chunk at a time, for all
    the blocks together, and the chunks are shared out among the blocks' threads.
    """

    def __init__(
        self, team: Team, view: ProjectView, encode: Callable[[pa.Table], sp.csr_array]
    ) -> None:
        starts, columns = range(0, team.n_rows, _CHUNK_ROWS), DataColumns(view.parts)
        self._places = {block.index: at for at, block in enumerate(team.blocks)}
        self._chunks: dict[int, tuple[sp.csr_array, np.ndarray]] = {}

        def read(holder: Block) -> None:
            for start in starts[self._places[holder.index] :: len(team.blocks)]:
                stop = min(start + _CHUNK_ROWS, team.n_rows)
                rows = [block.rows[block.between(start, stop)] for block in team.blocks]
                matrix = encode(cells_of(columns, view.columns, np.concatenate(rows)))
                matrix.data, matrix.indices = (
                    holder.hold(part, cold=True) for part in (matrix.data, matrix.indices)
                )
                self._chunks[start] = matrix, np.cumsum([0, *map(len, rows)])
                holder.rest()

        team.each(read)

    def n_entries(self, block: Block) -> int:
        return sum(piece.nnz for piece in self._pieces(block))

    def of(self, block: Block) -> sp.csr_array:
        """Return a row for each of the block's nodes."""
        return stacked(self._pieces(block))[np.argsort(np.argsort(block.rows))]

    def _pieces(self, block: Block) -> list[sp.csr_array]:
        """Return the block's rows in each chunk, in the data's order."""
        at, chunks = self._places[block.index], (self._chunks[k] for k in sorted(self._chunks))
        return [matrix[bounds[at] : bounds[at + 1]] for matrix, bounds in chunks]


def views_of(rows: Rows) -> tuple[ProjectView, ...]:
    """Return the project's views. Their rows are not read until a fit needs them."""
    contents = rows.contents
    if contents.embedder is None or not rows.columns.schema.names:
        return ()
    texts = contents.embedder.text_columns
    others = side_columns(contents.setup, rows.columns.schema.names, contents.id_column, texts)
    files = [(part.columns, part.n_rows) for part in contents.parts]
    parts = tuple((rows.storage / file if file else None, n_rows) for file, n_rows in files)

    def view(name: str, columns: Sequence[str]) -> ProjectView:
        made_from = _ENCODING, name, list(columns), files, contents.graph
        key = short_digest(made_from)
        return ProjectView(name, tuple(columns), parts, (rows.storage / _FOLDER).url, key)

    named = {WORDS: texts, COLUMNS: list({name_key(name): name for name in others}.values())}
    return tuple(view(name, columns) for name, columns in named.items() if columns)


def tidy_views(rows: Rows) -> None:
    """Delete the cached views of other versions of the rows. It needs `Folder.turn`."""
    folder = rows.storage / _FOLDER
    if folder.exists():
        current = "|".join(view.key for view in views_of(rows)) or "$"
        remove_own(folder, [rf"(?!{current})[0-9a-f]{{16}}-\d+\.npz"])


def cells_of(columns: DataColumns, names: Sequence[str], rows: np.ndarray) -> pa.Table:
    """Return some rows' cells. Data that was added later may spell a name differently."""
    spellings: dict[str, list[str]] = {name_key(name): [] for name in names}
    for name in columns.schema.names:
        spellings.get(name_key(name), []).append(name)
    found = columns.take(rows, [name for each in spellings.values() for name in each])

    def cells(name: str) -> pa.Array:
        own = sorted(spellings[name_key(name)], key=lambda other: other != name)
        return reduce(_either, map(found.get, own)) if own else pa.nulls(len(rows))

    return pa.table(list(map(cells, names)), list(names))


def _either(first: pa.Array, second: pa.Array) -> pa.Array:
    """Return the first column's cells as text, and the second's where those are null."""
    return pc.if_else(first.is_valid(), text_of(first), text_of(second))
