"""The sizes that emsl_dist accepts, and one form of error for a setting that is out of range."""

import math
import numbers
import sys
from collections.abc import Collection
from typing import Any

from emsl_dist.errors import InputError

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**16
MAX_CLASSES = 20_000
MAX_FINDINGS = 1000
MAX_DENSE_CLASSES = 1000  # where every row needs a score for each, as in clustering
MAX_NEIGHBORS = 200
MAX_BLOCKS = 2**14
MAX_HOPS = 1000
MAX_INNER_ITERATIONS = 10**5
MAX_TRAINING_STEPS = 10**8
MAX_BATCH_SIZE = 2**16
_BLOCKS_FOR_ANY_ROWS = 128


def check_choice(name: str, value: object, allowed: Collection[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):  # type: ignore[operator]
        span = f"of {least} or more" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}; got {value!r}.")


def check_blocks(n_blocks: object, n_rows: int) -> None:
    """Every block sends to every other, so their square must not be far above the rows."""
    most = min(MAX_BLOCKS, max(_BLOCKS_FOR_ANY_ROWS, 2 * math.isqrt(n_rows)))
    check_count(f"n_blocks (--blocks), for {n_rows:,} rows,", n_blocks, most=most)


def check_number(
    name: str, value: object, above: float, below: float = float("inf"), or_equal: bool = False
) -> None:
    """`or_equal` admits the lower end."""
    number: Any = value if isinstance(value, numbers.Real) else math.nan
    if not (above < number < min(below, sys.float_info.max) or (or_equal and number == above)):
        span = f"{'[' if or_equal else '('}{above:g}, {below:g})"
        raise InputError(f"{name} must be a number in {span}; got {value!r}.")
