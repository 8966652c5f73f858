"""How well the host feeds a fast GPU, at 1080p with 3 objects. No GPU is involved.

    PYTHONPATH=tests python benchmarks/pipeline.py build/sam2.1-tiny

`infer` runs on the timed stand-in of tests/standins/timed_gpu.py, which reads only the folder's
manifest. Each figure is the median of runs that alternate with FFmpeg's.
"""

import argparse
import logging
import subprocess
import tempfile
import time
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np

from standins.timed_gpu import TimedGpu
from trt_vos import scene
from trt_vos.commands.printing import print_table
from trt_vos.engines.folder import read_manifest
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.pixels import Yuv
from trt_vos.runtime.media.images import write_labels
from trt_vos.runtime.media.sources.contract import Frame, numeral
from trt_vos.runtime.media.writers.layout import OutputOptions
from trt_vos.runtime.media.writers.overlay import X264_OPTIONS

FRAMES, WARM_UP, DRAWN, OBJECTS, SIZE = 600, 100, 50, 3, (1080, 1920)
DEVICE_SECONDS = 0.006


def write_clip(folder: Path) -> None:
    """At 8 Mbit/s, and with grain, which makes a drawn clip cost a codec as much as footage."""
    random, pictures = np.random.default_rng(0), []
    for number, (rgb, labels) in enumerate(islice(scene.frames(*SIZE, OBJECTS), DRAWN)):
        pictures.append(np.minimum(rgb, 239) + random.integers(0, 16, (*SIZE, 1), np.uint8))
        if number == 0:
            write_labels(folder / "first.png", labels)
    with av.open(str(folder / "clip.mp4"), "w") as container:
        stream = container.add_stream("libx264", Fraction(30), {"preset": "veryfast", "b": "8M"})
        stream.height, stream.width = SIZE
        for rgb in islice(cycle(pictures), FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, format="rgb24")))
        container.mux(stream.encode(None))


def decode_beforehand(run: Run) -> None:
    """All else that the reading thread does for a frame is still done."""
    decoded = [x.pixels.on_host() for x in islice(run.source.frames(), DRAWN)]

    def frames(first: int, last: int | None):
        for index in range(first, FRAMES if last is None else min(last + 1, FRAMES)):
            own = decoded[index % DRAWN]
            pixels = Yuv(*own.planes, own.encoding)
            _ = pixels.thumbnail
            yield Frame(index, numeral(index), pixels, Fraction(index, 30))

    run.source._frames = frames


def infer(engine: Path, work: Path, seconds: float, has_overlay: bool = False) -> dict:
    """With `seconds` for the device, the frames are decoded beforehand."""
    manifest, (_, labels) = read_manifest(engine), next(scene.frames(*SIZE, OBJECTS))
    gpu, ticks = TimedGpu(manifest, labels, seconds), []
    driver, outputs = gpu.driver, OutputOptions(has_overlay)
    with tempfile.TemporaryDirectory(dir=work) as out:
        request = Request(str(work / "clip.mp4"), Path(out), work / "first.png", outputs=outputs)
        began, run = time.perf_counter(), Run(Engine(manifest, gpu), request)
        if seconds:
            decode_beforehand(run)
        record = run.execute(
            on_frame=lambda _: ticks.append(
                (time.perf_counter(), driver.busy_seconds, driver.calls.total())
            )
        )
        fps = FRAMES / (time.perf_counter() - began)
    assert record.frames == FRAMES and not any(x.absent for x in record.objects)
    wall, busy, calls = np.diff(ticks[WARM_UP:FRAMES], axis=0).T
    assert abs(np.median(busy) - seconds) < 1e-6, "the stand-in did other work than was meant"
    return {"fps": fps, "busy": seconds * len(wall) / wall.sum(), "calls": np.median(calls)}


def ffmpeg(work: Path, *output: str) -> float:
    began = time.perf_counter()
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", work / "clip.mp4", *output], check=True)
    return FRAMES / (time.perf_counter() - began)


def figures(engine: Path, work: Path) -> dict[str, float]:
    x264 = [word for name, value in X264_OPTIONS.items() for word in (f"-{name}", value)]
    timed = infer(engine, work, DEVICE_SECONDS)
    masks, decoding = infer(engine, work, 0)["fps"], ffmpeg(work, "-f", "null", "-")
    overlay = infer(engine, work, 0, has_overlay=True)["fps"]
    transcoding = ffmpeg(work, "-c:v", "libx264", *x264, str(work / "copy.mp4"))
    return {
        "the device's busy share": timed["busy"],
        "driver calls for a frame": timed["calls"],
        "frames a second with masks": masks,
        "frames a second as ffmpeg decodes": decoding,
        "masks against decoding": masks / decoding,
        "frames a second with the overlay": overlay,
        "frames a second as ffmpeg transcodes": transcoding,
        "the overlay against transcoding": overlay / transcoding,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("engine", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    options, work = parser.parse_args(), Path("build/bench/pipeline")
    logging.disable(logging.WARNING)
    if not (work / "clip.mp4").exists():
        work.mkdir(parents=True, exist_ok=True)
        write_clip(work)
    runs = [figures(options.engine, work) for _ in range(options.runs)]
    columns = ((name, [run[name] for run in runs]) for name in runs[0])
    print_table(
        ("measure", "median", "least", "most"),
        ([name, *(f"{x:.3g}" for x in np.percentile(own, (50, 0, 100)))] for name, own in columns),
    )


if __name__ == "__main__":
    main()
