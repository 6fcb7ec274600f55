"""How a job's cost grows with its rows: fitted to small runs, and checked on a larger one."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import nnls

REACH = 10  # a model is checked this many times beyond its runs, and projects no further
_LEAST_ROWS, _LEAST_ROWS_PER_THREAD = 100_000, 20_000
_LEAST_RISE = 2.0  # from the smallest run to the largest, or fixed costs hide the growth
_MOST_MISS = 1.5
_EXPONENTS = np.linspace(1, 2, 101)
_NOISE = 0.05  # of a timing


class Run(NamedTuple):
    rows: int
    build_seconds: float
    fit_seconds: float


COSTS = Run._fields[1:]


@dataclass(frozen=True)
class CostModel:
    """seconds = fixed + per_million · (rows / 10⁶) ^ exponent"""

    fixed: float
    per_million: float
    exponent: float

    @classmethod
    def fit(cls, rows: Sequence[int], seconds: Sequence[float]) -> Self:
        """The least exponent whose relative errors are as small as any other's, up to noise."""
        millions, weights = np.array(rows) / 1e6, 1 / np.array(seconds)
        fits = [
            nnls(np.column_stack([weights, weights * millions**power]), np.ones(len(rows)))
            for power in _EXPONENTS
        ]
        errors = np.array([error for _, error in fits])
        best = np.argmax(errors**2 <= errors.min() ** 2 + _NOISE**2)
        constant, growing = fits[best][0].tolist()
        return cls(constant, growing, float(_EXPONENTS[best]))

    def seconds(self, rows: int) -> float:
        return self.fixed + self.per_million * (rows / 1e6) ** self.exponent


def least_rows(threads: int) -> int:
    """What the largest of the runs that a model is fitted to must have."""
    return max(_LEAST_ROWS, _LEAST_ROWS_PER_THREAD * threads)


def ladder(held_out_rows: int) -> list[int]:
    """The sizes to fit to, for a check on so many rows."""
    return [held_out_rows // REACH // part for part in (8, 4, 2, 1)]


def judge(runs: Sequence[Run], held_out: Run) -> dict[str, Any]:
    """For each cost its model and its check and, if it passes, a projection from all the runs."""
    rows, beyond = [run.rows for run in runs], REACH * held_out.rows
    result: dict[str, Any] = {
        "fitted_to": [run._asdict() for run in runs],
        "cost_model": {},
        "held_out": {"rows": held_out.rows},
        "projection": {"rows": beyond},
        "refusals": {},
    }
    for cost in COSTS:
        seconds, measured = [getattr(run, cost) for run in runs], getattr(held_out, cost)
        model = CostModel.fit(rows, seconds)
        predicted = model.seconds(held_out.rows)
        result["cost_model"][cost] = asdict(model)
        result["held_out"][cost] = {"predicted": predicted, "measured": measured}
        if seconds[-1] < _LEAST_RISE * seconds[0]:
            result["refusals"][cost] = "fixed costs hide its growth in runs this small"
        elif (miss := max(predicted / measured, measured / predicted)) > _MOST_MISS:
            result["refusals"][cost] = f"its model missed the check by a factor of {miss:.1f}"
        else:
            final = CostModel.fit([*rows, held_out.rows], [*seconds, measured])
            growth = final.seconds(beyond) / final.seconds(held_out.rows)
            result["projection"][cost] = measured * growth
    return result
