"""The studio in a browser."""

import argparse
import json
import re
import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from standins.colour_engine import BLUE, GREEN, RED
from support import squares, videos
from support.browsing import marks
from support.running import files_in, masks_in, result_in
from support.serving import until
from trt_vos.commands import export
from trt_vos.runtime.media.sources.opening import open_source

TOKEN = "the-same-after-a-restart"


def test_a_whole_job_survives_a_reload_and_a_kill_and_equals_infer(
    start, visit, street, cli, colours
):
    server = start(street, engine=colours, token=TOKEN)
    tab = visit(server)
    page = tab.page
    tab.go_to(4)
    tab.click(58, 45)
    page.get_by_role("button", name="New", exact=True).click()
    tab.drag((6, 62), (30, 86))
    assert [(x["frame"], x["id"], "box" in x) for x in marks()] == [(4, 1, False), (4, 2, True)]
    tab.track()
    first = masks_in("street-vos")
    assert len(first) == 12 and first["00000"][45, 55] == 1 and first["00011"][72, 18] == 2

    tab.go_to(8)
    tab.press("ArrowUp", "p")
    tab.drag((70, 60), (90, 70))
    tab.press("e")
    tab.click(50, 32)
    expect(page.locator("#activity")).to_have_text("4 frames to track")
    tab.go_to(10)
    expect(page.locator("#badges")).to_contain_text("Out of date")
    assert tab.colour_at(*tab.place(65, 45)) != list(RED)  # the earlier mask is still shown
    tab.press("Control+z", "Control+z")
    tab.settled(8, "tracked")
    expect(page.locator("#activity")).to_have_text("Up to date")
    tab.press("Control+Shift+z")

    page.reload()
    tab.settled(8, "marked")
    server.kill()
    expect(page.locator("#offline")).to_contain_text("Your work is saved")
    tab.server = start("street-vos", engine=colours, port=server.port, token=TOKEN)
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator("#activity")).to_have_text("4 frames to track")
    page.get_by_role("button", name="Redo").click()
    tab.settled(8, "marked")

    page.get_by_role("button", name="Export", exact=True).click()
    page.get_by_role("radio", name="COCO").check()
    with page.expect_download() as download:
        page.get_by_role("button", name="Export and download").click()
    corrected = masks_in("street-vos")["00008"]
    assert corrected[65, 80] == 1 and corrected[32, 50] == 0

    cli(
        "infer", street, "--engine", colours, "--prompts", "street-vos/prompts.json", "--out", "own"
    )
    files, run = result_in("own")
    in_studio, its_run = result_in("street-vos")
    assert run == its_run and files == {name: in_studio[name] for name in files}
    cli("export", "own", "--to", "coco", "--out", "coco")
    assert download.value.suggested_filename == "street-coco.zip"
    with zipfile.ZipFile(download.value.path()) as archive:
        downloaded = {name: archive.read(name) for name in archive.namelist()}
    labels = "annotations/instances_default.json"
    assert downloaded.keys() == files_in("coco").keys()
    expected = json.loads(Path("coco", labels).read_text())["annotations"]
    assert json.loads(downloaded[labels])["annotations"] == expected


@pytest.mark.thorough
def test_with_sam_2_the_masks_are_those_of_infer(start, visit, fish, sam2, cli):
    tab = visit(start(fish / "clip.mp4", "--backend", "onnxruntime", engine=sam2))
    tab.go_to(2)
    tab.drag((30, 30), (125, 100))
    tab.track()
    tab.go_to(4)
    rows, columns = np.nonzero(masks_in("clip-vos")["00004"])
    tab.click(
        int(columns[rows == np.median(rows).round()].max()) - 2,
        int(np.median(rows)),
        button="right",
    )
    tab.settled(4, "marked")
    tab.track()
    assert "negative_points" in marks("clip-vos")[1]
    prompts = ("--prompts", "clip-vos/prompts.json")
    cli("infer", fish / "clip.mp4", "--engine", sam2, *prompts, "--out", "own")
    np.testing.assert_equal(masks_in("clip-vos"), masks_in("own"))


@pytest.mark.parametrize(("turn", "density"), [(0, 1), (90, 1.5)])
@pytest.mark.thorough
def test_a_click_lands_on_its_pixel_at_any_zoom_of_anamorphic_video(
    turn, density, start, visit, cli
):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(turn)

    rgb = squares.frame((RED, 37, 21, 1))
    videos.write("clip.mov", [rgb], "png", "rgb24", prepare=prepare)
    y, x = np.argwhere(np.rot90(rgb, turn // 90)[..., 0] == RED[0])[0].tolist()
    tab = visit(start("clip.mov"), device_scale_factor=density)
    tab.settled(0)
    assert tab.server.project()["clip"]["pixel_aspect"] == (0.5 if turn else 2)
    mouse = tab.page.mouse
    across, down = map(round, tab.place(x + 0.5, y + 0.5))
    mouse.move(across, down)
    mouse.wheel(0, -1000)
    expect(tab.page.locator("#zoom")).to_contain_text(re.compile(r"\d{4}%"))
    tab.page.keyboard.down("Shift")
    mouse.down()
    mouse.move(across := across + 40, down := down + 30)
    mouse.up()
    tab.page.keyboard.up("Shift")
    mouse.move(0, 0)
    tab.settled()

    def is_red(x, y):
        return tab.colour_at(x, y)[0] > 170

    columns = [x for x in range(across - 80, across + 80) if is_red(x, down)]
    rows = [y for y in range(down - 60, down + 60) if is_red(across, y)]
    assert len(columns) / len(rows) == pytest.approx(0.5 if turn else 2, 0.1)
    tab.press("p", *"[" * 12)
    for corner in ((columns[0] + 1, rows[0] + 1), (columns[-1] - 1, rows[-1] - 1)):
        mouse.click(*corner)
        tab.settled()
    (shape,) = tab.server.ask("GET", "frames/0/masks")["shapes"]
    assert (shape["top"], shape["rows"]) == (y, [[x, x + 1]])


def test_the_mask_under_the_pointer_shows_before_the_click_and_saves_nothing(start, visit, street):
    tab = visit(start(street))
    tab.settled(0)
    on_person, on_dog = tab.place(45, 35), tab.place(15, 70)
    before = tab.colour_at(*on_person), tab.colour_at(*on_dog)
    tab.page.mouse.move(*tab.place(60, 50))
    expect(tab.picture).to_have_attribute("data-hover", "true")
    assert tab.colour_at(*on_person)[1] > before[0][1] + 30 and tab.colour_at(*on_dog) == before[1]
    assert not Path("street-vos/prompts.json").exists()


def test_views_hiding_and_playing(start, visit, street):
    tab = visit(start(street))
    tab.settled(0)
    tab.click(55, 45)
    tab.track()
    tab.press("Home", "2")
    tab.settled(0)
    on_person, on_dog = tab.place(45, 35), tab.place(15, 70)
    assert (tab.colour_at(*on_person), tab.colour_at(*on_dog)) == ([255] * 3, [0] * 3)
    tab.press("3")
    assert (
        tab.colour_at(*on_person) == pytest.approx(RED, abs=8) and tab.colour_at(*on_dog)[2] < 100
    )
    tab.press("2", "v")
    assert tab.colour_at(*on_person) == [0] * 3
    tab.press("Space")
    tab.settled(11)
    tab.press("?")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Next doubtful frame")


def test_one_key_leads_to_each_doubtful_frame(start, visit, cli):
    sides = [20] * 4 + [30] * 5 + [16] * 3
    tab = visit(start(squares.save("clip", [squares.frame((GREEN, 40, 30, x)) for x in sides])))
    tab.settled(0)
    tab.click(48, 38)
    tab.track()
    tab.press("Home")
    for frame in (4, 9, 4):
        tab.press("d")
        tab.settled(frame)
        expect(tab.page.locator("#badges")).to_contain_text("Object 1: its size jumps")
    room = tab.page.locator("#strip").bounding_box()
    tab.page.mouse.click(room["x"] + room["width"] - 20, room["y"] + 30)
    tab.settled(11)


def test_a_name_stays_text_and_reaches_a_second_tab(start, visit, street):
    server, name = start(street), '<img src=x onerror="throw 1"> é'
    first, second = visit(server), visit(server)
    first.settled(0)
    first.click(55, 45)
    for label, text in (("Name", name), ("Class", "<b>person"), ("Colour", "#123456")):
        first.page.get_by_label(label, exact=True).fill(text)
        first.page.keyboard.press("Tab")
        expect(second.page.get_by_label(label, exact=True)).to_have_value(text)
    second.page.get_by_role("button", name="Export", exact=True).click()
    expect(second.page.locator("#export-objects")).to_contain_text(name)
    assert second.page.locator("img").count() == 1  # the logo
    first.page.get_by_role("button", name=f"Remove {name}").click()
    expect(second.page.locator("#objects li")).to_have_count(0)
    first.press("Control+z")
    expect(second.page.get_by_label("Name", exact=True)).to_have_value(name)
    assert len(marks()) == 1


def test_an_edit_whose_answer_is_lost_is_made_once(start, visit, street):
    tab = visit(start(street))
    tab.settled(0)
    tab.click(50, 40)
    tab.click(60, 50)

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    tab.page.route("**/api/edits*", lose_the_answer, times=1)
    tab.press("Control+z")
    assert [len(x["points"]) for x in marks()] == [1]


def test_a_dropped_video_opens_and_a_dropped_document_is_explained(start, visit, cli):
    content = Path(videos.write("source.mp4", [squares.frame((BLUE, 8, 60, 20))] * 3)).read_bytes()
    tab = visit(start())
    expect(tab.page.get_by_text("Drop a video here")).to_be_visible()
    tab.drop("notes.txt", b"not a video")
    expect(tab.page.get_by_role("alert")).to_contain_text("notes.txt is not a video")
    tab.drop("My clip.mp4", content)
    tab.settled(0)
    tab.click(18, 70)
    until(lambda: marks("My clip-vos"))
    assert Path("My clip-vos/My clip.mp4").read_bytes() == content


def test_found_objects_are_joined_split_and_left_out_from_the_page(start, visit, street):
    tab = visit(start(street))
    page = tab.page
    tab.use("Find")
    page.get_by_role("checkbox", name="person").check()
    tab.button("Find and track").click()
    tab.shows("#activity", "Up to date")
    expect(page.get_by_label("Class", exact=True)).to_have_count(2)
    tab.go_to(9)
    page.keyboard.down("Control")
    tab.click(110, 18)
    page.keyboard.up("Control")
    tab.shows("#selected-title", "Object 2")
    tab.use("Split here")
    tab.shows("#notices", "Before frame 9, Object 2 is now Object 3")
    tab.track()
    tab.use("Join…")
    page.get_by_role("radio", name="Object 2").check()
    tab.use("Join")
    tab.go_to(9)
    tab.use("Absent for…", "From here on", "Mark absent")
    tab.track()
    assert [(x["id"], x["shown"]) for x in tab.server.project()["objects"]] == [
        (1, [[0, 11]]),
        (3, [[7, 8]]),
    ]
    room = page.locator("#lanes").bounding_box()
    for frame, status in ((2, "not tracked"), (7, "tracked"), (10, "marked absent")):
        page.mouse.move(
            room["x"] + 132 + (room["width"] - 146) * (frame + 0.5) / 12, room["y"] + 30
        )
        expect(page.locator("#lanes")).to_have_attribute("title", f"Object 3: {status}")


def test_a_hundred_objects_can_be_filtered_and_reached(start, visit, street):
    outlines = (
        [[[x, y], [x + 6, y], [x, y + 6]]] for x in range(0, 120, 12) for y in range(0, 90, 9)
    )
    entries = [{"id": n, "name": f"Thing {n}", "polygons": x} for n, x in enumerate(outlines, 1)]
    Path("many.json").write_text(json.dumps({"format": 1, "prompts": entries}))
    tab = visit(start(street, "--prompts", "many.json"))
    tab.settled(0)
    tab.press("ArrowUp")
    expect(tab.button("Remove Thing 100")).to_be_in_viewport()
    room = tab.page.locator("#lanes").bounding_box()
    tab.page.mouse.click(room["x"] + 40, room["y"] + room["height"] - 30)
    tab.shows("#selected-title", "Thing 99")
    tab.page.get_by_label("Filter the objects").fill("thing 9")
    expect(tab.page.locator("#objects li:visible")).to_have_count(11)


def test_home_lists_projects_with_a_picture_their_state_and_their_exports(tab, start, visit):
    tab.server.ask("POST", "exports", {"format": "yolo"})
    tab.server.idle()
    tab.server.kill()
    home = visit(start())
    card = home.page.locator("#projects > li")
    expect(card).to_contain_text("1 object, up to date")
    expect(card.locator("img")).to_have_js_property("naturalWidth", 128)
    with home.page.expect_download() as download:
        card.get_by_role("link", name="street-yolo.zip").click()
    assert "data.yaml" in zipfile.ZipFile(download.value.path()).namelist()
    card.get_by_role("button").click()
    home.settled(0, "tracked")


def test_the_views_show_what_is_delivered_and_zoom_has_buttons(tab):
    beside, far = tab.place(36, 45), tab.place(110, 85)
    tab.use("Cut-out")
    tab.page.get_by_label("Background colour").fill("#102030")
    tab.settled()
    assert tab.colour_at(*far) == [16, 32, 48]
    tab.use("Blur")
    tab.page.locator("#view-style").select_option("solid")
    tab.settled()
    assert max(tab.colour_at(*beside)) < 12 and min(tab.colour_at(*far)) > 80
    tab.use("Export")
    with tab.page.expect_download() as download:
        tab.button("Export and download").click()
    delivered = open_source(download.value.path()).frame_at(0).rgb
    assert delivered[45, 36].max() < 12 and delivered[85, 110].min() > 80
    tab.settled()
    fitted = tab.page.locator("#zoom").inner_text()
    for button, text in (("100%", "100%"), ("Zoom in", "150%"), ("Fit", fitted)):
        tab.use(button)
        expect(tab.page.locator("#zoom")).to_have_text(text)


def test_the_export_dialog_has_each_option_of_the_command(tab):
    parser = argparse.ArgumentParser()
    export.add_arguments(parser)
    flags = vars(parser.parse_args(["result", "--to", "coco"])).keys()
    tab.use("Export")
    fields = tab.page.locator("#export [name]").evaluate_all("(all) => all.map((x) => x.name)")
    # The studio itself knows the result, its clip and where exports go. `--soft` is the default.
    known = {"result", "video", "accept_changed", "overwrite", "soft"}
    assert {{"to": "format", "out": "ending"}.get(x, x) for x in flags - known} == {*fields}


def test_playing_drops_the_frames_that_come_late(tab):
    held = []
    tab.page.route(re.compile(r"/api/frames/\d+\?"), lambda route: held.append(route))
    tab.page.keyboard.press("Space")
    expect(tab.page.get_by_role("spinbutton", name="Frame")).to_have_value("11")
    tab.page.unroute_all()
    tab.settled(11)
    assert len(held) == 1
