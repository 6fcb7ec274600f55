"""What the page shows of a sample, and the search for words in it. Samples go by row."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.annotate.labels import Json
from emsl_dist.annotate.pictures import Pictures
from emsl_dist.io.cells import as_text
from emsl_dist.project.folder import Rows
from emsl_dist.project.manifest import TEXTS
from emsl_dist.project.samples import image_finder

MOST_COLUMNS = 40
_MOST_CHARACTERS, _BRIEF_CHARACTERS, _BRIEF_CELL = 50_000, 3000, 200
_BLOCK_ROWS, _KEPT_BLOCKS = 2**13, 32

# The cells of the rows from a start up to a stop, by column.
ReadColumns = Callable[[int, int], dict[str, pa.Array]]


class _Block(NamedTuple):
    cells: dict[str, pa.Array]
    words: pa.Array  # each row's id and cells, joined and in lower case


class Samples:
    """A job's ids, texts, other columns and pictures.

    Parameters
    ----------
    ids : each row's id, or None if the samples go by row number.
    read : gives the columns. Those in `text_columns` make up the text, and the rest its context.
    """

    def __init__(
        self,
        ids: np.ndarray | None,
        count: int,
        read: ReadColumns | None = None,
        text_columns: Sequence[str] = (),
    ) -> None:
        self.ids, self.count = ids, count
        self.pictures: Pictures | None = None
        self._read, self._text_columns = read, text_columns
        self._block = lru_cache(_KEPT_BLOCKS)(self._read_block)

    @classmethod
    def of_project(cls, rows: Rows) -> "Samples":
        contents, find = rows.contents, image_finder(rows)
        embedder = contents.embedder
        texts = list(embedder.text_columns) if embedder and contents.kind == TEXTS else []
        others = [n for n in rows.columns.schema.names if n not in (*texts, contents.id_column)]
        names = texts + others[:MOST_COLUMNS]
        ids = None if rows.ids is None else rows.ids[:]

        def read(start: int, stop: int) -> dict[str, pa.Array]:
            return rows.columns.take(np.arange(start, stop), names)

        samples = cls(ids, rows.count, read, texts)
        if find is not None:
            samples.pictures = Pictures(find, samples.id_of)
        return samples

    def id_of(self, row: int) -> str:
        return str(row if self.ids is None else self.ids[row])

    def begins_with(self, earlier: "Samples") -> bool:
        """Return whether the ids show that every earlier sample still has its row."""
        if self.ids is None or earlier.ids is None:
            return False
        return np.array_equal(self.ids[: earlier.count], earlier.ids)

    def close(self) -> None:
        if self.pictures:
            self.pictures.close()

    def describe(self, row: int, is_brief: bool = False) -> Json:
        """Return the sample's `row`, `id`, `text` and other `columns`, and if it has an `image`."""
        block, at = divmod(row, _BLOCK_ROWS)
        cells = {name: column[at].as_py() for name, column in self._block(block).cells.items()}
        text = "\n".join(filter(None, (cells.pop(name) for name in self._text_columns)))
        columns = [[name, _cut(cell, _BRIEF_CHARACTERS)] for name, cell in cells.items() if cell]
        if not (self._text_columns or self.pictures):
            text, columns = "\n".join(f"{name}: {cell}" for name, cell in columns), []
        if is_brief:
            columns = [[name, cell[:_BRIEF_CELL]] for name, cell in columns]
        return {
            "row": row,
            "id": self.id_of(row),
            "image": self.pictures is not None,
            "text": _cut(text, _BRIEF_CHARACTERS if is_brief else _MOST_CHARACTERS),
            "columns": columns,
        }

    def with_words(self, query: str) -> Iterator[int]:
        """Yield the rows whose id, text and other columns hold all the words, in any case."""
        words = pc.utf8_lower(pa.array(query.split(), pa.string())).to_pylist()
        for start in range(0, self.count if words else 0, _BLOCK_ROWS):
            texts = self._block(start // _BLOCK_ROWS).words
            matches = [np.asarray(pc.match_substring(texts, word)) for word in words]
            yield from (start + np.flatnonzero(np.all(matches, axis=0))).tolist()

    def warm(self) -> None:
        """Read ahead as much as is kept, so that no question waits for it."""
        if self.pictures:
            self.pictures.prepare([0])
        for block in range(min(_KEPT_BLOCKS, -(-self.count // _BLOCK_ROWS))):
            self._block(block)

    def _read_block(self, block: int) -> _Block:
        start, stop = block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, self.count)
        columns = self._read(start, stop) if self._read else {}
        cells = {name: pa.array(as_text(each), pa.large_string()) for name, each in columns.items()}
        ids = pa.array(map(self.id_of, range(start, stop)), pa.large_string())
        space = pa.scalar(" ", pa.large_string())
        return _Block(
            cells, pc.utf8_lower(pc.binary_join_element_wise(ids, *cells.values(), space))
        )


def _cut(text: str, most: int) -> str:
    return text[:most] + "…" * (len(text) > most)
