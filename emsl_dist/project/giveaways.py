"""Look among the columns that a project learns from for one that gives the label away."""

from dataclasses import replace

import numpy as np

from emsl_dist.checking.review import Review
from emsl_dist.checking.review.views import Giveaway, find_giveaways
from emsl_dist.io.labels import Labels
from emsl_dist.io.tables import Header
from emsl_dist.project.folder import Rows
from emsl_dist.project.views import cells_of, views_of
from emsl_dist.solvers.views import COLUMNS
from emsl_dist.steps.labels import feature_columns

_MOST_LABELS, _FEWEST_LABELS, _MOST_CELLS = 2000, 300, 2**19
_MOST_WARNINGS = 5


def with_giveaways(figures: Review, rows: Rows, labels: Labels) -> Review:
    """Return the review with its `giveaways`, and a warning for each of the first few."""
    found = giveaways_of(rows, labels)
    warnings = list(map(str, found[:_MOST_WARNINGS]))
    return replace(figures, giveaways=found, warnings=[*warnings, *figures.warnings])


def giveaways_of(rows: Rows, labels: Labels) -> list[Giveaway]:
    """Return the columns that give the label away, among the features or the side columns."""
    if rows.contents.embedder:
        names = [name for view in views_of(rows) if view.name == COLUMNS for name in view.columns]
    else:
        header = Header(0, rows.columns.schema.names)
        places = map(header.find, feature_columns(rows.store.manifest["settings"] or {}))
        names = [header.names[at] for at in dict.fromkeys(places) if at is not None]
    if not names or not len(labels.rows):
        return []
    n_labels = np.clip(_MOST_CELLS // len(names), _FEWEST_LABELS, _MOST_LABELS)
    sample = np.random.default_rng(0).permutation(len(labels.rows))[:n_labels]
    cells = cells_of(rows.columns, names, labels.rows[sample])
    return find_giveaways(cells, labels.values[sample], labels.classes.tolist())
