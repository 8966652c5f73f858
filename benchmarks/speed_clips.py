"""The sets of clips that `speed.py` tracks, and how a result on each is scored.

They are read from a folder that holds `davis/`, `davis-more/`, `crowd/` and `long/`.
docs/performance.md says where those come from.
"""

import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from trt_vos.checks import scores
from trt_vos.runtime.masks.packed import box_of
from trt_vos.runtime.media.sources.opening import open_source

_IN_4K, _SHORT_FRAMES = ("libby", "bmx-trees", "drift-chicane"), 14
_4K, _CORNER_IN_4K = (3840, 2160), (2100, 600)
_RIGHT_IOU = 0.5


@dataclass(frozen=True)
class Clip:
    name: str
    arguments: list[object]  # for `infer`
    score: Callable[[Path], list[float]]  # of a folder of masks, in percent for each object


def _labels(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path))


def _labelled(name: str, frames: Path, truth: list[Path], corner: tuple[int, int] = (0, 0)) -> Clip:
    """A clip that is scored by J&F. `corner` is where the labelled part of its frames begins."""

    def score(masks: Path) -> list[float]:
        (left, top), (height, width) = corner, _labels(truth[0]).shape
        pairs = (
            (_labels(masks / x.name)[top : top + height, left : left + width], _labels(x))
            for x in truth[1:-1]
        )
        return [scores.overall([x])["jf"] for x in scores.score_frames(name, pairs)]

    first = frames.parent / f"{name}.png" if any(corner) else truth[0]
    return Clip(name, ["--video", frames, "--mask", first, "--end", len(truth) - 1], score)


def sequences(root: Path) -> dict[str, tuple[Path, list[Path]]]:
    return {
        truth.name: (truth.parents[2] / "JPEGImages/480p" / truth.name, sorted(truth.glob("*.png")))
        for truth in sorted(root.glob("davis*/Annotations/480p/*"))
    }


def davis(root: Path, work: Path) -> Iterator[Clip]:
    return (_labelled(name, *files) for name, files in sequences(root).items())


def _as_h264(root: Path, work: Path) -> Iterator[tuple[str, Path, list[Path]]]:
    """The labelled part of each DAVIS clip as a video, with its masks named as its frames are."""
    for name, (frames, truth) in sequences(root).items():
        video, masks = work / "h264" / f"{name}.mp4", work / "h264" / name
        if not video.exists():
            masks.mkdir(parents=True, exist_ok=True)
            for index, path in enumerate(truth):
                (masks / f"{index:05d}.png").write_bytes(path.read_bytes())
            jpegs = b"".join((frames / f"{x.stem}.jpg").read_bytes() for x in truth)
            command = ["ffmpeg", "-v", "error", "-i", "-", "-crf", "14", "-pix_fmt", "yuv420p"]
            subprocess.run([*command, video], input=jpegs, check=True)
        yield name, video, sorted(masks.glob("*.png"))


def in_yuv(root: Path, work: Path) -> Iterator[Clip]:
    """DAVIS as H.264, whose colours a stage converts."""
    return (_labelled(*clip) for clip in _as_h264(root, work))


def in_rgb(root: Path, work: Path) -> Iterator[Clip]:
    """The frames of `in_yuv`, converted beforehand by FFmpeg."""
    for name, video, truth in _as_h264(root, work):
        if not (folder := video.with_suffix(".rgb")).exists():
            folder.mkdir()
            for frame in open_source(video).frames():
                Image.fromarray(frame.rgb).save(folder / f"{frame.name}.png", compress_level=1)
        yield _labelled(name, folder, truth)


def short(root: Path, work: Path) -> Iterator[Clip]:
    """The clips of the 4K set, by themselves."""
    for name in _IN_4K:
        frames, truth = sequences(root)[name]
        yield _labelled(name, frames, truth[:_SHORT_FRAMES])


def in_4k(root: Path, work: Path) -> Iterator[Clip]:
    """480p clips at their own scale, on a grey 4K frame."""
    for name in _IN_4K:
        frames, truth = sequences(root)[name]
        truth, folder = truth[:_SHORT_FRAMES], work / "4k" / name
        if not folder.exists():
            folder.mkdir(parents=True)
            for path in truth:
                canvas = Image.new("RGB", _4K, "grey")
                canvas.paste(Image.open(frames / f"{path.stem}.jpg"), _CORNER_IN_4K)
                canvas.save(folder / f"{path.stem}.jpg", quality=98, subsampling=0)
            first, own = Image.new("P", _4K), Image.open(truth[0])
            first.putpalette(own.getpalette() or [])
            first.paste(own, _CORNER_IN_4K)
            first.save(folder.with_suffix(".png"))
        yield _labelled(name, folder, truth, _CORNER_IN_4K)


def crowd(root: Path, work: Path) -> Iterator[Clip]:
    """Only its first frame is labelled, so it gets no score."""
    mask = next((root / "crowd/masks").rglob("*.png"))
    frames = next((root / "crowd/images").rglob("*.jpg")).parent
    yield Clip("crowd", ["--video", frames, "--mask", mask], lambda _: [])


def _is_right(mask: np.ndarray, true_box: np.ndarray) -> bool:
    """Whether the mask's box is near the true one, or the mask is empty where there is none."""
    box = box_of(mask)
    if box is None or np.isnan(true_box).any():
        return box is None and bool(np.isnan(true_box).any())
    shared = (np.minimum(box[2:], true_box[2:]) - np.maximum(box[:2], true_box[:2])).clip(0).prod()
    areas = (np.subtract(x[2:], x[:2]).prod() for x in (box, true_box))
    return bool(shared / (sum(areas) - shared) >= _RIGHT_IOU)


def _boxed(video: Path) -> Clip:
    """A clip that is scored by its share of right frames."""
    boxes = np.loadtxt(video.with_suffix(".txt"), delimiter=",")

    def score(masks: Path) -> list[float]:
        pairs = zip(sorted(masks.glob("*.png")), boxes, strict=False)
        return [100 * float(np.mean([_is_right(_labels(x) > 0, box) for x, box in pairs]))]

    return Clip(video.stem, ["--video", video, "--box", ",".join(map(str, boxes[0]))], score)


def pedestrians(root: Path, work: Path) -> Iterator[Clip]:
    return map(_boxed, sorted(root.glob("long/pedestrian*.mpg")))


def panda(root: Path, work: Path) -> Iterator[Clip]:
    yield _boxed(root / "long/panda.mpg")


SETS = {x.__name__: x for x in (davis, in_yuv, in_rgb, short, in_4k, crowd, pedestrians, panda)}
