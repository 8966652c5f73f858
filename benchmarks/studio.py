"""How long the studio keeps a person waiting, in Chromium, on an hour of H.264.

    PYTHONPATH=tests python benchmarks/studio.py ENGINE FRAMES

FRAMES is a folder of real frames. They are scaled, played to and fro, and encoded at a camera's
bit rate. Each time runs from the input event to the canvas being drawn, by the page's own clock.
"""

import argparse
import tempfile
import time
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from playwright.sync_api import Browser, expect

from support.browsing import Tab, chromium
from support.serving import Server
from trt_vos.runtime.media.sources.opening import open_source

RATE, HOUR, LOOP = 25, 90_000, 250
# Height, width, bits a second, and frames between keyframes: a phone's 25, and x264's default.
CLIPS = [
    (480, 854, 1_500_000, 250),
    (1080, 1920, 8_000_000, 25),
    (1080, 1920, 8_000_000, 250),
]
STOPWATCH = """([event, isSeek]) => {
  const canvas = document.querySelector("#picture");
  const before = canvas.dataset.frame;
  window.took = new Promise((done) => addEventListener(event, ({ timeStamp }) => {
    const observer = new MutationObserver(() => {
      if (canvas.dataset.settled !== "true" || (isSeek && canvas.dataset.frame === before)) return;
      observer.disconnect();
      done(performance.now() - timeStamp);
    });
    observer.observe(canvas, { attributes: true });
  }, { once: true, capture: true }));
}"""


def write_hour(path: Path, frames: Path, height: int, width: int, bits: int, gap: int) -> None:
    pictures = [av.VideoFrame.from_ndarray(x.rgb, "rgb24") for x in open_source(frames).frames()]
    with av.open(path, "w") as container:
        options = {"b": str(bits), "g": str(gap), "sc_threshold": "0", "preset": "veryfast"}
        stream = container.add_stream("libx264", RATE, options, height=height, width=width)
        container.start_encoding()
        packets = []
        for index, picture in enumerate(islice(cycle(pictures + pictures[-2:0:-1]), LOOP)):
            scaled = picture.reformat(width, height, "yuv420p")
            scaled.pts, scaled.time_base = index, Fraction(1, RATE)
            packets += stream.encode(scaled)
        packets += stream.encode(None)
        for start in range(0, HOUR, LOOP):
            for packet in packets:
                copy = av.Packet(bytes(packet))
                copy.pts, copy.dts = packet.pts + start, packet.dts + start
                copy.stream, copy.time_base = stream, Fraction(1, RATE)
                copy.is_keyframe, copy.duration = packet.is_keyframe, 1
                container.mux(copy)


def timed_clicks(tab: Tab, places: np.ndarray, rests: bool = True) -> list[float]:
    """If the pointer `rests` on each place first, as a person's does, the page previews it."""
    times = []
    for x, y in places:
        place = tab.place(x, y)
        tab.page.mouse.move(*(place if rests else (0, 0)))
        tab.server.idle()
        time.sleep(0.8)
        tab.page.evaluate(STOPWATCH, ["pointerup", False])
        tab.page.mouse.click(*place)
        times.append(tab.page.evaluate("took"))
        tab.press("Control+z")
    return times


def timed_timeline_clicks(tab: Tab, shares: np.ndarray) -> list[float]:
    room, times = tab.page.locator("#strip").bounding_box(), []
    for share in shares:
        tab.page.evaluate(STOPWATCH, ["pointerdown", True])
        tab.page.mouse.click(room["x"] + share * room["width"], room["y"] + 30)
        times.append(tab.page.evaluate("took"))
    return times


def timed_seeks(tab: Tab, frames: np.ndarray) -> list[float]:
    """To frames whose numbers are typed."""
    times = []
    for frame in frames.tolist():
        tab.page.evaluate(STOPWATCH, ["change", True])
        tab.go_to(frame)
        times.append(tab.page.evaluate("took"))
    return times


def rest_on(tab: Tab, frame: int) -> None:
    tab.go_to(frame)
    tab.page.mouse.move(*tab.place(5, 5))
    expect(tab.picture).to_have_attribute("data-hover", "true")


def measure(browser: Browser, engine: Path, clip: Path, size: np.ndarray) -> list[str]:
    random, began = np.random.default_rng(0), time.perf_counter()
    with Server("studio", clip, "--engine", engine, cwd=clip.parent) as server:
        tab = Tab(browser, server, 1920, 1080)
        tab.settled(0)
        opening = time.perf_counter() - began
        time.sleep(5)  # for the thumbnails
        on_timeline = timed_timeline_clicks(tab, random.permutation(np.linspace(0.1, 0.95, 20)))
        far = timed_seeks(tab, random.integers(1, HOUR, 20))
        tab.go_to(HOUR // 2 + 100)
        time.sleep(15)  # the person looks at the frame
        near = timed_seeks(tab, HOUR // 2 + random.permutation(100)[:20] * 2 + 1)
        rest_on(tab, 0)
        places = random.uniform(0.2, 0.8, (12, 2)) * size
        first = timed_clicks(tab, places)
        tab.click(*size / 2)
        tab.press("t")
        expect(tab.page.locator("#activity")).to_contain_text("Tracking: 2 of")
        tab.press("Escape")
        server.idle()
        rest_on(tab, 1)
        corrective = timed_clicks(tab, places)
        sudden = timed_clicks(tab, places, rests=False)
        tab.page.close()
    spreads = (
        f"{np.median(x):.0f}, {np.percentile(x, 90):.0f}"
        for x in (on_timeline, near, far, first, corrective, sudden)
    )
    return [f"{opening:.1f} s", *spreads]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("frames", type=Path)
    options = parser.parse_args()
    print("The median and the 90th percentile, in ms.")
    print("clip | start | timeline | near | far | first click | correction | with no rest")
    with chromium() as browser:
        for height, width, bits, gap in CLIPS:
            with tempfile.TemporaryDirectory() as work:
                write_hour(clip := Path(work, "hour.mp4"), options.frames, height, width, bits, gap)
                row = measure(browser, options.engine.resolve(), clip, np.array([width, height]))
            print(" | ".join([f"{height}p, keyframes {gap} apart", *row]), flush=True)


if __name__ == "__main__":
    main()
