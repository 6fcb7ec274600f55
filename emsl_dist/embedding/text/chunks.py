"""Cut a text that is too long for a model into chunks, and pool their features into one row.

The first chunk is as much as the model reads at once, so that a text just over the limit lies
near one just under it. The rest is read sentence by sentence, as a sentence barely shows in the
features of a long passage.
"""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A text is read whole up to this many characters. A longer one is cut to excerpts of that total.
MOST_CHARACTERS = 2**17
_N_EXCERPTS = 32
_MOST_TOKENS, _LEAST_CHARACTERS = 64, 16
_SENTENCE_END = re.compile(r"""[.!?…؟।]["'”’)\]]*\s+|[。！？]|\n\s*""")
_RIDGE = 1.5  # a lower penalty favours a lone sentence, and a higher one a recurring subject

Count = Callable[[list[str]], np.ndarray]


class Chunks(NamedTuple):
    """A long text: its opening, its further sentences, and the opening's share of its length."""

    opening: str
    sentences: list[str]
    opening_share: float


def excerpts(text: str, most: int) -> str:
    """Return the text, or `most` of its characters in even stretches from its start to its end."""
    if len(text) <= most:
        return text
    length = most // _N_EXCERPTS
    starts = np.linspace(0, len(text) - length, _N_EXCERPTS).astype(int).tolist()
    return "\n".join(text[start : start + length] for start in starts)


def cut_text(text: str, count: Count, limit: int) -> Chunks:
    """Return chunks of at most `limit` tokens. `count` counts tokens, special ones included."""
    added = int(count([""])[0])
    pieces, lengths = _within(_sentences(text), count, min(limit, added + _MOST_TOKENS))
    totals = np.cumsum(lengths - added)
    n_opening = max(1, int(np.searchsorted(totals, limit - added, "right")))
    rest = dict.fromkeys(piece.strip() for piece in pieces[n_opening:])
    share = totals[n_opening - 1] / max(totals[-1], 1)
    return Chunks("".join(pieces[:n_opening]), list(filter(None, rest)), float(share))


def pool(opening: np.ndarray, sentences: np.ndarray, opening_share: float) -> np.ndarray:
    """Return one row of features for a text's chunks, with the norm of the opening's features.

    The sentences are joined by generalised max pooling (Murray and Perronnin, CVPR 2014): a ridge
    regression finds the vector that is equally similar to each. So many sentences that say the
    same count about as much as one, where a mean would drown the one that says something else.
    """
    if not len(sentences):
        return opening
    units = _unit(sentences.astype(np.float64))
    n_sentences, width = units.shape
    if n_sentences <= width:
        gram = units @ units.T + _RIDGE * np.eye(n_sentences)
        pooled = np.linalg.solve(gram, np.ones(n_sentences)) @ units
    else:
        pooled = np.linalg.solve(units.T @ units + _RIDGE * np.eye(width), units.sum(axis=0))
    mixed = opening_share * _unit(opening) + (1 - opening_share) * _unit(pooled)
    return (_unit(mixed) * np.linalg.norm(opening)).astype(np.float32)


def _sentences(text: str) -> list[str]:
    """Return the text cut into sentences. A very short one, such as "Dr. ", joins the next."""
    cuts = [0]
    for match in _SENTENCE_END.finditer(text):
        if match.end() - cuts[-1] >= _LEAST_CHARACTERS and match.end() < len(text):
            cuts.append(match.end())
    return [text[start:stop] for start, stop in itertools.pairwise([*cuts, len(text)])]


def _within(pieces: list[str], count: Count, most: int) -> tuple[list[str], np.ndarray]:
    """Halve the pieces until none has over `most` tokens. Returns them, and their lengths."""
    lengths: dict[str, int] = {}
    while new := [piece for piece in dict.fromkeys(pieces) if piece not in lengths]:
        lengths.update(zip(new, count(new).tolist(), strict=True))
        pieces = [half for p in pieces for half in (_halves(p) if lengths[p] > most else [p])]
    return pieces, np.array([lengths[piece] for piece in pieces])


def _halves(piece: str) -> list[str]:
    """Return the piece's two halves, cut after a space near the middle if there is one."""
    middle = len(piece) // 2
    cut = piece.rfind(" ", middle // 2, middle + 1) + 1 or piece.find(" ", middle, -1) + 1 or middle
    return [piece[:cut], piece[cut:]] if 0 < cut < len(piece) else [piece]


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-30)
