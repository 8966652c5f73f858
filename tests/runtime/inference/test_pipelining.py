"""A GPU begins the next frame early, and trackers share it. Neither may change a mask."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from standins import cuda_driver, nvdec
from standins.colour_engine import BLUE, GREEN, RED
from standins.queued_gpu import engine_on
from standins.timed_gpu import TimedGpu
from support import squares, videos
from support.running import drawn
from trt_vos import Engine, InputError, Prompt, Session, Tracker, cuda, track
from trt_vos.engines.folder import read_manifest
from trt_vos.runtime.backends.host import HostDevice
from trt_vos.runtime.backends.onnxruntime import OnnxRuntimeBackend
from trt_vos.runtime.inference.pixels import Rgb
from trt_vos.runtime.inference.turns import Account, Queue
from trt_vos.runtime.masks import rle
from trt_vos.runtime.prompts.prompt import annotations_of

SIZE = (192, 256)
MARKS = {
    3: [Prompt(1, box=(22, 30, 62, 70)), Prompt(2, box=(150, 40, 180, 70))],
    9: [Prompt(3, box=(200, 140, 240, 180))],
}


@pytest.fixture
def driver(monkeypatch):
    return cuda_driver.install(monkeypatch)


def eventful(count=30):
    """Two squares cross, one of them jumps, and there is a cut."""
    return [
        squares.frame(
            (RED, 10 + 4 * n, 30, 40),
            (BLUE, 156 - 2 * n, 40 + 100 * (n > 23), 30),
            (GREEN, 200, 140, 40),
            size=SIZE,
            shot=int(n in (14, 15)),
        )
        for n in range(count)
    ]


def facts(results):
    return [
        (x.index, x.labels.tobytes(), {n: (y.confidence, y.area) for n, y in x.objects.items()})
        for x in results
    ]


def on_cpu(folder):
    manifest = read_manifest(folder)
    return Engine(manifest, OnnxRuntimeBackend(folder, manifest, None))


@pytest.mark.parametrize("detect", [None, "person,dog"])
def test_a_pipelined_clip_has_the_cpus_masks(detect, detecting, driver, tmp_path):
    clip = videos.write(tmp_path / "clip.mp4", eventful())
    how = {"detect": detect} if detect else {"prompts": MARKS}
    found = facts(track(clip, engine := engine_on(driver, detecting), **how))
    assert found == facts(track(clip, on_cpu(detecting), **how))
    assert len(found[-1][2]) >= 3 and driver.calls["cuGraphLaunch"]
    assert engine.runner.launches["crop_yuv"] and not engine.runner.launches["crop"]
    engine.close()
    assert not (driver.memory or driver.pinned or driver.handles)


def test_both_families_begin_the_next_frame_early_and_do_no_work_twice(either_family, driver, fish):
    engine, how = engine_on(driver, either_family), {"mask": fish / "first.png"}
    found, queued = [], []
    for result in track(fish / "clip.mp4", engine, **how):
        found.append(result)
        queued.append(any(driver.streams.values()) and engine.runner.launches["propagate"])
    assert facts(found) == facts(track(fish / "clip.mp4", on_cpu(either_family), **how))
    assert queued[0] > 0 and queued[-2] == engine.runner.launches["propagate"]
    launches = engine.runner.launches
    assert launches["encode"] <= launches["propagate"] + launches["reference"]


def test_edits_between_frames_discard_the_frame_that_was_begun(colours, driver):
    def edited(engine):
        with Session(engine, eventful(12)) as session:
            session.mark(3, *MARKS[3])
            first = facts(x for x, _ in zip(session.propagate(), range(4), strict=False))
            session.mark(7, Prompt(2, absent=True))
            session.remove(9, 1)
            return first + facts(session.propagate())

    assert edited(engine_on(driver, colours)) == edited(on_cpu(colours))


def test_clips_that_take_turns_keep_the_frames_that_they_have_begun(colours, driver):
    engine, clips = engine_on(driver, colours), [eventful(12), eventful(12)[::-1]]
    masks = [(x[0] == RED).all(2) + 2 * (x[0] == BLUE).all(2) for x in clips]
    jobs = list(zip(clips, masks, strict=True))
    alone = [facts(track(clip, on_cpu(colours), mask)) for clip, mask in jobs]
    in_turns = zip(*(track(clip, engine, mask) for clip, mask in jobs), strict=True)
    assert [facts(x) for x in zip(*in_turns, strict=True)] == alone
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda x: facts(track(x[0], engine, x[1])), jobs)) == alone


def test_a_damaged_frame_fails_only_after_those_before_it(colours, driver, tmp_path):
    folder = squares.save(tmp_path / "frames", eventful(6))
    Path(folder, "00004.png").write_bytes(b"damaged")
    given = []
    with pytest.raises(InputError, match="00004"):
        given.extend(track(folder, engine_on(driver, colours), prompts=MARKS[3][:1]))
    assert [x.index for x in given] == [0, 1, 2, 3]


def test_nvdecs_frames_stay_on_the_device(colours, driver, monkeypatch, tmp_path):
    frames = [squares.frame((RED, 300 + n, 300, 200), size=(1080, 1920)) for n in range(4)]
    clip, how = videos.write(tmp_path / "clip.mp4", frames), {"mask": (frames[0] == RED).all(2)}
    expected, engine = facts(track(clip, on_cpu(colours), **how)), engine_on(driver, colours)
    nvdec.install(monkeypatch, driver)
    engine.gpu = 0
    assert facts(track(clip, engine, **how)) == expected
    assert driver.calls["bytes to the device"] < 1080 * 1920 < driver.calls["bytes to the host"]


def test_a_steady_frame_of_three_objects_takes_at_most_30_driver_calls(either_family, monkeypatch):
    monkeypatch.setattr(cuda, "driver", cuda.driver)  # the stand-in replaces it
    monkeypatch.setattr(cuda, "_primary_context", lambda gpu: None)
    frames, truth = drawn(1, objects=3, size=(540, 960))
    gpu, counts = TimedGpu(manifest := read_manifest(either_family), truth[0], 0), []
    for _ in track(frames * 90, Engine(manifest, gpu), truth[0]):
        counts.append(gpu.driver.calls.total())
    assert np.median(np.diff(counts[-20:])) <= 30


def test_eight_trackers_share_batches_and_get_the_masks_that_they_get_alone(colours, driver):
    clips = [
        [squares.frame((RED, 10 + 9 * k + n, 30, 40), size=(192 + 2 * k, 256)) for n in range(4)]
        for k in range(8)
    ]

    def tracked(engine, is_together):
        trackers, found = [Tracker(engine) for _ in clips], []
        for index, frames in enumerate(zip(*clips, strict=True)):
            pairs = list(zip(trackers, map(Rgb, frames), strict=True))
            engine.runner.launches = Counter()
            if is_together:
                Tracker.predict_together(pairs)
            for tracker, frame in pairs:
                mask = None if index else (frame.rgb == RED).all(2)
                own = tracker.advance(frame, annotations_of(frame.size, mask, ())).objects[1]
                found.append((rle.of_packed(own.packed, frame.size), own.confidence))
        for tracker in trackers:
            tracker.close()
        return found, engine.runner.launches["encode"]

    (together, few), (alone, many) = (tracked(engine_on(driver, colours), x) for x in (True, False))
    assert together == alone and (few, many) == (2, 8)


def test_turns_come_in_the_order_that_they_were_asked_for():
    queue, order = Queue(HostDevice(), times_stages=False), []

    def take(name):
        with queue.turn(Account()):
            order.append(name)

    with queue.turn(Account()):
        threads = [threading.Thread(target=take, args=[x]) for x in range(5)]
        for count, thread in enumerate(threads, 2):
            thread.start()
            while len(queue._line) < count:
                pass
        queue.give_way()
        order.append("back")
    assert order == [0, 1, 2, 3, 4, "back"] and not queue.is_taken
