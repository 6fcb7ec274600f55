"""Use pretrained image models from Hugging Face as feature extractors."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from emsl_dist.embedding.model_files import loading
from emsl_dist.embedding.vision.timm_resnets import TIMM_RESNETS, load_timm_resnet
from emsl_dist.errors import counted, require

# The last layer describes the object. Texture, which tells one lung from another, shows earlier.
_INNER_DEPTHS = (0.5, 0.75)


class Preprocessing(NamedTuple):
    side: int
    channels: int
    normalise: Callable[[np.ndarray], Tensor]  # (n, H, W, C) uint8 to the model's (n, C, H, W)


class PretrainedEncoder(nn.Module):
    """Concatenates a model's pooled output with the spatial means of two inner layers.

    The three parts have equal norms and the whole has norm 1, which tells `build_graph` that
    the columns share a unit.
    """

    def __init__(
        self, backbone: Any, settings: Preprocessing, side: int, has_pooler: bool = True
    ) -> None:
        super().__init__()
        self.backbone, self.has_pooler = backbone, has_pooler
        self.image_shape = (side, side, settings.channels)
        self.prepare = settings.normalise

    @torch.no_grad()
    def embed(self, pixels: Tensor) -> Tensor:
        """Return the float32 features of (n, H, W, C) uint8 images."""
        return self(self.prepare(pixels.numpy(force=True)))

    def forward(self, images: Tensor) -> Tensor:
        """Return the features of images that `prepare` has preprocessed."""
        images = images.to(self.backbone.device)
        output = self.backbone(images, output_hidden_states=True, **self._unshuffled(images))
        summary = getattr(output, "pooler_output", None) if self.has_pooler else None
        if summary is None:
            last = output.last_hidden_state
            summary = last[:, 0] if last.ndim == 3 else self._spatial_mean(last)
        layers = output.hidden_states
        inner = [self._spatial_mean(layers[int(x * (len(layers) - 1))]) for x in _INNER_DEPTHS]
        parts = [functional.normalize(x.flatten(1).float()) for x in (summary, *inner)]
        return functional.normalize(torch.cat(parts, dim=1))

    def probe(self) -> np.ndarray:
        """Return a test batch of one picture, with shading and some noise."""
        height, width, channels = self.image_shape
        waves = np.outer(np.sin(np.linspace(0, 9, height)), np.cos(np.linspace(0, 5, width)))
        grain = np.random.default_rng(0).integers(0, 16, (1, height, width, channels))
        return (120 + 100 * waves[..., None] + grain).astype(np.uint8)

    def _unshuffled(self, images: Tensor) -> dict[str, Tensor]:
        """Return the arguments that stop a masked autoencoder from shuffling its patches."""
        if self.backbone.config.model_type != "vit_mae":
            return {}
        n_patches = self.backbone.embeddings.patch_embeddings.num_patches
        return {"noise": torch.arange(n_patches, device=images.device).expand(len(images), -1)}

    def _spatial_mean(self, layer: Tensor) -> Tensor:
        if layer.ndim == 4:
            return layer.float().mean((2, 3))
        # A transformer keeps a few tokens of huge norm, which would swamp the mean.
        norm = getattr(self.backbone, "layernorm", None)
        if getattr(norm, "normalized_shape", None) == layer.shape[2:] and norm is not None:
            return norm(layer.float()).mean(1)
        return functional.layer_norm(layer.float(), layer.shape[2:]).mean(1)


def load_pretrained(
    location: str, revision: str | None = None, side: int | None = None
) -> PretrainedEncoder:
    """Return a Hugging Face model or folder, loaded on the CPU. Its own code is never run."""
    transformers = require("transformers", "vision")
    with loading(location, revision, "images", "vision") as (name, revision):
        config = json.loads(_fetch(name, "config.json", revision).read_bytes())
        if "pretrained_cfg" in config and config.get("architecture") in TIMM_RESNETS:
            weights = _fetch(name, "model.safetensors", revision)
            backbone, has_pooler = load_timm_resnet(config["architecture"], weights), True
        else:
            if "pretrained_cfg" in config:
                require("timm", "timm")
            backbone, has_pooler = _transformers_model(transformers, name, revision)
        settings = _preprocessing(transformers, name, revision, config)
        encoder = PretrainedEncoder(backbone, settings, side or settings.side, has_pooler).eval()
        probe = torch.from_numpy(encoder.probe())
        if (encoder.embed(probe) - encoder.embed(probe)).abs().max() > 1e-5:
            raise ValueError("its forward pass is random, so its features would not be repeatable.")
    return encoder


def _transformers_model(transformers: Any, name: str, revision: str | None) -> tuple[Any, bool]:
    model, report = transformers.AutoModel.from_pretrained(
        name, revision=revision, trust_remote_code=False, output_loading_info=True
    )
    model = getattr(model, "vision_model", model)
    if model.main_input_name != "pixel_values":
        raise ValueError("it does not take images. For a table of texts, add --text-column.")
    # What a checkpoint lacks is filled at random, differently on each worker. A classifier's
    # checkpoint lacks only the pooler, and its class token serves instead.
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not re.search("pooler|mask_token", key)]:
        raise ValueError(f"its files lack {counted(len(needed), 'weight')}, such as {needed[0]}.")
    if model.config.model_type == "vit_mae":
        model.config.mask_ratio = 0.0
    if model.config.model_type == "dinov2":
        # Of the last layer only the class token is used, and its result broadcasts to the rest.
        model.encoder.layer[-1].mlp.register_forward_pre_hook(lambda _, args: args[0][:, :1])
    return model.float(), not any("pooler" in key for key in missing)


def _preprocessing(
    transformers: Any, name: str, revision: str | None, config: dict[str, Any]
) -> Preprocessing:
    """Return the input size and pixel scaling of the model's processor, without its cropping."""
    if timm := config.get("pretrained_cfg"):  # timm's own transform always crops
        return _standardising(timm["input_size"][-1], timm["mean"], timm["std"])
    auto = transformers.models.auto.image_processing_auto
    if not auto.get_image_processor_config(name, revision=revision):
        raise ValueError(
            "it has no image processor, which says how pixels are scaled. Save one beside it, "
            "with AutoImageProcessor.from_pretrained(BASE_MODEL).save_pretrained(FOLDER)."
        )
    processor = auto.AutoImageProcessor.from_pretrained(
        name, revision=revision, trust_remote_code=False
    )
    channels = config.get("num_channels", 3)
    processor.do_convert_rgb = False

    def normalise(pixels: np.ndarray) -> Tensor:
        batch = processor(list(pixels), input_data_format="channels_last", return_tensors="pt")
        return batch["pixel_values"].float()

    square = np.zeros((1, *[int(np.min(config.get("image_size") or 224))] * 2, channels), np.uint8)
    side = min(normalise(square).shape[-2:])
    processor.do_resize = processor.do_center_crop = False
    return Preprocessing(side, channels, normalise)


def _standardising(side: int, mean: Sequence[float], std: Sequence[float]) -> Preprocessing:
    def normalise(pixels: np.ndarray) -> Tensor:
        return ((torch.tensor(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std)).movedim(3, 1)

    return Preprocessing(side, len(mean), normalise)


def _fetch(name: str, file: str, revision: str | None) -> Path:
    if Path(name).is_dir():
        return Path(name, file)
    return Path(require("huggingface_hub", "vision").hf_hub_download(name, file, revision=revision))
