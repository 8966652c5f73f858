"""What a source says of its pictures beyond their colours: fields, HDR10 and 360 degrees."""

import struct
from pathlib import Path

import av
import numpy as np

from trt_vos.runtime.media.turning import is_upright

# FFmpeg's numbers for a stream's order of fields, by the `setfield` filter's names.
FIELD_ORDERS = {"tff": 4, "bff": 5}
_STEREO_MODES = {0: "mono", 1: "left-right", 2: "top-bottom"}
_SPHERICAL_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")


def _filtered(picture: av.VideoFrame, name: str, arguments: str) -> av.VideoFrame | None:
    """PyAV can neither read nor set a picture's order of fields, but FFmpeg's filters can."""
    graph = av.filter.Graph()
    size = f"video_size={picture.width}x{picture.height}"
    colours = f"colorspace={picture.colorspace}:range={picture.color_range}"
    source = graph.add("buffer", f"{size}:pix_fmt={picture.format.name}:{colours}:time_base=1/25")
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    graph.vpush(picture)
    try:
        return graph.vpull()
    except av.BlockingIOError:
        return None


def field_order(picture: av.VideoFrame) -> str | None:
    """`tff` or `bff`. None for a picture that is progressive, or is once it has been turned."""
    if not (picture.interlaced_frame and is_upright(picture)):
        return None
    return "tff" if _filtered(picture, "select", "eq(interlace_type,TOPFIRST)") else "bff"


def with_fields(picture: av.VideoFrame, order: str | None) -> av.VideoFrame:
    return (order and _filtered(picture, "setfield", order)) or picture


def _numbers(picture: av.VideoFrame, kind: str) -> list[int]:
    """A struct of FFmpeg's side data, as its 32-bit fields."""
    found = picture.side_data.get(kind)
    return np.frombuffer(bytes(found), np.int32).tolist() if found else []


def hdr10_parameters(picture: av.VideoFrame) -> list[str]:
    """The mastering display and the light levels, as x265 takes them."""
    parameters = []
    if (display := _numbers(picture, "MASTERING_DISPLAY_METADATA")) and all(display[20:22]):
        values = np.divide(display[:20:2], display[1:20:2]) * [*[50000] * 8, 10000, 10000]
        red, green, blue, white, (darkest, brightest) = np.rint(values).astype(int).reshape(5, 2)
        points = zip(("G", "B", "R", "WP"), (green, blue, red, white), strict=True)
        colours = "".join(f"{name}({x},{y})" for name, (x, y) in points)
        parameters.append(f"master-display={colours}L({brightest},{darkest})")
    if light := _numbers(picture, "CONTENT_LIGHT_LEVEL"):
        parameters.append(f"max-cll={light[0]},{light[1]}")
    return parameters


def has_dynamic_hdr(picture: av.VideoFrame) -> bool:
    return any(picture.side_data.get(x) for x in ("DOVI_METADATA", "DYNAMIC_HDR_PLUS"))


def is_immersive(picture: av.VideoFrame) -> bool:
    """Whether it is tagged as spherical or as stereoscopic."""
    return bool(_numbers(picture, "SPHERICAL") or any(_numbers(picture, "STEREO3D")[:1]))


def spherical_box(picture: av.VideoFrame) -> bytes | None:
    """The MP4 box of Google's Spherical Video V1, which describes only equirectangular pictures."""
    stereo = _STEREO_MODES.get((_numbers(picture, "STEREO3D") or [0])[0])
    sphere = _numbers(picture, "SPHERICAL")
    if not sphere or any(sphere[:4]) or not stereo:  # its projection, yaw, pitch and roll
        return None
    tags = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "trt-vos"}
    tags |= {"ProjectionType": "equirectangular", "StereoMode": stereo}
    content = (
        _SPHERICAL_UUID
        + (
            '<?xml version="1.0"?><rdf:SphericalVideo '
            'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
            'xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">'
            + "".join(f"<GSpherical:{x}>{y}</GSpherical:{x}>" for x, y in tags.items())
            + "</rdf:SphericalVideo>"
        ).encode()
    )
    return struct.pack(">I4s", 8 + len(content), b"uuid") + content


def add_to_first_track(path: Path, box: bytes) -> None:
    """Add a box to an MP4 or MOV that we wrote. Its index must be last, so that no picture moves.

    PyAV cannot pass this tag to FFmpeg.
    """
    with path.open("r+b") as file:

        def find(start: int, wanted: bytes) -> tuple[int, int]:
            while True:
                file.seek(start)
                size, name, large_size = struct.unpack(">I4sQ", file.read(16))
                if name == wanted:
                    return start, size
                start += large_size if size == 1 else size

        index = find(0, b"moov")
        track = find(index[0] + 8, b"trak")
        file.seek(sum(track))
        rest = file.read()
        file.seek(sum(track))
        file.write(box + rest)
        for start, size in (index, track):
            file.seek(start)
            file.write(struct.pack(">I", size + len(box)))
