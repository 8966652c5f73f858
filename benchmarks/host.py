"""The host's share of a frame, with the networks left out: tracking, reading and writing."""

import argparse
import tempfile
import time
from contextlib import closing
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from models import built

from trt_vos import scene
from trt_vos.checks.functions import FunctionBackend
from trt_vos.engines.folder import read_manifest
from trt_vos.engines.manifest import Manifest
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.media.images import write_labels
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.writers.layout import OutputOptions
from trt_vos.runtime.prompts.prompt import annotations_of

FRAMES, OBJECTS, SIZE = 500, 3, (1080, 1920)
RGB, LABELS = zip(*islice(scene.frames(*SIZE, OBJECTS), 50), strict=True)


class NoNetworks(FunctionBackend):
    """Stages give ready answers, and the copies that a GPU makes by itself are left out."""

    def __init__(self, manifest: Manifest) -> None:
        labels = cycle(LABELS)

        def answer(inputs: dict) -> dict:
            if "spans" in inputs:  # an object in the middle of its crop
                lines = np.zeros((inputs["token_indices"].shape[0], 4))
                lines[len(lines) // 8 : -(len(lines) // 8)] = 1
                return {"row_areas": lines, "column_areas": lines, "scores": np.ones(1)}
            return {"labels": next(labels)} if "best" in inputs else {}

        super().__init__("no networks", lambda stage: answer)

    def open(self):
        device = super().open()
        device.copy = device.clear = lambda *buffers: None
        return device


def engine_of(folder: str | Path) -> Engine:
    manifest = read_manifest(Path(folder))
    return Engine(manifest, NoNetworks(manifest))


def tracking_ms(engine: Engine) -> tuple[float, float]:
    seconds = []
    with closing(Core(engine, SIZE)) as core:
        core.step(RGB[0], annotations_of(core.size, LABELS[0], ()))
        for rgb in islice(cycle(RGB), FRAMES):
            began = time.perf_counter()
            core.step(rgb)
            seconds.append(time.perf_counter() - began)
    return tuple(np.percentile(seconds, (50, 99)) * 1000)


def write_clip(path: Path) -> None:
    """At 8 Mbit/s, and with grain, which makes a drawn clip cost a codec as much as footage."""
    random = np.random.default_rng(0)
    grainy = [np.minimum(x, 239) + random.integers(0, 16, (*SIZE, 1), np.uint8) for x in RGB]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", Fraction(30), {"preset": "veryfast", "b": "8M"})
        stream.height, stream.width = SIZE
        for rgb in islice(cycle(grainy), FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode(None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, help="default: a new folder of sam2.1-tiny")
    engine = engine_of(parser.parse_args().engine or built("sam2.1-tiny", crops=True))
    print("tracking thread: median {:.2f} ms, p99 {:.2f} ms".format(*tracking_ms(engine)))
    with tempfile.TemporaryDirectory() as work:
        clip, mask = Path(work, "clip.mp4"), Path(work, "first.png")
        write_clip(clip)
        write_labels(mask, LABELS[0])
        began = time.perf_counter()
        count = sum(1 for _ in open_source(str(clip)).frames())
        print(f"decoding H.264: {count / (time.perf_counter() - began):.0f} frames a second")
        for name, has_overlay in (("masks", False), ("masks and overlay", True)):
            request = Request(str(clip), Path(work, name), mask, outputs=OutputOptions(has_overlay))
            print(f"a run with {name}: {Run(engine, request).execute().fps:.0f} frames a second")


if __name__ == "__main__":
    main()
