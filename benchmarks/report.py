"""Markdown tables for the docs."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def spread(values: np.ndarray) -> str:
    return f"{np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})"


@contextmanager
def results(name: str) -> Iterator[None]:
    """Keep what is printed in benchmarks/results/, with the command."""
    with redirect_stdout(io.StringIO()) as text:
        command = [f"benchmarks.{Path(sys.argv[0]).stem}"]
        command += ["PATH" if Path(word).is_absolute() else word for word in sys.argv[1:]]
        print(f"Written by `python -m {' '.join(command)}`.\n")
        yield
    (Path(__file__).parent / f"results/{name}.md").write_text(text.getvalue().rstrip() + "\n")
    print(text.getvalue(), flush=True)
