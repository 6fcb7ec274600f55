"""Load timm's plain ResNets without timm, which would also need torchvision."""

from pathlib import Path

from torch import nn

from emsl_dist.errors import require

TIMM_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}


def load_timm_resnet(architecture: str, weights: Path) -> nn.Module:
    """Return the equivalent ResNet of transformers, with timm's weights."""
    transformers = require("transformers", "vision")
    layer_type, depths = TIMM_RESNETS[architecture]
    widths = [(64 if layer_type == "basic" else 256) * 2**stage for stage in range(4)]
    model = transformers.ResNetModel(
        transformers.ResNetConfig(layer_type=layer_type, depths=depths, hidden_sizes=widths)
    )
    tensors = require("safetensors.torch", "vision").load_file(weights)
    model.load_state_dict({_rename(k): v for k, v in tensors.items() if not k.startswith("fc.")})
    return model


def _rename(key: str) -> str:
    """Return transformers' name for one of timm's ResNet weights."""
    *path, tensor = key.split(".")
    if "downsample" in path:
        unit, is_convolution = "shortcut", path[-1] == "0"
    else:
        unit, is_convolution = f"layer.{int(path[-1][-1]) - 1}", path[-1].startswith("conv")
    if len(path) == 1:
        unit = "embedder.embedder"
    else:
        unit = f"encoder.stages.{int(path[0][-1]) - 1}.layers.{path[1]}.{unit}"
    return f"{unit}.{'convolution' if is_convolution else 'normalization'}.{tensor}"
