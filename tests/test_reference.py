"""The reference is whole and current, and its examples run."""

import doctest
import inspect
import pkgutil
import re
import runpy

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

import emsl_dist
from emsl_dist.cli.main import build_parser
from tests.services import ROOT

LISTED = {
    name if "." in name else f"emsl_dist.{name}": members
    for name, members in re.findall(
        r"\.\. auto(?:class|function):: (\S+)(?:\n +:members:(.*))?",
        (ROOT / "docs/api.rst").read_text(),
    )
}
# No docstring; a parameter that is missing, unknown, or has no type or meaning; no return value.
GAPS = {"GL08", "PR01", "PR02", "PR04", "PR07", "RT01"}


def methods(name):
    value = pkgutil.resolve_name(name)
    own = [key for key, _ in inspect.getmembers(value, inspect.isroutine) if key in vars(value)]
    chosen = LISTED[name].replace(",", " ").split() or own
    return [f"{name}.{key}" for key in chosen if inspect.isclass(value) and key[0] != "_"]


def test_every_public_name_is_listed():
    page = (ROOT / "docs/api.rst").read_text()
    assert {name for name in emsl_dist.__all__ if f":: {name}\n" not in page} == {"__version__"}


@pytest.mark.parametrize("name", LISTED)
def test_docstrings_give_the_parameters_and_what_is_returned(name):
    gaps = [
        (part, message)
        for part in [name, *methods(name)]
        for code, message in validate(part)["errors"]
        if code in GAPS
    ]
    assert not gaps


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LISTED)
def test_each_class_and_function_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "\n".join(NumpyDocString(inspect.getdoc(pkgutil.resolve_name(name)))["Examples"])
    examples = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert examples.examples
    assert not doctest.DocTestRunner(optionflags=flags).run(examples).failed


def test_the_page_of_commands_is_current():
    generator = runpy.run_path(str(ROOT / "docs/site/commands.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run `make docs`"


def test_every_option_is_explained():
    (commands,) = build_parser()._subparsers._group_actions
    unexplained = [
        (name, action.dest)
        for name, parser in commands.choices.items()
        for action in parser._actions
        if not action.help
    ]
    assert not unexplained
