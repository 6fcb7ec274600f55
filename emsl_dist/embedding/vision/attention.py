"""Use our attention kernel in plain vision transformers, which need no attention mask."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from emsl_dist.kernels import attention, integer_product

_NAME = "emsl"


def use_own_attention(backbone: Any) -> None:
    """Switch the model to our attention kernel, if the processor and the model suit it."""
    config = backbone.config
    if integer_product.BITS == 8 and config.model_type in ("dinov2", "vit"):  # 8 implies AVX-512
        head = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
        if head == attention.HEAD:
            AttentionInterface.register(_NAME, _attend)
            backbone.set_attn_implementation(_NAME)


def _attend(
    _: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, scaling: float, **___: Any
) -> tuple[Tensor, None]:
    q, k, v = (x.transpose(1, 2).numpy(force=True) for x in (query, key, value))
    return torch.from_numpy(attention.attend(q, k, v, scaling)), None
