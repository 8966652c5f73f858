"""The TensorRT back end's own code, against stand-ins for the driver and for engine execution."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from support import videos
from support.running import box_of, drawn, iou, masks_in
from trt_vos import Engine, InputError, Prompt, Tracker, TrtVosError, cuda
from trt_vos.checks.tolerances import object_errors
from trt_vos.engines.folder import read_manifest, write_manifest
from trt_vos.runtime.backends.gpu import GpuDevice
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.prompts.prompt import annotations_of


def eventful_clip(tracker, state):
    """Fills the bank, adds an object by a box, corrects, saves and loads, and removes one."""
    frames, truth = drawn(10)
    results = []
    for index, rgb in enumerate(frames):
        mask = truth[index] * (truth[index] == 1) if index in (0, 8) else None
        prompts = [Prompt(200, box=box_of(truth[index] == 2))] if index == 6 else []
        if index == 7:
            tracker.save(state)
            tracker.load(state)
        if index == 9:
            tracker.remove(1)
        results.append(tracker.step(rgb, mask, prompts=prompts))
    return np.array(results)


@pytest.mark.parametrize(("family", "is_rtx"), [("sam2", True), ("deaott", False)])
@pytest.mark.thorough
def test_a_whole_clip_gives_onnx_runtimes_masks_and_leaks_nothing(
    family, is_rtx, device, request, tmp_path
):
    folder = request.getfixturevalue(family)
    driver, trt = device(folder, is_rtx)
    with Tracker(folder, "tensorrt") as tracker:
        found = eventful_clip(tracker, tmp_path / "state")
    with Tracker(Engine(read_manifest(folder), trt.graphs)) as tracker:
        expected = eventful_clip(tracker, tmp_path / "state")
    assert np.array_equal(found, expected) and found[5].any()
    assert not (driver.memory or driver.pinned or driver.handles)


def test_a_steady_frame_only_replays_graphs_and_waits_once(either_family, device):
    driver, _ = device(either_family)
    (rgb,), truth = drawn(1)  # objects that keep still keep their crops
    with Tracker(either_family, "tensorrt") as tracker:
        for index in range(7):  # by then, the runs of copies are graphs too
            driver.calls = Counter()
            tracker.step(rgb, None if index else truth[0])
        calls = +driver.calls
    assert calls.pop("cuStreamSynchronize") == 1 and calls.pop("cuGraphLaunch") >= 5
    # Besides the frame and its labels, only tables for the bank's keys cross, and a few numbers.
    tables = 2 * 8 * 1500 if read_manifest(either_family).family == "sam2" else 0
    assert calls.pop("bytes to the device") < rgb.size + 2048 + tables
    assert calls.pop("bytes to the host") < truth[0].size + 1024
    allowed = ("cuMemcpy", "cuMemset", "cuEventRecord", "cuEventEl", "cuCtxSet")
    assert all(name.startswith(allowed) for name in calls)


@pytest.mark.thorough
def test_warming_up_makes_all_contexts_and_graphs_for_every_later_clip(either_family, device):
    driver, _ = device(either_family)
    (frames, truth), engine = drawn(2, objects=5), Engine(either_family)
    engine.warm_up(truth[0].shape)
    driver.calls = Counter()
    for _ in range(2):
        tracked(engine, frames, truth[0])
    assert driver.calls["cuGraphLaunch"]
    assert not (driver.calls["set_tensor_address"] or driver.calls["cuGraphInstantiate"])
    del engine
    assert not (driver.memory or driver.pinned or driver.handles)


@pytest.mark.thorough
def test_streams_that_take_turns_on_one_engine_get_the_masks_that_they_get_alone(
    either_family, device
):
    """Each is interrupted between predicting a frame and committing it."""
    device(either_family)
    (frames, truth), engine = drawn(3), Engine(either_family)
    clips = [(frames, truth[0]), ([x[::-1].copy() for x in frames], truth[0][::-1])]
    alone = [tracked(engine, *clip) for clip in clips]
    with (
        closing(Core(engine, truth[0].shape)) as first,
        closing(Core(engine, first.size)) as second,
    ):
        for index in range(3):
            for core, (own, _) in zip((first, second), clips, strict=True):
                core.predict(own[index])
            for core, (_, mask), expected in zip((first, second), clips, alone, strict=True):
                marks = () if index else annotations_of(core.size, mask, ())
                core.commit(masks := core.preview(marks))
                assert np.array_equal(masks.labels, expected[index])


def test_the_buffers_of_frame_sizes_that_are_gone_do_not_pile_up(sam2, device):
    driver, _ = device(sam2)
    engine, counts = Engine(sam2), []
    for width in range(20, 30):
        Core(engine, (16, width)).close()
        counts.append(len(driver.memory))
    assert counts[-1] == counts[5] > counts[0]


@pytest.mark.parametrize("gpu", [0, 1])
@pytest.mark.thorough
def test_a_frame_from_a_side_stream_or_another_gpu_is_read_when_it_is_ready(gpu, sam2, device):
    """Like PyTorch's, this array names its stream only through DLPack."""

    class Frame:
        def __init__(self):
            self.__cuda_array_interface__ = layout

        def __dlpack_device__(self):
            return 2, gpu

        def __dlpack__(self, stream=None, dl_device=None, **more):
            producer.synchronize()
            assert (dl_device is None) == (gpu == 0) == (stream is not None)
            return dl_device and producer.read(buffer).__dlpack__(**more)

    device(sam2)
    (frames, truth), producer = drawn(2), GpuDevice(0)
    buffer = producer.allocate(frames[0].shape, frames[0].dtype)
    layout = {"shape": buffer.shape, "typestr": "|u1", "data": (buffer.address, False)}
    engine = Engine(sam2)
    with Tracker(engine) as tracker, Tracker(engine) as other:
        for rgb, mask in zip(frames, (truth[0], None), strict=True):
            producer.upload(buffer, rgb)  # it is only queued
            assert np.array_equal(tracker.step(Frame(), mask), other.step(rgb, mask))


def test_a_frame_on_the_gpu_stays_there_and_is_waited_for(sam2, device):
    driver, _ = device(sam2)
    (frames, truth), producer = drawn(2), GpuDevice(0)
    buffer = producer.allocate(frames[0].shape, frames[0].dtype)
    layout = {"shape": buffer.shape, "typestr": "|u1", "data": (buffer.address, False)}
    on_gpu = SimpleNamespace(__cuda_array_interface__=layout | {"stream": int(producer.stream)})
    engine = Engine(sam2)
    with Tracker(engine) as tracker, Tracker(engine) as other:
        for rgb, mask in zip(frames, (truth[0], None), strict=True):
            expected = other.step(rgb, mask)
            producer.upload(buffer, rgb)
            assert driver.streams[int(producer.stream)]  # it is only queued
            driver.calls = Counter()
            assert np.array_equal(tracker.step(on_gpu, mask), expected)
    assert driver.calls["bytes to the device"] - rgb.size < rgb.size  # the producer's is counted


@pytest.mark.thorough
def test_threads_share_the_engines(sam2, device):
    driver, _ = device(sam2)
    frames, truth = drawn(3)
    engine = Engine(sam2)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda x: tracked(engine, frames, truth[0] == x), (1, 2))
    assert iou(first[2] > 0, truth[2] == 1) > 0.8 and iou(second[2] > 0, truth[2] == 2) > 0.8
    assert driver.calls["deserialize_cuda_engine"] == 7


def tracked(engine, frames, mask):
    with Tracker(engine) as tracker:
        return [tracker.step(rgb, None if n else mask) for n, rgb in enumerate(frames)]


def assert_tracks(engine):
    frames, truth = drawn(3)
    assert iou(tracked(engine, frames, truth[0])[2] == 1, truth[2] == 1) > 0.8


@pytest.mark.parametrize(
    ("failing", "reason"),
    [
        ("is_stream_capturable", "TensorRT says so"),
        ("capturing", "the stand-in refuses capturing"),
        ("cuGraphInstantiate", "CUDA_ERROR_NOT_SUPPORTED"),
    ],
)
@pytest.mark.thorough
def test_an_engine_that_cannot_be_captured_is_enqueued_with_the_reason(
    failing, reason, sam2, device, caplog
):
    driver, trt = device(sam2)
    trt.failing.add(failing)
    driver.failing[failing] = driver.CUresult.CUDA_ERROR_NOT_SUPPORTED
    assert_tracks(Engine(sam2))
    assert "cannot be a CUDA graph" in caplog.text and reason in caplog.text
    assert not driver.calls["cuGraphLaunch"] and not driver.handles


def test_cuda_graphs_can_be_turned_off(sam2, device, fish, cli):
    driver, _ = device(sam2)
    arguments = ("--engine", sam2, "--video", fish / "clip.mp4", "--mask", fish / "first.png")
    assert cli.json("infer", *arguments, "--end", 2, "--no-cuda-graphs")["backend"] == "tensorrt"
    assert not driver.calls["cuStreamBeginCapture"] and "warning" not in cli.err


@pytest.mark.thorough
def test_compiled_kernels_are_kept_until_the_driver_changes(sam2, device):
    driver, _ = device(sam2)
    compiled = []
    for driver.version in (13000, 13000, 13010):
        assert_tracks(Engine(sam2))
        compiled.append(driver.calls.pop("kernels compiled"))
    assert compiled == [7, 0, 7]


def test_a_cache_that_cannot_be_written_is_only_a_warning(sam2, device, tmp_path, caplog):
    device(sam2)
    (tmp_path / "cache").write_text("a file")
    assert_tracks(Engine(sam2))
    assert "compiled kernels cannot be kept" in caplog.text


@pytest.mark.thorough
def test_a_second_gpu_runs_everything(sam2, device):
    device(sam2, capability=61, others=[("Second GPU", 89)])
    engine = Engine(sam2, device="cuda:1")
    assert engine.description.endswith("tensorrt-rtx on Second GPU")
    assert_tracks(engine)


def test_a_frame_beyond_the_engines_is_refused_before_anything_is_written(
    sam2, device, cli, tmp_path
):
    device(sam2)
    videos.write("wide.mp4", [np.zeros((16, 4100, 3), np.uint8)] * 2)
    arguments = ("infer", "--engine", sam2, "--video", "wide.mp4", "--box", "9,2,900,14")
    assert "--max-side 4100" in cli.refuses(*arguments)
    assert not (tmp_path / "wide-vos").exists()
    with Tracker(sam2) as tracker, pytest.raises(InputError, match="--max-side 4100"):
        tracker.step(np.zeros((4100, 16, 3), np.uint8))
    with Tracker(Engine(sam2, device="cpu")) as tracker:
        assert tracker.step(np.zeros((16, 8192, 3), np.uint8), np.ones((16, 8192), bool)).all()


@pytest.mark.parametrize(
    ("failing", "message"),
    [
        ("deserialize_cuda_engine", "cannot load .*paste.*\n.*build --from"),
        ("starting", "TensorRT cannot start: the stand-in refuses"),
        ("create_execution_context", "paste-256x256: TensorRT cannot make an execution context"),
        ("set_input_shape", "cannot give logits the shape"),
        ("set_tensor_address", "cannot bind logits"),
        ("update_device_memory_size_for_shapes", "cannot size its memory: the stand-in refuses"),
        ("execute_async_v3", "cannot run it: the stand-in refuses"),
    ],
)
def test_each_refusal_of_tensorrt_is_reported(failing, message, sam2, device):
    driver, trt = device(sam2)
    trt.failing.add(failing)
    frames, truth = drawn(1)
    with pytest.raises(TrtVosError, match=message), Tracker(sam2) as tracker:
        tracker.step(frames[0], truth[0])
    assert not driver.memory


def test_a_full_gpu_is_reported(sam2, device, fish, cli):
    driver, _ = device(sam2)
    driver.failing["cuMemAlloc"] = driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    arguments = ("--engine", sam2, "--video", fish / "clip.mp4", "--mask", fish / "first.png")
    assert "GPU is out of memory" in cli.refuses("infer", *arguments, status=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.versions.update(tensorrt="0.9"), "built by tensorrt-rtx 0.9"),
        (lambda x: setattr(x, "gpu", "Another GPU"), "built for Another GPU"),
    ],
)
def test_engines_from_elsewhere_are_refused_with_the_remedy(
    change, message, sam2, device, tmp_path
):
    folder = shutil.copytree(sam2, tmp_path / "engine")
    manifest = read_manifest(folder)
    change(manifest)
    write_manifest(folder, manifest)
    device(folder)
    with pytest.raises(InputError, match=f"{message}.*build --from"):
        Engine(folder)


def test_tensorrt_never_falls_back_and_auto_says_why(sam2, monkeypatch):
    def none():
        raise cuda.CudaError("no NVIDIA driver was found")

    monkeypatch.setattr(cuda, "gpus", none)
    with pytest.raises(InputError, match="cannot use TensorRT: no NVIDIA driver"):
        Engine(sam2, "tensorrt")
    assert Engine(sam2).description.endswith("ONNX Runtime on the CPU (no NVIDIA driver was found)")


def test_infer_runs_on_the_device(sam2, device, fish, cli):
    device(sam2)
    arguments = ("--engine", sam2, "--video", fish / "clip.mp4", "--mask", fish / "first.png")
    assert cli.json("infer", *arguments, "--mattes", "soft")["backend"] == "tensorrt"
    assert iou(masks_in("clip-vos")["00005"] == 2, drawn(6)[1][5] == 2) > 0.8


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime"])
def test_a_whole_clip_on_a_gpu_gives_the_cpus_masks(sam2, backend, tmp_path):
    results = []
    for engine in (Engine(sam2, backend, device="cuda"), Engine(sam2, device="cpu")):
        with Tracker(engine) as tracker:
            results.append(eventful_clip(tracker, tmp_path / "state"))
    assert max(max(x.values()) for x in map(object_errors, *results)) < 0.05
