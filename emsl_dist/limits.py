"""The sizes that emsl_dist accepts, and one form of error for a setting that is out of range."""

import numbers
from collections.abc import Collection

from emsl_dist.errors import InputError

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**16
MAX_CLASSES = 20_000
MAX_FINDINGS = 1000
MAX_DENSE_CLASSES = 1000  # where every row needs a score for each, as in clustering
MAX_NEIGHBORS = 200


def check_choice(name: str, value: object, allowed: Collection[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}.")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):  # type: ignore[operator]
        span = f"of {least} or more" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}; got {value!r}.")


def check_number(
    name: str, value: object, above: float, below: float = float("inf"), or_equal: bool = False
) -> None:
    """`or_equal` admits the lower end."""
    if not isinstance(value, numbers.Real) or not (
        above < float(value) < below or (or_equal and value == above)
    ):
        span = f"{'[' if or_equal else '('}{above:g}, {below:g})"
        raise InputError(f"{name} must be a number in {span}; got {value!r}.")
