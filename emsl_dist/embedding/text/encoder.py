"""A sentence-transformers model, fed batches of texts that are about equally long."""

import threading
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import batch_to_device
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from emsl_dist.embedding import Compute
from emsl_dist.embedding.model_files import loading
from emsl_dist.embedding.runner import Runner, one_core

TOKENS_PER_PASS = 512  # on one core
_PROBE = ["Where is my parcel?", "The invoice of 3 March was paid twice, so please refund one."]


class TextEncoder:
    """Pooling, the default prefix and the length limit are the model's. Its code is never run."""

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
            self.runner = Runner(self.model, self._prepare, self._forward, compute, _PROBE)

    def embed(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The float32 features, and which texts were longer than the model reads."""
        lengths, limit = self._count_tokens(texts)
        order = np.argsort(-lengths, kind="stable")
        parts, start = [], 0
        with one_core():
            while start < len(texts):
                longest = np.clip(lengths[order[start]], 1, limit)
                stop = start + max(TOKENS_PER_PASS * self.runner.batch_scale // longest, 1)
                parts.append(self.runner([texts[row] for row in order[start:stop]]))
                start = stop
        return np.concatenate(parts)[np.argsort(order)], lengths > limit

    def _count_tokens(self, texts: list[str]) -> tuple[np.ndarray, int]:
        """Each text's length, counted to just past the limit, and that limit."""
        tokenizer = getattr(self.model[0], "tokenizer", None)
        limit = int(min(self.model.max_seq_length or np.inf, 2**30))
        if not isinstance(tokenizer, PreTrainedTokenizerBase):  # A static model has no limit.
            return np.array([len(text.split()) for text in texts]), limit
        whole = [(self.prefix or "") + text for text in texts]
        with self._tokenizing:
            tokens = tokenizer(whole, truncation=True, max_length=limit + 1)["input_ids"]
        return np.array(list(map(len, tokens))), limit

    def _prepare(self, texts: list[Any]) -> dict[str, Any]:
        if self.model.modalities != ["text"]:  # Such a model would open a text that names a file.
            texts = [{"text": text} for text in texts]
        with self._tokenizing:
            return self.model.preprocess(texts, prompt=self.prefix)

    def _forward(self, tokens: dict[str, Any]) -> Tensor:
        output = self.model(batch_to_device(tokens, self.model.device))
        return output["sentence_embedding"][:, : self.model.truncate_dim]
