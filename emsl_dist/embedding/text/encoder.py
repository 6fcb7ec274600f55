"""Run a sentence-transformers model on batches of texts that are about equally long."""

import threading
from typing import Any

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device
from torch import Tensor
from transformers import PreTrainedModel

from emsl_dist.embedding import Compute
from emsl_dist.embedding.batches import CHUNKED, EXCERPTED
from emsl_dist.embedding.model_files import loading
from emsl_dist.embedding.runner import Runner, one_core
from emsl_dist.embedding.text.chunks import MOST_CHARACTERS, cut_text, excerpts, pool
from emsl_dist.embedding.text.tokens import TokenCounter
from emsl_dist.errors import counted

TOKENS_PER_PASS = 512  # on one core
_LONG_TEXTS_AT_ONCE, _TEXTS_PER_COUNT = 16, 64
_MOST_CHARACTERS_A_TOKEN = 8  # so a model with a very long limit is given all that it can read
_PROBE = ["Where is my parcel?", "The invoice of 3 March was paid twice, so please refund one."]


class TextEncoder:
    """Embeds texts with the model's own pooling and prefix, and long texts in chunks.

    Code that ships with the model is never run.
    """

    def __init__(self, location: str, revision: str, prefix: str | None, compute: Compute) -> None:
        # A tokenizer keeps the settings of the call under way, so threads take turns.
        self._tokenizing = threading.Lock()
        with loading(location, revision, "texts", "text") as (name, pinned), one_core():
            self.model = SentenceTransformer(
                name, revision=pinned, device="cpu", trust_remote_code=False
            )
            if not self.model.supports("text"):
                raise ValueError("it does not take text.")
            self.model.float().eval()
            own_prefix = self.model.prompts.get(self.model.default_prompt_name or "")
            self.prefix = own_prefix if prefix is None else prefix
            self._check_weights()
            self._tokens = TokenCounter(self.model, self.prefix or "", self._prepare)
            self.runner = Runner(self.model, self._prepare, self._forward, compute, _PROBE)

    def embed(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the float32 features, and for each text the flags CHUNKED and EXCERPTED."""
        read = self._as_read(texts)
        lengths = self._count(read)
        is_long = lengths > self._tokens.limit
        short, long = np.flatnonzero(~is_long), np.flatnonzero(is_long)
        parts = [self._encode([read[row] for row in short], lengths[short])] if len(short) else []
        for start in range(0, len(long), _LONG_TEXTS_AT_ONCE):
            some = long[start : start + _LONG_TEXTS_AT_ONCE]
            parts.append(self._encode_long([read[row] for row in some]))
        is_huge = np.array([part is not text for part, text in zip(read, texts, strict=True)])
        flags = CHUNKED * (is_long | is_huge) | EXCERPTED * is_huge
        return np.concatenate(parts)[np.argsort(np.concatenate([short, long]))], flags

    def unreadable(self, texts: list[str]) -> np.ndarray:
        """Return a mask of the texts in a script that the model has no tokens for."""
        with self._tokenizing:
            return self._tokens.unreadable(self._as_read(texts))

    def _as_read(self, texts: list[str]) -> list[str]:
        most = max(MOST_CHARACTERS, _MOST_CHARACTERS_A_TOKEN * self._tokens.limit)
        return [excerpts(text, most) for text in texts]

    def _count(self, texts: list[str]) -> np.ndarray:
        with self._tokenizing:  # a few at a time, as the tokenizer keeps the truncated tokens too
            starts = range(0, len(texts), _TEXTS_PER_COUNT)
            return np.concatenate(
                [self._tokens.count(texts[s : s + _TEXTS_PER_COUNT]) for s in starts]
            )

    def _encode(self, texts: list[str], lengths: np.ndarray) -> np.ndarray:
        order = np.argsort(-lengths, kind="stable")
        parts, start = [], 0
        with one_core():
            while start < len(texts):
                longest = np.clip(lengths[order[start]], 1, self._tokens.limit)
                stop = start + max(TOKENS_PER_PASS * self.runner.batch_scale // longest, 1)
                parts.append(self.runner([texts[row] for row in order[start:stop]]))
                start = stop
        return np.concatenate(parts)[np.argsort(order)]

    def _encode_long(self, texts: list[str]) -> np.ndarray:
        """Return a pooled row for each text. A shared chunk, such as a footer, is embedded once."""
        cut = [cut_text(text, self._count, self._tokens.limit) for text in texts]
        distinct = list(dict.fromkeys(c for text in cut for c in (text.opening, *text.sentences)))
        features = self._encode(distinct, self._count(distinct))
        row_of = {c: at for at, c in enumerate(distinct)}
        return np.stack(
            [
                pool(features[row_of[opening]], features[[row_of[s] for s in sentences]], share)
                for opening, sentences, share in cut
            ]
        )

    @torch.no_grad()
    def _check_weights(self) -> None:
        """Refuse a checkpoint that lacks weights in use, which transformers would set at random."""
        # sentence-transformers hides the loading report, but each loaded tensor is marked.
        missing = {
            name: weight
            for part in self.model.modules()
            if isinstance(part, PreTrainedModel)
            for name, weight in part.named_parameters()
            if not getattr(weight, "_is_hf_initialized", False)
        }
        if not missing:
            return
        for weight in missing.values():
            weight.fill_(torch.nan)
        if self._forward(self._prepare(_PROBE)).isnan().any():
            raise ValueError(
                f"its files lack {counted(len(missing), 'weight')}, such as {next(iter(missing))}. "
                "A model that needs code of its own cannot be used."
            )
        for weight in missing.values():
            weight.zero_()

    def _prepare(self, texts: list[Any]) -> dict[str, Any]:
        if self.model.modalities != ["text"]:  # Such a model would open a text that names a file.
            texts = [{"text": text} for text in texts]
        with self._tokenizing:
            return self.model.preprocess(texts, prompt=self.prefix)

    def _forward(self, tokens: dict[str, Any]) -> Tensor:
        output = self.model(batch_to_device(tokens, self.model.device))
        return output["sentence_embedding"][:, : self.model.truncate_dim]
