"""The settings of a training run, and the schedule that follows from them."""

from dataclasses import dataclass

from emsl_dist.errors import InputError
from emsl_dist.limits import (
    MAX_BATCH_SIZE,
    MAX_NEIGHBORS,
    MAX_TRAINING_STEPS,
    check_choice,
    check_count,
    check_number,
)

METHODS = ("ems1l", "lgc")

_RAMP_STEPS = 50
_DECAY_SHARE = 0.4


@dataclass(frozen=True)
class Recipe:
    """How `DeepEMS1L` trains. The defaults suit the small network on a CPU.

    Parameters
    ----------
    method : {"ems1l", "lgc"}, default="ems1l"
        The propagation that makes the pseudo-labels.
    rounds : int, default=16
        How many times the graph is built. With 0, every step trains on the labels alone.
    steps : int, default=12000
        The optimiser's steps in all, however many rounds share them.
    warmup : float, default=0.15
        The share of the steps that comes before the first round.
    batch_size : int, default=64
        The images in a step.
    labelled_share : float, default=0.25
        The share of a batch that keeps true labels once there are pseudo-labels.
    learning_rate, weight_decay : float
        Those of SGD with Nesterov momentum.
    augmentation : float, default=1.0
        The strength of the random changes to images, or 0 for none.
    flip : bool, default=False
        Also mirror images left to right. That is wrong for digits, text and X-rays.
    n_neighbors : int, default=10
        The neighbours of each image in the graph.
    appearance : bool, default=True
        Let the images' shading and edges join the network's features in the graph.
    rank_certainty : bool, default=True
        Weigh a pseudo-label by the rank of its certainty in its class, and not by its value.

    Examples
    --------
    >>> from emsl_dist.deep import Recipe
    >>> Recipe(steps=2000, flip=True).warmup_steps
    300
    """

    method: str = "ems1l"
    rounds: int = 16
    steps: int = 12_000
    warmup: float = 0.15
    batch_size: int = 64
    labelled_share: float = 0.25
    learning_rate: float = 0.05
    weight_decay: float = 5e-4
    augmentation: float = 1.0
    flip: bool = False
    n_neighbors: int = 10
    appearance: bool = True
    rank_certainty: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_count("rounds", self.rounds, 0, MAX_TRAINING_STEPS)
        check_count("steps", self.steps, 1, MAX_TRAINING_STEPS)
        check_count("batch_size", self.batch_size, 2, MAX_BATCH_SIZE)
        check_count("n_neighbors", self.n_neighbors, 1, MAX_NEIGHBORS)
        limits = {"warmup": 1, "labelled_share": 1, "weight_decay": 1, "augmentation": 4}
        for name, below in limits.items():
            check_number(name, getattr(self, name), 0, below, or_equal=True)
        check_number("learning_rate", self.learning_rate, 0)
        if self.rounds > self.steps - self.warmup_steps:
            raise InputError(
                f"{self.rounds} rounds do not fit in the {self.steps - self.warmup_steps} steps "
                "that follow the warm-up. Ask for more steps or fewer rounds."
            )

    @property
    def warmup_steps(self) -> int:
        """The number of steps on the labels alone, before the first round."""
        return int(self.warmup * self.steps)

    @property
    def round_starts(self) -> list[int]:
        """The steps before which the pseudo-labels are made anew."""
        rest = self.steps - self.warmup_steps
        return [self.warmup_steps + rest * index // self.rounds for index in range(self.rounds)]

    def rate_at(self, step: int) -> float:
        """Return the learning rate, which rises briefly, holds, and then falls linearly.

        Parameters
        ----------
        step : int
            The optimiser's step, counted from 0.

        Returns
        -------
        float
            The learning rate at that step.
        """
        rise, fall = (step + 1) / _RAMP_STEPS, (1 - step / self.steps) / _DECAY_SHARE
        return self.learning_rate * min(rise, 1, fall)


# The network and the settings of each named recipe.
RECIPES = {
    "cpu": ("small", Recipe()),
    "paper": (
        "cnn13",
        Recipe(
            rounds=180,
            steps=200_000,
            warmup=0.1,
            batch_size=100,
            labelled_share=0.5,
            weight_decay=2e-4,
            flip=True,
            n_neighbors=50,
            appearance=False,
            rank_certainty=False,
        ),
    ),
}
