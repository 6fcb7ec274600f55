"""Two browsers act at random, through lost replies, a kill and edits of the table from outside."""

# ruff: noqa: F811

import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from tests.browser_tools import browser, needs_chromium, visit  # noqa: F401
from tests.page_tools import NAMES, TRUTH, labels, store, write_labels  # noqa: F401

pytestmark = needs_chromium
ACTIONS = {
    "answer": 10,
    "skip": 2,
    "undo": 5,
    "redo": 3,
    "correct": 3,
    "grid": 2,
    "copy": 2,
    "save": 3,
}
N_GIVEN = 6


class Confirmed:
    """What one person was told is saved: steps of labels by row, in which None is a skip."""

    def __init__(self):
        self.steps, self.undone = [], []

    def take(self, step):
        self.steps.append(step)
        self.undone.clear()

    def labels(self):
        return {row: name for step in self.steps for row, name in step.items() if name}


def test_the_table_ends_with_exactly_the_confirmed_answers(store, labels, visit):
    rng, given = np.random.default_rng(0), dict(enumerate(TRUTH[:N_GIVEN]))
    write_labels(labels, given)
    command = [sys.executable, "-m", "emsl_dist", "annotate", store, labels]
    actions = rng.permutation([name for name, times in ACTIONS.items() for _ in range(times)])
    kill = np.flatnonzero(actions == "answer")[5]
    with ExitStack() as stack:

        def start():
            server = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(server.kill)
            return server, server.stdout.readline().strip()

        server, address = start()
        people = {name: (visit(address, name), Confirmed()) for name in ("first", "second")}
        opened = labels.read_text()  # in a spreadsheet
        for number, action in enumerate(actions):
            person, confirmed = people[rng.choice(list(people))]
            name, row = str(rng.choice(NAMES)), person.shown()
            person.page.evaluate("document.getElementById('status').textContent = ''")
            if action == "copy":
                opened = labels.read_text()
            elif action == "save":
                edited = int(rng.integers(N_GIVEN))
                lines = opened.splitlines(keepends=True)
                lines[1 + edited] = lines[1 + edited].replace(given[edited], name)
                labels.write_text(opened := "".join(lines))
                given = {at: lines[1 + at].strip().split(",")[1] for at in given}
            elif action in ("undo", "redo"):
                stacks = (confirmed.steps, confirmed.undone)[:: 1 if action == "undo" else -1]
                if stacks[0]:
                    if rng.random() < 0.4:
                        person.lose_next_reply("undo")
                    person.keyboard.press("Control+z" if action == "undo" else "Control+y")
                    expect(person.status).to_contain_text("done: ")
                    stacks[1].append(stacks[0].pop())
                    if action == "undo" and len(stacks[1][-1]) > 1:
                        person.tiles()
                        person.go("Label")
            else:
                if rng.random() < 0.4:
                    person.lose_next_reply()
                step = _act(person, confirmed, action, row, name)
                if number == kill:  # the answer may be anywhere on its way
                    server.kill()
                    server.wait()
                    server, again = start()
                    assert again == address
                if step:
                    expect(person.status).to_contain_text(
                        "Skipped" if action == "skip" else "Saved"
                    )
                    confirmed.take(step)
                if action == "grid":
                    person.go("Label")
        for person, _ in people.values():
            person.page.reload()
            person.shown()

    expected = {*given.items()}
    expected |= {pair for _, confirmed in people.values() for pair in confirmed.labels().items()}
    table = pd.read_csv(labels).dropna(subset="label")
    assert set(zip(table["id"], table["label"], strict=True)) == expected
    assert len(expected) > N_GIVEN + 5


def _act(person, confirmed, action, row, name):
    """Give an answer of some kind, and return its labels by row."""
    if action == "skip":
        person.keyboard.press("Shift+ArrowRight")
        return {row: None}
    if action == "grid":
        person.go("Grid")
        rows = person.tiles()
        name = person.page.locator(".subject option:checked").text_content()
        for key in "ArrowRight", "ArrowRight", "Shift+Space", "Enter":
            person.keyboard.press(key)
        return dict.fromkeys(rows) | dict.fromkeys(rows[:2], name)
    if action == "correct":
        if not confirmed.labels().keys() - {row}:
            return None
        while person.shown() == row or person.shown() not in confirmed.labels():
            person.press("ArrowLeft")
        row = person.shown()
    person.keyboard.type(f"{name}\n")
    return {row: name}
