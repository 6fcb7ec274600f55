"""Pretrained image models from Hugging Face, as feature extractors."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from fsspec.implementations.local import LocalFileSystem
from torch import Tensor, nn
from torch.nn import functional

from emsl_dist.errors import InputError, require
from emsl_dist.io.files import filesystem

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
# The last layer describes the object. Texture, which tells one lung from another, shows earlier.
_INNER_DEPTHS = (0.5, 0.75)
_TIMM_RESNETS = {
    "resnet18": ("basic", [2, 2, 2, 2]),
    "resnet34": ("basic", [3, 4, 6, 3]),
    "resnet50": ("bottleneck", [3, 4, 6, 3]),
    "resnet101": ("bottleneck", [3, 4, 23, 3]),
    "resnet152": ("bottleneck", [3, 8, 36, 3]),
}


class PretrainedEncoder(nn.Module):
    """The model's own summary of an image, beside the spatial means of two inner layers.

    The three parts are equally long and the whole has length 1, which tells `build_graph` that
    the columns share a unit.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, backbone: nn.Module, settings: dict[str, Any], side: int, has_pooler: bool = True
    ) -> None:
        super().__init__()
        self.backbone, self.has_pooler = backbone, has_pooler
        self.image_shape = (side, side, len(settings["image_mean"]))
        self.register_buffer("mean", torch.tensor(settings["image_mean"]).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(settings["image_std"]).view(-1, 1, 1))

    @torch.no_grad()
    def embed(self, pixels: Tensor) -> Tensor:
        """The float32 features of (n, H, W, C) uint8 images."""
        images = pixels.to(self.mean.device).permute(0, 3, 1, 2) / 255
        output = self.backbone((images - self.mean) / self.std, output_hidden_states=True)
        summary = getattr(output, "pooler_output", None) if self.has_pooler else None
        if summary is None:
            last = output.last_hidden_state
            summary = last[:, 0] if last.ndim == 3 else self._spatial_mean(last)
        layers = output.hidden_states
        inner = [self._spatial_mean(layers[int(x * (len(layers) - 1))]) for x in _INNER_DEPTHS]
        parts = [functional.normalize(x.flatten(1)) for x in (summary, *inner)]
        return functional.normalize(torch.cat(parts, dim=1))

    def _spatial_mean(self, layer: Tensor) -> Tensor:
        if layer.ndim == 4:
            return layer.mean((2, 3))
        # A transformer keeps a few tokens of huge length, which would swamp the mean.
        norm = getattr(self.backbone, "layernorm", None)
        if getattr(norm, "normalized_shape", None) == layer.shape[2:] and norm is not None:
            return norm(layer).mean(1)
        return functional.layer_norm(layer, layer.shape[2:]).mean(1)


def load_pretrained(
    location: str, revision: str | None = None, side: int | None = None
) -> PretrainedEncoder:
    """A model by its Hugging Face name or folder, on the CPU. Code shipped with it is never run."""
    transformers = require("transformers", "vision")
    try:
        with _files(location, revision) as (name, revision), _quiet(transformers):
            config = json.loads(_fetch(name, "config.json", revision).read_bytes())
            if config.get("architecture") in _TIMM_RESNETS:
                weights = _fetch(name, "model.safetensors", revision)
                backbone = _timm_resnet(transformers, config["architecture"], weights)
                has_pooler = True
            else:
                backbone, has_pooler = _transformers_model(transformers, name, revision)
            settings = _preprocessing(name, revision, config)
        encoder = PretrainedEncoder(backbone, settings, side or settings["side"], has_pooler).eval()
        encoder.embed(torch.zeros(1, *encoder.image_shape, dtype=torch.uint8))
    except (OSError, ValueError, RuntimeError, ImportError, safetensors.SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"Cannot embed images with the model {location}: {cause}") from error
    return encoder


def _transformers_model(transformers: Any, name: str, revision: str | None) -> tuple[Any, bool]:
    model, report = transformers.AutoModel.from_pretrained(
        name, revision=revision, trust_remote_code=False, output_loading_info=True
    )
    model = getattr(model, "vision_model", model)
    if model.main_input_name != "pixel_values":
        raise ValueError("it does not take images.")
    # What a checkpoint lacks is filled at random, differently on each worker. A classifier's
    # checkpoint lacks only the pooler, and its class token serves instead.
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not re.search("pooler|mask_token", key)]:
        raise ValueError(f"its files lack {len(needed)} weights, such as {needed[0]}.")
    return model.float(), not any("pooler" in key for key in missing)


def _timm_resnet(transformers: Any, architecture: str, weights: Path) -> nn.Module:
    """timm's plain ResNets are those of transformers under other names, so timm is not needed."""
    layer_type, depths = _TIMM_RESNETS[architecture]
    widths = [(64 if layer_type == "basic" else 256) * 2**stage for stage in range(4)]
    model = transformers.ResNetModel(
        transformers.ResNetConfig(layer_type=layer_type, depths=depths, hidden_sizes=widths)
    )
    tensors = safetensors.torch.load_file(weights)
    model.load_state_dict({_rename(k): v for k, v in tensors.items() if not k.startswith("fc.")})
    return model


def _rename(key: str) -> str:
    """timm's name for a ResNet weight, in the words of transformers."""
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


def _preprocessing(name: str, revision: str | None, config: dict[str, Any]) -> dict[str, Any]:
    """The side, mean and deviation of training. transformers' own reader needs torchvision."""
    if timm := config.get("pretrained_cfg"):
        return {
            "side": timm["input_size"][-1],
            "image_mean": timm["mean"],
            "image_std": timm["std"],
        }
    try:
        saved = json.loads(_fetch(name, "preprocessor_config.json", revision).read_bytes())
    except FileNotFoundError:
        saved = {}
    size = saved.get("crop_size") or saved.get("size") or config.get("image_size") or 224
    side = min(filter(None, size.values())) if isinstance(size, dict) else size
    return {"side": side} | {key: saved.get(key) or _IMAGENET[key] for key in _IMAGENET}


def _fetch(name: str, file: str, revision: str | None) -> Path:
    if Path(name).is_dir():
        return Path(name, file)
    return Path(require("huggingface_hub", "vision").hf_hub_download(name, file, revision=revision))


@contextmanager
def _files(location: str, revision: str | None) -> Iterator[tuple[str, str | None]]:
    """A name and revision that transformers accepts: it cannot read a folder behind a URL."""
    fs, path = filesystem(location)
    if "://" not in location:
        yield location, revision
    elif isinstance(fs, LocalFileSystem):
        yield path, None
    else:
        with tempfile.TemporaryDirectory() as folder:
            fs.get(f"{path}/", folder, recursive=True)
            yield folder, None


@contextmanager
def _quiet(transformers: Any) -> Iterator[None]:
    """Every worker would draw a bar and list the classifier weights that are not used."""
    log = transformers.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()
