"""The labelling page in Chromium."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from emsl_dist import build_graph
from emsl_dist.cli.annotate import running
from emsl_dist.cli.main import build_parser

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
MARKUP = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("page"), np.random.default_rng(0)
    build_graph(rng.normal(size=(80, 3)), store=folder / "graph.zarr")
    np.save(folder / "images.npy", rng.integers(256, size=(80, 8, 8), dtype=np.uint8))
    pd.DataFrame({"text": [f"{row} {MARKUP}" for row in range(80)]}).to_csv(
        folder / "texts.csv", index=False
    )
    return folder


@pytest.fixture
def open_tab(browser):
    errors, context = [], browser.new_context()
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: errors.append(error.error))

    def open_tab(address):
        page = context.new_page()
        page.goto(address)
        return page

    yield open_tab
    context.close()
    assert not errors


@contextmanager
def serving(folder, labels, *options):
    arguments = map(str, ["annotate", folder / "graph.zarr", labels, *options])
    with running(build_parser().parse_args(arguments)) as address:
        yield address


def shown(page):
    expect(page.locator("#skip")).to_be_enabled()
    return int(page.locator("body").get_attribute("data-row"))


def press(page, *keys, typed=""):
    """Deal with the sample that is shown, and return its row."""
    row = shown(page)
    page.keyboard.type(typed)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("body")).not_to_have_attribute("data-row", str(row))
    return row


def lines(path):
    return pd.read_csv(path, dtype={"label": str}).to_numpy().tolist()


def test_label_make_classes_skip_and_undo(folder, open_tab, tmp_path):
    labels = tmp_path / "labels.csv"
    with serving(folder, labels, "--texts", folder / "texts.csv") as address:
        page = open_tab(address)
        expect(page.locator("#text")).to_have_text(f"{shown(page)} {MARKUP}")
        expect(page.locator("#accept")).to_be_disabled()
        given = [
            [press(page, "Enter", typed="top up"), "top up"],
            [press(page, "Enter", typed=MARKUP), MARKUP],
            [press(page, "2"), MARKUP],
            [press(page, "Enter", typed="UP"), "top up"],
            [press(page, "ArrowDown", "Enter", typed="top"), "top"],
        ]
        assert lines(labels) == given
        page.reload()
        press(page, "ArrowLeft")
        assert shown(page) == given.pop()[0] and lines(labels) == given
        expect(page.locator("#classes span")).to_have_text(["top up", MARKUP])

        skipped = press(page, "ArrowRight")
        press(page, "Control+z")
        assert shown(page) == skipped
        while shown(page) is not None and page.locator("#accept").is_disabled():
            press(page, "ArrowRight")  # chosen before the first answer was learnt
        guess = page.locator("#accept-text").text_content()
        given.append([press(page, "Enter"), guess])
        assert lines(labels) == given
        assert page.title() == "emsl annotate" and not page.locator("body script, b img").count()


def test_two_tabs_and_a_kill(folder, open_tab, tmp_path):
    labels = tmp_path / "labels.csv"
    command = [sys.executable, "-m", "emsl_dist", "annotate", folder / "graph.zarr", labels]
    with subprocess.Popen([*command, "--classes", "a", "b"], stdout=subprocess.PIPE) as server:
        try:
            address = server.stdout.readline().decode().strip()
            tabs, given = [open_tab(address), open_tab(address)], []
            for _ in range(3):
                assert shown(tabs[0]) != shown(tabs[1])
                given += [[press(tabs[0], "1"), "a"], [press(tabs[1], "2"), "b"]]
            press(tabs[0], "ArrowLeft")
            del given[-2]
        finally:
            server.kill()
    assert lines(labels) == given
    tabs[0].keyboard.press("1")
    expect(tabs[0].locator("#status")).to_have_text("Not saved.")

    with serving(folder, labels) as address:
        page = open_tab(address)
        expect(page.locator("#tally")).to_contain_text("5 of 80")
        given.append([press(page, "2"), "b"])
    assert lines(labels) == given and len(dict(given)) == 6


def test_findings_zoom_and_contrast(folder, open_tab, tmp_path):
    labels = tmp_path / "labels.csv"
    options = "--multilabel", "--images", folder / "images.npy", "--classes", "Mass", "Edema", "Gas"
    with serving(folder, labels, *options) as address:
        page = open_tab(address)
        picture = page.locator("#picture")
        expect(picture).to_have_js_property("naturalWidth", 8)
        width = picture.bounding_box()["width"]
        page.keyboard.type("++]")
        assert picture.bounding_box()["width"] == pytest.approx(2 * width)
        expect(picture).to_have_css("filter", "brightness(1) contrast(1.2)")
        page.get_by_label("Gas present").click()
        row = press(page, "Digit1", "Shift+Digit2", "Enter")
        assert lines(labels) == [[row, "Gas|Mass|Edema?"]]
