"""Uses the studio's page in Chromium, as a person would."""

import base64
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync")
_MARGIN = 10  # round a frame that is fitted
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*_QUIET, "--disable-gpu"])


def saved(folder="street-vos"):
    return json.loads(Path(folder, "prompts.json").read_text())["prompts"]


def marks(folder="street-vos"):
    return [x for x in saved(folder) if "frame" in x]


class Tab:
    def __init__(self, browser, server, width=1280, height=720, **options):
        self.server, self.problems = server, []
        self.page = page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.on("pageerror", lambda error: self.problems.append(str(error)))
        page.on("console", lambda x: "Security Policy" in x.text and self.problems.append(x.text))
        own = f"http://127.0.0.1:{server.port}/"
        page.on("request", lambda x: x.url.startswith(own) or self.problems.append(x.url))
        page.goto(server.url)
        self.picture = page.locator("#picture")

    def settled(self, frame=None, status=None):
        """Wait until all edits are saved, and drawn."""
        self.page.evaluate("new Promise((x) => requestAnimationFrame(() => setTimeout(x)))")
        wanted = {"settled": "true", "frame": frame, "status": status}
        selector = "".join(f'[data-{name}="{x}"]' for name, x in wanted.items() if x is not None)
        expect(self.page.locator(f"#picture{selector}")).to_be_visible()

    def place(self, x, y):
        """Where a point of the frame is on the screen, while the frame is fitted."""
        clip, room = self.server.project()["clip"], self.picture.bounding_box()
        wide, tall = clip["width"] * clip["pixel_aspect"], clip["height"]
        zoom = min((room["width"] - 2 * _MARGIN) / wide, (room["height"] - 2 * _MARGIN) / tall)
        return (
            room["x"] + room["width"] / 2 + (x * clip["pixel_aspect"] - wide / 2) * zoom,
            room["y"] + room["height"] / 2 + (y - tall / 2) * zoom,
        )

    def click(self, x, y, **how):
        self.page.mouse.click(*self.place(x, y), **how)
        self.settled()

    def drag(self, *points):
        mouse = self.page.mouse
        mouse.move(*self.place(*points[0]))
        mouse.down()
        for point in points[1:]:
            mouse.move(*self.place(*point), steps=4)
        mouse.up()
        self.settled()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settled()

    def go_to(self, frame):
        field = self.page.get_by_role("spinbutton", name="Frame")
        field.fill(str(frame))
        field.press("Enter")
        self.settled(frame)

    def track(self):
        self.page.get_by_role("button", name="Track", exact=True).click()
        expect(self.page.locator("#activity")).to_have_text("Up to date")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def use(self, *names):
        """Press the buttons with these names."""
        for name in names:
            self.button(name).click()
            self.settled()

    def panel(self, name):
        self.page.locator(f"[data-panel={name}]").click()

    def shows(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def drop(self, name, content):
        transfer = self.page.evaluate_handle(
            """([name, content]) => {
              const transfer = new DataTransfer();
              const bytes = Uint8Array.from(atob(content), (x) => x.charCodeAt(0));
              transfer.items.add(new File([bytes], name));
              return transfer;
            }""",
            [name, base64.b64encode(content).decode()],
        )
        self.page.dispatch_event("body", "drop", {"dataTransfer": transfer})

    def colour_at(self, x, y):
        """Of the screen, in its own coordinates."""
        return self.picture.evaluate(
            """(canvas, [x, y]) => {
              const { left, top } = canvas.getBoundingClientRect();
              const place = [x - left, y - top].map((side) => side * devicePixelRatio);
              return [...canvas.getContext("2d").getImageData(...place, 1, 1).data].slice(0, 3);
            }""",
            [x, y],
        )
