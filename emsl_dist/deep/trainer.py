"""Gradient steps on a network, and the running average of its weights that does the predicting."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import get_ema_multi_avg_fn

from emsl_dist.deep.augment import augment
from emsl_dist.deep.recipe import Recipe
from emsl_dist.embedding.devices import has_fast_bfloat16, usable_device
from emsl_dist.embedding.vision.networks import CUSTOM, ImageClassifier, to_unit_range

MOMENTUM = 0.9
LABEL_SMOOTHING = 0.1
AVERAGE_DECAY = 0.99
PIXELS_PER_PASS = 256 * 32 * 32


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or else a CUDA GPU if there is one."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    return usable_device(name)


def in_batches(pixels: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """Yield all the images, as network input, in near-equal batches that fit in memory."""
    per_pass = max(PIXELS_PER_PASS // (pixels.shape[1] * pixels.shape[2]), 8)
    for batch in np.array_split(pixels, -(-len(pixels) // per_pass)):
        yield to_unit_range(torch.from_numpy(batch.copy()).to(device))


@torch.no_grad()
def probabilities(network: ImageClassifier, pixels: np.ndarray) -> np.ndarray:
    batches = in_batches(pixels, network.mean.device)
    return torch.cat([network(images).softmax(1).cpu() for images in batches]).numpy()


class Trainer:
    """Trains a student. The teacher averages its weights, which gives steadier features."""

    def __init__(self, network: ImageClassifier, recipe: Recipe, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.student = network.to(device).train()
        # Faster, but a user's module may call view() on what it takes to be contiguous.
        if network.architecture != CUSTOM:
            self.student.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.teacher = copy.deepcopy(self.student).eval()
        self.parameters = list(self.student.parameters())
        self.averages = list(self.teacher.parameters())
        self.optimiser = torch.optim.SGD(
            self.parameters,
            momentum=MOMENTUM,
            weight_decay=recipe.weight_decay,
            nesterov=True,
            foreach=True,
        )
        self.bfloat16 = has_fast_bfloat16(device)

    def step(self, index: int, pixels: np.ndarray, codes: np.ndarray) -> None:
        """Learn from one batch."""
        images = to_unit_range(torch.from_numpy(pixels).to(self.device))
        images = augment(images, self.recipe.augmentation, self.recipe.flip)
        with self._autocast():
            scores = self.student(images)
        targets = torch.from_numpy(codes).to(self.device)
        loss = functional.cross_entropy(scores.float(), targets, label_smoothing=LABEL_SMOOTHING)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.param_groups[0]["lr"] = self.recipe.rate_at(index)
        self.optimiser.step()
        # Early on the average decays faster, or it would retain the random initial weights.
        decay = min(AVERAGE_DECAY, index / (index + 10))
        get_ema_multi_avg_fn(decay)(self.averages, self.parameters, None)

    @torch.no_grad()
    def calibrate(self, pixels: np.ndarray) -> None:
        """Measure the teacher's batch statistics on plain images, which the student never sees.

        `swa_utils.update_bn` would switch dropout on too, which inflates the variances.
        """
        for kept, current in zip(self.teacher.buffers(), self.student.buffers(), strict=True):
            kept.copy_(current)
        for layer in self.teacher.modules():
            if isinstance(layer, _BatchNorm):
                layer.reset_running_stats()
                layer.momentum = None  # a plain mean over the batches
                layer.train()
        for images in in_batches(pixels, self.device):
            self.teacher(images)
        self.teacher.eval()

    @torch.no_grad()
    def features(self, pixels: np.ndarray) -> np.ndarray:
        """Return the teacher's features. With `flip`, those of each mirror image are added."""
        parts = []
        with self._autocast():
            for images in in_batches(pixels, self.device):
                features = self.teacher.features(images).float()
                if self.recipe.flip:
                    features = features + self.teacher.features(images.flip(3))
                parts.append(features.cpu())
        return torch.cat(parts).numpy()

    def state(self) -> dict[str, Tensor]:
        """Return all the tensors that the next step depends on, by name."""
        momenta = self.optimiser.state_dict()["state"]
        return {
            **self.student.state_dict(prefix="student."),
            **self.teacher.state_dict(prefix="teacher."),
            **{f"momentum.{index}": kept["momentum_buffer"] for index, kept in momenta.items()},
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        self.student.load_state_dict(part("student."))
        self.teacher.load_state_dict(part("teacher."))
        for index, momentum in part("momentum.").items():
            parameter = self.parameters[int(index)]
            buffer = torch.empty_like(parameter).copy_(momentum)
            self.optimiser.state[parameter]["momentum_buffer"] = buffer

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16)
