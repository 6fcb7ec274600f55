"""A network's linear layers, computed by the integer kernel."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from emsl_dist.kernels import integer_product


class IntegerLinear(nn.Module):
    """Stands in for a linear layer on the CPU. Models read `weight` too, so that stays."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features
        bias = np.zeros(self.out_features, np.float32)
        if layer.bias is not None:
            bias[:] = layer.bias.numpy(force=True)
        self.packed = integer_product.pack(layer.weight.numpy(force=True), bias)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features).contiguous()
        result = rows.new_empty(integer_product.padded_rows(len(rows)), self.out_features)
        integer_product.multiply(rows.numpy(force=True), self.packed, result.numpy())
        return result[: len(rows)].view(*x.shape[:-1], self.out_features)


def use_integers(network: nn.Module, agrees: Callable[[], bool] = lambda: True) -> bool:
    """Replace the linear layers that the kernel can take, and put them back unless it `agrees`.

    Returns whether any stay replaced.
    """
    places = [
        (parent, name, layer)
        for parent in network.modules()
        for name, layer in parent.named_children()
        if type(layer) is nn.Linear and _fits(layer)  # A subclass may compute something else.
    ]
    for parent, name, layer in places:
        setattr(parent, name, IntegerLinear(layer))
    if places and agrees():
        return True
    for parent, name, layer in places:
        setattr(parent, name, layer)
    return False


def _fits(layer: nn.Linear) -> bool:
    return layer.weight.dtype == torch.float32 and integer_product.can_pack(*layer.weight.shape)
