"""A network's linear layers, computed by the int16 kernel."""

import numpy as np
import torch
from torch import Tensor, nn

from emsl_dist.kernels import int16_product


class Int16Linear(nn.Module):
    """Stands in for a linear layer on the CPU. Models read `weight` too, so that stays."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features
        bias = np.zeros(self.out_features, np.float32)
        if layer.bias is not None:
            bias[:] = layer.bias.numpy(force=True)
        self.packed = int16_product.pack(layer.weight.numpy(force=True), bias)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features).contiguous()
        result = rows.new_empty(int16_product.padded_rows(len(rows)), self.out_features)
        int16_product.multiply(rows.numpy(force=True), self.packed, result.numpy())
        return result[: len(rows)].view(*x.shape[:-1], self.out_features)


def use_int16(network: nn.Module) -> bool:
    """Replace the linear layers that the kernel can take, and say whether there were any."""
    replaced = False
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            # A subclass may compute something else.
            if type(layer) is nn.Linear and _fits(layer):
                setattr(parent, name, Int16Linear(layer))
                replaced = True
    return replaced


def _fits(layer: nn.Linear) -> bool:
    return layer.weight.dtype == torch.float32 and int16_product.can_pack(*layer.weight.shape)
