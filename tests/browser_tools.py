"""One Chromium for all the tests of the labelling page, and a person who uses it."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
AXE = Path(os.environ.get("EMSL_TEST_AXE", "missing"))
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
_PATIENCE_MS = 120_000  # the first question may wait for the kernels to compile


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Opens an address as a person with a browser of their own. No script may fail."""
    errors, contexts = [], []

    def visit(address, name="", **device):
        contexts.append(context := browser.new_context(**device))
        context.set_default_timeout(_PATIENCE_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        page = context.new_page()
        page.goto(address)
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        return Person(page)

    yield visit
    for context in contexts:
        context.close()
    assert not errors


class Person:
    def __init__(self, page):
        self.page, self.keyboard = page, page.keyboard
        self.editor = page.locator("main .editor")
        self.accept, self.typed = self.editor.locator(".accept"), self.editor.locator(".typed")
        self.status, self.alert = page.locator("#status"), page.locator("#alert")

    def shown(self):
        """Wait until a sample takes answers, and return its row."""
        expect(self.page.locator("main .editor[aria-busy=false][data-row]")).to_be_visible()
        return int(self.editor.get_attribute("data-row"))

    def press(self, *keys, typed=""):
        """Leave the sample that is shown by these keys, and return its row."""
        row = self.shown()
        self.keyboard.type(typed)
        for key in keys:
            self.keyboard.press(key)
        expect(self.editor).not_to_have_attribute("data-row", str(row))
        return row

    def answer(self, typed):
        return self.press("Enter", typed=typed)

    def click(self, name):
        self.page.get_by_role("button", name=name).first.click()

    def go(self, screen):
        self.page.get_by_role("navigation").get_by_role("button", name=screen).click()

    def tiles(self):
        """Wait until a grid takes its answer, and return the rows on the screen."""
        expect(self.page.locator(".board[aria-busy=false] .tile").first).to_be_visible()
        return self.page.locator(".tile:visible").evaluate_all(
            "all => all.map(t => +t.dataset.row)"
        )

    def sees(self, text):
        expect(self.page.locator("body")).to_contain_text(text)

    def lose_next_reply(self, route="save"):
        def lose(request):
            request.fetch()
            request.abort()

        self.page.route(f"**/api/{route}?*", lose, times=1)

    def serious_findings(self):
        """What axe-core finds serious or critical in the page as it stands."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text())
        found = self.page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        return [(each["id"], each["nodes"][0]["html"]) for each in serious]
