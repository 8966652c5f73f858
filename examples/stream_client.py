"""Follows one object through a video with `trt-vos serve`.

python examples/stream_client.py 'ws://127.0.0.1:8000/api/stream?token=...' clip.mp4 X Y
"""

import io
import json
import sys

import av
from websockets.sync.client import connect

address, video, x, y = sys.argv[1:]
with connect(address, max_size=None) as server, av.open(video) as clip:
    if (greeting := json.loads(server.recv()))["type"] != "ready":
        sys.exit(greeting["message"])
    click = {"id": 1, "points": [[float(x), float(y)]]}
    server.send(json.dumps({"type": "prompts", "prompts": [click]}))
    for frame in clip.decode(video=0):
        jpeg = io.BytesIO()
        frame.to_image().save(jpeg, "JPEG", quality=90)
        server.send(jpeg.getvalue())
        reply = json.loads(server.recv())  # a camera would send on, and read on another thread
        if reply["type"] == "error":
            sys.exit(reply["message"])
        for found in reply["objects"]:
            print(reply["frame"], found["id"], found["box"], round(found["confidence"], 2))
