"""Takes the README's picture: the studio at work on the demo's clip.

PYTHONPATH=tests python benchmarks/studio_picture.py ENGINE
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from support.browsing import Tab, chromium
from support.running import box_of
from support.serving import Server
from trt_vos import scene

PICTURE = Path(__file__).parents[1] / "docs/studio.png"


def main() -> None:
    with tempfile.TemporaryDirectory() as work, chromium() as browser:
        scene.write_clip(Path(work), count=12, height=480, width=854, objects=2)
        labels = np.asarray(Image.open(Path(work, "first.png")))
        with Server(
            "studio", "clip.mp4", "--engine", Path(sys.argv[1]).resolve(), cwd=work
        ) as server:
            tab = Tab(browser, server)
            tab.settled(0)
            for object_id, name in enumerate(("Left fish", "Right fish"), 1):
                left, top, right, bottom = box_of(labels == object_id)
                tab.press("n")
                tab.drag((left, top), (right, bottom))
                server.edit("describe", id=object_id, name=name, class_name="fish")
            tab.press("t")
            expect(tab.page.locator("#activity")).to_contain_text("Tracking: 8 of")
            tab.settled(7)
            tab.page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
