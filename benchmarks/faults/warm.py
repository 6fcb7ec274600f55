"""Importing this runs each command once, so that forks of the process start ready to work."""

import gc
import os
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import dask.threaded

from benchmarks.faults import processes  # noqa: F401
from benchmarks.faults.commands import COMMANDS, make_inputs, make_projects, prepare
from emsl_dist.cli.main import main

inputs, names = Path(os.environ["FAULTS_INPUTS"]), os.environ["FAULTS_COMMANDS"].split(",")
with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
    make_inputs(inputs, names)
    if any(COMMANDS[name].is_of_project for name in names):
        make_projects(inputs, inputs)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            prepare(COMMANDS[name], inputs, Path(folder))
            main(COMMANDS[name].words(inputs, folder))
if "FAULTS_S3" in os.environ:
    import s3fs  # noqa: F401
dask.threaded.default_pool = None  # its threads do not survive a fork
gc.freeze()
