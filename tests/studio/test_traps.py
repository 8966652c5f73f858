"""What a new user does by accident, in a browser. None of it may lose work or mislead."""

import re
import threading
from pathlib import Path

import av
import numpy as np
import pytest
from playwright.sync_api import expect

from standins.colour_engine import BLUE, GREEN, RED
from support import squares, videos
from support.browsing import marks, saved
from support.projects import PERSON
from support.running import masks_in
from support.serving import until
from trt_vos import InputError
from trt_vos.studio.edits import Click

TOKEN = "the-same-after-a-restart"


def lanes(tab):
    return tab.server.project()["objects"]


def hold(tab, pattern):
    """Keep the page's requests from the server. Returns the list in which they wait."""
    held = []
    tab.page.route(pattern, lambda route: held.append(route))
    return held


def test_typing_after_one_click_on_a_name_or_after_new_renames(tab):
    tab.server.edit("click", frame=0, id=2, x=18, y=70)
    tab.page.get_by_label("Name", exact=True).nth(1).click()
    tab.page.keyboard.type("Goat")
    tab.press("Enter")
    held = hold(tab, "**/api/edits*")
    tab.button("New").click()
    tab.page.keyboard.type("Oxtail")
    tab.page.unroute("**/api/edits*")
    tab.press("Enter")
    project = tab.server.project()
    assert held and [x["name"] for x in project["objects"]] == [None, "Goat", "Oxtail"]
    assert (project["end"], project["objects"][0]["shown"]) == (None, [[0, 11]])
    tab.press(*["Control+z"] * 3)
    assert [x["name"] for x in lanes(tab)] == [None, None]


def test_a_name_is_saved_as_typed_through_a_reload_and_another_clip(tab):
    name = tab.page.get_by_label("Name", exact=True)
    name.click()
    tab.page.route("**/api/edits*", lambda route: route.abort(), times=1)
    tab.page.keyboard.type("Ann")
    tab.page.reload()
    expect(name).to_have_value("Ann")
    name.press("End")
    tab.page.keyboard.type("abel")
    tab.drop("other.mp4", Path(videos.write("other.mp4", squares.street(3))).read_bytes())
    tab.shows("#title", "other.mp4")
    tab.settled(0)
    tab.click(55, 45)
    assert saved()[0]["name"] == "Annabel" and lanes(tab)[0]["name"] is None
    expect(name).to_have_value("")


def test_a_click_that_slips_is_a_click_and_a_box_can_be_undone(tab):
    tab.press("p")
    tab.drag((90, 70), (110, 80))
    painted, mouse, (x, y) = marks()[0]["rle"], tab.page.mouse, tab.place(55, 45)
    for tool, slip in (("a", 6), ("a", 15), ("b", 6)):
        tab.press(tool)
        mouse.move(x, y)
        mouse.down()
        mouse.move(x + slip, y + slip)
        mouse.up()
        tab.settled()
        assert marks()[0]["rle"] == painted and "box" not in marks()[0]
    tab.drag((38, 28), (72, 62))
    tab.page.locator("#notices").get_by_role("button", name="Undo").click()
    tab.settled()
    assert marks()[0]["rle"] == painted


def test_a_click_after_a_stroke_adds_the_part_or_says_that_none_was_found(start, visit, street):
    tab = visit(start(street))
    tab.settled(0)
    tab.press("p")
    tab.click(48, 40)
    tab.press("a")
    tab.click(62, 52)
    (shape,) = tab.server.ask("GET", "frames/0/masks")["shapes"]
    assert shape["rows"][-2][-1] >= 69
    expect(tab.page.locator("#notices")).to_be_empty()
    tab.click(73, 45)
    tab.shows("#notices", "No part was found")


def test_a_double_click_on_the_bin_removes_one_object_and_undo_selects_it(tab):
    for x in (2, 3):
        tab.server.edit("describe", id=x)
    room = tab.button("Remove Object 1").bounding_box()
    tab.page.mouse.click(room["x"] + 9, room["y"] + 9)
    tab.shows("#notices", "Removed Object 1")
    tab.page.mouse.down(click_count=2)
    tab.page.mouse.up(click_count=2)
    tab.settled()
    assert [x["id"] for x in lanes(tab)] == [2, 3]
    tab.page.locator("#notices").get_by_role("button", name="Undo").click()
    tab.settled(0, "tracked")
    tab.shows("#selected-title", "Object 1")
    assert lanes(tab)[0]["shown"] == [[0, 11]]


def tracked_from(frame, frames, start, visit):
    tab = visit(start(squares.save("clip", frames), token=TOKEN))
    tab.go_to(frame)
    tab.click(46, 36)
    tab.track()
    return tab


def test_d_leads_to_where_the_trouble_starts_going_backward_and_at_a_cut(start, visit, cli):
    sides = [14, 14, 14, 20, 28, 40, 40, 40, 28, 20, 14, 20]
    frames = [squares.frame((GREEN, 40, 30, x), shot=n // 10) for n, x in enumerate(sides)]
    tab = tracked_from(6, frames, start, visit)
    tab.press("Home")
    for frame, reason in ((4, "size jumps"), (8, "size jumps"), (10, "cut"), (4, "size jumps")):
        tab.press("d")
        tab.settled(frame)
        tab.shows("#badges", reason)
        tab.shows("#review [aria-current]", reason)


def test_a_dismissed_doubt_stays_so_and_the_export_counts_the_rest(start, visit, cli):
    sides = [20] * 2 + [30] * 4 + [16] * 4 + [30] * 2
    tab = tracked_from(0, [squares.frame((GREEN, 40, 30, x)) for x in sides], start, visit)
    tab.press("Home", "d", "c")
    tab.settled(6)
    tab.button("Dismiss for good").last.dblclick()
    tab.shows("#doubts", "1 to check")
    tab.press("Home")
    tab.click(50, 40)
    tab.track()
    tab.server.kill()
    tab.server = start("clip", port=tab.server.port, token=TOKEN)
    tab.page.reload()
    tab.settled()
    tab.use("Export")
    tab.shows("#export-note", "1 doubt remains")


def test_an_object_that_was_ended_going_backward_starts_again(start, visit, cli):
    tab = tracked_from(9, squares.street(1) * 12, start, visit)
    tab.go_to(5)
    tab.use("End here")
    tab.go_to(2)
    tab.click(55, 45)
    assert lanes(tab)[0]["shown"] == [[6, 11]]
    tab.track()
    assert lanes(tab)[0]["shown"] == [[0, 4], [6, 11]]


def damaged(path):
    """A video whose second half is lost."""
    noise = np.random.default_rng(0).integers(0, 9, (40, *squares.SIZE, 1), np.uint8)
    frames = squares.street(1)[0] + noise
    videos.write(path, frames, options={"g": "5"}, container_options={"movflags": "faststart"})
    content = Path(path).read_bytes()
    return content[: len(content) // 2]


def test_a_dropped_clip_finds_its_work_and_a_damaged_one_asks_first(start, visit, cli):
    clip = Path(videos.write("clip.mp4", squares.street(4)))
    tab = visit(start(clip))
    tab.settled(0)
    tab.click(55, 45)
    for answer, title in (("Cancel", "clip.mp4"), ("Open it", "cut.mp4")):
        tab.drop("cut.mp4", damaged("whole.mp4"))
        tab.shows("#question", "cut.mp4 is damaged")
        tab.button(answer).click()
        tab.shows("#title", title)
    tab.drop("copy.mp4", clip.read_bytes())
    tab.shows("#title", "clip.mp4")
    assert len(lanes(tab)) == 1
    assert sorted(x.name for x in Path().glob("*-vos")) == ["clip-vos", "cut-vos"]
    tab.button("Recent projects").click()
    expect(tab.page.locator("#projects > li b")).to_have_text(["clip.mp4", "cut.mp4"])


def test_a_mark_on_a_frame_that_is_lost_blocks_no_export(start, visit, cli):
    Path("cut.mp4").write_bytes(damaged("whole.mp4"))
    Path("late.json").write_text(
        """{"format": 1, "prompts": [{"frame": 35, "id": 1, "points": [[55, 45]]},
        {"frame": 2, "id": 1, "points": [[55, 45]], "correction": true}]}"""
    )
    tab = visit(start("cut.mp4", "--prompts", "late.json"))
    tab.use("Export")
    tab.page.get_by_role("radio", name="COCO").check()
    with tab.page.expect_download():
        tab.button("Export and download").click()
    assert masks_in("cut-vos")["00005"][45, 55] == 1


@pytest.mark.thorough
def test_an_export_reaches_the_tab_that_asked_or_says_why_not(start, visit, cli):
    long = squares.save("long", [squares.frame((RED, 40 + n % 9, 30, 30)) for n in range(300)])
    server = start(long, token=TOKEN)
    server.edit("click", frame=0, id=1, **PERSON)
    first, second, downloads = visit(server), visit(server), []
    for tab in (first, second):
        tab.page.on("download", lambda x: downloads.append(x.page))

    def export(tab):
        tab.button("Export").click()
        tab.page.get_by_role("radio", name="Matte video").check()
        tab.button("Export and download").click()
        expect(tab.button("Stop")).to_be_visible()

    export(first)
    server.edit("absent", frame=1, id=1)
    first.shows("#notices", "The export was stopped")
    export(first)
    first.button("Stop").click()
    export(second)
    with second.page.expect_download():
        second.page.reload()
    first.panel("exports")
    first.shows("#exports", "long-matte.mov")
    assert downloads == [second.page]
    server.kill()
    first.server = start(long, port=server.port, token=TOKEN)
    first.page.reload()
    first.panel("exports")
    with first.page.expect_download() as download:
        first.page.get_by_role("link", name="long-matte.mov").click()
    assert (
        Path(download.value.path()).read_bytes()
        == Path("long-vos/exports/long-matte.mov").read_bytes()
    )


def test_a_dialog_closes_with_its_clip(tab):
    tab.use("Export")
    tab.server.ask(
        "PUT", "clip?name=b.mp4", Path(videos.write("b.mp4", squares.street(3))).read_bytes()
    )
    tab.shows("#title", "b.mp4")
    expect(tab.page.get_by_role("dialog")).to_have_count(0)


def test_after_a_restart_the_old_tab_says_where_to_go(tab, start):
    tab.server.kill()
    tab.shows("#offline", "use the new tab that it opens, or the address that it prints")
    start("street", port=tab.server.port)
    tab.shows("#offline", "The studio was started again")


def test_slips_and_wrong_files_get_plain_words_and_a_long_stroke_is_kept(tab, detecting, cli):
    def alert():
        text = tab.page.get_by_role("alert").last.inner_text()
        assert not re.search(r"--|`|/|draft|_", text), text
        return text

    tab.drag((-30, 5), (-5, 60))
    assert "holds nothing of the picture" in alert()
    tab.click(0.4, 0.4)
    assert [0, 0] in marks()[0]["points"]
    cli(
        "infer",
        "street",
        "--engine",
        detecting,
        "--prompts",
        "street-vos/prompts.json",
        "--out",
        "own",
        "--preview",
    )
    tab.press("Control+z", "p")
    before = marks()
    tab.page.mouse.move(*tab.place(100, 20))
    tab.page.mouse.down()
    tab.picture.evaluate(
        """(canvas, [clientX, top, bottom]) => {
          for (let n = 0; n < 12000; n++) {
            const clientY = top + ((bottom - top) * n) / 12000;
            canvas.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY }));
          }
        }""",
        [*tab.place(100, 20), tab.place(100, 90)[1]],
    )
    tab.page.mouse.up()
    tab.settled()
    (shape,) = tab.server.ask("GET", "frames/0/masks")["shapes"]
    assert all(row[-1] > 100 for row in shape["rows"]) and shape["top"] + len(shape["rows"]) == 96
    tab.press("Control+z")
    assert marks() == before

    with av.open("song.m4a", "w") as song:
        stream = song.add_stream("aac", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        song.mux([*stream.encode(sound), *stream.encode(None)])
    whole = Path(videos.write("whole.mp4", squares.street(9))).read_bytes()
    for name, content, words in (
        ("song.m4a", Path("song.m4a").read_bytes(), "song.m4a has no picture"),
        ("half.mp4", whole[: len(whole) // 2], "to its end"),
        ("head.mp4", damaged("damaged.mp4")[:1400], "head.mp4"),
    ):
        tab.drop(name, content)
        tab.shows("#notices", words)
        alert()


def test_keys_do_what_they_do_elsewhere(tab):
    keyboard, mouse = tab.page.keyboard, tab.page.mouse
    before, (x, y) = marks(), tab.place(42, 45)
    keyboard.down("Space")
    mouse.move(x, y)
    mouse.down()
    mouse.move(x + 150, y + 60)
    mouse.up()
    keyboard.up("Space")
    tab.settled(0)
    assert marks() == before and tab.colour_at(x + 30, y)[0] < 130

    tab.go_to(3)
    tab.press("x")
    tab.page.dispatch_event("body", "keydown", {"key": "я", "code": "KeyZ", "ctrlKey": True})
    tab.settled(3, "tracked")
    assert marks() == before

    tab.press("p")
    tab.page.get_by_label("Size").press("ArrowRight")
    expect(tab.page.get_by_label("Size")).to_have_value("21")
    tab.settled(3)


def test_t_just_after_escape_tracks(start, visit, cli):
    server = start(squares.save("long", [squares.frame((BLUE, 40, 30, 30))] * 150))
    server.edit("click", frame=0, id=1, **PERSON)
    tab = visit(server)
    tab.settled(0)
    tab.page.keyboard.press("t")
    tab.shows("#activity", "Tracking")
    for key in ("Escape", "t"):
        tab.page.keyboard.press(key)
    tab.shows("#activity", "Up to date")


def test_a_small_window_long_names_and_accents_fit(start, visit, cli):
    tab, name = visit(start(), width=800, height=600), "A very long name " * 8 + "indeed"
    expect(tab.page.get_by_text("Drop a video here")).to_be_visible()
    sides = [20] * 4 + [30] * 4
    clip = videos.write("a.mp4", [squares.frame((RED, 40, 30, x)) for x in sides])
    tab.drop(
        "Cafe\u0301 e\u0301te\u0301 हिन्दी with a name that goes on and on.mp4",
        Path(clip).read_bytes(),
    )
    tab.shows("#title", "Café été हिन्दी")
    tab.settled(0)
    tab.click(48, 38)
    tab.track()
    tab.page.get_by_label("Name", exact=True).fill(name)
    expect(tab.page.get_by_label("Name", exact=True)).to_have_attribute("title", name)
    tab.page.locator("#lanes").hover(position={"x": 40, "y": 10})
    expect(tab.page.locator("#lanes")).to_have_attribute("title", name)
    for button in tab.page.locator("button:visible").all():
        expect(button).to_be_in_viewport(ratio=1)
    tab.use("Export")
    expect(tab.button("Export and download")).to_be_in_viewport(ratio=1)


def test_a_hover_for_a_clip_that_has_been_closed_is_dropped(tab):
    held = hold(tab, "**/api/hover*")
    tab.page.mouse.move(*tab.place(18, 70))
    until(lambda: tab.page.wait_for_timeout(20) or held)
    tab.drop("b.mp4", Path(videos.write("b.mp4", squares.street(3))).read_bytes())
    tab.shows("#title", "b.mp4")
    tab.page.mouse.move(0, 0)
    with tab.page.expect_response("**/api/hover*") as answer:
        held[0].continue_()
    tab.settled(0)
    assert answer.value.status == 409
    expect(tab.page.locator("#notices")).to_be_empty()


def test_a_hover_that_waits_in_the_server_never_runs_on_a_closed_clip(opening):
    work = opening()
    closer = threading.Thread(target=opening.close)
    with work.previews._sketching:
        closer.start()
        until(lambda: work.previews._is_closed)
    with pytest.raises(InputError, match="closed"):
        work.editor.hover(Click(kind="click", frame=0, id=1, **PERSON))
    closer.join()
