"""Starts `studio` or `serve` as a user would, and talks to it."""

import json
import os
import subprocess
import time
import urllib.error
import urllib.request
from urllib.parse import parse_qs, urlsplit

import numpy as np

from support.running import COMMAND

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
    def __init__(self, command, *arguments, cwd, port=0, token="", program=COMMAND):
        flags = ["--json", "--port", port, *["--no-browser"] * (command == "studio")]
        self.process = subprocess.Popen(
            list(map(str, [*program, command, *arguments, *flags])),
            cwd=cwd,
            env=os.environ | {"TRT_VOS_TOKEN": token},
            stdout=subprocess.PIPE,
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
