"""Write docs/commands.md from the command line's own parser."""

import argparse
from pathlib import Path

from emsl_dist.cli.main import build_parser

PAGE = Path(__file__).parents[1] / "commands.md"
_OPENING = """<!-- `make docs` writes this page from the commands' help. Edit that, not this. -->
# Commands

This page has every command with all its options, as `emsl COMMAND --help` gives them.
[The overview](reference.md#commands) says which command does what.
"""


def page():
    """Return the page's text. Groups of options that several commands share stand once."""
    (commands,) = build_parser()._subparsers._group_actions
    summaries = {choice.dest: choice.help for choice in commands._choices_actions}
    tables = {name: dict(_tables(parser)) for name, parser in commands.choices.items()}
    titles = [title for groups in tables.values() for title in groups]
    shared = {
        title: table
        for groups in tables.values()
        for title, table in groups.items()
        if titles.count(title) > 2 and {g.get(title, table) for g in tables.values()} == {table}
    }
    parts = [_OPENING]
    for name, parser in commands.choices.items():
        parts += [f"## emsl {name}\n", _text(parser.description or _sentence(summaries[name]))]
        own = [table for title, table in tables[name].items() if title not in shared]
        parts += ["", _with_header("".join(own))] if own else [""]
        also = [_link(title) for title in tables[name] if title in shared]
        parts += [f"It also takes the options under {', '.join(also)}.\n"] if also else []
    parts.append("## Options of several commands\n")
    for title, table in shared.items():
        parts += [f"### {_sentence(title)[:-1]}\n", _with_header(table)]
    return "\n".join(parts)


def _tables(parser):
    formatter = parser._get_formatter()
    for group in parser._action_groups:
        actions = [
            a for a in group._group_actions if a.dest != "help" and a.help != argparse.SUPPRESS
        ]
        rows = [(_call(formatter, a), formatter._expand_help(a) if a.help else "") for a in actions]
        if rows:
            yield group.title, "".join(f"| `{call}` | {_text(text)} |\n" for call, text in rows)


def _call(formatter, action):
    value = formatter._format_args(action, action.dest.upper()) if action.nargs != 0 else ""
    return f"{', '.join(action.option_strings)} {value}".strip().replace("|", r"\|")


def _with_header(rows):
    return f"| Argument | Meaning |\n| --- | --- |\n{rows}"


def _text(text):
    """Return help text in which Markdown takes nothing for a cell's end or for a tag."""
    parts = " ".join(text.split()).replace("|", r"\|").split("`")
    parts[::2] = [part.replace("<", r"\<").replace("*", r"\*") for part in parts[::2]]
    return "`".join(parts)


def _sentence(text):
    return f"{text[0].upper()}{text[1:]}."


def _link(title):
    anchor = "".join(c for c in title.lower() if c.isalnum() or c in " -").replace(" ", "-")
    return f"[{title.partition(' (')[0]}](#{anchor})"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
