"""Embed the names of classes in the space of a project's texts or images."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from emsl_dist.embedding import Compute
from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.model_files import loading
from emsl_dist.embedding.text.models import TextModel, load_text_encoder
from emsl_dist.embedding.vision.models import PIXELS
from emsl_dist.errors import require

_PLACEHOLDERS = {"c", "cat", "category", "cl", "class", "cls", "cluster", "code", "group", "id"}
_PLACEHOLDERS |= {"intent", "label", "lbl", "tag", "topic", "type"}
_CAPTION = "This is a photo of {}."
_TEXTS_PER_PASS = 64


def phrases_of(classes: Mapping[str, str | None]) -> list[str]:
    """Return the text that stands for each class, from its name and its description.

    It is empty where neither means anything, as with `c1`, `7` or `Class B`.
    """
    spaced = [" ".join(re.sub(r"_|(?<=[a-z])(?=[A-Z][a-z])", " ", n).split()) for n in classes]
    words = [tuple(re.findall(r"[^\W\d]+", name.casefold())) for name in spaced]
    n_alike = Counter(words)
    phrases = []
    for name, own, description in zip(spaced, words, classes.values(), strict=True):
        is_plain_word = name.casefold() in own and len(name) > 1
        telling = [w for w in own if w not in _PLACEHOLDERS and (len(w) > 1 or not w.isascii())]
        is_numbered = n_alike[own] > max(len(classes) / 2, 1)
        parts = [name if (telling or is_plain_word) and not is_numbered else "", description]
        phrases.append(": ".join(filter(None, parts)))
    return phrases


def embed_names(
    phrases: list[str], embedder: Embedder, n_features: int, device: str = "cpu"
) -> np.ndarray | None:
    """Return a row of features for each phrase, or None if the model cannot embed texts.

    An empty phrase gets zeros.
    """
    location, revision = embedder.model or "", embedder.revision or ""
    is_given, texts = np.array(list(map(bool, phrases))), list(filter(None, phrases))
    found: np.ndarray | None
    if embedder.kind == "texts":
        compute = Compute(device, embedder.precision)
        encoder = load_text_encoder(TextModel(location, revision, embedder.prefix), compute)
        found = encoder.embed(texts)[0]
    else:
        found = _embed_captions(texts, location, revision)
    if found is None:
        return None
    vectors = np.zeros((len(phrases), n_features), np.float32)
    # Of an image's features, only the first part shares a space with texts.
    vectors[is_given, : found.shape[1]] = found / np.linalg.norm(found, axis=1, keepdims=True)
    return vectors


def _embed_captions(phrases: list[str], location: str, revision: str) -> np.ndarray | None:
    """Return SigLIP's or CLIP's text features in the space of the pooled image, or else None."""
    if location == PIXELS:
        return None
    torch, transformers = require("torch", "vision"), require("transformers", "vision")
    with loading(location, revision, "class names", "vision") as (name, pinned):
        config = transformers.PretrainedConfig.get_config_dict(name, revision=pinned)[0]
        if config.get("model_type") not in ("siglip", "clip"):
            return None
        pin = {"revision": pinned, "trust_remote_code": False}
        model = transformers.AutoModel.from_pretrained(name, **pin).float().eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **pin)
    length, parts = model.config.text_config.max_position_embeddings, []
    with torch.no_grad():
        for start in range(0, len(phrases), _TEXTS_PER_PASS):
            captions = [_CAPTION.format(p) for p in phrases[start : start + _TEXTS_PER_PASS]]
            # SigLIP reads its last position, so it needs the padding that it was trained with.
            padding = {"padding": "max_length", "truncation": True, "max_length": length}
            tokens = tokenizer(captions, return_tensors="pt", **padding)
            pooled = model.text_model(input_ids=tokens["input_ids"]).pooler_output
            if hasattr(model, "text_projection"):
                pooled = model.text_projection(pooled) @ model.visual_projection.weight
            parts.append(pooled.numpy())
    return np.concatenate(parts)
