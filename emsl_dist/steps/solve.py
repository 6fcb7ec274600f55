"""Run a solver on a graph and read its results. Estimators and commands both come through here."""

import hashlib
import logging
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
from distributed import Client

from emsl_dist.errors import InputError, UnreachedWarning, counted
from emsl_dist.limits import MAX_CLASSES, MAX_DENSE_CLASSES, MAX_FINDINGS
from emsl_dist.runtime.session import Session, bind
from emsl_dist.solvers.methods import Settings, classify
from emsl_dist.solvers.multilabel.support import undecided_findings
from emsl_dist.solvers.outcome import DRIFTED, HIT_LIMIT, Report
from emsl_dist.solvers.seeds import N_BUCKETS, Seeds
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.location import Location
from emsl_dist.version import __version__

logger = logging.getLogger("emsl_dist")


def check_class_count(n_classes: int, name: str = "y", multilabel: bool = False) -> None:
    if n_classes > (most := MAX_FINDINGS if multilabel else MAX_CLASSES):
        raise InputError(
            f"{name} has {n_classes:,} {'findings' if multilabel else 'classes'}, "
            f"and the limit is {most:,}. "
            "Check that it holds classes and not ids or measurements."
        )


def check_seeds(seeds: Seeds, name: str = "y") -> None:
    check_class_count(seeds.n_classes, name, seeds.multilabel)
    if seeds.hints and seeds.n_classes > (0 if seeds.multilabel else 1):
        return
    if not len(seeds.rows) or not (seeds.multilabel or seeds.n_classes > 1):
        found = "labels of only one class" if len(seeds.rows) else "no labels"
        raise InputError(
            f"{name} has {found}. At least one label for each of two classes is needed; "
            "`emsl suggest` or ActiveLearner says which samples to label."
        )
    if seeds.multilabel and undecided_findings(seeds).all():
        raise InputError(
            f"{name} has no finding that is marked both present and absent, so none can be "
            "predicted. Mark some samples that lack a finding (0, not unknown)."
        )


def normalised_prior(
    shares: Any, seeds: Seeds, classes: np.ndarray | None = None
) -> tuple[float, ...] | None:
    """The user's class sizes, by name or in the order of the classes, as shares of the samples."""
    if shares is None:
        return None
    if isinstance(shares, Mapping) and classes is not None:
        shares = [shares.get(name) for name in classes.tolist()]
    most = 1 if seeds.multilabel else np.inf
    try:
        prior = np.asarray(shares, dtype=float)
    except (TypeError, ValueError):
        prior = np.empty(0)
    if prior.shape != (seeds.n_classes,) or not np.all((prior > 0) & (prior < most)):
        raise InputError(
            f"class_prior must be {seeds.n_classes} numbers in (0, {most}), one for each class; "
            f"got {shares!r}."
        )
    return tuple((prior if seeds.multilabel else prior / prior.sum()).tolist())


def needs_shortlists(n_rows: int, seeds: Seeds) -> bool:
    """It follows from the job alone, so that the answer is the same on any workers."""
    if seeds.multilabel or seeds.n_classes <= 2 * N_BUCKETS:
        return False
    most_values = dask.config.get("emsl.dense-values", 2**25)
    return seeds.n_classes > MAX_DENSE_CLASSES or n_rows * seeds.n_classes > most_values


def open_checkpoint(
    folder: str | os.PathLike[str],
    store: GraphStore,
    seeds: Seeds,
    settings: Settings,
    votes: bytes = b"",
) -> Checkpoint:
    """Raises StoreError if the folder holds the checkpoint of another job."""
    layout = [tuple(block.receipts["rows"]) for block in store.blocks]
    job = __version__, store.manifest["fingerprint"], layout, seeds.n_classes, settings
    digest = hashlib.sha256(repr((job, needs_shortlists(store.n_rows, seeds))).encode())
    for array in (seeds.rows, seeds.values, seeds.groups):
        digest.update(b"" if array is None else array.tobytes())
    digest.update(votes + (seeds.hints.digest() if seeds.hints else b""))
    digest.update("".join(view.key for view in seeds.views).encode())
    checkpoint = Checkpoint(Location.of(folder), digest.hexdigest())
    if checkpoint.latest():
        logger.info("Resuming from %s", checkpoint.folder)
    return checkpoint


@dataclass
class Fit:
    """A finished solve, whose results still lie on the blocks."""

    session: Session
    report: Report

    def read(self, *names: str) -> list[np.ndarray]:
        return self.session.read(names)


@contextmanager
def fit(
    store: GraphStore,
    seeds: Seeds,
    settings: Settings,
    client: Client | None,
    checkpoint: Checkpoint | None = None,
) -> Iterator[Fit]:
    """Solve. The checkpoint is removed once the caller has taken the results without an error."""
    check_seeds(seeds)
    in_buckets = needs_shortlists(store.n_rows, seeds)
    program = bind(classify, seeds, settings, checkpoint, in_buckets)
    with Session(store, N_BUCKETS if in_buckets else seeds.n_classes, client) as session:
        start = time.perf_counter()
        report = session.run(program)
        report.seconds["solve"] = time.perf_counter() - start
        session.restore = program
        announce(report)
        yield Fit(session, report)
    if checkpoint:
        checkpoint.remove()


def announce(report: Report) -> None:
    if report.note:
        logger.info("%s", report.note)
    if report.shortlisted:
        logger.info("With so many classes, each sample keeps scores for %d of them.", N_BUCKETS)
    if report.n_unreached:
        warnings.warn(
            f"No label is given to {counted(report.n_unreached, 'sample')} with no path to any "
            "label. Label one in each such group (`emsl suggest` asks there first), or raise "
            "n_neighbors.",
            UnreachedWarning,
            stacklevel=2,
        )
    if report.n_rejected:
        logger.info(
            "No label is given to %s that no labelled class seems to fit.",
            counted(report.n_rejected, "sample"),
        )
    if report.undecided:
        logger.info(
            "%d of the findings stay unknown until labels show them both present and absent.",
            len(report.undecided),
        )
    if report.caution:
        warnings.warn(report.caution, stacklevel=2)
    if report.n_stalled:
        logger.info(
            "%s beyond the solver's reach took the nearest label.",
            counted(report.n_stalled, "sample"),
        )
    if report.stopped.get("flow") == DRIFTED:
        logger.info(
            "The flow was stopped after %d steps, with borders still creeping.", report.n_iter
        )
    if cut_short := [solve for solve, reason in report.stopped.items() if reason == HIT_LIMIT]:
        from sklearn.exceptions import ConvergenceWarning  # a second to import, and rarely needed

        advice = (
            "The graph is very long, so borders far from any label are rough: label more samples."
            if cut_short[0].startswith("start")
            else "Raise max_iter."
        )
        warnings.warn(
            f"The solver stopped early: the {cut_short[0]} hit its limit of iterations. {advice}",
            ConvergenceWarning,
            stacklevel=2,
        )
