"""Starts `studio` or `serve` as a user would, and talks to it."""

import json
import os
import subprocess
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.running import COMMAND
from trt_vos.server.pool import Pool, Settings
from trt_vos.server.streams import streams_app

PATIENCE = 120  # seconds


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def mask_of(shape, size):
    mask = np.zeros(size, bool)
    for y, row in enumerate(shape["rows"], shape["top"]):
        for first, stop in zip(row[::2], row[1::2], strict=True):
            mask[y, first:stop] = True
    return mask


class Server:
    def __init__(self, command, *arguments, cwd, port=0, token="", program=COMMAND, log=None):
        flags = ["--json", "--port", port, *["--no-browser"] * (command == "studio")]
        self.process = subprocess.Popen(
            list(map(str, [*program, command, *arguments, *flags])),
            cwd=cwd,
            env=os.environ | {"TRT_VOS_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
        self.printed = json.loads(self.process.stdout.readline())
        self.url = self.printed["url"]
        self.port = urlsplit(self.url).port
        self.token = parse_qs(urlsplit(self.url).query)["token"][0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def send(self, method, path, body=None, headers=None):
        """The status and the body. `headers` take the place of the token's."""
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        if isinstance(body, dict):
            body, headers = (
                json.dumps(body).encode(),
                headers | {"Content-Type": "application/json"},
            )
        url = f"http://127.0.0.1:{self.port}{path}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(urllib.request.Request(url, body, headers, method=method))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            content, is_json = response.read(), "json" in response.headers.get("Content-Type", "")
        return response.status, json.loads(content) if is_json else content

    def ask(self, method, path, body=None):
        status, reply = self.send(method, f"/api/{path}", body)
        assert status < 300, reply
        return reply

    def project(self):
        return self.ask("GET", "session")["project"]

    def edit(self, kind, **fields):
        return self.ask("POST", "edits", {"kind": kind, **fields})

    def idle(self):
        return until(lambda: (found := self.project())["activity"] is None and found)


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
    with connect(url, proxy=None, max_size=None, compression=None) as connection:
        client = Client(connection)
        assert client.receive()["type"] == greeting
        yield client


def metrics(server):
    families = text_string_to_metric_families(server.ask("GET", "metrics").decode())
    return {" ".join([x.name, *x.labels.values()]): x.value for y in families for x in y.samples}


@contextmanager
def serving(engine, **settings):
    """`serve` on a thread of this process, so that a test can reach into it. Yields its address."""
    config = uvicorn.Config(
        streams_app(Pool(engine, Settings(**settings))), port=0, log_level="error"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    until(lambda: server.started)
    try:
        yield f"127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()
