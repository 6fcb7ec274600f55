"""Each guide's commands run as they stand, and print what the guide says that they will."""

import re
import shlex
import shutil
from contextlib import chdir

import pytest

from emsl_dist.cli.main import main
from tests.services import ROOT

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
SCHEDULER = "tcp://127.0.0.1:8786"
# A guide's reader does these by hand, and other tests cover them.
BY_HAND = ("emsl annotate ", "dask ", "pip ")
# Four guides begin with these commands, which embed the tickets. They are run once for all four.
TICKETS = """emsl practice --set tickets
emsl init tickets.emsl tickets.csv --text-column body --classes classes.csv
"""


def run(lines):
    for line in lines:
        if line and not line.startswith(BY_HAND):
            program, *arguments = shlex.split(line, comments=True)
            assert (program, main(arguments)) == ("emsl", 0), line


@pytest.fixture(scope="module")
def tickets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets")
    with chdir(folder):
        run(TICKETS.splitlines())
    return folder


def says(printed, expected):
    """Whether a line was printed with about these numbers. `...` stands for any words.

    Embeddings differ a little between processors, and so do the questions that follow from them.
    """
    wanted = [float(number.replace(",", "")) for number in NUMBER.findall(expected)]
    words = [re.escape(part) for part in NUMBER.split(" ".join(expected.split()))]
    pattern = re.compile(f"({NUMBER.pattern})".join(words).replace(re.escape("..."), ".*?"))
    for match in pattern.finditer(" ".join(printed.split())):
        found = [float(number.replace(",", "")) for number in match.groups()]
        slack = [0.03 if number <= 1 else max(3, 0.08 * number) for number in wanted]
        if all(abs(a - b) <= most for a, b, most in zip(found, wanted, slack, strict=True)):
            return True
    return False


def test_a_result_that_is_far_off_is_noticed():
    printed = "Wrote it.\naccuracy  0.951 on 1,150 rows\n"
    assert says(printed, "accuracy 0.96 on 1,140 rows")
    assert says(printed, "Wrote ... 1,150 rows")
    assert not says(printed, "accuracy 0.99 on 1,150 rows")
    assert not says(printed, "accuracy 0.95 on 900 rows")
    assert not says(printed, "error 0.951 on 1,150 rows")


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_gives_its_stated_result(guide, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    text, printed, n_results = guide.read_text(encoding="utf-8"), "", 0
    if TICKETS in text:
        shutil.copytree(request.getfixturevalue("tickets"), tmp_path, dirs_exist_ok=True)
        text = text.replace(TICKETS, "")
    if SCHEDULER in text:
        text = text.replace(SCHEDULER, request.getfixturevalue("cluster").scheduler_address)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        lines = block.replace("\\\n", " ").splitlines()
        if language == "text":
            assert not [line for line in lines if not says(printed, line)], printed
            n_results += 1
            continue
        if language == "python":
            exec(block, {})
        else:
            run(lines)
        printed = "".join(capsys.readouterr())
    assert n_results
