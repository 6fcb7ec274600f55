"""The docs' examples run, their commands parse, and their links lead somewhere."""

import argparse
import re
import shlex

import pytest

from emsl_dist import AutoLabeller, Project
from emsl_dist.cli.main import build_parser
from emsl_dist.solvers.stacking.stack import Stack
from tests.services import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/**/*.md")])
SOURCES = [file for top in ("emsl_dist", "deploy", "tests") for file in (ROOT / top).rglob("*.py")]
ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


def blocks(language):
    return [
        pytest.param(code, id=f"{page.relative_to(ROOT)}:{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
        if language != "python" or "sklearn.datasets" in code  # the others need the user's data
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("code", blocks("python"))
def test_the_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


def test_the_commands_parse():
    parser = build_parser()
    lines = "".join(block.values[0] for block in blocks("sh")).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("emsl ")]
    assert len(commands) > 10
    for arguments in commands:
        assert parser.parse_args(arguments).handler


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_source_files_that_a_page_names_exist(page):
    named = set(re.findall(r"`((?:\w+/)+\w+\.py)`", page.read_text())) - {"cli/count.py"}
    assert not {name for name in named if not any(file.match(name) for file in SOURCES)}


def test_the_architecture_s_source_joins_the_stack(digits, monkeypatch):
    source, _ = re.findall(r"```python\n(.*?)```", ARCHITECTURE, re.S)
    exec(source, names := {})
    start = Stack.__init__

    def with_one_more(self, team, labels, likelihood, sources):
        start(self, team, labels, likelihood, [*sources, names["TwoHops"](sources[1].wide)])

    monkeypatch.setattr(Stack, "__init__", with_one_more)
    X, truth, y = digits
    model = AutoLabeller().fit(X, y)
    assert "two hops" in model.report_.trust
    assert (model.transduction_ == truth).mean() > 0.95


def test_the_architecture_s_command_runs(digits, tmp_path, capsys):
    _, command = re.findall(r"```python\n(.*?)```", ARCHITECTURE, re.S)
    exec(command, names := {})
    parser = argparse.ArgumentParser()
    names["register"](parser.add_subparsers())
    Project.create(tmp_path / "p", digits[0][:100])
    arguments = parser.parse_args(["count", str(tmp_path / "p")])
    arguments.handler(arguments)
    assert capsys.readouterr().out == "100\n"


def test_every_result_of_a_benchmark_is_used():
    text = "".join(page.read_text() for page in PAGES)
    modules = set(re.findall(r"benchmarks\.(\w+)", text))
    for result in ROOT.glob("benchmarks/results/*.md"):
        command = re.search(r"benchmarks\.(\w+)", result.read_text())
        assert result.name in text or (command and command[1] in modules), result.name
