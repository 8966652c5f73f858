"""Tracks two small objects through every size of window that a network takes."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from trt_vos import scene
from trt_vos.checks.watching import Step, Watched
from trt_vos.engines.manifest import Manifest, Network, Windows
from trt_vos.runtime.backends.contract import Arrays, Backend
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.mattes import coverage
from trt_vos.runtime.tracker import Tracker

_SIZE, _FISH = (480, 854), 44  # so many are small enough for the least window
_SURE = (10, 0.9)  # a presence logit and a predicted IoU


def _turns(windows: Windows) -> list[tuple[tuple[int, int], int, tuple[int, int]]]:
    """A region, a count of tokens and a patch for each frame, so that each comes at least once."""
    regions, tokens, patches = windows.regions, windows.tokens, windows.patches
    turns, unmet = [], list(tokens)
    for region, patch in zip_longest(regions, patches, fillvalue=regions[-1]):
        count = unmet.pop(0) if unmet and unmet[0] <= math.prod(region) else tokens[0]
        turns.append((region, count, patch))
    return turns + [(regions[-1], count, patches[0]) for count in unmet]


def run_each_size(
    manifest: Manifest, network: Network, backend: Backend, watcher: Callable[[Step], None]
) -> None:
    assert network.windows is not None
    rgb, labels = next(scene.frames(*_SIZE, _FISH))
    labels = labels * (labels <= 2)
    places = np.flatnonzero(coverage(labels > 0, network.grid))

    def keep_in_place(step: Step) -> Arrays | None:
        """Whatever the weights find, the tracker must have no cause for a larger window."""
        watcher(step)
        if "covered" not in step.outputs:
            return None
        return {"covered": np.isin(step.inputs["window"], places), "scores": np.array(_SURE)}

    offered = replace(network.windows, margin=1, memory_margin=1)
    own = replace(manifest, networks=[replace(network, windows=offered)])
    with Tracker(Engine(own, Watched(backend, keep_in_place))) as tracker:
        tracker.step(rgb, labels)
        for region, count, patch in _turns(network.windows):
            offered.regions, offered.patches = [region, network.grid], [patch, network.grid]
            offered.tokens = [count, math.prod(network.grid)]
            tracker.step(rgb)
