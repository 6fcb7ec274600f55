"""Section 4.3 of Aviles-Rivero et al. (2019): labels first, then rounds of pseudo-labels."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from emsl_dist.deep.checkpoint import TrainingCheckpoint
from emsl_dist.deep.pseudolabels import PseudoLabeller, PseudoLabels
from emsl_dist.deep.recipe import Recipe
from emsl_dist.deep.trainer import Trainer
from emsl_dist.deep.views import Views
from emsl_dist.errors import InputError
from emsl_dist.progress import hushed, progress

logger = logging.getLogger("emsl_dist")

STEPS_PER_CHECKPOINT = 500
SAMPLE_SIZE = 1024


def train(
    trainer: Trainer,
    pixels: np.ndarray,
    y: np.ndarray,
    seed: int,
    checkpoint: TrainingCheckpoint | None,
    propagate: PseudoLabeller,
) -> PseudoLabels:
    """Follow the trainer's recipe to its end, and return the last round's pseudo-labels."""
    recipe = trainer.recipe
    done, pseudo = 0, PseudoLabels(y, np.zeros(len(y)))
    state = checkpoint.load() if checkpoint else None
    if state:
        trainer.restore(state)
        done = int(state["step"])
        pseudo = PseudoLabels(state["codes"].numpy(), state["weights"].numpy())
        logger.info("Resuming at step %s of %s.", f"{done:,}", f"{recipe.steps:,}")
    sample = sample_rows(len(pixels), seed)
    views = Views(trainer, pixels, sample)
    rounds = {step: number for number, step in enumerate(recipe.round_starts, 1)}
    stops = sorted({*range(0, recipe.steps, STEPS_PER_CHECKPOINT), *rounds, recipe.steps})

    with progress("Training", recipe.steps - done, "step") as bar:
        for start, stop in itertools.pairwise(step for step in stops if step >= done):
            if start in rounds and (y < 0).any():
                previous = pseudo.codes
                with hushed():  # its bars would bury the training bar
                    pseudo = propagate(views.current(), y)
                changed = np.count_nonzero(pseudo.codes != previous)
                bar.set_postfix_str(f"round {rounds[start]}/{len(rounds)}: {changed:,} relabelled")
            # Seeding each stretch by its first step lets a resumed run retrace an unbroken one.
            with seeded(trainer.device, seed, start) as rng:
                batches = draw_batches(rng, y, pseudo, recipe, stop - start)
                for step, rows in enumerate(batches, start):
                    trainer.step(step, pixels[rows], pseudo.codes[rows])
                    bar.update()
            if not all(parameter.isfinite().all() for parameter in trainer.parameters):
                raise InputError(f"Training diverged before step {stop}. Lower the learning rate.")
            if checkpoint:
                position = {"step": stop, **pseudo._asdict()}
                checkpoint.save(trainer.state() | {k: torch.tensor(v) for k, v in position.items()})
    trainer.calibrate(pixels[sample])
    return pseudo


def draw_batches(
    rng: np.random.Generator, y: np.ndarray, pseudo: PseudoLabels, recipe: Recipe, n_batches: int
) -> np.ndarray:
    """Return (n_batches, batch size) row numbers, drawn so that all classes are equally likely.

    Drawing an image in proportion to its weight gives the expected gradient of the weighted loss,
    and spends no time on images that count for little.
    """

    def draw(weights: np.ndarray, count: int) -> np.ndarray:
        return rng.choice(len(y), (n_batches, count), p=weights / weights.sum())

    by_label = np.where(y >= 0, 1 / np.bincount(y[y >= 0])[y], 0)
    if not pseudo.weights.any():
        return draw(by_label, recipe.batch_size)
    n_true = min(round(recipe.labelled_share * recipe.batch_size), recipe.batch_size - 1)
    return np.hstack([draw(by_label, n_true), draw(pseudo.weights, recipe.batch_size - n_true)])


def sample_rows(n_images: int, seed: int) -> np.ndarray:
    """Return random rows. The first rows may be of one class, if folders sort images by class."""
    return np.random.default_rng(seed).choice(n_images, min(SAMPLE_SIZE, n_images), replace=False)


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[np.random.Generator]:
    """Seed torch for a block, and leave the caller's random state as it was."""
    rng = np.random.default_rng(key)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(rng.integers(2**63))
        yield rng
