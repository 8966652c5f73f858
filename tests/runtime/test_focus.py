"""Focus windows: their geometry, and that they lose nothing that whole frames keep."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.running import box_of, drawn, iou
from trt_vos import Engine, scene
from trt_vos.bench.calls import CallLog, window_figures
from trt_vos.checks.watching import Clip, track
from trt_vos.checks.window_sizes import run_each_size
from trt_vos.engines.manifest import Network
from trt_vos.export.sam2 import focus_windows, whole_frames
from trt_vos.runtime.focus import Focus, Sighting
from trt_vos.runtime.grid import Rect

SIZE = (360, 640)


@given(st.data())
def test_a_window_holds_its_target_and_lies_in_what_is_encoded(data):
    grid = tuple(2 * data.draw(st.integers(1, 40)) for _ in range(2))
    windows = focus_windows(*grid)
    focus = Focus(Network(16 * grid[0], 16 * grid[1], "antialiased", {}, False, windows=windows))

    def box():
        (top, bottom), (left, right) = (
            sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2)))
            for side in grid
        )
        return Rect(top, left, bottom, right)

    sightings = [Sighting(box(), 1, box()) for _ in range(data.draw(st.integers(1, 3)))]
    targets = [focus.target(x, 1) for x in sightings]
    sizes = [focus.window_size(x.area) for x in targets]
    region = focus.region(targets, max(sizes))
    assert region.shape in windows.regions and region.is_within(grid)
    assert not any(x % 2 for x in region)
    for sighting, target, size in zip(sightings, targets, sizes, strict=True):
        window = set(focus.window(target, size, region))
        inner, outer = (set(x.places(focus.whole).flat) for x in (target, region))
        assert len(window) == size and inner <= window <= outer
        remembered = focus.remembered(sighting, region)
        patch = focus.patch(remembered)
        assert patch.shape in windows.patches and patch.is_within(grid)
        assert patch & remembered == remembered and remembered & sighting.box == sighting.box


def staged(places):
    """A fish on the reef. Each frame gives the left edges of its rear and its front, or None."""
    (rgb,), (labels,) = drawn(1, objects=6, size=SIZE)
    left, top, right, bottom = box_of(labels == 1)
    middle, frames, truth = (left + right) // 2, [], []
    for edges in places:
        frames.append(np.array(scene._reef(*SIZE)))
        truth.append(np.zeros(SIZE, np.uint8))
        for x, (start, end) in zip(edges or (), [(left, middle), (middle, right)], strict=False):
            part, place = (
                np.s_[top:bottom, start:end],
                np.s_[top:bottom, x + start - left : x + end - left],
            )
            inside = labels[part] == 1
            frames[-1][place][inside], truth[-1][place][inside] = rgb[part][inside], 1
    return frames, truth


SWIMMING = [(x, x) for x in (30, 24, 18)]
EVENTS = {
    "jump": [*SWIMMING, (500, 500), (494, 494)],
    "return at the far side": [*SWIMMING, None, None, None, (510, 510), (504, 504)],
    "split": [*SWIMMING, *((18, 18 + 60 * n) for n in range(1, 7))],
    "split with a jump": [*SWIMMING, (18, 480), (18, 486)],
}


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("folder", ["sam2", pytest.param("sam2_default", marks=pytest.mark.slow)])
def test_windows_keep_what_whole_frames_keep(folder, event, request):
    frames, truth = staged(EVENTS[event])
    engine = Engine(request.getfixturevalue(folder), device="cpu")
    (network,), log = engine.manifest.networks, CallLog(engine.runner)
    everywhere = replace(network, windows=whole_frames(*network.grid))
    found = track(engine.manifest, log, Clip(frames, truth[0]))
    whole = track(
        replace(engine.manifest, networks=[everywhere]), engine.runner, Clip(frames, truth[0])
    )
    assert window_figures(network, [log.take()], 1)["mean_window"] < 0.9
    for ours, theirs, true in zip(found, whole, truth, strict=True):
        if true.any():
            own, other = (iou(x > 0, true > 0) for x in (ours, theirs))
            print(f"IoU {own:.2f}, and on whole frames {other:.2f}")
            assert own > other - 0.1
        else:
            assert not ours.any() or theirs.any()
    assert found[-1].any()


def test_objects_of_one_size_share_their_calls_and_get_the_same_masks(sam2):
    frames, truth = drawn(3, objects=24, size=SIZE)
    clip, engine = Clip(frames, truth[0] * (truth[0] <= 4)), Engine(sam2, device="cpu")
    log = CallLog(engine.runner)
    together = track(engine.manifest, log, clip)
    shared = {x.role for x in log.take() if x.sizes.get("objects", 0) > 1}
    alone = track(replace(engine.manifest, batch=1), log, clip)
    assert shared == {"propagate", "memorize", "merge"}
    assert all(x.sizes.get("objects", 1) == 1 for x in log.take())
    assert np.mean(np.not_equal(together, alone)) < 1e-5 and together[-1].any()


def test_validate_meets_every_size(sam2):
    engine = Engine(sam2, device="cpu")
    (network,), log = engine.manifest.networks, CallLog(engine.runner)
    run_each_size(engine.manifest, network, log, lambda step: None)
    sizes, windows = [x.sizes for x in log.take()], network.windows
    assert {4 * x["cells"] for x in sizes if "cells" in x} == set(map(math.prod, windows.regions))
    assert {x["tokens"] for x in sizes if "tokens" in x} == set(windows.tokens)
    assert {(x["rows"], x["columns"]) for x in sizes if "rows" in x} == set(windows.patches)


@pytest.mark.thorough
def test_the_exact_preset_tracks_on_whole_frames_as_its_bank_fills(builds):
    arguments = ("--preset", "exact", "--size", "256x256", "--target", "onnx")
    engine = Engine(builds.folder("sam2-small-exact", *arguments), device="cpu")
    (frames, truth), log = drawn(10), CallLog(engine.runner)
    masks = track(engine.manifest, log, Clip(frames, truth[0]))
    assert {x.sizes["tokens"] for x in log.take() if x.role == "propagate"} == {16 * 16}
    assert all(iou(masks[-1] == x, truth[-1] == x) > 0.8 for x in (1, 2))
