"""What a model adds to its head to keep the gain of a fit's words, side columns and trees."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import entr

from emsl_dist.portable.forest import Forest
from emsl_dist.portable.regression import regress, weigh
from emsl_dist.portable.sides import SideRows, Sides

_INVERSE_PENALTY, _STEPS = 30.0, 25
_FITTED_TERMS = 2**22
_COLUMN_SCALE = np.float32(0.4)
_LEAST_GAIN = 0.05  # the share of the divergence from the fit that a part must remove
_LEAST_CHANCE = np.float32(0.003)


class Inputs(NamedTuple):
    """All that a model knows of some samples."""

    reduced: np.ndarray  # the features as the graph stores them
    rows: np.ndarray  # the same in the linear model's space
    logits: np.ndarray  # of the head
    sides: SideRows


class Joint(NamedTuple):
    """One linear model of all the views. Each table of coefficients has a column for each class."""

    of_rows: np.ndarray
    of_columns: np.ndarray
    of_words: np.ndarray
    intercept: np.ndarray

    @classmethod
    def fit(cls, inputs: Inputs, targets: np.ndarray, multilabel: bool) -> Self:
        """Return the logistic regression of the fit's probabilities on all the inputs."""
        some = slice(None, None, inputs.sides.words.nnz // _FITTED_TERMS + 1)
        words, columns = inputs.sides.take(some)
        tables = inputs.rows[some], _COLUMN_SCALE * columns, words
        parts = regress(tables, targets[some], multilabel, _INVERSE_PENALTY, _STEPS)
        # Half precision halves the largest array of a model, and changes no label that is clear.
        return cls(parts[0], _COLUMN_SCALE * parts[1], parts[2].astype(np.float16), parts[3])

    def logits(self, inputs: Inputs) -> np.ndarray:
        words, columns = inputs.sides
        used = np.unique(words.indices)
        logits = inputs.rows @ self.of_rows + columns @ self.of_columns + self.intercept
        return logits + words[:, used] @ self.of_words[used].astype(np.float32)


class Refinement(NamedTuple):
    """The logits become a sum of the head's, the joint model's and the forest's, by `trust`.

    The forest reads the side columns if there are any, and otherwise the reduced features.
    """

    sides: Sides
    trust: np.ndarray
    joint: Joint | None = None
    forest: Forest | None = None

    def logits(self, inputs: Inputs, multilabel: bool) -> np.ndarray:
        """Return (samples, classes)."""
        return self._opinions(inputs, multilabel) @ self.trust

    @classmethod
    def fit(
        cls,
        sides: Sides,
        has_trees: bool,
        taught: tuple[Inputs, np.ndarray],
        judged: tuple[Inputs, np.ndarray],
        multilabel: bool,
    ) -> Self | None:
        """Return the parts that bring the `judged` rows nearer their targets, or None if none does.

        `taught` and `judged` are each some samples with the fit's probabilities of them.
        """
        inputs, targets = judged
        entropy = float((entr(targets) + multilabel * entr(1 - targets)).sum(dtype=float))

        def weighed(rival: Self) -> tuple[Self, float]:
            opinions = rival._opinions(inputs, multilabel)
            trust, loss = weigh(opinions, targets, multilabel, [(0, 4)] * opinions.shape[2])
            return rival._replace(trust=trust), loss - entropy

        best, divergence = weighed(cls(Sides(), np.ones(1)))
        parts: list[dict] = []
        if sides.names:
            parts.append({"joint": Joint.fit(*taught, multilabel)})
        if has_trees or sides.encoder:
            rows = taught[0].sides.columns if sides.encoder else taught[0].reduced
            parts.append({"forest": Forest.fit(rows, taught[1])})
        for part in parts:
            rival, rest = weighed(best._replace(sides=sides, **part))
            if rest < (1 - _LEAST_GAIN) * divergence:
                best, divergence = rival, rest
        return best if best.joint or best.forest else None

    def _opinions(self, inputs: Inputs, multilabel: bool) -> np.ndarray:
        """Return (samples, classes, parts) logits."""
        opinions = [inputs.logits]
        if self.joint:
            opinions.append(self.joint.logits(inputs))
        if self.forest:
            shares = self.forest.predict(
                inputs.sides.columns if self.sides.encoder else inputs.reduced
            )
            against = np.log(1 - shares + _LEAST_CHANCE) if multilabel else 0
            opinions.append(np.log(shares + _LEAST_CHANCE) - against)
        return np.stack(opinions, axis=2)
