"""Draws docs/windows.png: what is encoded, and each object's window, on the demo's clip."""

import argparse
from itertools import islice
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from models import built

from trt_vos import scene
from trt_vos.checks.watching import Clip, Step, Watched, track
from trt_vos.runtime.engine import Engine

HEIGHT, WIDTH, SHOWN = 480, 854, (1, 6, 11)
COLOURS = ("yellow", "magenta")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, help="default: a new folder of sam2.1-tiny")
    engine = Engine(parser.parse_args().engine or built("sam2.1-tiny", focus=True), device="cpu")
    rows, columns = engine.manifest.networks[0].grid
    frames, labels = zip(*islice(scene.frames(HEIGHT, WIDTH, 2), max(SHOWN) + 1), strict=True)
    seen: list[dict[str, list]] = []

    def watch(step: Step) -> None:
        if step.starts_frame:
            seen.append({"cells": [], "window": []})
        for name in seen[-1].keys() & step.inputs:
            seen[-1][name].extend(step.inputs[name])

    def flags(places: list, side: int) -> np.ndarray:
        """At the frame's size, for places in a grid of `side` x `side` tokens."""
        y, x = np.ogrid[:HEIGHT, :WIDTH]
        place = y * rows // HEIGHT // side * (columns // side) + x * columns // WIDTH // side
        return np.isin(place, places)

    found = track(engine.manifest, Watched(engine.runner, watch), Clip(frames, labels[0]))
    figure, axes = plt.subplots(1, len(SHOWN), figsize=(12, 2.6), layout="constrained")
    for plot, index in zip(axes, SHOWN, strict=True):
        encoded = flags(seen[index]["cells"], 2)
        plot.imshow(np.where(encoded[..., None], frames[index], frames[index] // 3))
        for window, colour in zip(seen[index]["window"], COLOURS, strict=False):
            plot.contour(flags(window, 1), [0.5], colors=colour, linewidths=1.2)
        plot.contour(found[index] > 0, [0.5], colors="white", linewidths=0.8)
        plot.set_title(f"frame {index}: {encoded.mean():.0%} encoded", fontsize=10)
        plot.axis("off")
    figure.savefig("docs/windows.png", dpi=90)


if __name__ == "__main__":
    main()
