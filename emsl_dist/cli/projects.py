"""Helpers for the commands that take either a project or separate files."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.feature_options import add_features_argument
from emsl_dist.cli.label_options import given_label_options
from emsl_dist.cli.options import add_device_option, cluster
from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from emsl_dist.project.connection import Connect
    from emsl_dist.project.project import Project

FEATURE_OPTIONS = ("feature_id_column", "feature_columns", "impute")
_ARGUMENTS = {"labels": "LABELS", "separator": "--label-separator", "keep_labels": "--keep-label"}


def add_project(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="a project folder made by `emsl init`")


def add_project_or_store(parser: argparse.ArgumentParser, with_labels: bool = False) -> None:
    parser.add_argument("store", metavar="PROJECT|STORE", help="a project, or a graph store")
    if with_labels:
        parser.add_argument(
            "labels", metavar="LABELS", nargs="*", help="for a store: tables of id,label"
        )


def add_new_data(parser: argparse.ArgumentParser, takes_model: bool = False) -> None:
    """Add the arguments of a command that brings new samples to a project or to a store."""
    metavar, kinds = "PROJECT|STORE", "a project, or a graph store"
    if takes_model:
        metavar, kinds = f"MODEL|{metavar}", f"a model from `emsl export`, {kinds}"
    parser.add_argument("store", metavar=metavar, help=kinds)
    add_features_argument(parser, "DATA", "new data of the same kind as before; for a store, ")
    add_device_option(parser)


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
    if argument := first_given(args, refusing):
        raise InputError(
            f"{argument} is for separate files, and {path} is a project. Leave it out."
        )
    return open_project(path, args)


def open_project(path: str, args: argparse.Namespace) -> Project:
    from emsl_dist.project.project import Project

    client = connect(args) if "workers" in args else None
    return Project.open(path, client, getattr(args, "device", "auto"))


def first_given(args: argparse.Namespace, names: Iterable[str]) -> str | None:
    """Return the first of these arguments that has a value, as it is typed, or None."""
    return next((_as_typed(name) for name in names if getattr(args, name, None)), None)


def refuse_labels(path: str, args: argparse.Namespace) -> None:
    """Raise `InputError` if labels, or options for reading them, were given with a project."""
    names = ["labels"] if args.labels else list(given_label_options(args))
    if names:
        raise InputError(
            f"{path} is a project, which keeps its own labels. Leave {_as_typed(names[0])} out "
            f"here, and give it to `emsl import {path}`."
        )


def refuse_solution(args: argparse.Namespace, holder: str) -> None:
    """Raise `InputError` if --solution was given with a project or a model."""
    if args.solution != "latest":
        raise InputError(f"{holder} keeps only its latest fit. Leave --solution out.")


def require(value: Any, argument: str, path: str) -> None:
    """Raise `InputError` if `argument`, which only a project can do without, has no value."""
    if not value:
        cause = "is not a project" if os.path.exists(path) or "://" in path else "does not exist"
        raise InputError(f"{path} {cause}. Give a project from `emsl init`, or add {argument}.")


def _as_typed(name: str) -> str:
    return _ARGUMENTS.get(name, f"--{name.replace('_', '-')}")
