"""Signals, a lack of memory and a read-only install end in a message or a result."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from botocore.exceptions import EndpointConnectionError

from emsl_dist.cli import info
from emsl_dist.cli.main import main
from tests.services import ROOT, environment


@pytest.fixture
def run(monkeypatch, capsys):
    def run(handler):
        def register(commands):
            commands.add_parser("try").set_defaults(handler=handler)

        monkeypatch.setattr(info, "register", register)
        return main(["try"]), capsys.readouterr().err

    return run


def test_sigterm_unwinds_the_command_as_ctrl_c_does(run):
    tidied = []

    def command(_):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            tidied.append(True)
            raise

    assert run(command) == (143, "emsl try: interrupted\n")
    assert tidied and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_running_out_of_memory_says_what_was_needed(run):
    status, message = run(lambda _: np.empty(2**60, np.uint8))
    assert status == 1
    assert "out of memory. Unable to allocate 1.00 EiB" in message


def test_an_object_store_that_is_away_is_no_traceback_but_a_bug_is(run):
    def command(_):
        raise EndpointConnectionError(endpoint_url="http://127.0.0.1:1")

    status, message = run(command)
    assert status == 1 and "127.0.0.1:1" in message
    with pytest.raises(ZeroDivisionError):
        run(lambda _: 1 / 0)


def test_kernels_compile_where_no_cache_folder_can_be_made(tmp_path):
    # Files stand where numba would make its folders, which stops root as well.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    (scratch := tmp_path / "scratch").mkdir()
    (tmp_path / "program.py").write_text(
        "import numba\n"
        "from emsl_dist.kernels.simd import kernel\n"
        "def double(x):\n"
        "    return 2 * x\n"
        "print(kernel(double)(2), numba.njit(cache=True)(double)(3))\n"
    )
    home = str(tmp_path / "home")
    env = environment(HOME=home, XDG_CACHE_HOME=home, TMPDIR=str(scratch), PYTHONPATH=str(ROOT))
    env.pop("NUMBA_CACHE_DIR", None)
    output = subprocess.check_output([sys.executable, "program.py"], cwd=tmp_path, env=env)
    assert output.split() == [b"4", b"6"]
    assert not os.listdir(scratch)
