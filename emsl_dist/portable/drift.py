"""Whether a batch is still like the project's data: its novel rows, and its classes' shares.

Each count is compared with the project's by Fisher's exact test. A change must also be large
enough to matter, or any batch of a million rows would be drift.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from emsl_dist.errors import counted

_NOVELTY_RISK, _SHARES_RISK = 0.01, 0.01  # the first is for each grade of novelty
_LEAST_EXCESS = np.array([0.035, 0.02])  # of the shares of novel and of very novel rows
_LEAST_MOVE = 0.05  # summed over the classes that moved
_MOST_NAMED = 5


class Tally(NamedTuple):
    """Counts of some rows. Each list ends with the number of all the rows that it looked at."""

    novel: np.ndarray  # novel and very novel
    classes: np.ndarray
    accepted: np.ndarray

    def plus(self, other: Self) -> Self:
        return type(self)(*map(np.add, self, other))


@dataclass(frozen=True)
class Drift:
    """The report on a batch. `figures` are plain JSON, and `lines` say the same in words."""

    figures: dict[str, Any]
    lines: list[str]

    @property
    def is_drift(self) -> bool:
        return bool(self.figures["drift"])

    def __str__(self) -> str:
        return "\n".join(self.lines)


def report_drift(
    batch: Tally, usual: Tally, classes: Sequence[str], certificate: dict[str, Any] | None
) -> Drift:
    """Return how a batch differs from the project's data, whose counts are `usual`."""
    novel, usual_novel = _shares(batch.novel), _shares(usual.novel)
    is_rare = _tails(batch.novel, usual.novel)[1] < _NOVELTY_RISK
    is_novel = bool(np.any(is_rare & (novel - usual_novel >= _LEAST_EXCESS)))
    shares, usual_shares = _shares(batch.classes), _shares(usual.classes)
    p_values = 2 * len(classes) * np.minimum(*_tails(batch.classes, usual.classes))
    moves = np.abs(shares - usual_shares) * (p_values < _SHARES_RISK)
    n_moved = np.count_nonzero(moves) if moves.sum() >= _LEAST_MOVE else 0
    is_drift = is_novel or bool(n_moved)
    has_threshold = bool(certificate and certificate["threshold"] is not None)
    figures = {
        "n_rows": int(batch.novel[-1]),
        "drift": is_drift,
        "n_novel": int(batch.novel[0]),
        "novel_share": float(novel[0]),
        "usual_novel_share": float(usual_novel[0]),
        "too_many_novel": is_novel,
        "moved_classes": [classes[code] for code in np.argsort(-moves, kind="stable")[:n_moved]],
        "class_shares": dict(zip(classes, shares.tolist(), strict=True)),
        "usual_class_shares": dict(zip(classes, usual_shares.tolist(), strict=True)),
        "n_accepted": int(batch.accepted[0]) if certificate else None,
        "precision": certificate["precision"] if certificate else None,
        "certificate_applies": (has_threshold and not is_drift) if certificate else None,
    }
    return Drift(figures, _describe(figures, has_threshold))


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts[:-1] / max(counts[-1], 1)


def _tails(batch: np.ndarray, usual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the chances of at most and at least the batch's counts, if there is no drift."""
    from scipy.stats import hypergeom  # half a second to import

    counts = hypergeom(batch[-1] + usual[-1], batch[:-1] + usual[:-1], batch[-1])
    return counts.cdf(batch[:-1]), counts.sf(batch[:-1] - 1)


def _describe(figures: dict[str, Any], has_threshold: bool) -> list[str]:
    verdict = (
        "Drift: these rows are unlike" if figures["drift"] else "No drift: these rows are like"
    )
    remark = "more than chance explains, against" if figures["too_many_novel"] else "against"
    lines = [
        f"{verdict} the project's data.",
        f"Novel: {figures['n_novel']:,} of {counted(figures['n_rows'], 'row')} "
        f"({figures['novel_share']:.1%}), {remark} {figures['usual_novel_share']:.1%} of the "
        "project's.",
    ]
    moves = [
        f"{name} from {figures['usual_class_shares'][name]:.1%} to "
        f"{figures['class_shares'][name]:.1%}"
        for name in figures["moved_classes"]
    ]
    more = f", and {len(moves) - _MOST_NAMED:,} more" if len(moves) > _MOST_NAMED else ""
    lines.append(f"Shares that moved: {', '.join(moves[:_MOST_NAMED]) or 'none'}{more}.")
    if figures["precision"] is None:
        lines.append("There is no certificate, so no column 'accepted'.")
    elif not has_threshold:
        lines.append(f"Accepted no rows: the audit cannot vouch for {_percent(figures)} here.")
    elif figures["drift"]:
        lines.append(
            f"The certificate does not apply: of the {figures['n_accepted']:,} accepted rows, "
            f"fewer than {_percent(figures)} may be right."
        )
    else:
        lines.append(
            f"The certificate applies: with 95 % confidence, at least {_percent(figures)} of the "
            f"{figures['n_accepted']:,} accepted rows are right."
        )
    if figures["drift"]:
        lines.append("Add these rows to the project with `emsl add`, label some, and audit again.")
    return lines


def _percent(figures: dict[str, Any]) -> str:
    return f"{100 * figures['precision']:g}%"
