"""Markdown tables for the docs."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)
