"""Turn texts into sparse rows of terms: their words, their pairs of words and their opening words.

A term is known only by a hash, so neither a project's cache nor an exported model holds any text.
"""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from emsl_dist.io.cells import as_text

N_HASHES = 2**31 - 1
MOST_TERMS = 1024  # of one text. Single words are kept before pairs.
_LONGEST_TEXT = 200_000  # characters
_PAIRED_WORDS, _OPENING_WORDS = 256, 4
_CHARACTERS_AT_ONCE = 2**21
# A mark of punctuation is a word of its own, and so is a character of a script with no spaces.
_LONE = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]\pM*|[^\pL\pN\pM]"
_LONE_IN_ASCII = "[^a-z0-9]"
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_START, _OPENING = np.uint64(1), np.uint64(2)  # stand-ins for the first word of a pair


class Vocabulary(NamedTuple):
    """The terms that some texts share, each with a weight that is higher if it is rare."""

    hashes: np.ndarray  # in ascending order
    weights: np.ndarray

    @classmethod
    def fit(cls, hashes: np.ndarray, n_texts: int, fewest: int, most: int) -> Self:
        """Return the `most` commonest of the texts' terms, of those in `fewest` texts or more."""
        distinct, counts = np.unique(hashes, return_counts=True)
        kept = np.argsort(-counts, kind="stable")[: min(most, np.sum(counts >= fewest))]
        kept.sort()
        # The root of the usual inverse document frequency: "who" and "not" are common and telling.
        weights = np.sqrt(1 + np.log(max(n_texts, 1) / counts[kept]))
        return cls(distinct[kept].astype(np.int32), weights.astype(np.float32))

    def marks(self, terms: sp.csr_array) -> sp.csr_array:
        """Return a (texts, vocabulary) matrix with a 1 for each known term of a text."""
        found = pc.index_in(terms.indices.astype(np.int32), pa.array(self.hashes))
        columns = found.fill_null(-1).to_numpy()
        n_before = np.concatenate([[0], np.cumsum(columns >= 0)])
        return marks_of(columns[columns >= 0], n_before[terms.indptr], len(self.hashes))

    def rows(self, terms: sp.csr_array) -> sp.csr_array:
        """Return the (texts, vocabulary) weights, in rows of length 1."""
        return unit_rows(self.marks(terms), self.weights)


def terms_of(texts: pa.Array) -> sp.csr_array:
    """Return a (texts, N_HASHES) matrix that marks each text's terms, in any case and script."""
    texts = pc.utf8_slice_codeunits(texts, 0, _LONGEST_TEXT)
    pieces = np.cumsum(pc.binary_length(texts).to_numpy()) // _CHARACTERS_AT_ONCE
    bounds = [0, *np.flatnonzero(np.diff(pieces)) + 1, len(texts)]
    return stacked([_terms(texts[start:stop]) for start, stop in pairwise(bounds)])


def joined_texts(columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """Return each row's cells, of any type, as one text."""
    texts = [pa.chunked_array(as_text(cells)).cast(pa.large_string()) for cells in columns]
    line_end = pa.scalar("\n", pa.large_string())
    return pc.binary_join_element_wise(*texts, line_end).combine_chunks()


def marks_of(indices: np.ndarray, indptr: np.ndarray, n_columns: int) -> sp.csr_array:
    """Return the matrix that has a 1 at each of these places."""
    places = (part.astype(np.int32, copy=False) for part in (indices, indptr))
    return sp.csr_array((np.ones(len(indices), np.float32), *places), (len(indptr) - 1, n_columns))


def unit_rows(marks: sp.csr_array, weights: np.ndarray) -> sp.csr_array:
    """Return the marks times their columns' weights, in rows of length 1."""
    lengths = np.sqrt(marks @ np.square(weights))
    values = weights[marks.indices] / np.repeat(lengths, np.diff(marks.indptr))
    return sp.csr_array((values, marks.indices, marks.indptr), marks.shape)


def stacked(parts: Sequence[sp.csr_array]) -> sp.csr_array:
    """Return the rows of several matrices, end to end."""
    return sp.vstack(parts, format="csr")


def _terms(texts: pa.Array) -> sp.csr_array:
    owners, words = _words(texts)
    places = _places_within(owners)
    previous = np.where(places > 0, np.roll(words, 1), _START)
    is_paired, is_opening = places < _PAIRED_WORDS, places < _OPENING_WORDS
    kinds = (
        (owners, _mixed(np.uint64(0), words) >> 2),
        (owners[is_opening], _mixed(_OPENING, words[is_opening]) >> 2),
        # Pairs take the upper half of the hashes, so they are the first to go from a long text.
        (owners[is_paired], _mixed(previous[is_paired], words[is_paired]) % (2**30 - 1) + 2**30),
    )
    keys = np.sort(np.concatenate([rows << 31 | hashes for rows, hashes in kinds]))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    keys = keys[_places_within(keys >> 31) < MOST_TERMS]
    indptr = np.searchsorted(keys >> 31, np.arange(len(texts) + 1))
    return marks_of(keys & N_HASHES, indptr, N_HASHES)


def _words(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the text that each word is in, and the word's hash."""
    chunks = pc.utf8_split_whitespace(texts)
    # Most chunks recur, so only the distinct ones are folded, split and hashed.
    codes = chunks.flatten().dictionary_encode()
    folded = pc.utf8_lower(pc.utf8_normalize(codes.dictionary, "NFKD"))
    # The full pattern takes milliseconds to compile, which a model would pay for every text.
    lone = _LONE_IN_ASCII if pc.all(pc.string_is_ascii(folded)).as_py() else _LONE
    split = pc.utf8_split_whitespace(pc.replace_substring_regex(folded, lone, r" \0 "))
    spelled = split.flatten().cast(pa.large_binary()).to_pylist()
    hashes = np.fromiter(map(zlib.crc32, spelled), np.int64, len(spelled))
    by_chunk = pa.LargeListArray.from_arrays(split.offsets, hashes).take(codes.indices)
    owners = chunks.value_parent_indices().take(by_chunk.value_parent_indices())
    owners, words = owners.to_numpy().astype(np.int64), by_chunk.flatten().to_numpy()
    is_word = words != 0  # the hash of the empty text, which a split leaves at either end
    return owners[is_word], words[is_word].astype(np.uint64)


def _mixed(first: np.ndarray | np.uint64, second: np.ndarray) -> np.ndarray:
    """Return 32-bit hashes of pairs of such hashes."""
    return ((first << np.uint64(32) | second) * _MIXER >> np.uint64(32)).astype(np.int64)


def _places_within(owners: np.ndarray) -> np.ndarray:
    """Return each entry's position among those of its owner. The owners are in order."""
    counts = np.bincount(owners)
    return np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
