"""How near the exported soft edge is to true alpha, and how steady it is, against `--hard`.

python benchmarks/edges.py ENGINE CLIPS

CLIPS holds `alpha/`, with stills and their true alpha, and the DAVIS clips. Each still is tracked
from its true mask, once as it is, and once moving over a DAVIS clip. The errors are the sum of
absolute differences (SAD), in thousands, and dtSSD: the root of the summed squares of the error's
change from one frame to the next.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from models import command
from PIL import Image, ImageOps
from scipy import ndimage
from speed_clips import sequences

from trt_vos.commands.printing import print_table
from trt_vos.runtime.media.sources.opening import open_source

FRAMES = 8
SPEEDS = [(0.2, 0.6), (0.7, 2.3)]  # pixels a frame, down and across


def moved(
    rgb: np.ndarray, alpha: np.ndarray, clip: Path, speed: tuple[float, float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Frames of a still's object over a clip, each with its alpha."""
    layer = np.dstack([rgb * alpha[..., None], alpha])
    for n, path in enumerate(sorted(clip.glob("*.jpg"))[:FRAMES]):
        own = ndimage.shift(layer, (*np.multiply(speed, n), 0), order=1, mode="nearest")
        behind = np.asarray(ImageOps.fit(Image.open(path), alpha.shape[::-1]))
        yield np.rint(own[..., :3] + behind * (1 - own[..., 3:])).astype(np.uint8), own[..., 3]


def errors(engine: str, clip: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The error of each pixel [2, frames, H, W]: of the hard matte, and of the default one."""
    with tempfile.TemporaryDirectory() as folder:
        frames, mask, out, matte = (Path(folder, x) for x in ("frames", "a.png", "out", "a.mov"))
        frames.mkdir()
        for n, (rgb, _) in enumerate(clip):
            Image.fromarray(rgb).save(frames / f"{n}.png", compress_level=1)
        Image.fromarray(clip[0][1] > 0.5).save(mask)
        command("infer", frames, "--engine", engine, "--mask", mask, "--out", out, "--no-overlay")
        found = []
        for flags in (["--hard"], []):
            command("export", out, "--to", "matte", "--out", matte, "--overwrite", *flags)
            found.append([x.rgb[..., 0] / 255 for x in open_source(matte).frames()])
    return np.subtract(found, [alpha for _, alpha in clip])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("clips", type=Path)
    options, figures = parser.parse_args(), []
    stills = sorted((options.clips / "alpha").glob("*.jpg"))
    behind = (frames for frames, _ in sequences(options.clips).values())
    for path, clip, speed in zip(stills, behind, cycle(SPEEDS), strict=False):
        rgb, truth = np.asarray(Image.open(path)), path.with_name(f"{path.stem}-alpha.png")
        alpha = np.asarray(Image.open(truth).convert("L")) / 255
        still = np.abs(errors(options.engine, [(rgb, alpha)] * 2)).sum((2, 3)) / 1000
        moving = errors(options.engine, list(moved(rgb, alpha, clip, speed)))
        flicker = np.sqrt(np.square(np.diff(moving, axis=1)).sum((2, 3))).mean(1)
        figures.append([*still.T, np.abs(moving).sum((2, 3)).mean(1) / 1000, flicker])
    names = "SAD, marked still", "SAD, tracked still", "SAD, moving", "dtSSD, moving"
    rows = []
    for name, (hard, soft) in zip(names, np.transpose(figures, (1, 2, 0)), strict=True):
        numbers = hard.mean(), soft.mean(), soft.mean() / hard.mean(), (soft / hard).max()
        rows.append([name, *(f"{x:.2f}" for x in numbers)])
    print_table(("mean error", "hard", "default", "ratio", "worst ratio"), rows)


if __name__ == "__main__":
    main()
