import io
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from websockets.exceptions import ConnectionClosed

from standins import cuda_driver
from standins.colour_engine import BLUE, GREEN, RED
from standins.queued_gpu import engine_on
from support import squares, videos
from support.running import drawn
from support.serving import PATIENCE, Server, client_of, metrics, serving, until
from trt_vos import Engine, InputError, Prompt, Tracker, track
from trt_vos.runtime.inference.pixels import Rgb, Yuv
from trt_vos.runtime.masks import rle
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.server.batching import Batcher

EXAMPLE = Path(__file__).parents[2] / "examples/stream_client.py"
ON_PERSON = {"id": 1, "points": [[55, 45]]}


@pytest.fixture(scope="module")
def running(colours, tmp_path_factory):
    with Server("serve", "--engine", colours, cwd=tmp_path_factory.mktemp("serve")) as server:
        yield server


@pytest.fixture
def server(running):
    until(lambda: metrics(running)["trt_vos_streams"] == 0)
    return running


@pytest.fixture
def client(server):
    with client_of(server.printed["stream"]) as connected:
        yield connected


def check_eight_streams(server, engine, jobs):
    """Each job is a clip and a click."""
    all_open = threading.Barrier(len(jobs))

    def stream(job):
        (first, *rest), point = job
        with client_of(server.printed["stream"]) as client:
            all_open.wait(PATIENCE)
            return [client.step(first, {"id": 1, "points": [point]}), *map(client.step, rest)]

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(stream, jobs))
    assert len({json.dumps([y["objects"] for y in x]) for x in answers}) == 8
    for (frames, point), replies in zip(jobs, answers, strict=True):
        results = track(frames, engine, prompts=[Prompt(1, points=[point])])
        for result, reply in zip(results, replies, strict=True):
            (found,), own = reply["objects"], result.objects[1]
            assert reply["frame"] == result.index and own.area
            assert np.array_equal(rle.decode(found["rle"]), own.mask)
            assert (tuple(found["box"]), tuple(found["centroid"])) == (own.box, own.centroid)
            assert found["confidence"] == own.confidence


def test_eight_streams_equal_eight_serial_runs(server, colours):
    jobs = [
        (squares.street(size=(96 + 4 * n, 128)), (55, 45) if n % 2 else (18, 70)) for n in range(8)
    ]
    check_eight_streams(server, colours, jobs)


@pytest.mark.thorough
def test_eight_streams_of_sam_2_equal_eight_serial_runs(sam2, tmp_path):
    frames, labels = drawn(11)
    points = [np.argwhere(x == 1).mean(0)[::-1].tolist() for x in labels]
    jobs = [(frames[n : n + 4], points[n]) for n in range(8)]
    with Server("serve", "--engine", sam2, "--backend", "onnxruntime", cwd=tmp_path) as server:
        check_eight_streams(server, Engine(sam2), jobs)


@pytest.mark.thorough
def test_memory_is_flat_over_200_connections(server):
    frame, resident = squares.frame((RED, 200, 150, 150), size=(480, 640)), []
    for number in range(220):
        with client_of(server.printed["stream"]) as client:
            assert client.step(frame, {"id": 1, "points": [[270, 220]]})["objects"]
            if number % 2:  # it leaves in the middle of a frame
                client.send(frame)
        resident.append(psutil.Process(server.process.pid).memory_info().rss)
    assert min(resident[-10:]) - min(resident[10:20]) < 20 << 20  # each holds more than 2 MB


def test_a_ninth_stream_is_refused_until_one_leaves(server):
    url, before = server.printed["stream"], metrics(server)["trt_vos_streams_ended_total refused"]
    with ExitStack() as clients:
        first, *_ = [clients.enter_context(client_of(url)) for _ in range(8)]
        with client_of(url, "error") as ninth:
            assert ninth.closing_code() == 1013
        assert metrics(server)["trt_vos_streams_ended_total refused"] == before + 1
        first.connection.close()
        until(lambda: metrics(server)["trt_vos_streams"] == 7)
        assert clients.enter_context(client_of(url)).step(squares.street()[0], ON_PERSON)["objects"]


def test_an_idle_stream_expires(colours, tmp_path):
    with Server("serve", "--engine", colours, "--idle-seconds", 0.2, cwd=tmp_path) as server:
        with client_of(server.printed["stream"]) as client:
            assert "idle" in client.receive()["message"] and client.closing_code() == 4408
        until(lambda: metrics(server)["trt_vos_streams_ended_total expired"] == 1)


def test_a_refused_frame_removes_no_object(colours):
    rgb, box = Rgb(squares.street()[0]), (40, 30, 70, 60)
    twins = [Annotation(x, box=(8, 60, 28, 80)) for x in (2, 3)]
    with Tracker(colours) as tracker:
        tracker.advance(rgb, (Annotation(1, box=box),))
        with pytest.raises(InputError, match="nearly the same"):
            tracker.advance(rgb, (Annotation(1, removes=True), *twins))
        assert tracker.advance(rgb, ()).mask(1).any()


def test_a_slow_stream_drops_to_its_latest_frame_but_keeps_marked_ones(colours, monkeypatch):
    has_begun, may_go_on, step = threading.Event(), threading.Event(), Tracker.advance

    def held_up(*arguments):
        has_begun.set()
        may_go_on.wait(PATIENCE)
        return step(*arguments)

    monkeypatch.setattr(Tracker, "advance", held_up)
    frames = squares.street()
    with serving(Engine(colours)) as address, client_of(f"ws://{address}/api/stream") as client:
        client.send(frames[0], ON_PERSON)
        has_begun.wait(PATIENCE)
        for index in range(1, 12):
            client.send(frames[index], *[{"id": 2, "points": [[18, 75]]}] * (index == 5))
        client.say("unknown")
        assert client.receive()["type"] == "error"  # so it has read all of the frames
        may_go_on.set()
        replies = [client.receive() for _ in range(3)]
    assert [(x["frame"], len(x["objects"])) for x in replies] == [(0, 1), (5, 2), (11, 2)]
    assert sum(x["dropped"] for x in replies) == 9


def test_jpeg_bgr_masks_and_removal(client):
    rgb, jpeg = (
        squares.frame((RED, 40, 30, 30), (BLUE, 8, 60, 20), (GREEN, 100, 8, 20)),
        io.BytesIO(),
    )
    Image.fromarray(rgb).save(jpeg, "JPEG", quality=95, subsampling=0)
    mask = {"id": 300, "rle": rle.encode(rgb[..., 2] == BLUE[2])}
    outline = {"id": 7, "polygons": [[[100, 8], [120, 8], [120, 28], [100, 28]]]}
    client.say("prompts", prompts=[ON_PERSON, mask, outline])
    client.connection.send(jpeg.getvalue())
    assert [x["id"] for x in client.receive()["objects"]] == [1, 7, 300]
    client.say("raw", width=128, height=96, order="bgr")
    client.say("prompts", prompts=[{"id": 7, "remove": True}])
    client.connection.send(rgb[..., ::-1].tobytes())
    person, dog = client.receive()["objects"]
    assert person["centroid"] == pytest.approx([55, 45], abs=1) and dog["id"] == 300


def test_bad_messages_are_explained_and_the_stream_goes_on(client):
    rgb = squares.street()[0]
    for message, complaint in (
        ("{", "JSON"),
        (json.dumps({"type": "prompts", "prompts": [{"mask": "first.png"}]}), "reads none"),
        (json.dumps({"type": "prompts", "prompts": [{"id": 1, "box": [1]}]}), "box"),
        (" " * (2**20 + 1), "1 MB"),
        (b"\xff\xd8 cut short", "JPEG"),
    ):
        client.connection.send(message)
        assert complaint in client.receive()["message"]
    assert "outside" in client.step(rgb, {"id": 1, "points": [[500, 5]]})["message"]
    assert "not being tracked" in client.step(rgb, {"id": 1, "remove": True})["message"]
    assert client.step(rgb, ON_PERSON)["objects"][0]["area"]
    assert "128x96, not 64x96" in client.step(rgb[:, :64])["message"]
    client.connection.send(b"12")
    assert "bytes" in client.receive()["message"]
    assert client.step(rgb)["objects"][0]["area"]
    with pytest.raises(ConnectionClosed):
        client.connection.send(bytes(2**25 + 1))
        client.receive()


def test_the_example_client_follows_an_object(server, tmp_path):
    frames = [squares.frame((RED, 32 + 16 * n, 32, 32)) for n in range(4)]  # on JPEG's blocks
    clip = videos.write(tmp_path / "clip.mov", frames, "png", "rgb24")
    before = metrics(server)["trt_vos_frame_seconds_count"]
    command = [sys.executable, EXAMPLE, server.printed["stream"], clip, "55", "45"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    boxes = np.array([json.loads(line[line.index("[") : line.index("]") + 1]) for line in lines])
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert middles == pytest.approx(np.array([(48 + 16 * n, 48) for n in range(4)]), abs=4)
    assert metrics(server)["trt_vos_frame_seconds_count"] == before + 4


def test_results_carry_the_time_and_each_objects_class_and_name(detecting):
    frames, began = squares.street(), time.time()
    with serving(Engine(detecting)) as address, client_of(f"ws://{address}/api/stream") as client:
        client.say("detect", classes=["giraffe"])
        assert "no class 'giraffe'" in client.receive()["message"]
        client.step(frames[0], {"id": 9, "points": [[18, 70]], "name": "Rex", "class": "dog"})
        client.say("detect", classes=["person"], every=2)
        replies = [client.step(x) for x in frames[1:]]
        client.say("detect", classes=[])
        client.step(frames[-1], {"id": 9, "remove": True})
        last = client.step(frames[-1], {"id": 9, "points": [[18, 70]]})
    known = [(x["id"], x["class"], x["name"]) for x in replies[-1]["objects"]]
    assert known == [(1, "person", None), (2, "person", None), (9, "dog", "Rex")]
    assert [(x["class"], x["name"]) for x in last["objects"]][1:] == [
        ("person", None),
        (None, None),
    ]
    assert began < replies[0]["time"] < replies[-1]["time"] < time.time()


def test_frames_may_be_nv12(client):
    client.say("raw", width=127, height=96, order="nv12")
    assert "must be even" in client.receive()["message"]
    client.say("raw", width=128, height=96, order="nv12")
    client.say("prompts", prompts=[ON_PERSON])
    for number, rgb in enumerate(squares.street(3)):
        client.connection.send(b"".join(x.tobytes() for x in Yuv.of(rgb).planes))
        assert client.receive()["objects"][0]["centroid"] == pytest.approx([55 + number, 45], abs=1)


def test_eight_streams_of_one_object_share_the_encoders_calls(colours, monkeypatch):
    engine = engine_on(cuda_driver.install(monkeypatch), colours)
    frames, all_open = (
        [squares.frame((RED, 40 + n, 30, 30)) for n in range(6)],
        threading.Barrier(8),
    )
    # However slowly this machine runs the clients, a group waits until it is full.
    monkeypatch.setattr(
        Batcher, "_is_worth_waiting", lambda self, _: vars(self).update(_seconds=PATIENCE) or True
    )

    def stream(address):
        with client_of(f"ws://{address}/api/stream") as client:
            client.step(frames[0], ON_PERSON)
            if all_open.wait(PATIENCE) == 0:
                engine.runner.launches.clear()
            replies = []
            for rgb in frames[1:]:
                all_open.wait(PATIENCE)
                replies.append(client.step(rgb)["objects"][0]["box"])
            return replies

    with serving(engine) as address, ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(stream, [address] * 8))
        assert engine.runner.launches["encode"] == 8 * 5 / 4
    alone = track(frames, colours, prompts=[Prompt(1, points=[(55, 45)])])
    assert answers == [[list(x.objects[1].box) for x in alone][1:]] * 8
