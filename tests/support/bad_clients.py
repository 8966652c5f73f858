"""Messages that once took a server's memory or time from its other streams."""

import io

from PIL import Image


def swinging_polygon(points=20_000):
    return [{"id": 1, "polygons": [[[16_000 if n % 2 else -8000, n % 90] for n in range(points)]]}]


def boxes_on_one_thing(box, count=100):
    return [{"id": n + 1, "box": box} for n in range(count)]


def endless_run(size):
    return [{"id": 1, "rle": {"size": size, "counts": "o" * 200_000}}]


def jpeg_that_claims(side=8192):
    small = io.BytesIO()
    Image.new("RGB", (64, 64)).save(small, "JPEG")
    return small.getvalue().replace(b"\x08\x00\x40\x00\x40", b"\x08" + side.to_bytes(2) * 2)
