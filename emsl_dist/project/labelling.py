"""One fit, from a graph and labels to a table of predictions. Projects and files share it."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from distributed import Client

from emsl_dist.errors import InputError
from emsl_dist.io.labels import Labels
from emsl_dist.limits import check_choice
from emsl_dist.project.layout import TableLayout
from emsl_dist.solvers.methods import Settings, settings_for
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import fit, normalised_prior, open_checkpoint
from emsl_dist.steps.votes import settle
from emsl_dist.steps.write import write_fit, write_fit_record
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class FitOptions:
    """The choices that change a fit's result."""

    method: str = "auto"
    sensitivity: float | None = None
    reject_novel: bool = False
    class_prior: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", "ems1l", "lgc"))
        if self.method != "auto" and (self.sensitivity is not None or self.reject_novel):
            raise InputError("--sensitivity and --reject-novel are for --method auto.")
        if self.method == "lgc" and self.class_prior:
            raise InputError("--method lgc has no use for --class-prior. Drop one of the two.")

    def uses_groups(self, multilabel: bool) -> bool:
        return multilabel or self.method == "auto"

    def settings(self, labels: Labels, seeds: Seeds) -> Settings:
        """Return the solver's settings, or refuse options that do not suit these labels."""
        if self.sensitivity is not None and not labels.multilabel:
            raise InputError("--sensitivity is for several labels a sample: add --multilabel.")
        prior, classes = None, labels.classes.tolist()
        if self.class_prior:
            if set(self.class_prior) != set(classes):
                raise InputError(
                    f"--class-prior must name each of {classes}; got {list(self.class_prior)}."
                )
            prior = normalised_prior([self.class_prior[name] for name in classes], seeds)
        return settings_for(self.method, prior, self.sensitivity, self.reject_novel)


@dataclass(frozen=True)
class Destination:
    """Where a fit goes: a table, and the store under the name `solution` unless that is None.

    With no `layout`, the table has every score that the fit keeps.
    """

    table: str
    layout: TableLayout | None = None
    solution: str | None = "latest"
    restart: bool = False  # discard the checkpoint of an interrupted fit
    origin: Mapping[str, Any] | None = None  # for the solution to keep


class Labelling:
    """One fit. Its inputs are checked on creation and in `attach`, before any cluster starts."""

    def __init__(
        self, labels: Labels, seeds: Seeds, ids: Any, options: FitOptions, destination: Destination
    ) -> None:
        self.started = time.perf_counter()
        self.labels, self.destination = labels, destination
        self.seeds = (
            seeds if options.uses_groups(labels.multilabel) else replace(seeds, groups=None)
        )
        self.settings = options.settings(labels, self.seeds)
        self.layout = destination.layout.for_ids(ids) if destination.layout else None
        # Only the labelled rows' ids are kept, since the caller frees the rest.
        self.labelled_ids = seeds.rows if ids is None else ids[seeds.rows]
        self.checkpoint = Checkpoint(Location.of(f"{destination.table}.checkpoint"), fingerprint="")
        if destination.restart:
            self.checkpoint.remove()

    def attach(self, store: GraphStore) -> None:
        """Name the graph to fit on. A checkpoint of another job is refused here."""
        self.store = store
        folder = self.checkpoint.folder.url
        votes = self.labels.votes.digest() if self.labels.votes else b""
        self.checkpoint = open_checkpoint(folder, store, self.seeds, self.settings, votes)

    def finish(self, client: Client | None, inputs: Mapping[str, Any]) -> Report:
        """Solve, write, and return the report. `inputs` go into the table's record."""
        table, solution = self.destination.table, self.destination.solution
        origin = self.destination.origin
        consensus = settle(self.store, self.labels, self.seeds, client)
        given_ids = self.labelled_ids[np.isin(self.seeds.rows, consensus.given)]
        with fit(self.store, consensus.seeds, self.settings, client, self.checkpoint) as result:
            consensus.publish(result)
            solved = time.perf_counter()
            facts = {**inputs, "workers": len(client.nthreads()) if client else 0}
            written = write_fit(
                result, self.labels, table, solution, self.layout, origin, self.layout is None
            )
            now = time.perf_counter()
            seconds = {"predictions": now - solved, "total": now - self.started}
            write_fit_record(
                table, result, self.labels, self.settings, given_ids, facts, seconds, written
            )
        logger.info(
            "Labelled %s samples by --method %s.", f"{self.store.n_rows:,}", result.report.method
        )
        return result.report
