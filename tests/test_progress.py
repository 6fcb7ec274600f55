"""Bars on a terminal, and a few lines in a log."""

import logging
import sys

import pytest

from emsl_dist import progress as module
from emsl_dist.errors import counted
from emsl_dist.progress import StageBars, current_stage, hushed, progress
from tests.services import wait_until


@pytest.fixture(autouse=True)
def shown(caplog):
    caplog.set_level(logging.INFO, "emsl_dist")


def test_a_log_gets_a_few_plain_lines(capsys, monkeypatch):
    with progress("Quick", 3) as bar:
        bar.update(3)
    assert not capsys.readouterr().err
    monkeypatch.setattr(module, "_FIRST_LINE_SECONDS", 0.2)
    with progress("Slow", 2000, "row") as bar:
        assert wait_until(lambda: capsys.readouterr().err) == "Slow: 0 of 2,000 (0%)\n"
        for _ in range(2000):
            bar.update()
        bar.set_postfix_str("round 1")
    assert capsys.readouterr().err == "Slow: 2,000 of 2,000 (100%)\n"


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with progress("Reading", 4) as bar:
        bar.update(4)
    assert "\rReading: 100%|" in capsys.readouterr().err


def test_the_current_stage_is_the_innermost_one_shown():
    with progress("Outer", 5, "step") as bar:
        bar.update(2)
        with hushed(), progress("Hidden", 1):
            assert current_stage() == ("Outer", 2, 5, "step")
        with StageBars() as bars:
            bars.update("First", 7, None)
            bars.update("Second", 1, 3)
            assert current_stage() == ("Second", 1, 3, "it")
        assert current_stage().name == "Outer"
    assert current_stage() is None


def test_a_count_agrees_with_its_noun():
    said = [counted(1, "class"), counted(2, "class"), counted(0, "row"), counted(1200, "row")]
    assert said == ["1 class", "2 classes", "0 rows", "1,200 rows"]
