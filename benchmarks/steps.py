"""The finished steps of a benchmark, kept in a folder so that a run can be stopped and resumed."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from emsl_dist import Graph, StoreError, build_graph


class Steps:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, name: str, compute: Callable, *args: object) -> np.ndarray:
        """The numbers that `compute(*args)` gives, or gave under this name."""
        if not (path := self.folder / f"{name}.npy").exists():
            start = time.process_time()
            np.save(partial := path.with_suffix(".partial.npy"), compute(*args))
            partial.replace(path)
            print(f"{name}: {time.process_time() - start:.0f} s of CPU", file=sys.stderr)
        return np.load(path)

    def store(self, name: str) -> Path:
        return self.folder / f"{name}.zarr"

    def graph(self, name: str, features: Callable[[], object]) -> Graph:
        try:
            return Graph.open(self.store(name))
        except StoreError:
            return build_graph(features(), store=self.store(name), overwrite=True)


def add_cache_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cache", type=Path, help="keep finished steps here; empty it when the code changes"
    )


@contextmanager
def open_steps(cache: Path | None) -> Iterator[Steps]:
    with tempfile.TemporaryDirectory() as folder:
        yield Steps(cache or Path(folder))
