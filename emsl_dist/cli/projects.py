"""Helpers for the commands that take either a project or separate files."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.feature_options import add_features_argument
from emsl_dist.cli.label_options import label_options_from_args
from emsl_dist.cli.options import cluster
from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from emsl_dist.project.connection import Connect
    from emsl_dist.project.project import Project

FEATURE_OPTIONS = ("feature_id_column", "feature_columns", "impute")
_ARGUMENTS = {"labels": "LABELS", "separator": "--label-separator", "keep_labels": "--keep-label"}


def add_new_data(parser: argparse.ArgumentParser, takes_model: bool = False) -> None:
    """Add the arguments of a command that brings new samples to a project or to a store."""
    metavar, kinds = "PROJECT|STORE", "a project, or a graph store"
    if takes_model:
        metavar, kinds = f"MODEL|{metavar}", f"a model from `emsl export`, {kinds}"
    parser.add_argument("store", metavar=metavar, help=kinds)
    add_features_argument(
        parser, "DATA", "for a project, the kind of data that it was made from; else "
    )
    parser.add_argument(
        "--device",
        default="auto",
        help="the torch device that embeds new images or texts, such as cpu or cuda:1 (default: a "
        "GPU if there is one)",
    )


def connect(args: argparse.Namespace) -> Connect:
    """Return a way to reach the cluster that the options name, once there is work for it."""
    return partial(cluster, args)


def project_at(path: str, args: argparse.Namespace, refusing: Iterable[str] = ()) -> Project | None:
    """Return the project at `path`, or None if there is none.

    `refusing` names the arguments that are only for separate files. With a project, giving one of
    them raises `InputError`.
    """
    from emsl_dist.project.manifest import is_project

    if not is_project(path):
        return None
    for name in refusing:
        if getattr(args, name, None):
            _refuse(name, path)
    return open_project(path, args)


def open_project(path: str, args: argparse.Namespace) -> Project:
    from emsl_dist.project.project import Project

    client = connect(args) if "workers" in args else None
    return Project.open(path, client, getattr(args, "device", "auto"))


def label_reading(args: argparse.Namespace) -> dict[str, Any]:
    """Return the options for reading labels that were given, as a project's methods take them."""
    options = label_options_from_args(args)
    return {
        field.name: getattr(options, field.name)
        for field in fields(options)
        if getattr(options, field.name) != field.default
    }


def refuse_labels(path: str, args: argparse.Namespace) -> None:
    """Raise `InputError` if labels, or options for reading them, were given with a project."""
    for name in [*(["labels"] if args.labels else []), *label_reading(args)]:
        argument = _ARGUMENTS.get(name, f"--{name.replace('_', '-')}")
        raise InputError(
            f"{path} is a project, which keeps its own labels. Leave {argument} out here, and give "
            f"it to `emsl import {path}`."
        )


def require(value: Any, argument: str, path: str) -> None:
    """Raise `InputError` if `argument`, which only a project can do without, has no value."""
    if not value:
        cause = "is not a project" if os.path.exists(path) or "://" in path else "does not exist"
        raise InputError(f"{path} {cause}. Give a project from `emsl init`, or add {argument}.")


def _refuse(name: str, path: str) -> None:
    raise InputError(
        f"--{name.replace('_', '-')} is for separate files, and {path} is a project. Leave it out."
    )
