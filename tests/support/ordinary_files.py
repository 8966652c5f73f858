"""Small inputs, as people really save them. Drawn shapes only.

Each case writes its files into a folder, and returns the arguments of `trt-vos infer`, to be run
there. tests/jobs/test_ordinary_files.py has the right results.
"""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageDraw

W, H = 320, 180
RED, GREEN = (220, 50, 40), (40, 160, 60)
SQUARE = [250, 20, 290, 60]  # 1681 pixels; the disc has 2909
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def _disc_box(n):
    return [40 + 6 * n, 50, 100 + 6 * n, 110]


def _scene(n):
    """A red disc that moves right, a still yellow square, and green ground."""
    image = Image.new("RGB", (W, H), (60, 110, 170))
    draw = ImageDraw.Draw(image)
    draw.rectangle([0, 135, W, H], fill=GREEN)
    draw.ellipse(_disc_box(n), fill=RED)
    draw.rectangle(SQUARE, fill=(240, 220, 60))
    return image


def _grey(n):
    return np.asarray(_scene(n).convert("L")).astype(float)


def _mask(disc=255, square=None, background=0, mode="L"):
    image = Image.new(mode, (W, H), background)
    if disc is not None:
        ImageDraw.Draw(image).ellipse(_disc_box(0), fill=disc)
    if square is not None:
        ImageDraw.Draw(image).rectangle(SQUARE, fill=square)
    return image


def _frames(folder, names=None, draw=_scene, count=4):
    """Writes frames/ and disc.png, and returns the arguments that track them."""
    (folder / "frames").mkdir(exist_ok=True)
    for n, name in enumerate(names or [f"{n:05d}.png" for n in range(count)]):
        draw(n).save(folder / "frames" / name)
    _mask().save(folder / "disc.png")
    return ["--video", "frames", "--mask", "disc.png"]


def _with_mask(folder, image, name="mask.png"):
    _frames(folder, count=2)
    image.save(folder / name)
    return ["--video", "frames", "--mask", name]


def _run(folder, program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"needs `{program}` to make its files")
    subprocess.run([program, *arguments], cwd=folder, check=True)


def _ffmpeg(folder, *arguments):
    _run(folder, "ffmpeg", "-v", "error", "-y", *arguments)


def _video(folder, name, *options):
    _frames(folder)
    _ffmpeg(folder, "-i", "frames/%05d.png", *options, name)
    return ["--video", name, "--mask", "disc.png"]


def _prompts(folder, *prompts):
    (folder / "prompts.json").write_text(json.dumps({"format": 1, "prompts": prompts}))
    return ["--video", "frames", "--prompts", "prompts.json"]


def _animation(folder, name):
    _scene(0).save(folder / name, save_all=True, append_images=[_scene(n) for n in range(1, 6)])
    _mask().save(folder / "disc.png")
    return ["--video", name, "--mask", "disc.png"]


def _plates(folder, suffix):
    _frames(folder)
    (folder / "plates").mkdir(exist_ok=True)
    _ffmpeg(folder, "-i", "frames/%05d.png", "-start_number", "1001", f"plates/plate.%d.{suffix}")
    return ["--video", "plates", "--mask", "disc.png"]


def _converted(folder, suffix, *options):
    _frames(folder, count=2)
    (folder / "plates").mkdir(exist_ok=True)
    for n in range(2):
        _run(folder, "convert", f"frames/{n:05d}.png", *options, f"plates/{n}.{suffix}")
    return ["--video", "plates", "--mask", "disc.png"]


@case
def multi_page_tiff(folder):
    return _animation(folder, "stack.tif")


@case
def animated_webp(folder):
    return _animation(folder, "clip.webp")


@case
def thumbnail_track_first(folder):
    """Stream 0 is one small JPEG, not flagged as a cover."""
    _video(folder, "main.mp4", "-pix_fmt", "yuv420p")
    _ffmpeg(
        folder, "-i", "frames/00000.png", "-i", "main.mp4", "-map", "0", "-map", "1",
        "-c:v:0", "mjpeg", "-filter:v:0", "scale=160:90", "-c:v:1", "copy",
        "-disposition:v:0", "0", "-disposition:v:1", "default", "drone.mp4",
    )  # fmt: skip
    return ["--video", "drone.mp4", "--mask", "disc.png"]


@case
def twelve_bit_frames(folder):
    """12-bit values in 16-bit files."""
    _frames(folder, draw=lambda n: Image.fromarray((_grey(3 * n) * 16).astype(np.uint16)))
    return ["--video", "frames", "--box", "40,50,100,110"]


@case
def float_grey_tiff_frames(folder):
    """Floats from 0 to 1."""
    names = ["0.tif", "1.tif"]
    draw = lambda n: Image.fromarray((_grey(n) / 255).astype(np.float32))  # noqa: E731
    return [*_frames(folder, names, draw), "--cutouts"]


@case
def frames_named_by_seconds(folder):
    return [*_frames(folder, [f"{x}.png" for x in (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)]), "--coco"]


@case
def masks_beside_frames(folder):
    """The folder holds two sequences."""
    _frames(folder, [f"{n:04d}.jpg" for n in range(3)])
    for n in range(3):
        _mask().save(folder / "frames" / f"{n:04d}_mask.png")
    return ["--video", "frames", "--mask", "frames/0000_mask.png"]


@case
def white_beside_grey(folder):
    """A white disc and a grey (128) square, in a grey PNG."""
    return _with_mask(folder, _mask(255, 128))


@case
def inner_mask_listed_first(folder):
    """Object 2's mask lies inside object 1's."""
    _frames(folder, count=2)
    inner = Image.new("L", (W, H))
    ImageDraw.Draw(inner).rectangle([60, 70, 80, 90], fill=255)
    inner.save(folder / "inner.png")
    return _prompts(folder, {"id": 2, "mask": "inner.png"}, {"id": 1, "mask": "disc.png"})


@case
def one_mask_file_for_each_object(folder):
    """Which holds obj_1.png and obj_2.png for the first frame."""
    _frames(folder)
    (folder / "objects").mkdir(exist_ok=True)
    _mask().save(folder / "objects" / "obj_1.png")
    _mask(None, 255).save(folder / "objects" / "obj_2.png")
    return ["--video", "frames", "--mask", "objects"]


@case
def black_object_touching_the_edge(folder):
    """A black figure, cut by the bottom edge, on white."""
    image = Image.new("L", (W, H), 255)
    ImageDraw.Draw(image).rectangle([120, 60, 199, H], fill=0)
    return _with_mask(folder, image)


@case
def video_range_matte(folder):
    """235 on 16."""
    return _with_mask(folder, _mask(235, background=16))


@case
def box_as_xywh(folder):
    """The disc as x, y, width, height."""
    _frames(folder, count=1)
    return ["--video", "frames", "--box", "40,50,60,60"]


@case
def negative_click_alone(folder):
    """Clicks the square off an object."""
    _frames(folder)
    _mask(255, 255).save(folder / "both.png")
    return _prompts(
        folder,
        {"frame": 0, "id": 1, "mask": "both.png"},
        {"frame": 2, "id": 1, "negative_points": [[270, 40]]},
    )


@case
def absent_after_a_cut(folder):
    """Another shot begins on frame 2, marked as empty."""

    def draw(n):
        if n < 2:
            return _scene(n)
        image = Image.new("RGB", (W, H), (200, 190, 160))
        ImageDraw.Draw(image).ellipse([60, 45, 130, 115], fill=(150, 60, 170))
        return image

    _frames(folder, draw=draw)
    _mask(None).save(folder / "empty.png")
    return _prompts(folder, {"frame": 0, "mask": "disc.png"}, {"frame": 2, "mask": "empty.png"})


@case
def coco_file_names(folder):
    return [*_frames(folder, ["0001.jpg", "0002.jpg"]), "--coco"]


@case
def untagged_hd(folder):
    """720p in BT.709 with no tag."""
    scale = "scale=1280:720:out_color_matrix=bt709,format=yuv420p"
    return [*_video(folder, "hd.mp4", "-frames:v", "2", "-vf", scale), "--cutouts"]


@case
def hlg_video(folder):
    """10-bit HEVC in HLG and BT.2020."""
    to_hlg = (
        "format=gbrp,zscale=tin=bt709:pin=bt709:min=gbr:rin=pc:"
        "t=arib-std-b67:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    )
    arguments = _video(
        folder, "hlg.mov", "-vf", to_hlg, "-c:v", "libx265", "-x265-params", "log-level=none",
        "-color_trc", "arib-std-b67", "-color_primaries", "bt2020", "-colorspace", "bt2020nc",
    )  # fmt: skip
    return [*arguments, "--cutouts"]


@case
def rare_colour_matrix(folder):
    """Tagged BT.2020 constant luminance (10; 8 fails too)."""
    tag = "h264_metadata=matrix_coefficients=10"
    return _video(folder, "clip.mp4", "-pix_fmt", "yuv420p", "-bsf:v", tag)


@case
def negative_click_on_absent_object(folder):
    """The disc is gone from frame 2 on."""
    _frames(folder, draw=lambda n: _scene(n if n < 2 else -100), count=5)
    return _prompts(
        folder,
        {"frame": 0, "id": 1, "box": _disc_box(0)},
        {"frame": 3, "id": 1, "negative_points": [[270, 40]]},
    )


@case
def latin1_metadata(folder):
    """The title is not UTF-8."""
    return _video(folder, "clip.avi", "-metadata", os.fsdecode(b"title=caf\xe9"))


@case
def exr_plates(folder):
    return _plates(folder, "exr")


@case
def heic_frames(folder):
    return _converted(folder, "heic")


@case
def float_rgb_tiff_frames(folder):
    floats = ["-define", "quantum:format=floating-point", "-depth", "32", "-type", "TrueColor"]
    return _converted(folder, "tif", *floats, "-compress", "zip")


@case
def printf_pattern(folder):
    _frames(folder)
    return ["--video", "frames/%05d.png", "--mask", "disc.png"]


@case
def frame_by_plate_number(folder):
    """On plate.1001 to plate.1004."""
    return [*_frames(folder, [f"plate.{n}.png" for n in range(1001, 1005)]), "--frame", "1002"]


@case
def mask_at_display_shape(folder):
    """Stored as 240x180, shown as 320x180, as is the mask."""
    return _video(folder, "wide.mp4", "-vf", "scale=240:180,setsar=4/3", "-pix_fmt", "yuv420p")


@case
def box_starting_left_of_the_frame(folder):
    _frames(folder, count=1)
    return ["--video", "frames", "--box", "-3,45,105,115"]


@case
def npy_mask(folder):
    _frames(folder, count=2)
    np.save(folder / "mask.npy", np.asarray(_mask(1)).astype(np.int32))
    return ["--video", "frames", "--mask", "mask.npy"]


@case
def polygon_json_mask(folder):
    """In LabelMe's layout."""
    _frames(folder, count=2)
    corners = [[250, 20], [290, 20], [290, 60], [250, 60]]
    shapes = [{"label": "square", "shape_type": "polygon", "points": corners}]
    content = {"shapes": shapes, "imagePath": "00000.png", "imageHeight": H, "imageWidth": W}
    (folder / "00000.json").write_text(json.dumps(content))
    return ["--video", "frames", "--mask", "00000.json"]


@case
def logit_mask(folder):
    """Floats: 8 inside and -9 outside."""
    logits = np.where(np.asarray(_mask()) > 0, 8, -9).astype(np.float32)
    return _with_mask(folder, Image.fromarray(logits), "mask.tif")


@case
def normalised_box(folder):
    _frames(folder, count=1)
    return ["--video", "frames", "--box", "0.125,0.278,0.312,0.611"]


@case
def one_point_not_in_a_list(folder):
    """With "points": [70, 80]."""
    _frames(folder, count=1)
    return _prompts(folder, {"id": 1, "points": [70, 80]})
