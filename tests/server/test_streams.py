import io
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import uvicorn
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from standins.colour_engine import BLUE, GREEN, RED
from support import squares, videos
from support.running import drawn
from support.serving import PATIENCE, Server, until
from trt_vos import Engine, InputError, Prompt, Tracker, track
from trt_vos.runtime.inference.pixels import Rgb
from trt_vos.runtime.masks import rle
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.server.pool import Pool, Settings
from trt_vos.server.streams import streams_app

EXAMPLE = Path(__file__).parents[2] / "examples/stream_client.py"
ON_PERSON = {"id": 1, "points": [[55, 45]]}


class Client:
    def __init__(self, connection):
        self.connection = connection

    def receive(self):
        return json.loads(self.connection.recv(PATIENCE))

    def say(self, kind, **fields):
        self.connection.send(json.dumps({"type": kind, **fields}))

    def send(self, rgb, *prompts):
        self.say("raw", width=rgb.shape[1], height=rgb.shape[0])
        if prompts:
            self.say("prompts", prompts=prompts)
        self.connection.send(rgb.tobytes())

    def step(self, rgb, *prompts):
        self.send(rgb, *prompts)
        return self.receive()

    def closing_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.receive()
        return closed.value.rcvd.code


@contextmanager
def client_of(url, greeting="ready"):
    with connect(url, proxy=None, max_size=None) as connection:
        client = Client(connection)
        assert client.receive()["type"] == greeting
        yield client


def metrics(server):
    families = text_string_to_metric_families(server.ask("GET", "metrics").decode())
    return {" ".join([x.name, *x.labels.values()]): x.value for y in families for x in y.samples}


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
    assert len({json.dumps(x) for x in answers}) == 8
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
    config = uvicorn.Config(
        streams_app(Pool(Engine(colours), Settings())), port=0, log_level="error"
    )
    server, frames = uvicorn.Server(config), squares.street()
    threading.Thread(target=server.run, daemon=True).start()
    until(lambda: server.started)
    port = server.servers[0].sockets[0].getsockname()[1]
    with client_of(f"ws://127.0.0.1:{port}/api/stream") as client:
        client.send(frames[0], ON_PERSON)
        has_begun.wait(PATIENCE)
        for index in range(1, 12):
            client.send(frames[index], *[{"id": 2, "points": [[18, 75]]}] * (index == 5))
        client.say("unknown")
        assert client.receive()["type"] == "error"  # so it has read all of the frames
        may_go_on.set()
        replies = [client.receive() for _ in range(3)]
    server.should_exit = True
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
