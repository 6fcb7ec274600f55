"""What a model reads beside the features: a text's words, and the side columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from emsl_dist.io.features.encoder import Encoder
from emsl_dist.io.words import Vocabulary, joined_texts, terms_of


class SideRows(NamedTuple):
    """A row for each sample. Either table may have no columns."""

    words: sp.csr_array
    columns: np.ndarray

    @classmethod
    def none(cls, n_rows: int) -> "SideRows":
        return cls(sp.csr_array((n_rows, 0), dtype=np.float32), np.empty((n_rows, 0), np.float32))

    def take(self, rows: np.ndarray | slice) -> "SideRows":
        return SideRows(self.words[rows], self.columns[rows])


class Sides(NamedTuple):
    """`vocabulary` reads the `text_columns`, and `encoder` the columns that it names."""

    text_columns: Sequence[str] = ()
    vocabulary: Vocabulary | None = None
    encoder: Encoder | None = None

    @property
    def column_names(self) -> list[str]:
        """The columns that it needs beside the text or the image."""
        return self.encoder.names if self.encoder else []

    @property
    def names(self) -> list[str]:
        """All the columns that it reads."""
        return [*self.text_columns, *self.column_names]

    def read(self, cells: pa.Table) -> SideRows:
        """Return the rows of a table that has the columns `names`."""
        texts = [cells[name] for name in self.text_columns]
        return self.encode(len(cells), joined_texts(texts) if texts else None, cells)

    def encode(self, n_rows: int, texts: pa.Array | None, table: object) -> SideRows:
        """Return the rows of some texts, and of a table or frame with the `column_names`."""
        rows = SideRows.none(n_rows)
        if self.vocabulary and n_rows:
            rows = rows._replace(words=self.vocabulary.rows(terms_of(texts)))
        if self.encoder and n_rows:
            rows = rows._replace(columns=self.encoder.transform(table))
        return rows
