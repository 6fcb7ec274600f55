"""Line a table of predictions up with tables of true labels, for `evaluate` and `certify`."""

import argparse
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from emsl_dist.checking.evaluation.comparison import Comparison, compare, is_labelled
from emsl_dist.cli.label_options import labels_from_args
from emsl_dist.io.ids import find_rows
from emsl_dist.io.labels import SEPARATOR, class_key, encode_labels
from emsl_dist.io.predictions import Predictions
from emsl_dist.io.records import record_path


def given_to_run(
    args: argparse.Namespace, predictions: Predictions, record: dict[str, Any]
) -> np.ndarray:
    """Whether each row's label was given to the run, by its record and by `--given`."""
    ids, n_samples = predictions.ids, len(predictions.ids)
    is_given = np.zeros(n_samples, bool)
    rows = find_rows(map(str, record.get("given_ids") or []), ids, n_samples)
    is_given[rows[rows >= 0]] = True
    if args.given:
        lenient = vars(args) | {"skip_unknown": True, "later_wins": True, "only": []}
        given = labels_from_args(argparse.Namespace(**lenient), args.given, ids, n_samples)
        is_given |= is_labelled(given)
    elif not record:
        warnings.warn(
            f"{record_path(args.predictions)} is not there, so samples whose labels were given are "
            "counted too. Pass --given LABELS to leave them out.",
            stacklevel=1,
        )
    return is_given


def compare_with(
    args: argparse.Namespace,
    paths: Sequence[str],
    predictions: Predictions,
    record: dict[str, Any],
    is_given: np.ndarray,
    groups: np.ndarray | None,
) -> tuple[Comparison, int]:
    """The rows that `paths` label, and how many were left out because their labels were given."""
    if args.multilabel is None:
        has_several = predictions.labels.str.contains(SEPARATOR, regex=False).any()
        args.multilabel = record.get("multilabel", True if has_several else None)
    args.case_sensitive |= len(set(map(class_key, predictions.classes))) < len(predictions.classes)
    truth = labels_from_args(args, paths, predictions.ids, len(predictions.ids))
    predicted = encode_labels(
        predictions.labels, args.predictions, truth.multilabel, args.case_sensitive
    )
    comparison = compare(predictions, predicted, truth, is_given, groups, args.case_sensitive)
    return comparison, int((is_given & is_labelled(truth)).sum())
