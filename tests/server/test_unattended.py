"""`serve` with nobody watching: its start, its health, its cameras, and clients that misbehave."""

import json
import shutil
import socket
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standins import cuda_driver
from standins.camera import SECRETS, StandInCamera
from standins.colour_engine import RED
from support import bad_clients, squares
from support.running import COMMAND
from support.serving import PATIENCE, Server, client_of, metrics, serving, until
from trt_vos import Engine
from trt_vos.cuda import CudaError
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.inference.prompter import Prompter
from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.shapes import RunLengths
from trt_vos.server import health
from trt_vos.urls import without_credentials

ON_PERSON, TOKEN = {"id": 1, "points": [[55, 45]]}, "a-token-for-the-tests"


def status_of(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(f"http://{address}/api/health")
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)["detail"]


@pytest.mark.parametrize("graph", ["propagate", "click", "crop_yuv", "detect"])
def test_it_does_not_start_without_a_graph(graph, detecting, cli):
    Path(shutil.copytree(detecting, "engine"), f"{graph}.onnx").unlink()
    assert f"{graph}.onnx is missing" in cli.refuses("serve", "--engine", "engine", "--port", 0)


def test_nothing_connects_before_a_frame_has_been_tracked(colours, cli, monkeypatch):
    def knock(*_, **__):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
        raise CudaError("it has knocked")

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setattr(health, "track_a_frame", knock)
    assert "knocked" in cli.refuses("serve", "--engine", colours, "--port", port, status=1)


def test_beside_a_gpu_that_it_cannot_use_it_needs_the_cpu_asked_for(colours, cli, monkeypatch):
    cuda_driver.install(monkeypatch, capability=61)
    monkeypatch.setattr("trt_vos.server.hosting.Host.run", lambda *_: None)
    serve = ("serve", "--engine", colours, "--port", 0)
    assert "sm_61" in (message := cli.refuses(*serve)) and "--device cpu" in message
    assert "Streams are taken" in cli(*serve, "--device", "cpu")


def test_health_is_503_while_frames_fail_and_200_once_they_work_again(colours, monkeypatch):
    def fail(*_, **__):
        raise CudaError("an illegal address")

    with serving(Engine(colours)) as address:
        with monkeypatch.context() as patch:
            with client_of(f"ws://{address}/api/stream") as client:
                assert status_of(address) == (200, None)
                patch.setattr(Core, "predict", fail)
                assert "illegal" in client.step(squares.street()[0], ON_PERSON)["message"]
            assert status_of(address) == (503, "an illegal address")
            with client_of(f"ws://{address}/api/stream", "error") as later:
                assert later.closing_code() == 1013
        until(lambda: status_of(address)[0] == 200)


def test_a_server_with_no_streams_notices_a_fault_and_then_ends(colours, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(health, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(health, "_LAST_SECONDS", 1)
    monkeypatch.setattr(health.os, "_exit", lambda status: ended.set())
    with serving(Engine(colours)) as address:
        monkeypatch.setattr(Core, "predict", lambda *_: 1 / 0)
        assert ended.wait(PATIENCE) and status_of(address)[0] == 503


def test_a_stage_that_never_ends_makes_health_503(colours, monkeypatch):
    may_go_on = threading.Event()
    with serving(Engine(colours)) as address, client_of(f"ws://{address}/api/stream") as client:
        monkeypatch.setattr(health, "_STUCK_SECONDS", 0.1)
        monkeypatch.setattr(Core, "_wait", lambda _: may_go_on.wait(PATIENCE))
        client.send(squares.street()[0])
        until(lambda: "has not ended" in str(status_of(address)))
        may_go_on.set()


def test_the_health_command_and_a_given_token_that_is_not_printed(colours, cli, monkeypatch):
    assert "TRT_VOS_TOKEN" in cli.refuses("health")
    monkeypatch.setenv("TRT_VOS_TOKEN", TOKEN)
    command = [*COMMAND, "serve", "--engine", colours, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = server.stdout.readline()
            port = line.split(":")[2].partition("/")[0]
            assert TOKEN not in line and cli("health", "--port", port).startswith("ok")
            monkeypatch.setenv("TRT_VOS_TOKEN", TOKEN[::-1])
            assert "token" in cli.refuses("health", "--port", port, status=1)
        finally:
            server.terminate()
    assert "no trt-vos server" in cli.refuses("health", "--port", port, status=1)


def test_costly_messages_are_refused(colours, monkeypatch):
    rgb, compared, iou = squares.street()[0], [], PackedMask.iou
    monkeypatch.setattr(PackedMask, "iou", lambda *pair: compared.append(1) or iou(*pair))
    with serving(Engine(colours)) as address, client_of(f"ws://{address}/api/stream") as client:
        client.connection.send(bad_clients.jpeg_that_claims())
        assert "8192x8192" in (said := client.receive()["message"]) and "--max-frame" in said
        client.say("prompts", prompts=bad_clients.endless_run([96, 128]))
        assert "do not add up" in client.receive()["message"]
        assert "pixels long" in client.step(rgb, *bad_clients.swinging_polygon())["message"]
        boxes = bad_clients.boxes_on_one_thing([40, 30, 70, 60])
        assert "nearly the same" in client.step(rgb, *boxes)["message"] and len(compared) < 100
        assert client.step(rgb, ON_PERSON)["objects"][0]["area"]


@given(st.integers(0, 2**32))
def test_cocos_text_is_read_as_pycocotools_writes_it(seed):
    random = np.random.default_rng(seed)
    mask = (random.random((8, 9)) < random.random()).repeat(random.integers(1, 300), 1)
    assert np.array_equal(RunLengths(**rle.encode(mask)).mask(), mask)


def test_a_stream_is_answered_between_the_prompts_of_another(colours, monkeypatch):
    rgb, has_begun, prompted, select = squares.street()[0], threading.Event(), [], Prompter.mask
    with serving(engine := Engine(colours)) as address:
        url, queue = f"ws://{address}/api/stream", engine.acquire_workspace().queue

        def slowly(*arguments):
            has_begun.set()
            until(lambda: prompted or len(queue._line) > 1)
            prompted.append(1)
            return select(*arguments)

        with client_of(url) as good, client_of(url) as greedy:
            good.step(rgb, ON_PERSON)
            monkeypatch.setattr(Prompter, "mask", slowly)
            monkeypatch.setattr(Core, "commit", lambda *_: counts.append(len(prompted)))
            counts = []
            greedy.send(rgb, *bad_clients.boxes_on_one_thing([40, 30, 70, 60], 20))
            has_begun.wait(PATIENCE)
            assert good.step(rgb)["objects"] and counts == [1]


@pytest.mark.thorough
def test_connections_that_send_no_whole_request_are_closed(colours, tmp_path):
    with (
        Server("serve", "--engine", colours, cwd=tmp_path) as server,
        client_of(server.printed["stream"]) as client,
    ):
        silent = [
            socket.create_connection(("127.0.0.1", server.port), PATIENCE) for _ in range(200)
        ]
        silent[0].sendall(b"GET / HTTP/1.1\r\nHost: local")
        for connection in silent:
            with connection:
                assert connection.recv(1) == b""
        assert client.step(squares.street()[0], ON_PERSON)["objects"]


def test_a_camera_is_tracked_through_restarts_and_its_url_stays_secret(detecting, tmp_path):
    def next_of(kind):
        while (message := subscriber.receive())["type"] != kind:
            heard.append(message)
        heard.append(message)
        return message

    frames, heard = [squares.frame((RED, 40 + n % 2 * 2, 30, 30)) for n in range(2)], []
    with StandInCamera(frames) as camera:  # it is off when the server starts
        flags = ("--engine", detecting, "--detect", "person", "--camera", f"door={camera.url}")
    with (
        (tmp_path / "log").open("w") as log,
        Server("serve", *flags, "--debug", cwd=tmp_path, log=log) as server,
    ):
        url = f"ws://127.0.0.1:{server.port}/api/cameras/{{}}?token={server.token}"
        with client_of(url.format("yard"), "error") as lost:
            assert lost.closing_code() == 4404
        until(lambda: "refused" in str(server.ask("GET", "cameras")[0]["problem"]))
        with client_of(url.format("door")) as subscriber:
            assert not next_of("status")["connected"] and server.ask("GET", "health")
            numbers = []
            for _ in range(2):
                with StandInCamera(frames, camera.port):
                    until(lambda: next_of("status")["connected"])
                    result = next_of("result")
                    assert metrics(server)["trt_vos_camera_up door"] == 1
                ((found,), _), numbers = (
                    (result["objects"], result["time"]),
                    [*numbers, result["frame"]],
                )
                assert (result["camera"], found["id"], found["class"]) == ("door", 1, "person")
                assert found["centroid"] == pytest.approx([56, 45], abs=3)
                assert not next_of("status")["connected"]
            with StandInCamera([squares.frame((RED, 40, 30, 30), size=(64, 96))], camera.port):
                next_of("reset")
                assert next_of("result")["objects"][0]["rle"]["size"] == [64, 96]
        shown = [heard, server.ask("GET", "cameras"), server.ask("GET", "metrics")]
    shown = f"{shown}{(tmp_path / 'log').read_text()}"
    assert numbers[0] < numbers[1] and "camera door: connected" in shown
    assert not [x for x in SECRETS if x in shown]


def test_no_credential_reaches_a_result_or_an_error(colours, detecting, cli):
    said = ""
    with StandInCamera(squares.street(2)) as camera:
        cli("infer", camera.url, "--engine", colours, "--point", "55,45", "--end", 3)
        said += cli.out + cli.err + "".join(x.read_text("latin1") for x in Path().rglob("*.json*"))
    for arguments in (
        ("infer", camera.url, "--engine", colours, "--point", "55,45", "--out", "other"),
        ("serve", "--engine", detecting, "--camera", camera.url),
        ("serve", "--engine", detecting, "--camera", f"door={camera.url}"),
        ("serve", "--engine", detecting, f"door={camera.url}"),
        ("serve", "--engine", detecting, f"--port={camera.url}"),
        ("studio", camera.url, "--engine", colours, "--no-browser"),
        ("blur", camera.url, "--engine", detecting),
    ):
        said += cli.refuses(*arguments)
    command = [*COMMAND, "infer", camera.url, "--engine", colours, "--out", "other", "--debug"]
    said += subprocess.run(command, capture_output=True, text=True).stderr
    assert "Traceback" in said and "127.0.0.1" in said and not [x for x in SECRETS if x in said]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://me:p@ss@camera:554/feed", "rtsp://camera:554"),
        ("rtsp://me:pa/ss@camera/feed", "rtsp://..."),
        ("rtsp://me:12#34@camera", "rtsp://..."),
        ("rtsp://[::1]/user=me&password=x", "rtsp://[::1]"),
        ("srt://camera:9000?passphrase=x", "srt://camera:9000"),
        ("clips/what?.mp4", "clips/what?.mp4"),
    ],
)
def test_only_the_host_of_a_url_is_shown(url, shown):
    assert without_credentials(url) == shown
