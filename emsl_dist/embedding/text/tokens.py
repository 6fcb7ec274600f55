"""Find where a model truncates a text, and which letters it has no tokens for."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Router
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

NO_LIMIT = 2**30
# A text is unreadable if the model has no token for more than this share of its letters.
UNKNOWN_SHARE = 1 / 3
_PROBE_WORDS = 2**16


class TokenCounter:
    """Counts tokens as the model is given them. It is not safe for several threads at once.

    A limit may be set in a route, the tokenizer or `processing_kwargs`, and a template may add
    tokens. So both are measured, by giving `prepare` a short and a long text.
    """

    def __init__(
        self, model: SentenceTransformer, prefix: str, prepare: Callable[[list[str]], Any]
    ) -> None:
        self.tokenizer, self.prefix = _own_tokenizer(model), prefix
        self.limit, self._added = NO_LIMIT, 0
        if self.tokenizer is None:
            return
        self._added = _n_given(prepare(["a"])) - self.count(["a"])[0]
        long = ["a " * _PROBE_WORDS]
        n_given = _n_given(prepare(long))
        is_cut = n_given < self.count(long)[0]
        stated = min(model.max_seq_length or NO_LIMIT, NO_LIMIT)
        self.limit = n_given if is_cut else int(stated if stated > n_given else NO_LIMIT)

    def count(self, texts: list[str]) -> np.ndarray:
        """Return each text's number of tokens, counted to just past the limit."""
        if self.tokenizer is None:  # a model of word vectors, which has no limit
            return np.array([len(text.split()) for text in texts])
        encoded = self._encode([self.prefix + text for text in texts])
        return np.array([len(ids) + self._added for ids in encoded["input_ids"]])

    def unreadable(self, texts: list[str]) -> np.ndarray:
        """Return a mask of the texts in a script that the vocabulary lacks."""
        is_unreadable = np.zeros(len(texts), bool)
        rows = [row for row, text in enumerate(texts) if not text.isascii()]
        if not rows or self.tokenizer is None or not self.tokenizer.is_fast:
            return is_unreadable
        names = filter(None, [self.tokenizer.unk_token, "[UNK]", "<unk>"])
        unknown = set(map(self.tokenizer.backend_tokenizer.token_to_id, names))
        encodings = self._encode([texts[row] for row in rows]).encodings
        for row, tokens in zip(rows, encodings, strict=True):
            text, spans = texts[row], list(zip(tokens.ids, tokens.offsets, strict=True))
            lost = "".join(text[start:stop] for token, (start, stop) in spans if token in unknown)
            n_lost = sum(letter.isalpha() and not letter.isascii() for letter in lost)
            read = text[spans[0][1][0] : spans[-1][1][1]] if spans else ""
            is_unreadable[row] = n_lost > UNKNOWN_SHARE * sum(map(str.isalpha, read))
        return is_unreadable

    def _encode(self, texts: list[str]) -> Any:
        assert self.tokenizer is not None
        most = self.limit + 1
        return self.tokenizer(texts, add_special_tokens=False, truncation=True, max_length=most)


def _own_tokenizer(model: SentenceTransformer) -> Any:
    """Return the model's tokenizer for plain text, or None if it is not one of Hugging Face's."""
    module: Any = model[0]
    while isinstance(module, Router):
        route = "text" if "text" in module.sub_modules else module.default_route
        steps: Any = module.sub_modules[route or next(iter(module.sub_modules))]
        module = steps[0]
    tokenizer = getattr(module, "tokenizer", None)
    if isinstance(tokenizer, Tokenizer):  # Copy a static model's, so that its settings stay.
        return PreTrainedTokenizerFast(tokenizer_object=copy.deepcopy(tokenizer))
    return tokenizer if isinstance(tokenizer, PreTrainedTokenizerBase) else None


def _n_given(prepared: dict[str, Any]) -> int:
    """Return the number of tokens in a batch of one text, without its padding."""
    mask = prepared.get("attention_mask")
    return int(prepared["input_ids"].numel() if mask is None else mask.sum())
