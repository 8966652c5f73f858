"""What one client of `trt-vos serve` costs another, and what streams save by sharing a GPU.

    PYTHONPATH=tests python benchmarks/serving.py build/sam2.1-tiny

The latencies are of the real server. The encoder's calls are counted on the timed stand-in for a
GPU, with clients that each send a frame as soon as they have their last answer.
"""

import argparse
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from websockets.exceptions import ConnectionClosed

from standins.timed_gpu import TimedGpu
from support import bad_clients
from support.running import box_of
from support.serving import Server, client_of, serving
from trt_vos import scene
from trt_vos.bench.calls import CallLog
from trt_vos.commands.printing import print_table
from trt_vos.engines.folder import read_manifest
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.pixels import Yuv
from trt_vos.runtime.masks import rle

SIZE, TIMED, STREAMS, STREAM_FRAMES = (1080, 1920), 20, 8, 100
((RGB, LABELS),) = islice(scene.frames(*SIZE, 12), 1)
MASK = {"id": 1, "rle": rle.encode(LABELS == 1)}


def good(client) -> None:
    client.step(RGB)


def large_jpeg(client) -> None:
    client.connection.send(bad_clients.jpeg_that_claims())
    client.receive()


def endless_run(client) -> None:
    client.say("prompts", prompts=bad_clients.endless_run(SIZE))
    client.receive()


def refused_removal(client) -> None:
    twins = bad_clients.boxes_on_one_thing(box_of(LABELS == 2), 3)[1:]
    client.step(RGB, {"id": 1, "remove": True}, *twins)


NEIGHBOURS = {
    "a good client": good,
    "a swinging polygon": lambda x: x.step(RGB, *bad_clients.swinging_polygon()),
    "an RLE of one letter": endless_run,
    "a JPEG that claims 8192x8192": large_jpeg,
    "a removal that is refused": refused_removal,
    "200 silent connections": lambda _: time.sleep(0.1),
    "100 boxes on one thing": lambda x: x.step(
        RGB, *bad_clients.boxes_on_one_thing(box_of(LABELS == 2))
    ),
}


def latency(server: Server, name: str) -> float:
    """The mean time of a good stream's frame, while its neighbour does one thing over and over."""
    stop, seconds = threading.Event(), []

    def repeat() -> None:
        with suppress(ConnectionClosed):
            while not stop.is_set():
                NEIGHBOURS[name](other)

    with ExitStack() as stack:
        own, other = (stack.enter_context(client_of(server.printed["stream"])) for _ in range(2))
        for client in (own, other):
            client.step(RGB, MASK)
        for _ in range(200 * ("silent" in name)):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        threading.Thread(target=repeat, daemon=True).start()
        for _ in range(TIMED):
            began = time.perf_counter()
            assert own.step(RGB)["objects"][0]["area"]
            seconds.append(time.perf_counter() - began)
        stop.set()
    return float(np.mean(seconds))


def encoder_calls(folder: Path) -> float:
    """For each frame of a stream. A stream that is alone needs one."""
    manifest, all_open = read_manifest(folder), threading.Barrier(STREAMS)
    log = CallLog(TimedGpu(manifest, LABELS * (LABELS == 1), 0.002))

    def stream(address: str) -> None:
        with client_of(f"ws://{address}/api/stream") as client:
            client.step(RGB, MASK)
            client.say("raw", height=SIZE[0], width=SIZE[1], order="nv12")
            if all_open.wait() == 0:
                log.take()
            for _ in range(STREAM_FRAMES):
                client.connection.send(nv12)
                assert client.receive()["objects"][0]["area"]

    nv12 = b"".join(x.tobytes() for x in Yuv.of(RGB).planes)
    with serving(Engine(manifest, log)) as address, ThreadPoolExecutor(STREAMS) as threads:
        list(threads.map(stream, [address] * STREAMS))
        return sum(x.role == "encode" for x in log.take()) / (STREAMS * STREAM_FRAMES)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("engine", type=Path)
    engine, rows = parser.parse_args().engine.resolve(), []
    print(f"the encoder's calls for {STREAMS} streams, against alone: {encoder_calls(engine):.3f}")
    with Server("serve", "--engine", engine, cwd=".") as server:
        for name in NEIGHBOURS:
            seconds = latency(server, name)
            rows.append((name, seconds, psutil.Process(server.process.pid).memory_info().rss))
    print_table(
        ("beside", "ms a frame", "ratio", "server's MB"),
        ((name, round(1e3 * x), f"{x / rows[0][1]:.2f}", held >> 20) for name, x, held in rows),
    )


if __name__ == "__main__":
    main()
