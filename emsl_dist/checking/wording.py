"""Figures and lists as text, for reports and messages."""

from collections.abc import Sequence

NAMED = 3  # classes in one sentence


def percent(share: float | None) -> str:
    """Return a share as a percentage, with a decimal near 0 and 1 so that neither is claimed."""
    assert share is not None
    digits = 1 if 0 < min(share / 3, 1 - share) < 0.01 else 0
    return f"{min(100 * share, 99.9) if share < 1 else 100:.{digits}f} %"


def listed(items: Sequence[str], most: int = NAMED) -> str:
    """Return the first few items as in a sentence, such as "a, b, c and 4 more"."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most + 1 else items
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a table's rows as lines of text, in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
