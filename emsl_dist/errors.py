"""The errors and warnings that emsl_dist raises on purpose, and helpers for messages."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A mistake in the user's data or settings. The message names the cause and the fix."""


class StoreError(InputError):
    """A store or checkpoint is missing, damaged, or not the one that was expected."""


class ClusterError(RuntimeError):
    """The cluster cannot run the job."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


class UnreachedWarning(UserWarning):
    """Some samples have no path to any label, so they get none."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package {error.name!r}. In your clone of emsl_dist, run: "
            f'pip install ".[{extra}]"'
        ) from error


def counted(n: int, noun: str) -> str:
    """Return a count with its noun, such as "1 class" or "1,200 classes"."""
    ending = "" if n == 1 else "es" if noun.endswith("s") else "s"
    return f"{n:,} {noun}{ending}"
