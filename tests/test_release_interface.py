"""Programs that were written for an earlier release find their names and their options."""

import json
import pkgutil
import zipfile
from pathlib import Path

import pytest

from emsl_dist.cli.main import build_parser
from tests.fixtures.write_first_release import command_line, parameters


@pytest.fixture(params=["first", "second"])
def interface(request):
    with zipfile.ZipFile(Path(__file__).parent / f"fixtures/{request.param}-release.zip") as file:
        return json.loads(file.read("interface.json"))


def positionals(arguments):
    return [argument for argument in arguments if not argument[0][0].startswith("-")]


def test_every_documented_name_takes_its_arguments(interface):
    for name, then in interface["names"].items():
        value = pkgutil.resolve_name(name)
        if then is None:
            continue
        now = parameters(value)
        by_position = [
            [p for p, kind, _ in ps if kind.startswith("POSITIONAL")] for ps in (then, now)
        ]
        assert by_position[1][: len(by_position[0])] == by_position[0], name
        assert {parameter for parameter, _, _ in then} <= {p for p, _, _ in now}, name
        needed = {p for p, kind, required in now if required and not kind.startswith("VAR")}
        assert needed <= {parameter for parameter, _, required in then if required}, name


def test_every_command_keeps_its_options(interface):
    commands = command_line()
    for command, then in interface["commands"].items():
        now = {flag: argument for argument in commands[command] for flag in argument[0]}
        for flags, count, choices, _ in then:
            for flag in (flag for flag in flags if flag.startswith("-")):
                assert flag in now, (command, flag)
                _, new_count, new_choices, _ = now[flag]
                assert new_count == count, (command, flag)
                assert new_choices is None or set(choices) <= set(new_choices), (command, flag)


def test_every_command_takes_its_files_before_or_around_an_option(interface):
    for command, then in interface["commands"].items():
        counts = [count for _, count, _, _ in positionals(then)]
        files = [f"file{number}" for number in range(len(counts))]
        needed = [flags[0] for flags, _, _, required in then if required and flags[0][0] == "-"]
        options = [word for flag in needed for word in (flag, "value")]
        lines = [[*files, *options]]
        if set(counts) <= {None, "+"}:
            lines.append([*files[:1], *options, *files[1:]])
        for line in lines:
            parsed = str(vars(build_parser().parse_args([command, *line])))
            assert all(repr(file) in parsed for file in files), (command, line)
