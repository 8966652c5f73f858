"""Random gestures, keys, reloads and kills in a browser."""

import json
import random
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.browsing import saved
from trt_vos.results.saved_history import read_project
from trt_vos.runtime.propagation.plan import Plan

TOKEN = "the-same-after-a-restart"
STEPS = 70
KEYS = [
    *"asbpexnvdcmgiotttjl1234",
    *("ArrowUp", "ArrowDown", "Home", "End", "Escape", "Backspace", "Space", "Shift+X", "Shift+S"),
    *("ArrowRight", "Shift+ArrowRight", "ArrowLeft", "Control+z", "Control+z", "Control+Shift+z"),
]
PLACES = [(55, 45), (62, 38), (18, 72), (110, 18), (100, 80), (-4, 50)]
EDITED = ("id", "name", "class_name", "hidden", "absent_frames", "marks")


def work_in(project):
    lanes = [{name: x[name] for name in EDITED} for x in project["objects"]]
    return lanes, [project[x] for x in ("start", "end", "can_undo", "can_redo")]


def act(tab, chance):
    page, kind = (
        tab.page,
        chance.choice(["key"] * 6 + ["click"] * 2 + ["drag", "row", "frame", "join"]),
    )
    rows = page.locator("#objects li:visible")
    if kind == "key":
        page.keyboard.press(key := chance.choice(KEYS))
        if key in (*"tjl", "Space"):  # these leave the frame to chance, which the seed must decide
            tab.settled()
            tab.server.idle()
            tab.go_to(chance.randrange(12))
    elif kind == "click":
        tab.click(*chance.choice(PLACES), button=chance.choice(["left", "left", "right"]))
    elif kind == "drag":
        tab.drag(*chance.sample(PLACES, 2))
    elif kind == "frame":
        tab.go_to(chance.randrange(12))
    elif kind == "row" and rows.count():
        rows.nth(chance.randrange(rows.count())).locator("[type=text], button").nth(
            chance.randrange(4)
        ).click()
    elif kind == "join" and tab.button("Join…").count() and tab.button("Join…").is_enabled():
        tab.button("Join…").click()
        page.locator("#join-choices input").first.check()
        tab.button("Join").click()


class Masks:
    """Notes each mask that is up to date, by the prompts that it depends on."""

    def __init__(self):
        self.known, self.checked = {}, 0

    def check(self, server):
        plan = Plan(read_project(Path("street-vos")).prompts, is_joint=False)
        lanes = {x["id"]: x for x in server.idle()["objects"]}
        for frame in plan.frames[: 12 - plan.frames.start]:
            shapes = {x["id"]: x for x in server.ask("GET", f"frames/{frame}/masks")["shapes"]}
            for x, hashed in plan.hashes(frame).items():
                is_valid = any(first <= frame <= last for first, last in lanes[x]["tracked"])
                if (frame, x, hashed) in self.known:
                    assert is_valid and shapes.get(x) == self.known[frame, x, hashed]
                    self.checked += 1
                elif is_valid:
                    self.known[frame, x, hashed] = shapes.get(x)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(2))
def test_no_acknowledged_edit_and_no_valid_mask_is_lost(seed, start, visit, street):
    chance, masks = random.Random(seed), Masks()
    tab = visit(start(street, token=TOKEN))
    tab.settled(0)
    tab.click(55, 45)
    tab.track()
    for step in range(STEPS):
        act(tab, chance)
        tab.settled()
        acknowledged, copy = work_in(tab.server.project()), json.dumps(saved())
        if step % 14 == 13:
            tab.server.send("POST", "/api/track")  # so that the kill may come while it tracks
            tab.server.kill()
            expect(tab.page.locator("#offline")).to_be_visible()
            tab.server = start(street, port=tab.server.port, token=TOKEN)
            expect(tab.page.locator("#offline")).to_be_hidden()
        elif step % 7 == 3:
            tab.server.idle()
            tab.server.send("POST", "/api/track")  # so that there are masks to lose
            tab.server.idle()
            tab.go_to(chance.randrange(12))
        elif chance.random() < 0.1:
            tab.page.reload()
        tab.settled()
        assert (work_in(tab.server.project()), json.dumps(saved())) == (acknowledged, copy)
        masks.check(tab.server)
    while tab.server.project()["can_undo"]:
        tab.server.edit("undo")
        masks.check(tab.server)
    assert masks.checked > 100 and not saved()
