"""Deep EMS-1L: train a network on the pseudo-labels of a graph of its own features."""

from typing import TYPE_CHECKING, Any

from emsl_dist.deep.recipe import RECIPES, Recipe
from emsl_dist.errors import require

if TYPE_CHECKING:
    from emsl_dist.deep.estimator import DeepEMS1L

__all__ = ["RECIPES", "DeepEMS1L", "Recipe"]


def __getattr__(name: str) -> Any:
    # `emsl --help` reads the recipes, and must not wait for torch.
    if name != "DeepEMS1L":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("torch", "deep")
    require("safetensors", "deep")
    return require("emsl_dist.deep.estimator", "deep").DeepEMS1L
