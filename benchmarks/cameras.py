"""A server's memory over a long run with two RTSP cameras, one of which restarts half way.

    python benchmarks/cameras.py 'trt-vos serve --engine packed' first.mp4 second.mp4

FFmpeg plays each H.264 clip in a loop to a MediaMTX of its own on the loopback address, so `ffmpeg`
and `mediamtx` must be on the path.
"""

import argparse
import json
import os
import secrets
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from trt_vos.commands.printing import print_table

PASSWORD, OFF_SECONDS, SAMPLES = secrets.token_hex(8), 10, 10


class Camera:
    def __init__(self, clip: Path, work: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url = f"rtsp://me:{PASSWORD}@{address}/main?key={PASSWORD}"
        self._clip, self._settings, self._processes = clip, work / f"{clip.stem}.yml", []
        user = {
            "user": "me",
            "pass": PASSWORD,
            "permissions": [{"action": "publish"}, {"action": "read"}],
        }
        settings = {"rtspAddress": address, "rtspTransports": ["tcp"], "paths": {"main": {}}}
        settings |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False)
        self._settings.write_text(
            json.dumps(settings | {"logLevel": "error", "authInternalUsers": [user]})
        )
        self.start()

    def start(self) -> None:
        self._processes.append(subprocess.Popen(["mediamtx", self._settings]))
        time.sleep(1)
        play = ["ffmpeg", "-v", "fatal", "-nostdin", "-re", "-stream_loop", "-1", "-i", self._clip]
        send = ["-an", "-c", "copy", "-rtsp_transport", "tcp", "-f", "rtsp", self.url]
        self._processes.append(subprocess.Popen([*play, *send]))

    def close(self) -> None:
        while self._processes:
            self._processes[-1].kill()
            self._processes.pop().wait()


def subscribe(url: str, counts: Counter, latest: dict) -> None:
    with suppress(ConnectionClosed), connect(url, proxy=None, max_size=None) as connection:
        for text in connection:
            assert PASSWORD not in text
            if (message := json.loads(text))["type"] == "result":
                counts[message["camera"]] += 1
                latest[message["camera"]] = [x["id"] for x in message["objects"] if x["area"]]
            else:
                print(message, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command")
    parser.add_argument("clips", type=Path, nargs=2)
    parser.add_argument("--frames", type=int, default=2000, help="to track, over both cameras")
    options, counts, latest, rows = parser.parse_args(), Counter(), {}, []
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cameras = {
            f"c{n}": stack.enter_context(closing(Camera(x, work)))
            for n, x in enumerate(options.clips)
        }
        flags = [f"--camera={name}={x.url}" for name, x in cameras.items()]
        command = [*shlex.split(options.command), "--detect=person", "--port=0", "--json", *flags]
        began, log = time.monotonic(), stack.enter_context((work / "log").open("w"))
        server = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=work,
            env=os.environ | {"PYTHONPATH": ""},
        )
        stack.callback(server.terminate)
        stream = json.loads(server.stdout.readline())["stream"]
        print(f"it listens after {time.monotonic() - began:.1f} s", flush=True)
        for url in (stream.replace("/stream", f"/cameras/{name}") for name in cameras):
            threading.Thread(target=subscribe, args=(url, counts, latest), daemon=True).start()
        for step in range(1, SAMPLES + 1):
            while counts.total() < options.frames * step / SAMPLES:
                assert server.poll() is None, (work / "log").read_text()
                time.sleep(0.2)
            process = psutil.Process(server.pid)
            held = process.memory_info().rss >> 20, process.num_threads(), process.num_fds()
            rows.append((round(time.monotonic() - began), dict(counts), dict(latest), *held))
            print(*rows[-1], flush=True)
            if step == SAMPLES // 2:
                cameras["c0"].close()
                time.sleep(OFF_SECONDS)
                cameras["c0"].start()
        said = (work / "log").read_text()
    assert PASSWORD not in said
    print(said)
    print_table(("seconds", "frames", "objects", "MB", "threads", "files"), rows)


if __name__ == "__main__":
    main()
