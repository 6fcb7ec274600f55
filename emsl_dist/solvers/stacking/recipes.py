"""Which sources each kind of job consults, and what of them a fit keeps for new samples."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.lgc import LGCSettings
from emsl_dist.solvers.linear import Linear
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.classes import ClassLikelihood, TableLikelihood
from emsl_dist.solvers.stacking.features import LinearFeatures, weighed_wide_graph
from emsl_dist.solvers.stacking.findings import FindingLikelihood
from emsl_dist.solvers.stacking.folds import Folds, look_up
from emsl_dist.solvers.stacking.gains import gain_of
from emsl_dist.solvers.stacking.source import Source
from emsl_dist.solvers.stacking.sources.diffusion import Diffusion
from emsl_dist.solvers.stacking.sources.fisher import Fisher
from emsl_dist.solvers.stacking.sources.flow import Flow
from emsl_dist.solvers.stacking.sources.group import GroupMean
from emsl_dist.solvers.stacking.sources.logistic import Logistic
from emsl_dist.solvers.stacking.sources.near_labels import NearLabels
from emsl_dist.solvers.stacking.sources.ridge import Ridge
from emsl_dist.solvers.stacking.sources.self_taught import SelfTaught
from emsl_dist.solvers.stacking.sources.side_columns import ColumnLogistic, telling_columns
from emsl_dist.solvers.stacking.sources.spread import Spread
from emsl_dist.solvers.stacking.sources.trees import Trees, table_trees
from emsl_dist.solvers.stacking.sources.words import WordBayes, WordRidge
from emsl_dist.solvers.stacking.stack import Stack, Stacked
from emsl_dist.solvers.stacking.trust import Blend
from emsl_dist.solvers.views import COLUMNS, SIDE_TREES, ColumnRows, WordRows

_LOGISTIC_VALUES = 2**21  # labels × classes, which each step of a logistic regression goes through
_OWN_SHARE = 0.3  # of a spread source's trust, which counts as coming from the row's own features
_SIDE_TREE_CLASSES = 16  # with more, trees on side columns would cost a quarter of the fit
_JUDGED_VALUES = 2**19  # labels × classes, by which a view's gain is measured


class _StackOfViews(Stack):
    """A stack whose last sources are those of further views. No earlier source builds on them."""

    by_view: dict[str, list[Source]]

    def view_gains(self, stacked: Stacked) -> list[dict[str, Any]]:
        """Return each view's `name`, `trust`, and held-out `gain` between `low` and `high`."""
        if not (self.by_view and self.labels.seeds.measures_views):
            return []
        labels, blend = self.labels, stacked.blend
        sample = labels.sample(max(_JUDGED_VALUES // labels.seeds.n_classes, 2000))
        evidence = look_up(self.team, labels, stacked.held, sample)
        values, judged = labels.values[sample], stacked.judged[sample]
        weights = (labels.weights[sample] * judged.T).T
        prior = np.array([source.prior_trust for source in self.sources])

        def gain(name: str) -> dict[str, Any]:
            is_own = np.array([source in self.by_view[name] for source in self.sources])
            trust, others = float(blend.trust[is_own].sum()), evidence[:, :, ~is_own]
            without = self.likelihood.weigh(others, values, weights, prior[~is_own])
            before, after = others @ without.trust + without.offset, evidence @ blend.trust
            figures = gain_of(before, after + blend.offset, values, judged)
            return {"name": name, "trust": trust} | figures

        return agreed(self.team, lambda: list(map(gain, self.by_view)))


class ClassStack(_StackOfViews):
    """The sources for one label a row. `flow` is EMS-1L's result from all the labels."""

    def __init__(self, team: Team, seeds: Seeds, flow: BlockArray) -> None:
        self._features = team.reused(LinearFeatures) if team.store.has("features") else None
        labels, wide = _folds(team, seeds), team.reused(weighed_wide_graph)
        best: Source = Flow(team, labels, flow)
        sources = [best, NearLabels(wide)]
        if self._features:
            is_large = len(seeds.rows) * seeds.n_own_classes > _LOGISTIC_VALUES
            linear: Fisher | Logistic
            if is_large and seeds.buckets is not None:
                linear = Fisher(self._features)
            else:
                linear = Logistic(labels, self._features)
            # After so many hops, under a fifth of a spread's mass is left.
            best = Spread(linear, wide, power=2, alpha=0.7, hops=6)
            taught = SelfTaught(self._features, sources[0], best)
            sources += [linear, best, taught, Spread(taught, wide, power=1, alpha=0.6, hops=4)]
            self._linear = linear, taught
        likelihood = ClassLikelihood(labels)
        if trees := table_trees(team, labels):
            likelihood = TableLikelihood(labels, sources.index(linear), len(sources))
            sources.append(trees)
        if seeds.groups is not None:
            sources.append(GroupMean(best, seeds.groups))
        teachers = [source for source in sources if isinstance(source, Spread)] or sources[:1]
        self.by_view = {
            view.name: _class_sources(team, labels, team.kept(view), teachers)
            for view in seeds.views
        }
        sources += [source for own in self.by_view.values() for source in own]
        super().__init__(team, labels, likelihood, sources)

    def model_for_new_samples(self, blend: Blend) -> dict[str, np.ndarray]:
        """Return the linear models of all the labels, and the trust of a row's own features.

        With shortlists there are none: a new sample takes the mean of its neighbours' scores.
        """
        if not self._features or self.labels.seeds.buckets is not None:
            return {}
        trust = self.trust_by_name(blend)
        own = [trust[s.name] + _OWN_SHARE * trust[f"{s.name} spread"] for s in self._linear]
        models = Linear(*map(np.stack, zip(*(s.model for s in self._linear), strict=True)))
        space = self._features.space
        return space._asdict() | models._asdict() | {"trust": np.array(own, np.float32)}


class FindingStack(_StackOfViews):
    """The sources for several labels a row."""

    def __init__(self, team: Team, seeds: Seeds, settings: LGCSettings | None = None) -> None:
        labels = _folds(team, seeds)
        self.diffusion = Diffusion(settings)
        self._ridge = Ridge(team, labels) if team.store.has("features") else None
        sources: list[Source] = [self.diffusion, self._ridge] if self._ridge else [self.diffusion]
        if seeds.groups is not None:
            best = sources[-1]  # its mean over the group takes most of its trust
            sources.append(GroupMean(best, seeds.groups, 0.7 * best.prior_trust))
            best.prior_trust *= 0.3
        if trees := table_trees(team, labels):
            sources.append(trees)
        self.by_view = {
            view.name: _finding_sources(team, labels, team.kept(view)) for view in seeds.views
        }
        sources += [source for own in self.by_view.values() for source in own]
        super().__init__(team, labels, FindingLikelihood(labels), sources)

    def model_for_new_samples(self, blend: Blend) -> dict[str, np.ndarray]:
        """Return the linear model of all the labels. A new sample is a group of its own."""
        if not self._ridge:
            return {}
        model, trust = self._ridge.model, self.trust_by_name(blend)
        parts = {
            "coefficients": model.coefficients,
            "intercept": -model.mean @ model.coefficients,
            "deviation": self._ridge.deviation,
            "offset": blend.offset,
            "trust": trust[Ridge.name] + trust.get(GroupMean.name, 0),
        }
        return {name: np.asarray(part, np.float32) for name, part in parts.items()}


def _folds(team: Team, seeds: Seeds) -> Folds:
    """Return folds that keep copies together, unless side columns may explain unequal labels."""
    copies, originals = team.store.read_copies()
    if len(copies) and any(view.name == COLUMNS for view in seeds.views):
        at = np.searchsorted(copies, seeds.rows).clip(max=len(copies) - 1)
        sets = np.where(copies[at] == seeds.rows, originals[at], seeds.rows)
        labels = seeds.values if seeds.multilabel else seeds.own_classes
        distinct = np.unique(np.column_stack([sets, labels]), axis=0)[:, 0]
        is_kept = ~np.isin(originals, distinct[1:][np.diff(distinct) == 0])
        copies, originals = copies[is_kept], originals[is_kept]
    return Folds(seeds, (copies, originals))


def _class_sources(
    team: Team, labels: Folds, rows: WordRows | ColumnRows | None, teachers: Sequence[Source]
) -> list[Source]:
    """Return the sources of one view. `teachers` guess the classes of rows with no label."""
    if isinstance(rows, WordRows):
        ridge = WordRidge(team, labels, rows)
        return [ridge, WordBayes(rows, [ridge, *teachers])]
    return [ColumnLogistic(team, labels, rows), *_side_trees(team, labels, rows)] if rows else []


def _finding_sources(team: Team, labels: Folds, rows: WordRows | ColumnRows | None) -> list[Source]:
    if isinstance(rows, WordRows):
        return [WordRidge(team, labels, rows)]
    if rows is None:
        return []
    return [Ridge(team, labels, rows.rows, COLUMNS, 0.1), *_side_trees(team, labels, rows)]


def _side_trees(team: Team, labels: Folds, view: ColumnRows) -> list[Source]:
    if not Trees.suit(labels.seeds) or labels.seeds.n_classes > _SIDE_TREE_CLASSES:
        return []
    screen = partial(telling_columns, view.owners)
    return [Trees(team, labels, view.rows.__getitem__, SIDE_TREES, screen=screen)]
