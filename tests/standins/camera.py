"""A stand-in for a network camera: it sends MPEG-TS over HTTP, on the loopback address."""

import socket
import threading
import time
from contextlib import suppress
from itertools import cycle

import av

SECRETS = "hunter2", "pathkey", "querykey"


class StandInCamera:
    def __init__(self, frames, port=0):
        self._frames, self._is_on = frames, True
        self._socket = socket.create_server(("127.0.0.1", port))
        self._socket.settimeout(0.05)
        self.port = self._socket.getsockname()[1]
        self.url = "http://me:{}@127.0.0.1:{port}/{}?key={}".format(*SECRETS, port=self.port)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _send(self, connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        with connection.makefile("wb", 0) as file, av.open(file, "w", "mpegts") as container:
            stream = container.add_stream("libx264", 25, {"tune": "zerolatency", "crf": "10"})
            stream.height, stream.width = self._frames[0].shape[:2]
            for rgb in cycle(self._frames):
                if not self._is_on:
                    return
                container.mux(stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
                time.sleep(0.005)

    def _serve(self):
        while self._is_on:
            with suppress(OSError, av.FFmpegError), self._socket.accept()[0] as connection:
                self._send(connection)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_on = False
        self._thread.join()
        self._socket.close()
