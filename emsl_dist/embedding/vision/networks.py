"""The image classifiers that `emsl deep` trains, and how a saved one is loaded."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Callable, Sequence

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from emsl_dist.embedding.vision import ImageShape
from emsl_dist.errors import InputError
from emsl_dist.store.location import Location

MODEL_TYPE = "emsl_deep"
CUSTOM = "custom"


def small_cnn(image_shape: ImageShape) -> nn.Module:
    """Return five convolutions sized for a CPU, and one more for each doubling past 32 pixels."""
    side, channels = max(image_shape[:2]), image_shape[2]
    plan = [(32, 2), (64, 2), (64, 1), (128, 2), (128, 1)]
    plan[1:1] = [(32, 2)] * max((side // 32).bit_length() - 1, 0)
    layers: list[nn.Module] = []
    for width, stride in plan:
        # Striding is much cheaper than pooling on a CPU. It stops at a map of about 4 x 4.
        stride = stride if side > 5 else 1
        layers += [
            nn.Conv2d(channels, width, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
        ]
        side, channels = -(-side // stride), width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))


def cnn13(image_shape: ImageShape) -> nn.Module:
    """Return the 13-layer network of Laine and Aila (2017), for sides of 12 pixels or more."""

    def convolution(inputs: int, outputs: int, size: int = 3, padding: int = 1) -> nn.Module:
        return nn.Sequential(
            weight_norm(nn.Conv2d(inputs, outputs, size, padding=padding, bias=False)),
            nn.BatchNorm2d(outputs),
            nn.LeakyReLU(0.1, inplace=True),
        )

    def stage(inputs: int, width: int) -> nn.Module:
        convolutions = [convolution(n, width) for n in (inputs, width, width)]
        return nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.Dropout(0.5))

    return nn.Sequential(
        stage(image_shape[2], 128),
        stage(128, 256),
        convolution(256, 512, padding=0),
        convolution(512, 256, size=1, padding=0),
        convolution(256, 128, size=1, padding=0),
        nn.AdaptiveAvgPool2d(1),
    )


ARCHITECTURES: dict[str, Callable[[ImageShape], nn.Module]] = {"small": small_cnn, "cnn13": cnn13}


class ImageClassifier(nn.Module):
    """Pixel normalisation, an encoder that gives features, and a linear layer that scores them.

    `encoder` is a name in ARCHITECTURES, a module that maps (n, C, H, W) floats to features,
    or "package.module:factory" naming a class or function that makes one without arguments.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, encoder: str | nn.Module, image_shape: ImageShape, classes: Sequence[object]
    ) -> None:
        super().__init__()
        self.image_shape = image_shape
        self.classes = list(classes)
        if isinstance(encoder, str) and encoder in ARCHITECTURES:
            self.architecture, self.encoder = encoder, ARCHITECTURES[encoder](image_shape)
        else:
            self.architecture, self.encoder = CUSTOM, _custom_encoder(encoder)
        self.register_buffer("mean", torch.zeros(image_shape[2], 1, 1))
        self.register_buffer("std", torch.ones(image_shape[2], 1, 1))
        self.head = nn.Linear(self._count_features(), len(self.classes))

    def features(self, images: Tensor) -> Tensor:
        """Return the features of (n, C, H, W) images whose values lie in [0, 1]."""
        return self.encoder((images - self.mean) / self.std).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))

    def embed(self, pixels: Tensor) -> Tensor:
        """Return the float32 features of (n, H, W, C) uint8 images."""
        with torch.no_grad():
            return self.features(to_unit_range(pixels.to(self.mean.device))).float()

    def _count_features(self) -> int:
        self.cpu().eval()
        try:
            return self.embed(torch.zeros(2, *self.image_shape, dtype=torch.uint8)).shape[1]
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
            height, width, channels = self.image_shape
            raise InputError(
                f"The {self.architecture} network cannot turn a batch of shape (n, {channels}, "
                f"{height}, {width}) into one tensor of features ({error}). Change the image "
                "size, the channels or the network."
            ) from error


def to_unit_range(pixels: Tensor) -> Tensor:
    """Return (n, H, W, C) uint8 images as (n, C, H, W) float32 from 0 to 1."""
    return pixels.permute(0, 3, 1, 2).contiguous() / 255


def _custom_encoder(encoder: str | nn.Module) -> nn.Module:
    if isinstance(encoder, nn.Module):
        return encoder
    if not isinstance(encoder, str) or ":" not in encoder:
        raise InputError(
            f"The network must be {', '.join(ARCHITECTURES)}, a torch module or "
            f"package.module:factory, not {encoder!r}."
        )
    try:
        module = pkgutil.resolve_name(encoder)()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot make the network {encoder!r}: {error}. Its module must be installed or on "
            "PYTHONPATH, and its factory must take no arguments."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{encoder!r} must give a torch module, not {type(module).__name__}.")
    return module


def load_classifier(
    folder: str | os.PathLike[str], encoder: str | nn.Module | None = None
) -> ImageClassifier:
    """Load a network that `emsl deep` or `DeepEMS1L.save` wrote.

    Parameters
    ----------
    folder : str or path-like
        The saved network's folder, which may be an fsspec URL.
    encoder : str or torch.nn.Module, optional
        For a custom network, the module or "package.module:factory" that was given for training.
        It is needed because the folder never names code to run.

    Returns
    -------
    torch.nn.Module
        The network, on the CPU and in evaluation mode. It maps floats from 0 to 1, of shape
        (n, channels, height, width), to logits of shape (n, n_classes), ordered as its `classes`.

    Examples
    --------
    >>> import numpy as np
    >>> import torch
    >>> from emsl_dist.deep import DeepEMS1L, Recipe
    >>> from emsl_dist.vision.networks import load_classifier
    >>> images = np.random.default_rng(0).integers(256, size=(40, 8, 8), dtype="uint8")
    >>> model = DeepEMS1L(recipe=Recipe(steps=2, rounds=1)).fit(images, [0, 1, -1, -1] * 10)
    >>> model.save("network")
    >>> load_classifier("network")(torch.rand(3, 1, 8, 8)).shape
    torch.Size([3, 2])
    """
    try:
        config = (Location.of(folder) / "config.json").read_json()
        weights = safetensors.torch.load((Location.of(folder) / "model.safetensors").read())
        architecture, classes = config["architecture"], config["classes"]
        height, width, channels = config["image_shape"]
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{folder} does not hold a whole network saved by `emsl deep` ({error})."
        ) from error
    if encoder is None and architecture not in ARCHITECTURES:
        raise InputError(
            f"{folder} holds the weights of a custom network. Name its code as you did for "
            "training: --network package.module:factory, or encoder= in Python."
        )
    network = ImageClassifier(
        architecture if encoder is None else encoder, (height, width, channels), classes
    )
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"The weights in {folder} are for another network. {error}") from error
    return network.eval()
