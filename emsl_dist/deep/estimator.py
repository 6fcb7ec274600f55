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
    network : {"small", "cnn13"}, "package.module:factory" or torch.nn.Module, default="small"
        The encoder, which maps floats of shape (n, C, H, W) to features. A module is copied, and
        the linear head is added to the copy.
    recipe : Recipe, optional
        How to train. The default is `Recipe()`.
    device : str, optional
        The name of a torch device. The default is a CUDA GPU if there is one.
    checkpoint : path or URL, optional
        A file in which `fit` keeps its progress, and from which it resumes.
    scratch : path or URL, optional
        A folder that every worker can reach, to hold a graph during its round. Without it, this
        process builds the graphs and the workers only solve.
    client : distributed.Client, optional
        Where graphs are solved. By default it is the current Dask client, or else threads.
    random_state : int, default=0
        The seed of the weights, the batches, the augmentation and the graphs.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    transduction_ : ndarray of shape (n_images,)
        The trained network's class for each image given to `fit`. A labelled one keeps its label.
    label_distributions_ : ndarray of shape (n_images, n_classes)
        The probabilities behind `transduction_`.
    pseudo_labels_ : ndarray of shape (n_images,)
        The last round's index into `classes_` for each image, or -1.
    network_ : torch.nn.Module
        The trained classifier, in evaluation mode.

    Examples
    --------
    Ten steps only show the calls. Real training takes thousands.

    >>> import numpy as np
    >>> from sklearn.datasets import load_digits
    >>> from emsl_dist.deep import DeepEMS1L, Recipe
    >>> images = np.uint8(load_digits().images[:100] * 15)
    >>> y = np.where(np.arange(100) < 20, load_digits().target[:100], -1)
    >>> model = DeepEMS1L(recipe=Recipe(steps=10, rounds=1)).fit(images, y)
    >>> model.predict_proba(images[:3]).shape
    (3, 10)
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
        """Train the network.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width) or (n_images, height, width, channels)
            The images, labelled or not.
        y : array-like of shape (n_images,)
            The class of each image, or -1 for no label.

        Returns
        -------
        DeepEMS1L
            This estimator, trained.
        """
        recipe, seed = self.recipe or Recipe(), self.random_state
        check_count("random_state", seed, 0, 2**32 - 1)
        pixels = as_pixels(X)
        classes, codes = _class_codes(y, len(pixels))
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
        """Return the probability of each class for any images.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width) or (n_images, height, width, channels)
            The images. They are resized to the size of those in training.

        Returns
        -------
        ndarray of shape (n_images, n_classes)
            The probabilities, in the order of `classes_`.
        """
        check_is_fitted(self)
        return probabilities(self.network_, as_pixels(X, self.network_.image_shape))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each image.

        Parameters
        ----------
        X : array-like of shape (n_images, height, width) or (n_images, height, width, channels)
            The images. They are resized to the size of those in training.

        Returns
        -------
        ndarray of shape (n_images,)
            Entries of `classes_`.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, folder: PathLike) -> None:
        """Write the network for `emsl embed --model` and `vision.networks.load_classifier`.

        Parameters
        ----------
        folder : path
            Where to write the weights, as safetensors, and their description.
        """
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


def _class_codes(y: Any, n_images: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and each image's index into them or -1."""
    classes, codes = encode(y, n_images)
    if codes.ndim == 2:
        raise InputError("y gives several labels an image, and DeepEMS1L learns one.")
    if len(classes) < 2:
        raise InputError(f"Training needs labels of two classes or more, not {len(classes)}.")
    return classes, codes.astype(np.int64)
