"""Run a network's linear layers in quantised form, through the integer kernel."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from emsl_dist.kernels import integer_product


class IntegerLinear(nn.Module):
    """A quantised linear layer for the CPU. It keeps `weight`, which some models read directly."""

    def __init__(self, layer: nn.Linear, then_gelu: bool) -> None:
        super().__init__()
        self.then_gelu = then_gelu
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features
        bias = np.zeros(self.out_features, np.float32)
        if layer.bias is not None:
            bias[:] = layer.bias.numpy(force=True)
        self.packed = integer_product.pack(layer.weight.numpy(force=True), bias)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features).contiguous()
        result = rows.new_empty(integer_product.padded_rows(len(rows)), self.out_features)
        integer_product.multiply(
            rows.numpy(force=True), self.packed, result.numpy(), self.then_gelu
        )
        return result[: len(rows)].view(*x.shape[:-1], self.out_features)


def use_integers(network: nn.Module, agrees: Callable[[], bool] = lambda: True) -> bool:
    """Quantise the linear layers that suit the kernel, and undo that if `agrees()` is false.

    Returns whether any layer stays quantised.
    """
    changes = [
        (parent, name, parent.get_submodule(name), new)
        for parent in network.modules()
        for name, new in _replacements(dict(parent.named_children())).items()
    ]
    for parent, name, _, new in changes:
        setattr(parent, name, new)
    if changes and agrees():
        return True
    for parent, name, old, _ in changes:
        setattr(parent, name, old)
    return False


def _replacements(children: dict[str, nn.Module]) -> dict[str, nn.Module]:
    """Return the quantised replacements for a module's children, by name.

    In a transformer's MLP (a widening layer, GELU, and perhaps a narrowing layer), the GELU is
    fused into the first layer.
    """
    # A subclass may compute something else.
    layers = {name: layer for name, layer in children.items() if type(layer) is nn.Linear}
    gelus = [name for name, child in children.items() if type(child).__name__ == "GELUActivation"]
    shapes = [(layer.in_features, layer.out_features) for layer in layers.values()]
    is_mlp = len(gelus) == 1 and bool(shapes) and shapes[1:] in ([], [shapes[0][::-1]])
    new: dict[str, nn.Module] = {}
    for name, layer in layers.items():
        if _fits(layer):
            then_gelu = is_mlp and layer.out_features > layer.in_features
            new[name] = IntegerLinear(layer, then_gelu)
            if then_gelu:
                new[gelus[0]] = nn.Identity()
    return new


def _fits(layer: nn.Linear) -> bool:
    return layer.weight.dtype == torch.float32 and integer_product.can_pack(*layer.weight.shape)
