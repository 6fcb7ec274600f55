"""The report's plots, each as an image in a data URL."""

import functools
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from emsl_dist.checking.evaluation.comparison import Comparison
from emsl_dist.checking.evaluation.metrics import Metrics
from emsl_dist.checking.evaluation.pages import data_url

P = ParamSpec("P")
MOST_CLASSES = 20
_COLOURS = [matplotlib.colormaps["tab20"](i) for i in [*range(0, 20, 2), *range(1, 20, 2)]]
_STYLE: Any = {
    # Class names are plain text, and the browser draws them in its own fonts.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "emsl",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "figure.figsize": (7.5, 5),
}


def as_image(draw: Callable[P, Figure]) -> Callable[P, str]:
    @functools.wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> str:
        image = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(
                image, format="svg", dpi=150, bbox_inches="tight", metadata={"Date": None}
            )
        return data_url("image/svg+xml", image.getvalue())

    return render


@as_image
def roc_curves(comparison: Comparison, metrics: Metrics, codes: Sequence[int]) -> Figure:
    from sklearn.metrics import roc_curve  # slow to import, and a review has no use for it

    figure = Figure()
    axes = figure.subplots()
    lines, names = [], []
    for code, colour in zip(codes, _COLOURS, strict=False):
        known, is_true, _ = comparison.against_rest(code)
        false_rate, true_rate, _ = roc_curve(is_true, comparison.scores[code][known])
        shown = np.unique(np.searchsorted(false_rate + true_rate, np.linspace(0, 2, 800)))
        lines += axes.plot(false_rate[shown], true_rate[shown], color=colour, linewidth=1.3)
        names.append(f"{_short(comparison.classes[code])} ({metrics.classes[code].auc.value:.3f})")
    axes.plot([0, 1], [0, 1], ":", color="grey", linewidth=1)
    axes.set(xlabel="false positive rate", ylabel="true positive rate", aspect="equal")
    _legend(axes, lines, names)
    return figure


@as_image
def convergence(history: Sequence[Mapping[str, Any]]) -> Figure:
    """Return a plot with a panel for each quantity that the solver recorded."""
    titles = {"ratio": "objective", "changed": "share of labels changed"}
    keys = [key for key in history[0] if key != "step" and history[0][key] is not None]
    figure = Figure(figsize=(3.75 * len(keys), 2.8))
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        steps = [step for step in history if step.get(key) is not None]
        axes.plot([step["step"] for step in steps], [step[key] for step in steps], ".-")
        axes.set(xlabel="outer step", ylabel=titles.get(key, key))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


@as_image
def sample_map(features: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> Figure:
    """Return a t-SNE plot of a sample. Labels beyond the most frequent ones share one grey."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(features) - 1) / 3)
    embedding = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
    x, y = embedding.fit_transform(features).T
    names, counts = np.unique(labels, return_counts=True)
    frequent = set(names[np.argsort(-counts, kind="stable")][:MOST_CLASSES].tolist())
    coloured = [name for name in classes if name in frequent]
    # A class keeps the colour of its ROC curve where there are colours for all.
    palette = dict(
        zip(classes if len(classes) <= MOST_CLASSES else coloured, _COLOURS, strict=False)
    )
    figure = Figure()
    axes = figure.subplots()
    layers = [(name, labels == name, palette[name]) for name in coloured]
    is_other = ~np.isin(labels, coloured)
    if is_other.any():
        layers.insert(0, ("other or none", is_other, (0.85, 0.85, 0.85, 1)))
    dots = [
        axes.scatter(x[chosen], y[chosen], s=12, color=colour, linewidths=0, rasterized=True)
        for _, chosen, colour in layers
    ]
    axes.set_axis_off()
    _legend(axes, dots, [_short(name) for name, *_ in layers])
    return figure


def _legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    # Matplotlib hides a name that starts with an underscore.
    spaced = [f" {name}" for name in names]
    axes.legend(
        handles, spaced, loc="center left", bbox_to_anchor=(1.02, 0.5), frameon=False, fontsize=9
    )


def _short(name: str) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in name)
    return printable if len(name) <= 28 else printable[:27] + "…"
