"""The two views of an image from which a round's graph is built.

A network that has learnt a few labels draws each class together, mistakes included, so a graph of
its features alone mostly hands its own answers back. An image's appearance owes nothing to the
labels. Where it predicts the class, it lets the graph correct the network.
"""

import math
from functools import cached_property

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from torch import Tensor
from torch.nn import functional

from emsl_dist.deep.trainer import Trainer, in_batches, probabilities

N_COMPONENTS = 50
N_DIRECTIONS = 8
MAX_SIDE = 32
CELLS = 9
# How much appearance counts against the network's features when its relevance is 1.
APPEARANCE_WEIGHT = 2


class Views:
    """Makes the features for each round's graph.

    Statistics are measured on the images in `sample`.
    """

    def __init__(self, trainer: Trainer, pixels: np.ndarray, sample: np.ndarray) -> None:
        self.trainer, self.pixels, self.sample = trainer, pixels, sample

    def current(self) -> np.ndarray:
        """Return each image's features for the graph, from the network as it is now."""
        self.trainer.calibrate(self.pixels[self.sample])
        features = self.trainer.features(self.pixels)
        if not self.trainer.recipe.appearance:
            return features
        guesses = probabilities(self.trainer.teacher, self.pixels[self.sample]).argmax(axis=1)
        weight = APPEARANCE_WEIGHT * relevance(self._appearance[self.sample], guesses)
        return np.hstack([Whitening(features[self.sample])(features), weight * self._appearance])

    @cached_property
    def _appearance(self) -> np.ndarray:
        return appearance(self.pixels, self.sample)


class Whitening:
    """Projects onto the leading principal components, partly whitened, as unit vectors."""

    def __init__(self, sample: np.ndarray) -> None:
        pca = PCA(min(N_COMPONENTS, *sample.shape), random_state=0)
        with np.errstate(divide="ignore", invalid="ignore"):  # a sample may be constant
            pca.fit(sample)
        variances = pca.explained_variance_
        self.mean = pca.mean_
        self.axes = pca.components_.T / (variances + 1e-4 * variances[0] + 1e-30) ** 0.2

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return normalize((rows - self.mean) @ self.axes)


def appearance(pixels: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Return each image's shading and edges as a short unit vector, by a PCA fitted on `sample`."""
    cpu, views = torch.device("cpu"), []
    for describe in (_shading, _edges):
        examples = torch.cat([describe(batch) for batch in in_batches(pixels[sample], cpu)])
        whiten = Whitening(examples.flatten(1).numpy())
        batches = in_batches(pixels, cpu)
        views.append(np.concatenate([whiten(describe(b).flatten(1).numpy()) for b in batches]))
    return normalize(np.hstack(views))


def relevance(view: np.ndarray, codes: np.ndarray) -> float:
    """Return how often nearest neighbours share a class, from 0 (by chance) to 1 (always)."""
    similarity = view @ view.T
    np.fill_diagonal(similarity, -np.inf)
    agreement = np.mean(codes[similarity.argmax(axis=1)] == codes)
    chance = np.sum((np.bincount(codes) / len(codes)) ** 2)
    return float(max(agreement - chance, 0) / (1 - chance)) if chance < 1 else 1.0


def _shading(images: Tensor) -> Tensor:
    size = [min(side, MAX_SIDE) for side in images.shape[2:]]
    return functional.adaptive_avg_pool2d(images, (size[0], size[1])).sqrt()


def _edges(images: Tensor) -> Tensor:
    """Return the strength of the brightness gradient in each direction, over a grid of cells."""
    grey = functional.pad(_shading(images).mean(1, keepdim=True), (1, 1, 1, 1), "replicate")
    across = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]
    down = grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    strength = torch.hypot(across, down)
    angles = torch.arange(N_DIRECTIONS).view(-1, 1, 1) * (2 * math.pi / N_DIRECTIONS)
    alignment = (across * angles.cos() + down * angles.sin()).relu() / (strength + 1e-8)
    return functional.adaptive_avg_pool2d(strength * alignment.square() ** 3, CELLS).sqrt()
