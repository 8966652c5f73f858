import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import planting
from support.running import box_of, centre_of, drawn, iou
from trt_vos import Engine, InputError, Prompt, Tracker, TrtVosError
from trt_vos.runtime.backends.host import HostDevice
from trt_vos.runtime.masks.labels import ids_in

FRAMES, TRUTH = drawn(12)


def only(index, object_id, new_id=None):
    return (TRUTH[index] == object_id) * np.uint8(new_id or object_id)


def test_the_users_own_ids_come_back(sam2):
    with Tracker(sam2) as tracker:
        results = [tracker.step(FRAMES[0], only(0, 1, 254) + only(0, 2, 3))]
        results += map(tracker.step, FRAMES[1:4])
        assert tracker.objects == [3, 254] and min(tracker.confidence.values()) > 0.7
    for labels, truth in zip(results, TRUTH, strict=False):
        assert labels.dtype == np.uint8
        assert iou(labels == 254, truth == 1) > 0.8 and iou(labels == 3, truth == 2) > 0.8


@pytest.mark.parametrize(
    ("ids", "void", "expected"),
    [((255, 0), True, [1]), ((255, 7), True, [7]), ((255, 7), False, [7, 255])],
)
def test_255_is_one_object_alone_and_void_beside_others(ids, void, expected, sam2):
    with Tracker(sam2, void=void) as tracker:
        assert ids_in(tracker.step(FRAMES[0], np.uint8([0, *ids])[TRUTH[0]])) == expected


def test_frames_before_any_prompt_are_empty(either_family):
    with Tracker(either_family) as tracker:
        assert not tracker.step(FRAMES[0]).any()
        assert np.array_equal(tracker.step(FRAMES[1], TRUTH[1]), TRUTH[1])


def test_clicks_and_boxes_work_with_every_family(either_family):
    prompts = [Prompt(9, box=box_of(TRUTH[0] == 1)), Prompt(4, [centre_of(TRUTH[0] == 2)])]
    with Tracker(either_family) as tracker:
        labels = tracker.step(FRAMES[0], prompts=prompts)
    assert iou(labels == 9, TRUTH[0] == 1) > 0.75 and iou(labels == 4, TRUTH[0] == 2) > 0.75


@pytest.mark.thorough
def test_negative_clicks_take_a_part_away(sam2_default):
    frames, truth = drawn(2, size=(480, 854))
    with Tracker(sam2_default) as tracker:
        tracker.step(frames[0], truth[0] > 0)
        prompt = Prompt(1, [centre_of(truth[1] == 1)], [centre_of(truth[1] == 2)])
        assert iou(tracker.step(frames[1], prompts=[prompt]) == 1, truth[1] == 1) > 0.9


def test_a_new_mask_leaves_the_other_objects_pixels_outside_it(either_family):
    patch = np.zeros_like(TRUTH[0])
    patch[50:70, 40:90] = 77
    results = []
    for mask in (None, patch):
        with Tracker(either_family) as tracker:
            tracker.step(FRAMES[0], TRUTH[0])
            results.append(tracker.step(FRAMES[1], mask))
    assert results[0][patch == 0].any()
    assert np.array_equal(results[1], np.where(patch, patch, results[0]))


def test_a_correction_replaces_one_object_and_the_other_keeps_its_memory(sam2):
    frames, truth = drawn(4, objects=3)
    with Tracker(sam2) as tracker:
        tracker.step(frames[0], truth[0] * (truth[0] < 3))
        assert np.array_equal(tracker.step(frames[1], truth[1] == 3) == 1, truth[1] == 3)
        assert iou(tracker.step(frames[2]) == 2, truth[2] == 2) > 0.75


def test_a_removed_object_is_gone(either_family):
    with Tracker(either_family) as tracker:
        tracker.step(FRAMES[0], TRUTH[0])
        tracker.remove(1)
        assert list(tracker.confidence) == list(tracker.soft_masks()) == [2]
        assert 1 not in tracker.step(FRAMES[1]) and tracker.objects == [2]
        with pytest.raises(InputError, match="not being tracked"):
            tracker.remove(1)


def test_objects_that_come_and_go_reuse_their_memory(either_family, monkeypatch):
    allocations = []
    allocate = HostDevice.allocate
    monkeypatch.setattr(HostDevice, "allocate", lambda *x: allocations.append(1) or allocate(*x))
    counts = []
    with Tracker(either_family) as tracker:
        tracker.step(FRAMES[0], only(0, 1))
        for object_id in range(2, 26):
            tracker.step(FRAMES[object_id % 12], only(object_id % 12, 2, object_id))
            tracker.remove(object_id)
            counts.append(len(allocations))
    assert counts[-1] == counts[2]


def test_a_loaded_state_goes_on_exactly(either_family, tmp_path):
    engine = Engine(either_family)
    with Tracker(engine) as tracker, Tracker(engine) as other:
        for index in range(9):
            tracker.step(FRAMES[index], only(index, index // 3 + 1) if index in (0, 3) else None)
        tracker.save(tmp_path / "state", {"scene": "é"})
        assert other.load(tmp_path / "state") == {"scene": "é"}
        for rgb in FRAMES[9:]:
            assert np.array_equal(tracker.step(rgb), other.step(rgb))


def rewrite(source, target, change):
    tensors = dict(np.load(source))
    header = json.loads(tensors.pop("header").tobytes())
    change(header, tensors)
    with target.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **tensors)


def assert_alike(tracker, other):
    assert (tracker.objects, tracker.confidence) == (other.objects, other.confidence)
    assert np.array_equal(*(list(x.soft_masks().values()) for x in (tracker, other)))
    assert np.array_equal(tracker.step(FRAMES[5]), other.step(FRAMES[5]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda header, _: header.pop("frame"),
        lambda header, _: header.update(frame=-1),
        lambda header, _: header.update(size=None),
        lambda header, _: header.update(size=[0, 5]),
        lambda header, _: header.update(memory="none"),
        lambda header, _: header.update(memory=[{"objects": [], "previous": [], "bank": []}]),
        lambda header, _: header["memory"][0].update(id=999),
        lambda header, _: header["memory"][0].update(frames=[]),
        lambda header, _: header["memory"][0].update(frames=[[0, False, []]] * 20),
        lambda header, _: header["memory"][0]["last_seen"].update(box=[0, 0, 999, 999]),
        lambda header, _: header["memory"][0]["last_seen"].update(shape=[1e9, 1e9]),
        lambda header, _: header["memory"][0].update(last_seen=None),
        lambda header, _: header["memory"][0].update(frames=[[0, True, [0, 0, 1, 1]]]),
        lambda _, tensors: tensors.pop("2.memory.0"),
        lambda _, tensors: tensors.update({"2.memory.0": tensors["2.memory.0"] * np.nan}),
        lambda _, tensors: tensors.update({"2.memory.0": tensors["2.memory.0"].astype(str)}),
    ],
)
def test_a_damaged_state_gets_one_message_and_changes_nothing(damage, colours, tmp_path):
    engine = Engine(colours)
    with Tracker(engine) as tracker, Tracker(engine) as other:
        for index in range(3):
            tracker.save(tmp_path / "state")
            for each in (tracker, other):
                each.step(FRAMES[index], None if index else TRUTH[0])
        rewrite(tmp_path / "state", tmp_path / "bad", damage)
        with pytest.raises(InputError, match=r"bad is damaged \(.*\); load another"):
            tracker.load(tmp_path / "bad")
        assert_alike(tracker, other)


@given(st.data())
def test_any_flipped_byte_of_a_state_is_refused_or_harmless(colours, tmp_path_factory, data):
    path, engine = tmp_path_factory.mktemp("state") / "state", Engine(colours)
    with Tracker(engine) as tracker, Tracker(engine) as other:
        for each in (tracker, other):
            each.step(FRAMES[0], TRUTH[0])
        tracker.save(path)
        content = bytearray(path.read_bytes())
        content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
        path.write_bytes(content)
        with suppress(InputError):
            tracker.load(path)
        assert np.array_equal(tracker.step(FRAMES[1]), other.step(FRAMES[1]))


def test_a_refused_first_step_does_not_fix_the_frame_size(colours):
    with Tracker(colours) as tracker:
        with pytest.raises(InputError, match="nearly the same"):
            tracker.step(FRAMES[0][:100], prompts=[Prompt(x, [(5, 5)]) for x in (1, 2)])
        assert np.array_equal(tracker.step(FRAMES[0], TRUTH[0]), TRUTH[0])


def test_a_wrong_state_is_refused(sam2, deaott, tmp_path):
    with Tracker(sam2) as tracker, Tracker(deaott) as other:
        tracker.step(FRAMES[0], TRUTH[0])
        tracker.save(tmp_path / "state")
        (tmp_path / "cut").write_bytes((tmp_path / "state").read_bytes()[:5000])
        rewrite(tmp_path / "state", tmp_path / "newer", lambda header, _: header.update(format=3))
        for name, message in (("state", "other weights"), ("cut", "damaged"), ("newer", "newer")):
            with pytest.raises(InputError, match=message):
                other.load(tmp_path / name)


def test_streams_on_threads_share_an_engine_and_not_their_state(either_family):
    engine = Engine(either_family)

    def stream(object_id):
        with Tracker(engine) as tracker:
            return [tracker.step(FRAMES[n], None if n else only(0, object_id)) for n in range(4)]

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(stream, (1, 2)))
    assert np.array_equal(together, [stream(1), stream(2)])


def test_soft_masks_agree_with_the_labels(either_family):
    with Tracker(either_family) as tracker:
        tracker.step(FRAMES[0], TRUTH[0])
        labels = tracker.step(FRAMES[1])
        soft = tracker.soft_masks()
    assert all(np.array_equal(soft[x] >= 128, labels == x) for x in (1, 2))
    assert len(np.unique(soft[1])) > 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rgb": FRAMES[1] / 255}, "uint8"),
        ({"rgb": FRAMES[1][:100]}, "frames are 256x144"),
        ({"rgb": np.broadcast_to(np.uint8(0), (9000, 10, 3))}, "from 1 to 8192"),
        ({"mask": TRUTH[1][:100]}, "must be the frame's"),
        ({"mask": TRUTH[1] * 0}, "empty"),
        ({"mask": TRUTH[1].astype(int) * 70000}, "from 0 to 65534"),
        ({"prompts": [Prompt(1, [(999, 5)])]}, "outside"),
        ({"prompts": [Prompt(1, box=(50, 50, 20, 80))]}, "left, top, right, bottom"),
        ({"prompts": [Prompt(65535, [(5, 5)])]}, "from 1 to 65534"),
        ({"prompts": [Prompt(9, negative_points=[(5, 5)])]}, "positive point"),
        ({"prompts": [Prompt(x, [(5, 5)]) for x in (8, 9)]}, "nearly the same"),
    ],
)
def test_bad_input_leaves_the_tracker_as_it_was(arguments, message, colours):
    engine = Engine(colours)
    with Tracker(engine) as tracker, Tracker(engine) as other:
        for each in (tracker, other):
            each.step(FRAMES[0], only(0, 1))
            each.step(FRAMES[3])
        with pytest.raises(InputError, match=message):
            tracker.step(**{"rgb": FRAMES[1]} | arguments)
        assert_alike(tracker, other)


def test_a_non_finite_result_stops_the_run_and_names_the_stage(sam2, tmp_path):
    def spoil(graph):
        planting.change_convolution(graph, lambda weights: weights * np.nan, 0)

    planting.edited(sam2, tmp_path / "engine", "memorize", "cpu", spoil)
    with Tracker(Engine(tmp_path / "engine", device="cpu")) as tracker:
        tracker.step(FRAMES[0], TRUTH[0])
        with pytest.raises(TrtVosError, match="stage memorize-256x256 gave a non-finite"):
            tracker.step(FRAMES[1])


def test_running_needs_no_pytorch_triton_or_onnx(deaott, fish, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'triton', 'onnx', 'scipy']));"
        "from trt_vos.cli import main; exit(main())"
    )
    arguments = [
        "infer",
        "--engine",
        deaott,
        "--video",
        fish / "clip.mp4",
        "--box",
        "20,30,110,100",
    ]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("clip-vos/masks/*.png"))) == 6
