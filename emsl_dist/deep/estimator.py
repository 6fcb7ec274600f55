"""The Python interface of Deep EMS-1L."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from emsl_dist.deep.checkpoint import TrainingCheckpoint
from emsl_dist.deep.images import as_pixels
from emsl_dist.deep.loop import sample_rows, seeded, train
from emsl_dist.deep.pseudolabels import PseudoLabeller
from emsl_dist.deep.recipe import Recipe
from emsl_dist.deep.saving import save_classifier
from emsl_dist.deep.trainer import Trainer, choose_device, probabilities
from emsl_dist.embedding.vision.networks import ImageClassifier
from emsl_dist.errors import InputError
from emsl_dist.estimators.targets import encode
from emsl_dist.io.files import PathLike
from emsl_dist.limits import check_count
from emsl_dist.store.location import Location

if TYPE_CHECKING:
    from distributed import Client


class DeepEMS1L(ClassifierMixin, BaseEstimator):
    """An image classifier trained on a few labels and on pseudo-labels for the other images.

    Parameters
    ----------
    network : "small", "cnn13", a torch module that maps (n, C, H, W) floats to features, or
        "package.module:factory". A module is copied, and the linear head is added to the copy.
    recipe : how to train; None means `Recipe()`.
    device : a torch device's name; None means a CUDA GPU if there is one.
    checkpoint : a file or URL in which `fit` keeps its progress, and from which it resumes.
    scratch : a folder or URL that every worker can reach, to hold a graph during its round. With
        None, this process builds the graphs and the workers only solve.
    client : where graphs are solved; None means the current Dask client, or threads.
    random_state : the seed of the weights, the batches, the augmentation and the graphs.

    Attributes
    ----------
    classes_ : the classes, sorted.
    transduction_, label_distributions_ : the trained network's classes and probabilities for the
        images given to `fit`. A labelled image keeps its label.
    pseudo_labels_ : the last round's index into `classes_` for each image, or -1.
    network_ : the trained `ImageClassifier`, in evaluation mode.
    """

    classes_: np.ndarray
    label_distributions_: np.ndarray
    network_: ImageClassifier

    def __init__(
        self,
        network: str | torch.nn.Module = "small",
        recipe: Recipe | None = None,
        *,
        device: str | None = None,
        checkpoint: PathLike | None = None,
        scratch: PathLike | None = None,
        client: Client | None = None,
        random_state: int = 0,
    ) -> None:
        self.network = network
        self.recipe = recipe
        self.device = device
        self.checkpoint = checkpoint
        self.scratch = scratch
        self.client = client
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Train on images of shape (n, height, width[, channels]). In `y`, -1 is no label."""
        recipe, seed = self.recipe or Recipe(), self.random_state
        check_count("random_state", seed, 0, 2**32 - 1)
        pixels = as_pixels(X)
        classes, codes = encode_labels(y, len(pixels))
        device = choose_device(self.device)
        network = self._new_network(pixels, classes, device)
        checkpoint = None
        if self.checkpoint is not None:
            shapes = {name: tuple(t.shape) for name, t in network.state_dict().items()}
            settings = f"{recipe} {seed} {network.image_shape} {shapes}"
            checkpoint = TrainingCheckpoint(self.checkpoint, pixels, codes, settings)
        scratch = None if self.scratch is None else Location.of(self.scratch)
        propagate = PseudoLabeller(recipe, seed, self.client, scratch)
        trainer = Trainer(network, recipe, device)
        self.pseudo_labels_ = train(trainer, pixels, codes, seed, checkpoint, propagate).codes
        self.classes_, self.network_ = classes, trainer.teacher
        self.label_distributions_ = self.predict_proba(pixels)
        labelled = codes >= 0
        self.label_distributions_[labelled] = np.eye(len(classes))[codes[labelled]]
        self.transduction_ = classes[self.label_distributions_.argmax(axis=1)]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Class probabilities for any images, which are resized to the size of training."""
        check_is_fitted(self)
        return probabilities(self.network_, as_pixels(X, self.network_.image_shape))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each image."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, folder: PathLike) -> None:
        """Write the network for `emsl embed --model` and `vision.networks.load_classifier`."""
        check_is_fitted(self)
        save_classifier(self.network_, folder)

    def _new_network(
        self, pixels: np.ndarray, classes: np.ndarray, device: torch.device
    ) -> ImageClassifier:
        _, height, width, channels = pixels.shape
        with seeded(device, self.random_state):
            encoder = copy.deepcopy(self.network)
            network = ImageClassifier(encoder, (height, width, channels), classes.tolist())
        values = pixels[sample_rows(len(pixels), self.random_state)].reshape(-1, channels)
        network.mean[:, 0, 0] = torch.tensor(values.mean(axis=0) / 255)
        network.std[:, 0, 0] = torch.tensor(values.std(axis=0).clip(min=1) / 255)
        return network


def encode_labels(y: Any, n_images: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and each image's index into them or -1."""
    classes, codes = encode(y, n_images)
    if codes.ndim == 2:
        raise InputError("y gives several labels an image, and DeepEMS1L learns one.")
    if len(classes) < 2:
        raise InputError(f"Training needs labels of two classes or more, not {len(classes)}.")
    return classes, codes.astype(np.int64)
