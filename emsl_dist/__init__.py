"""Graph 1-Laplacian classification and active learning on Dask."""

import importlib
from typing import TYPE_CHECKING, Any

from emsl_dist.version import __version__

if TYPE_CHECKING:
    from emsl_dist.errors import ClusterError, InputError, StoreError, UnreachedWarning
    from emsl_dist.estimators.auto import AutoLabeller
    from emsl_dist.estimators.clustering import EMS1LClustering
    from emsl_dist.estimators.ems1l import EMS1L
    from emsl_dist.estimators.learner import ActiveLearner
    from emsl_dist.estimators.lgc import LGC
    from emsl_dist.graph.graph import Graph
    from emsl_dist.portable.predictor import Predictor
    from emsl_dist.project.project import Project
    from emsl_dist.steps.build import build_graph

__all__ = [
    "EMS1L",
    "LGC",
    "ActiveLearner",
    "AutoLabeller",
    "ClusterError",
    "EMS1LClustering",
    "Graph",
    "InputError",
    "Predictor",
    "Project",
    "StoreError",
    "UnreachedWarning",
    "__version__",
    "build_graph",
]


# Loaded on first use, so that `emsl --help` and idle workers import no numerical library.
_HOMES = {
    "EMS1L": "estimators.ems1l",
    "LGC": "estimators.lgc",
    "ActiveLearner": "estimators.learner",
    "AutoLabeller": "estimators.auto",
    "EMS1LClustering": "estimators.clustering",
    "Graph": "graph.graph",
    "Predictor": "portable.predictor",
    "Project": "project.project",
    "build_graph": "steps.build",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'emsl_dist' has no attribute {name!r}")
    return getattr(importlib.import_module(f"emsl_dist.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
