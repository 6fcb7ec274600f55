"""Modules of a past release that have moved. Programs and pickles still find them by name."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "emsl_dist.building": "emsl_dist.steps.build",
    "emsl_dist.fitting": "emsl_dist.steps.solve",
    "emsl_dist.workflow": "emsl_dist.steps.write",
    "emsl_dist.cli.evaluating": "emsl_dist.cli.handlers.evaluate",
    "emsl_dist.cli.labelling": "emsl_dist.cli.handlers.label",
    "emsl_dist.jobs.ledger": "emsl_dist.jobs.board",
    "emsl_dist.vision.output": "emsl_dist.embedding.output",
}


class Forwarder(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        # `import` returns what it then finds in sys.modules, so both names are one module.
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
