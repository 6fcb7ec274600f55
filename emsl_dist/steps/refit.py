"""A series of default fits on one graph, each of which goes on from the last."""

import time
from dataclasses import asdict
from typing import Self

import numpy as np
from distributed import Client

from emsl_dist.runtime.session import Session, bind
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.auto.memory import take_weighing
from emsl_dist.solvers.auto.settings import RefitSettings, Weighing
from emsl_dist.solvers.methods import classify
from emsl_dist.solvers.seeds import N_BUCKETS, Seeds
from emsl_dist.steps.solve import Fit, check_seeds, needs_shortlists
from emsl_dist.store.graph_store import GraphStore

_MOST_GROWTH = 2.0  # of the labels or the rows, beyond which the sources are weighed again
_MOST_REVISED = 0.1  # the share of the weighed labels that may be corrected or withdrawn


class Refitter:
    """Fit the default method again and again, as labels and rows arrive.

    The first fit is a cold one, identical to that of `solve.fit`. A refit keeps the blocks loaded,
    reuses the stacking weights without cross-validation, and starts its solvers where they
    last ended. Its `report.held_out` and `report.accuracy` are those of the last cold fit, and it
    has no "doubt". It depends on the fits before it, so predictions are never written from it.

    A fit is cold again once the classes, views or settings change, the labels or the rows have more
    than doubled, or a tenth of the labels have been corrected or withdrawn.

    Parameters
    ----------
    store : GraphStore
        The graph.
    client : distributed.Client, optional
        By default the current Dask client, or else threads.
    """

    def __init__(self, store: GraphStore, client: Client | None = None) -> None:
        self.store, self._client = store, client
        self._session: Session | None = None
        self._weighing: Weighing | None = None
        self._weighed: tuple[Seeds, object, int] | None = None  # its labels, kind of job and rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the blocks. A later fit loads them again."""
        if self._session:
            self._session.close()
        self._session = None

    def move_to(self, store: GraphStore) -> None:
        """Go on with a later version of the graph, to which rows were appended."""
        self.close()
        self.store = store

    def fit(self, seeds: Seeds, settings: AutoSettings | None = None, cold: bool = False) -> Fit:
        """Label every row.

        Parameters
        ----------
        seeds : Seeds
            All the labels, old and new.
        settings : AutoSettings, optional
            By default, those of `emsl run`.
        cold : bool
            Whether to run the folds even if a refit would do.

        Returns
        -------
        Fit
            Its arrays can be read until the next call. `report.refitted` tells which kind it was.
        """
        check_seeds(seeds)
        settings = settings or AutoSettings()
        in_buckets = needs_shortlists(self.store.n_rows, seeds)
        kind = _kind_of_job(seeds, settings, in_buckets)
        if cold or not self._still_holds(seeds, kind):
            self._weighing = None
        refit = RefitSettings(**asdict(settings), weighing=self._weighing)
        program = bind(classify, seeds, refit, None, in_buckets)
        session = self._session_for(N_BUCKETS if in_buckets else seeds.n_classes)
        session.restore, start = None, time.perf_counter()
        report = session.run(program)
        session.restore = program
        if not report.refitted:
            self._weighing = session.run(take_weighing)
            self._weighed = seeds, kind, self.store.n_rows
        report.seconds["solve"] = time.perf_counter() - start
        return Fit(session, report)

    def _session_for(self, n_columns: int) -> Session:
        if not self._session or self._session.n_columns != n_columns:
            self.close()
            self._session = Session(self.store, n_columns, self._client)
        return self._session

    def _still_holds(self, seeds: Seeds, kind: object) -> bool:
        if not self._weighed:
            return False
        before, kind_before, n_rows_before = self._weighed
        if kind != kind_before or self.store.n_rows > _MOST_GROWTH * n_rows_before:
            return False
        _, then, now = np.intersect1d(before.rows, seeds.rows, return_indices=True)
        is_same = before.values[then] == seeds.values[now]
        n_kept = np.sum(is_same.all(axis=1) if seeds.multilabel else is_same)
        has_grown = len(seeds.rows) > _MOST_GROWTH * len(before.rows)
        return not has_grown and n_kept >= (1 - _MOST_REVISED) * len(before.rows)


def _kind_of_job(seeds: Seeds, settings: AutoSettings, in_buckets: bool) -> object:
    """Return everything that must stay the same for earlier stacking weights to be reused."""
    classes = seeds.multilabel, (seeds.counts > 0).tolist(), in_buckets
    return classes, [view.name for view in seeds.views], seeds.groups is None, settings
