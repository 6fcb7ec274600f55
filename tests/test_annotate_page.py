"""The labelling page in Chromium: no answer is lost or wrong, and no figure untrue."""

# ruff: noqa: F811

import http.server
import io
import json
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from benchmarks.annotate import Tab
from emsl_dist import build_graph
from emsl_dist.cli.main import main
from tests.browser_tools import AXE, browser, needs_chromium, visit  # noqa: F401
from tests.page_tools import (  # noqa: F401
    BY_ID,
    N_ROWS,
    TRUTH,
    await_fit,
    built,
    features,
    finish,
    labels,
    labels_of,
    lines_of,
    project,
    serve,
    store,
    write_labels,
)

pytestmark = needs_chromium
MARKUP = "<script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
TABLET = {"viewport": {"width": 1024, "height": 768}, "has_touch": True, "is_mobile": True}
PHONE = TABLET | {"viewport": {"width": 375, "height": 667}}
FINDINGS = [f"Finding {letter}" for letter in "ABCDEFGHIJKLMN"]


@pytest.fixture
def texts(tmp_path):
    said = [f"{TRUTH[row]} number {row} {MARKUP}" for row in range(N_ROWS)]
    pd.DataFrame({"text": said, "channel": "by post"}).to_csv(tmp_path / "texts.csv", index=False)
    return "--texts", tmp_path / "texts.csv"


@pytest.fixture
def images(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(N_ROWS, 8, 8), dtype=np.uint8)
    np.save(tmp_path / "images.npy", pixels)
    return "--images", tmp_path / "images.npy"


def picture_of(person):
    source = person.editor.locator(".frame img").evaluate("image => image.src")
    return np.asarray(Image.open(io.BytesIO(Tab.opener.open(source).read())))


def test_typing_is_never_taken_for_something_else(store, labels, texts, visit):
    with serve(store, labels, *texts, "--classes", "not urgent", "card_arrival", "3d") as address:
        person, given = visit(address), {}
        expect(person.editor.locator(".text")).to_contain_text(f"number {person.shown()} {MARKUP}")
        expect(person.editor.locator(".context")).to_have_text("channelby post")

        person.keyboard.type("urgent\n")
        expect(person.accept).to_contain_text("not urgent")
        assert not lines_of(labels)
        given[person.press("Shift+Enter")] = "urgent"
        given[person.answer("2fa problem")] = "2fa problem"
        given[person.press("x", "Backspace", "2", "Enter")] = "card_arrival"
        given[person.answer("3")] = "3d"
        person.keyboard.type("card arival")
        expect(person.accept).to_contain_text("Do you mean card_arrival?")
        given[person.press("Enter", "Enter")] = "card_arrival"
        given[person.answer(MARKUP)] = MARKUP
        assert lines_of(labels) == given
        assert (
            person.page.title() == "emsl annotate" and not person.page.locator("main img").count()
        )

        held = []
        person.page.route("**/api/save?*", lambda request: held.append(request), times=1)
        given[person.shown()] = "not urgent"
        person.keyboard.type("1\n")
        person.keyboard.type("next one")
        expect(person.status).to_have_text("Saving…")
        held[0].continue_()
        person.shown()
        expect(person.typed).to_have_value("next one")

        person.lose_next_reply()
        given[person.press("Enter")] = "next one"
        expect(person.status).to_contain_text("Saved next one")
        assert lines_of(labels) == given
        assert len(Tab(address).call("history")["items"]) == len(given)


def test_looking_changes_nothing_and_history_outlasts_a_restart(store, labels, texts, visit):
    with serve(store, labels, *texts, "--classes", "ant", "bee") as address:
        person = visit(address, "first")
        rows, older = [], labels.read_text()
        for _ in range(3):
            rows.append(person.answer("1"))
        current, saved = person.shown(), labels.read_text()
        assert [person.press("ArrowLeft") for _ in range(3)] == [current, rows[2], rows[1]]
        for _ in range(5):
            person.keyboard.press("ArrowRight")
        expect(person.editor).to_have_attribute("data-row", str(current))
        assert labels.read_text() == saved and len(Tab(address).call("history")["items"]) == 3

        labels.write_text(older)  # a spreadsheet saves what it had opened
        expect(person.alert).to_contain_text("without 3 of the page's answers")
        assert labels.read_text() == saved
        labels.write_text(saved.replace("ant", "Ant"))
        expect(person.editor.get_by_role("option")).to_contain_text(["1Ant", "2bee"])
        rows.append(person.answer("ant"))
        assert lines_of(labels) == dict.fromkeys(rows, "Ant")
        person.press("Shift+ArrowRight")
    expect(person.alert).to_contain_text("does not reply")

    with serve(store, labels, *texts, "--classes", "bee"):
        person.press("Control+z")
        person.press("Control+z")
        assert person.shown() == rows[3] and rows[3] not in lines_of(labels)
        person.press("Control+Shift+z")
        person.page.reload()
        expect(person.editor.get_by_role("option")).to_contain_text(["1Ant", "2bee"])
        person.go("History")
        person.page.get_by_label("Search the history").fill(f"NUMBER {rows[0]}")
        person.page.locator(f".entry[data-row='{rows[0]}']").click()
        expect(person.page.locator("dialog .editor")).to_have_attribute("aria-busy", "false")
        person.keyboard.type("2\n")
        expect(person.status).to_contain_text("Saved bee")
        assert lines_of(labels) == dict.fromkeys(rows, "Ant") | {rows[0]: "bee"}
        person.page.goto(address.replace("token=", "token=old"))
        person.sees("Open the whole address")


def test_findings(store, labels, images, visit):
    with serve(store, labels, *images, "--multilabel", "--classes", *FINDINGS) as address:
        person = visit(address, viewport=TABLET["viewport"])
        person.shown()
        for finding in person.editor.locator(".finding").all():
            expect(finding).to_be_in_viewport(ratio=1)
        first = person.answer("0 14,2? 3")
        person.press("Control+z")
        expect(person.accept).to_contain_text("Finding C, Finding N, Finding B?")
        assert person.press("Enter") == first
        second = person.answer("0")
        third = person.shown()
        person.keyboard.type("0 Gas")
        person.accept.dblclick()
        expect(person.alert).to_contain_text("Gas is new")
        unknown = {first: "Finding C|Finding N|Finding B?|Gas?", second: "Gas?", third: "Gas"}
        assert lines_of(labels) == unknown
        person.click("It is absent there")
        expect(person.status).to_contain_text("Gas is absent")
        assert lines_of(labels)[second] == "No Finding"

        person.typed.focus()
        held = []
        person.page.route("**/image/*", lambda request: held.append(request))
        person.press("Enter", "Enter")
        person.page.wait_for_timeout(400)
        person.keyboard.press("Enter")
        person.page.wait_for_timeout(100)
        assert len(lines_of(labels)) == 4
        person.page.unroute_all(behavior="ignoreErrors")


def test_the_picture_is_the_embedded_file_at_its_full_depth(labels, tmp_path, visit):
    rng = np.random.default_rng(0)
    pixels = rng.integers(32_700, 32_830, size=(20, 16, 16)).astype(np.uint16)
    pixels[:, :4], pixels[:, -4:] = rng.integers(0, 9000, (20, 4, 16)), 65_000
    for folder, each in ("train", pixels), ("val", 65_535 - pixels[::-1]):
        (tmp_path / "data" / folder).mkdir(parents=True)
        for number, picture in enumerate(each):
            Image.fromarray(picture).save(tmp_path / "data" / folder / f"{number:02}.png")
    embedded, graph = str(tmp_path / "features.zarr"), tmp_path / "graph.zarr"
    assert main(["embed", str(tmp_path / "data/train"), "-o", embedded, "--model", "pixels"]) == 0
    build_graph(embedded, store=graph)
    (tmp_path / "data" / "bad").mkdir()
    for number in range(20):
        (tmp_path / "data" / "bad" / f"{number:02}.png").write_text("damaged")
    with serve(graph, labels, "--images", tmp_path / "data") as address:
        person = visit(address)
        row = person.shown()
        np.testing.assert_array_equal(picture_of(person), np.rint(pixels[row] / 257))
        person.keyboard.type("]" * 24)
        person.page.wait_for_function(
            "() => /contrast=2\\d\\d/.test(document.querySelector('.frame img').src)"
        )
        assert len(np.unique(picture_of(person)[4:-4])) > 40  # 8 bits leave two greys there


def test_classes_are_changed_and_changed_back(project, visit):
    project.add_labels(BY_ID[:9])
    with serve(project) as address:
        person, partner = visit(address, "first"), visit(address, "second")
        person.go("Classes")
        person.click("Edit ant")
        for field, value in {"Name": "emmet", "Key": "e", "Description": "Six legs"}.items():
            person.page.locator("main dialog").get_by_label(field).fill(value)
        person.click("Save")
        partner.shown()
        partner.keyboard.type("e")
        expect(partner.accept).to_have_text("emmetEnter")
        expect(partner.editor.locator(".description")).to_have_text("Six legs")
        person.click("Edit bee")
        person.page.get_by_label("Merge it into").select_option("cow")
        person.click("Merge")
        expect(person.status).to_contain_text("Merged")
        person.click("Edit emmet")
        person.click("Remove")
        expect(person.status).to_contain_text("Removed")
        assert list(labels_of(project).values()) == ["cow"] * 6
        for _ in range(5):
            person.keyboard.press("Control+z")
        expect(person.page.locator("#undo")).to_be_disabled()
        expect(person.page.locator(".classes kbd, .what")).to_have_text(
            ["1", "ant", "2", "bee", "3", "cow"]
        )
        assert labels_of(project) == BY_ID[:9].to_dict()


def test_a_grid_and_a_search_save_only_what_is_on_the_screen(project, visit):
    project.add_labels(given := BY_ID[:9].to_dict())
    with serve(project) as address:
        person = visit(address)
        person.go("Grid")
        person.page.get_by_label("Samples on a screen").select_option("48")
        expect(person.page.locator(".tile").nth(12)).to_be_visible()
        person.page.locator(".tick").first.focus()
        rows, name = person.tiles(), person.page.locator(".subject option:checked").text_content()
        person.page.set_viewport_size({"width": 800, "height": 520})
        expect(person.page.locator(".tile").last).to_be_hidden()
        shown = person.tiles()
        assert 3 < len(shown) < len(rows)
        person.keyboard.press("Space")
        person.keyboard.press("ArrowRight")
        person.keyboard.type("yak")
        expect(person.page.locator("dialog .editor")).to_have_attribute("aria-busy", "false")
        person.keyboard.press("Enter")
        expect(person.page.locator(".tile.changed")).to_contain_text("yak")
        person.keyboard.press("ArrowRight")
        person.keyboard.press(".")
        other = person.page.locator(".others [aria-pressed=true]").text_content()
        person.keyboard.press("Enter")
        person.keyboard.press("Enter")
        expect(person.status).to_have_text(f"Saved {len(shown) - 1} answers.")
        confirmed = {f"s{row}": name for row in shown[2:]} | {
            f"s{shown[1]}": "yak",
            f"s{shown[2]}": other,
        }
        assert other != name
        assert labels_of(project) == given | confirmed
        person.keyboard.press("Control+z")
        expect(person.page.locator(".line")).to_contain_text("Undone")
        assert person.tiles() == shown and labels_of(project) == given

        person.go("Search")
        person.keyboard.type("NOTE s14\n")
        assert person.tiles()[:2] == [14, 140]
        person.keyboard.press("ArrowRight")
        person.keyboard.press("Space")
        person.keyboard.press("Enter")
        expect(person.status).to_have_text("Saved 1 answer.")
        assert labels_of(project) == given | {"s140": "cow"}
        person.click("Like this one")
        person.sees("The nearest")
        assert set(TRUTH[person.tiles()]) == {"cow"}
        person.go("Classes")
        person.click("Find bee")
        assert TRUTH[[person.answer("bee") for _ in range(2)]].tolist() == ["bee"] * 2


def test_a_new_group_gets_its_class_in_a_grid(project, visit):
    project.add_labels(given := BY_ID[BY_ID != "cow"][:30].to_dict())
    with serve(project) as address:
        assert finish(Tab(address), "review") is None
        person = visit(address)
        person.go("Grid")
        person.tiles()
        person.page.get_by_label("What the grid shows").select_option('{"group":0}')
        person.sees("far from every label")
        rows = person.tiles()
        assert len(rows) > 5 and set(TRUTH[rows]) == {"cow"}
        person.click(f"Label {len(rows)}")
        expect(person.page.locator("dialog .editor")).to_have_attribute("aria-busy", "false")
        person.keyboard.type("cow\n")
        person.click("Confirm")
        expect(person.status).to_contain_text("Saved")
        assert labels_of(project) == given | {f"s{row}": "cow" for row in rows}
        project.add_labels(BY_ID[BY_ID == "cow"])
        assert not Tab(address).call("grid", group=0, n=48)["tiles"]


def test_a_second_person_answers_blind_and_a_disagreement_is_settled(store, labels, visit):
    with serve(store, labels) as address:
        person = visit(address, "first")
        person.go("Results")
        person.page.get_by_label("second person").select_option("1")
        person.go("Label")
        row = person.answer("ant")
        partner = visit(address, "second")
        assert partner.shown() == row and not partner.editor.locator(".vote").count()
        expect(partner.accept).to_contain_text("Choose a class")
        partner.answer("bee")
        assert labels.read_text() == f"id,label,annotator\n{row},ant,first\n{row},bee,second\n"
        expect(person.editor.get_by_role("option")).to_have_count(2)
        person.click("Disagreements")
        expect(person.editor.locator(".vote")).to_have_text(["firstant", "secondbee"])
        person.answer("bee")
        person.sees("Nobody disagrees")
        assert lines_of(labels) == {row: "bee"}


def test_doubts_are_told_truly_and_a_confirmation_holds_for_its_label(project, visit):
    project.add_labels(BY_ID[:18].to_dict() | {"s0": "cow"})
    with serve(project) as address:
        person = visit(address)
        person.click("Doubtful")
        person.sees("Not checked yet")
        person.click("Check now")
        assert person.shown() == 0
        expect(person.editor.locator(".vote")).to_have_text(["Givencow", "Suggestedant"])
        person.press("Shift+ArrowRight")
        person.sees("Only skipped samples are left")
        person.click("Go through the 1 skipped")
        person.press("Enter")
        assert not project.review().doubtful
        project.add_labels({"s0": "bee"})
        person.sees("stale")
        person.click("Check again")
        assert person.shown() == 0

        project.add_labels({f"s{row}": f"kind {row}" for row in range(18)})
        assert finish(Tab(address), "review") is None
        person.go("Results")
        expect(person.page.locator("#estimate .fit")).to_contain_text("on 18 labels. It is current")
        assert not person.page.locator(".curve").count()


def test_one_audit_leads_to_a_download(store, labels, tmp_path, visit, capsys, monkeypatch):
    monkeypatch.setattr("emsl_dist.project.audit.USUAL_SIZE", 31)
    write_labels(labels, dict(enumerate(TRUTH[:12])))
    folder = tmp_path / "labels.csv.annotate"
    tables = str(folder / "predictions.csv"), str(folder / "audit.csv")
    with serve(store, labels) as address:
        person = visit(address)
        person.click("Audit")
        person.click("Begin the audit")
        person.shown()
        expect(person.accept).to_contain_text("Choose a class")
        person.sees("31 more answers needed")
        person.click("None of these")
        expect(person.status).to_contain_text("Skipped")
        with person.page.expect_response("**/api/leave?*"):
            person.go("Results")
        tab = Tab(address, "audit")
        for _ in range(30):
            tab.answer(TRUTH[tab.question()["row"]])
        answered = lines_of(tables[1])
        assert len(answered) == 30 and len(lines_of(labels)) == 12
        assert main(["audit", tables[0], "-n", "80", "-o", tables[1]]) == 0
        assert lines_of(tables[1]) == answered
        for _ in range(49):  # the page goes on with the longer draw
            tab.answer(TRUTH[tab.question()["row"]])
        assert tab.question() is None and lines_of(tables[1]).items() > answered.items()
        assert main(["certify", *tables, "--json"]) == 0
        figures = json.loads(capsys.readouterr().out)
        assert tab.call("results")["audit"]["accuracy"]["value"] == figures["accuracy"]["value"] < 1

        person.page.get_by_label("Accepted rows must be right").select_option("0.8")
        person.click("Certify")
        with person.page.expect_download() as download:
            person.page.get_by_role("link", name="Download the certified table").click()
        assert pd.read_csv(download.value.path())["accepted"].mean() > 0.8
        labels.write_text(labels.read_text().replace("0,ant", "0,bee", 1))
        expect(person.page.locator("#audit .stale")).to_contain_text("answers have changed")
        expect(person.page.locator("#tables .stale")).to_be_visible()
        person.click("Write predictions")
        person.sees("on 91 labels. It is current")
        expect(person.page.locator("#audit")).to_contain_text("Go to the audit")
        assert lines_of(labels).items() > answered.items()


@contextmanager
def proxy(address, prefix):
    """Passes on what lies under a prefix, with the browser's own headers, as JupyterHub's does."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
            headers = {**self.headers, "Host": "hub.invalid", "X-Forwarded-Prefix": prefix}
            headers["Origin"] = "https://hub.invalid"
            assert self.path.startswith(prefix)
            target = address.partition("?")[0] + self.path.removeprefix(prefix)
            with Tab.opener.open(urllib.request.Request(target, body, headers)) as reply:
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.headers["Content-Type"])
                self.end_headers()
                self.wfile.write(reply.read())

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{prefix}?{address.partition('?')[2]}"
        server.shutdown()


def test_a_tablet_behind_a_proxy(store, labels, images, visit):
    with (
        serve(store, labels, *images, "--classes", "ant") as direct,
        proxy(direct, "/user/first/proxy/8000/") as address,
    ):
        person = visit(address, **TABLET)
        row, frame = person.shown(), person.editor.locator(".frame").bounding_box()
        assert frame["height"] > 450
        touches = person.page.context.new_cdp_session(person.page)

        def move(*paths):
            for kind, at in ("touchStart", 0), ("touchMove", 1), ("touchMove", 2):
                points = [{"x": path[at], "y": 400, "id": n} for n, path in enumerate(paths)]
                touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            # Fingers that lift in motion make a fling, and the next tap would only stop that.
            person.page.wait_for_timeout(200)
            touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        move((300, 250, 200), (360, 410, 460))
        for _ in range(4):
            move((50, 300, 640))
        box = person.editor.locator(".frame img").bounding_box()
        assert box["height"] > 2 * frame["height"]
        left = box["x"] + (box["width"] - box["height"]) / 2  # of the square picture in its box
        assert left == pytest.approx(frame["x"], abs=2)
        person.editor.get_by_role("option").tap()
        expect(person.status).to_contain_text("Saved")
        assert lines_of(labels) == {row: "ant"}
        person.page.close()


@pytest.mark.skipif(not AXE.is_file(), reason="needs axe-core: set EMSL_TEST_AXE")
@pytest.mark.parametrize(
    ("device", "kind"), [(PHONE, "texts"), ({"color_scheme": "dark"}, "images")]
)
def test_every_screen_fits_and_is_accessible(device, kind, store, labels, visit, request):
    write_labels(labels, dict(enumerate(np.char.add(TRUTH[:9], "|" * (kind == "images")))))
    with serve(store, labels, *request.getfixturevalue(kind)) as address:
        await_fit(Tab(address))
        person = visit(address, **device)
        person.shown()
        expect(person.editor.locator(".neighbours li")).to_have_count(4)
        assert person.editor.locator(".stage").bounding_box()["height"] > 150
        marks = {"Label": ".stage", "Grid": ".tile", "History": ".entry", "Classes": ".what"}
        for screen, mark in (marks | {"Search": ".nothing", "Results": ".card h2"}).items():
            person.go(screen)
            expect(person.page.locator(mark).first).to_be_visible()
            assert not person.serious_findings()
            assert person.page.evaluate("main.scrollWidth <= innerWidth")
