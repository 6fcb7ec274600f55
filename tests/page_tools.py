"""Small jobs and servers for the tests of the labelling page."""

import json
import shutil
import time
import urllib.error
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from emsl_dist import Project, build_graph
from emsl_dist.cli.annotate import running
from emsl_dist.cli.main import build_parser

N_ROWS = 150
NAMES = np.array(["ant", "bee", "cow"])
TRUTH = NAMES[np.arange(N_ROWS) % 3]
BY_ID = pd.Series(TRUTH, [f"s{row}" for row in range(N_ROWS)])


def features(rows):
    return np.random.default_rng(rows[0]).normal(size=(len(rows), 3)) + 5 * np.eye(3)[rows % 3]


def table(rows):
    frame = pd.DataFrame(features(rows).round(3), columns=["x", "y", "z"])
    return frame.assign(id=[f"s{row}" for row in rows], note=[f"note {row}" for row in rows])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A graph whose samples go by row number."""
    path = tmp_path_factory.mktemp("store") / "graph.zarr"
    build_graph(features(np.arange(N_ROWS)), store=path)
    return path


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "job"
    Project.create(path, table(np.arange(N_ROWS)), feature_columns=["x", "y", "z"])
    return path


@pytest.fixture
def project(built, tmp_path):
    return Project.open(shutil.copytree(built, tmp_path / "job"))


@contextmanager
def serve(*arguments):
    """Run `emsl annotate` in this process, and yield its address."""
    words = [str(word.folder.path if isinstance(word, Project) else word) for word in arguments]
    with running(build_parser().parse_args(["annotate", *words])) as address:
        yield address


def labels_of(project):
    return project.labels().set_index("id")["label"].to_dict()


def lines_of(path):
    """The labels in a plain table, by id."""
    frame = pd.read_csv(path, dtype={"label": str}).dropna(subset="label")
    return dict(zip(frame["id"], frame["label"], strict=True))


def write_labels(path, by_id):
    pd.Series(by_id, name="label").to_csv(path, index_label="id")


def refusal(call, *args, **kwargs):
    """The status and the message with which the server refuses a request."""
    with pytest.raises(urllib.error.HTTPError) as caught:
        call(*args, **kwargs)
    text = caught.value.read().decode()
    return caught.value.code, json.loads(text)["error"] if text.startswith("{") else text


def finish(tab, task):
    """Start one of the page's slow tasks, and return what went wrong with it, if anything."""
    tab.call("start", task=task)
    while tab.state["running"]:
        time.sleep(0.05)
        tab.call("state")
    return tab.state["problems"].get(task)


def await_fit(tab):
    """Wait until the guesses have seen every answer, and return the next grid."""
    while True:
        grid = tab.call("grid", n=6)
        assert not tab.state["failure"]
        if grid["tiles"] and not grid["fit"]["n_since"]:
            return grid
        time.sleep(0.05)
