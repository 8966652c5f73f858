"""Crops: their geometry, that they lose no object, and that objects do not depend on each other."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from standins import colour_engine
from standins.colour_engine import BLUE, GREEN, RED, YELLOW
from support import squares
from support.running import box_of, drawn, iou
from trt_vos import Engine, Prompt, Tracker, scene
from trt_vos.bench.calls import CallLog
from trt_vos.checks.crop_sizes import run_each_size
from trt_vos.checks.watching import Clip, track
from trt_vos.engines.manifest import Network
from trt_vos.runtime.backends.onnxruntime import OnnxRuntimeBackend
from trt_vos.runtime.inference.crops import Cropper, LastBox, Observation
from trt_vos.runtime.inference.grid import Rect

SIZE = (360, 640)
NETWORK = Network(1024, 1024, {}, False, crops=[224, 448, 672])
COLOURS = (RED, GREEN, BLUE, YELLOW, (230, 20, 230))


def a_rect(data, within):
    (top, bottom), (left, right) = (
        sorted(data.draw(st.sets(st.integers(within[n], within[n + 2]), min_size=2, max_size=2)))
        for n in range(2)
    )
    return Rect(top, left, bottom, right)


@given(st.data())
def test_whatever_is_seen_each_look_lies_in_the_frame_and_they_are_few(data):
    frame = Rect.whole(data.draw(st.tuples(st.integers(1, 4000), st.integers(1, 4000))))
    cropper, last_box = Cropper(NETWORK, frame.shape), LastBox.first(a_rect(data, frame))
    for index in range(4):
        looks, crops = cropper.looks(last_box, index), []
        with pytest.raises(StopIteration) as finished:
            crops.append(next(looks))
            while True:
                box = a_rect(data, crops[-1].rect) if data.draw(st.booleans()) else None
                crops.append(looks.send(Observation(crops[-1], box, data.draw(st.floats(0, 1)))))
        assert len(crops) <= 6 and finished.value.value.crop == crops[-1]
        assert all(x.rect.is_within(frame.shape) and x.size in NETWORK.sizes for x in crops)
        assert last_box.lost or crops[0].rect & last_box.box == last_box.box
        last_box = last_box.followed_by(finished.value.value)
        assert last_box.fits(frame.shape)


@pytest.mark.parametrize(
    ("frame", "side", "confidence", "expected"),
    [
        ((1080, 1920), 60, None, 224),
        ((240, 432), 60, None, 448),  # the whole frame's input would show it as large
        ((2160, 3840), 200, 0.5, 448),
        ((2160, 3840), 600, 0.8, 672),
        ((2160, 3840), 600, 0.98, 448),
        ((2160, 3840), 2100, 0.98, 672),
    ],
)
def test_the_input_size_follows_an_objects_detail(frame, side, confidence, expected):
    assert Cropper(NETWORK, frame).around(Rect(0, 0, side, side), confidence).size[0] == expected


@pytest.mark.parametrize("is_cut_off", [False, True])
def test_a_box_that_shrinks_is_sought_in_the_whole_frame_unless_its_crop_cut_it(is_cut_off):
    looks = Cropper(NETWORK, SIZE).looks(LastBox.first(Rect(100, 100, 160, 160)), 1)
    crop = next(looks)
    box = Rect(100, 140, 160, crop.rect.right if is_cut_off else 160)
    assert (looks.send(Observation(crop, box, 0.9)).rect == Rect.whole(SIZE)) != is_cut_off


def test_a_doubtful_mask_is_not_taken_for_a_lost_object():
    box = Rect(100, 100, 200, 200)
    for confidence, found in ((0.3, None), (0.8, box)):
        looks = Cropper(NETWORK, SIZE).looks(LastBox(box, box, box.shape, 0.9, lost=5), 9)
        with pytest.raises(StopIteration) as finished:
            crop = next(looks)
            while True:
                crop = looks.send(Observation(crop, box, confidence))
        assert finished.value.value.box == found


def test_an_object_that_leaves_the_picture_is_remembered_whole(colours):
    lefts = [500, 520, 540, *range(600, 640, 6)]  # less than half of it shows from frame 3 on
    frames = [squares.frame((RED, x, 100, 96), size=SIZE) for x in lefts]
    with Tracker(colours) as tracker:
        for index, rgb in enumerate(frames):
            assert tracker.step(rgb, None if index else first_mask(rgb)).any()
        (memory,) = tracker._core.snapshot().header.memory
    for bank in (memory.frames, memory.pointers):
        assert sorted(entry[0] for entry in bank) == [0, 1, 2, len(frames) - 1]
    assert min(memory.last_seen.shape) > 60


@pytest.mark.parametrize(("shade", "is_found"), [(1, True), (0.4, False)])
def test_what_returns_in_other_colours_is_a_stranger(shade, is_found, colours):
    """The stand-in sees hues alone, so it takes a dark red square for the bright one."""
    first, back = (squares.frame((np.multiply(RED, x), 40, 30, 30)) for x in (1, shade))
    with Tracker(colours) as tracker:
        tracker.step(first, first_mask(first))
        assert not tracker.step(squares.frame()).any()
        assert tracker.step(back).any() == is_found


def test_an_object_whose_light_has_changed_is_found_again(colours):
    frames = [squares.frame((np.multiply(RED, max(0.4, 1 - n / 10)), 40, 30, 30)) for n in range(9)]
    with Tracker(colours) as tracker:
        for index, rgb in enumerate([*frames, squares.frame()]):
            tracker.step(rgb, None if index else first_mask(rgb))
        assert tracker.step(frames[-1]).any()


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
    "split": [*SWIMMING, *((18, 18 + 30 * n) for n in range(1, 7))],
    "split with a jump": [*SWIMMING, (18, 480), (18, 486)],
}


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.thorough
def test_the_trained_model_keeps_an_object_through(event, sam2_default):
    frames, truth = staged(EVENTS[event])
    engine = Engine(sam2_default, device="cpu")
    found = track(engine.manifest, engine.runner, Clip(frames, truth[0]))
    for labels, true in zip(found, truth, strict=True):
        assert iou(labels > 0, true > 0) > 0.8 if true.any() else not labels.any()


def first_mask(rgb, colours=COLOURS):
    return sum((rgb == x).all(2) * n for n, x in enumerate(COLOURS, 1) if x in colours)


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(8, 50), st.integers(0, 6)), min_size=5, max_size=5))
def test_an_objects_masks_depend_on_no_other_object_or_batch(colours, lanes):
    """Each has a side, and a frame on which it is hidden."""
    frames = [
        squares.frame(
            *(
                (colour, 10 + 9 * index * n, 10 + 70 * n, side + 4 * index)
                for n, (colour, (side, hidden)) in enumerate(zip(COLOURS, lanes, strict=True))
                if index != hidden or not index
            ),
            size=SIZE,
        )
        for index in range(4)
    ]
    engine = Engine(colours)
    together = np.array(track(engine.manifest, engine.runner, Clip(frames, first_mask(frames[0]))))
    for number in (1, 4):
        clip = Clip(frames, first_mask(frames[0], [COLOURS[number - 1]]))
        alone = np.array(track(replace(engine.manifest, batch=1), engine.runner, clip))
        assert np.array_equal(together == number, alone == number)


def test_the_real_networks_give_the_same_masks_in_a_batch_and_alone(sam2):
    frames, truth = drawn(3, objects=24, size=SIZE)
    clip, engine = Clip(frames, truth[0] * (truth[0] <= 5)), Engine(sam2, device="cpu")
    reference = OnnxRuntimeBackend(sam2, engine.manifest, None)
    log = CallLog(reference)
    together = track(engine.manifest, log, clip)
    shared = {x.role for x in log.take() if x.sizes.get("objects", 0) > 1}
    alone = track(replace(engine.manifest, batch=1), reference, clip)
    assert shared == {"encode", "propagate", "memorize"}
    assert np.mean(np.not_equal(together, alone)) < 1e-5 and together[-1].any()

    with Tracker(engine) as many, Tracker(engine) as one:  # in int8
        for index, rgb in enumerate(frames):
            masks = (None, None) if index else (clip.mask, clip.mask == 1)
            labels, own = many.step(rgb, masks[0]), one.step(rgb, masks[1])
            assert many.confidence[1] == one.confidence[1]
            assert np.array_equal(own[labels <= 1], labels[labels <= 1])


@pytest.mark.thorough
def test_small_lost_objects_share_a_search_that_reaches_the_far_corner(colours):
    size, engine = (1080, 1920), Engine(colours)
    engine.runner = log = CallLog(engine.runner)
    first = squares.frame(*((x, 20 + 50 * n, 20, 30) for n, x in enumerate(COLOURS)), size=size)
    empty, back = squares.frame(size=size), squares.frame((RED, 1870, 1030, 30), size=size)
    with Tracker(engine) as tracker:
        tracker.step(first, first_mask(first))
        for _ in range(2):
            log.take()
            assert not tracker.step(empty).any()
        calls = Counter(x.role for x in log.take())
        assert calls["encode"] == 2 and calls["propagate"] == 10
        labels = next(x for x in (tracker.step(back) for _ in range(64)) if x.any())
    assert iou(labels == 1, first_mask(back) == 1) > 0.8


@pytest.mark.parametrize("prompt", [{"points": [(2110, 1110)]}, {"box": (2000, 1000, 2220, 1220)}])
def test_clicks_on_a_small_object_in_4k_are_sharpened_on_its_crop(prompt, colours):
    rgb = squares.frame((RED, 2000, 1000, 220), size=(2160, 3840))
    with Tracker(colours) as tracker:
        assert (
            iou(tracker.step(rgb, prompts=[Prompt(1, **prompt)]) == 1, first_mask(rgb) == 1) > 0.93
        )


@pytest.mark.thorough
def test_a_track_changes_its_input_size_as_its_object_grows_and_shrinks(colours):
    sides = [*range(20, 340, 40), *range(340, 20, -20), *[20] * 50]
    frames = [squares.frame((RED, 500 - x // 2, 400 - x // 2, x), size=(800, 1000)) for x in sides]
    engine = Engine(colours)
    found = track(
        engine.manifest, log := CallLog(engine.runner), Clip(frames, first_mask(frames[0]))
    )
    met = [16 * x.sizes["rows"] for x in log.take() if x.role == "propagate"]
    assert set(met) == set(engine.manifest.networks[0].crops) and met[0] == met[-1]
    assert (
        min(iou(x == 1, first_mask(rgb) == 1) for x, rgb in zip(found, frames, strict=True)) > 0.6
    )


def test_validate_meets_every_shape_that_warming_up_makes_and_they_are_at_most_24(colours):
    def shapes():
        return {(x.role, *x.sizes.values()) for x in log.take()}

    loaded = Engine(colours)
    manifest, log = loaded.manifest, CallLog(loaded.runner)
    Engine(manifest, log).warm_up((480, 854))
    warmed = shapes()
    run_each_size(manifest, manifest.networks[0], log)
    assert shapes() == warmed
    for unused in ("crop", "crop_yuv"):  # a clip's frames have one form
        assert len([x for x in warmed if x[0] != unused]) == 23


def test_the_exact_preset_encodes_each_whole_frame_once_for_all_objects(tmp_path):
    engine, frames = Engine(colour_engine.write(tmp_path, exact=True)), squares.street()
    found = track(
        engine.manifest, log := CallLog(engine.runner), Clip(frames, first_mask(frames[0]))
    )
    calls = Counter(x.role for x in log.take())
    assert (calls["encode"], calls["propagate"]) == (len(frames), 2 * (len(frames) - 1))
    assert iou(found[-1] == 1, first_mask(frames[-1]) == 1) > 0.8
