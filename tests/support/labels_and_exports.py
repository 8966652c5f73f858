"""Small inputs that are easy to get wrong: label files, exports and streams.

Each case is `case(folder, run, engine)`. It writes its input, of drawn shapes only, into the empty
`folder`, and calls `run(*arguments)`, which runs `trt-vos` inside that folder and returns a
CompletedProcess. It returns `(is_right, text)`. The `stream_` cases serve their own clip on a free
port of 127.0.0.1, with a made-up password.
"""

import json
import re
import socket
import struct
import subprocess
import threading
from contextlib import contextmanager
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

W, H = 320, 180
RED, GREEN = (220, 50, 40), (40, 160, 60)
SQUARE = [250, 20, 290, 60]
H264 = ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-crf", "10", "-preset", "ultrafast"]
ENDINGS = {"prores": "mov", "matte": "mov", "blur": "mp4", "webm": "webm"}
CASES = {}


class Stopped(Exception):
    """The product ended with an error where it should have gone on."""


def case(function):
    def checked(folder, run, engine):
        try:
            is_right, text = function(Path(folder), run, str(engine))
        except Stopped as error:
            return False, str(error)
        return bool(is_right), text

    checked.__name__, checked.__doc__ = function.__name__, function.__doc__
    CASES[function.__name__] = checked
    return checked


# Inputs


def _disc_box(n, step=6):
    return [40 + step * n, 50, 100 + step * n, 110]


def _scene(n, step=6):
    """A red disc that moves right, a still yellow square, and green ground."""
    image = Image.new("RGB", (W, H), (60, 110, 170))
    draw = ImageDraw.Draw(image)
    draw.rectangle([0, 135, W, H], fill=GREEN)
    draw.ellipse(_disc_box(n, step), fill=RED)
    draw.rectangle(SQUARE, fill=(240, 220, 60))
    return image


def _disc(n=0, step=6):
    image = Image.new("L", (W, H))
    ImageDraw.Draw(image).ellipse(_disc_box(n, step), fill=255)
    return np.asarray(image) > 0


def _filled(points):
    image = Image.new("L", (W, H))
    ImageDraw.Draw(image).polygon([tuple(x) for x in points], fill=255)
    return np.asarray(image) > 0


def _outline(n=0, step=6):
    """The disc as a polygon."""
    turns = np.arange(24) * np.pi / 12
    return np.stack(
        [70.5 + step * n + 30.5 * np.cos(turns), 80.5 + 30.5 * np.sin(turns)], 1
    ).tolist()


def _corners(box):
    left, top, right, bottom = box
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def _frames(folder, count=2, draw=_scene):
    """Writes frames/ and disc.png."""
    (folder / "frames").mkdir(exist_ok=True)
    for n in range(count):
        draw(n).save(folder / "frames" / f"{n:05d}.png")
    Image.fromarray(_disc()).convert("L").save(folder / "disc.png")
    return "frames"


def _ffmpeg(folder, *arguments):
    command = ["ffmpeg", "-v", "error", "-y", *arguments]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout


def _video(folder, name, *options, count=2, rate="25", draw=_scene):
    _frames(folder, count, draw)
    _ffmpeg(folder, "-framerate", rate, "-i", "frames/%05d.png", *options, name)
    return name


def _tones(layout, count, seconds=0.08):
    """FFmpeg's input for a sound with another pitch in each channel."""
    channels = "|".join(f"0.3*sin(2*PI*{500 + 300 * n}*t)" for n in range(count))
    return ["-f", "lavfi", "-i", f"aevalsrc={channels}:c={layout}:s=48000:d={seconds}"]


def _write(folder, name, content):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name


def _shares(points):
    return " ".join(f"{x / W:.6f} {y / H:.6f}" for x, y in points)


def _yolo_box(box):
    left, top, right, bottom = box
    return _shares([((left + right) / 2, (top + bottom) / 2), (right - left, bottom - top)])


def _shape(label, kind, points, group=None):
    return {"label": label, "shape_type": kind, "points": points, "group_id": group, "flags": {}}


def _labelme(*shapes, size=(W, H)):
    about = {"version": "5.4.1", "flags": {}, "imagePath": "00000.png", "imageData": None}
    return about | {"shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]}


def _coco(names, annotations, size=(W, H), classes=("ball", "box")):
    """An annotation is of the first image and class, unless it says otherwise."""
    width, height = size
    first = {"image_id": 0, "category_id": 1, "iscrowd": 0, "segmentation": []}
    return {
        "images": [
            {"id": n, "file_name": x, "width": width, "height": height} for n, x in enumerate(names)
        ],
        "categories": [{"id": n, "name": x} for n, x in enumerate(classes, 1)],
        "annotations": [{"id": n} | first | x for n, x in enumerate(annotations, 1)],
    }


# Running and reading


def _text(output):
    return output.decode(errors="replace") if isinstance(output, bytes) else output or ""


def _messages(done):
    """Its warnings and errors."""
    lines = _text(done.stderr).replace("\r", "\n").splitlines()
    return " / ".join(x.strip() for x in lines if "warning:" in x or "error:" in x)


def _says(done, *words):
    return any(word in _messages(done).lower() for word in words)


def _finished(done):
    if done.returncode:
        raise Stopped(f"status {done.returncode}: {_messages(done)[:240]}")
    return done


def _try(run, engine, clip, *options):
    return run("infer", clip, "--engine", engine, "--out", "out", "--no-overlay", *options)


def _infer(run, engine, clip, *options):
    return _finished(_try(run, engine, clip, *(options or ["--mask", "disc.png"])))


def _export(run, kind, *options):
    name = f"export.{ENDINGS[kind]}" if kind in ENDINGS else "export"
    return name, _finished(run("export", "out", "--to", kind, "--out", name, *options))


def _objects(folder):
    return json.loads((folder / "out" / "run.json").read_text())["objects"]


def _classes(folder):
    return [x["class_name"] for x in _objects(folder)]


def _labels(folder, n=0):
    return np.asarray(Image.open(sorted((folder / "out" / "masks").glob("*.png"))[n]))


def _iou(one, other):
    return (one & other).sum() / max(1, (one | other).sum())


def _finds(folder, done, truth=None, n=0):
    """Whether frame n has one object, where `truth` is; by default the disc."""
    score, count = (
        _iou(_labels(folder, n) > 0, _disc() if truth is None else truth),
        len(_objects(folder)),
    )
    text = f"{count} object(s), IoU {score:.2f} on frame {n}; {_messages(done) or 'no warning'}"
    return score > 0.85 and count == 1, text


def _probe(folder, name, *options):
    command = ["ffprobe", "-v", "error", "-of", "json", *options, name]
    return json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)


def _stream(folder, name, kind="v"):
    return _probe(folder, name, "-show_streams", "-select_streams", kind)["streams"][0]


def _first_frame(folder, name):
    return _probe(folder, name, "-show_frames", "-select_streams", "v")["frames"][0]


def _pixels(folder, name, form="rgb24", size=(W, H)):
    data = _ffmpeg(folder, "-i", name, "-frames:v", "1", "-f", "rawvideo", "-pix_fmt", form, "-")
    return np.frombuffer(data, np.uint8).reshape(size[1], size[0], -1).astype(float)


def _loudness(folder, name, pitch):
    """The strongest that this pitch is in any channel; the tones are 0.3."""
    count = _stream(folder, name, "a")["channels"]
    data = _ffmpeg(folder, "-i", name, "-vn", "-ar", "48000", "-f", "f32le", "-")
    sound, span = np.frombuffer(data, np.float32).reshape(-1, count), 1920
    wave = np.exp(2j * np.pi * pitch * np.arange(span) / 48000)
    starts = range(0, len(sound) - span + 1, span // 4)
    return max((2 * np.abs(wave @ sound[x : x + span]).max() / span for x in starts), default=0)


# Labels: YOLO lines with more than a box or a polygon


@case
def yolo_score_and_track_id(folder, run, engine):
    """A tracker's line: class, box, score, id 1.

    Right: the disc.
    """
    _write(folder, "classes.txt", "ball\n")
    labels = _write(folder, "00000.txt", f"0 {_yolo_box(_disc_box(0))} 0.91 1\n")
    return _finds(folder, _infer(run, engine, _frames(folder), "--prompts", labels))


@case
def yolo_pose_without_visibility(folder, run, engine):
    """A box and three keypoints, with `kpt_shape: [3, 2]`.

    Right: the disc.
    """
    _write(folder, "data.yaml", "kpt_shape: [3, 2]\nnames:\n  0: ball\n")
    line = f"0 {_yolo_box(_disc_box(0))} {_shares([(60, 70), (80, 70), (70, 95)])}\n"
    labels = _write(folder, "labels/train/00000.txt", line)
    return _finds(folder, _infer(run, engine, _frames(folder), "--prompts", labels))


@case
def yolo_track_ids(folder, run, engine):
    """Boxes with ids in a sixth column: 4 on both frames, and 7 on the second.

    Right: objects 4 and 7.
    """
    _write(folder, "classes.txt", "ball\nbox\n")
    _write(folder, "labels/00000.txt", f"0 {_yolo_box(_disc_box(0))} 4\n")
    _write(folder, "labels/00001.txt", f"0 {_yolo_box(_disc_box(1))} 4\n1 {_yolo_box(SQUARE)} 7\n")
    done = _infer(run, engine, _frames(folder), "--prompts", "labels")
    ids = sorted(x["id"] for x in _objects(folder))
    return ids == [4, 7], f"ids {ids}; {_messages(done)}"


# Labels: put on the wrong frame, or taken from another clip


def _fast(n):
    return _scene(n, 35)


@case
def yolo_files_counted_from_one(folder, run, engine):
    """clip_1.txt to clip_3.txt for a video of 3 frames, as a detector numbers them.

    Right: clip_1.txt is on frame 0, since there is no frame 3.
    """
    clip = _video(folder, "clip.mp4", *H264, count=3, draw=_fast)
    _write(folder, "classes.txt", "ball\n")
    for n in range(3):
        _write(folder, f"labels/clip_{n + 1}.txt", f"0 {_shares(_outline(n, 35))}\n")
    return _finds(folder, _infer(run, engine, clip, "--prompts", "labels"), _disc(1, 35), 1)


@case
def roboflow_set_of_two_videos(folder, run, engine):
    """A COCO set names `other_mp4-0000_jpg.rf.<hash>.jpg` and `clip_mp4-0001_...`.

    Right: only clip.mp4's label, the ball.
    """
    clip = _video(folder, "clip.mp4", *H264)
    names = [f"other_mp4-0000_jpg.rf.{'a1' * 16}.jpg", f"clip_mp4-0001_jpg.rf.{'b2' * 16}.jpg"]
    annotations = [
        {"category_id": 2, "bbox": [150, 100, 60, 60]},
        {"image_id": 1, "bbox": [46, 50, 60, 60]},
    ]
    done = _infer(
        run, engine, clip, "--prompts", _write(folder, "a.json", _coco(names, annotations))
    )
    return _classes(folder) == ["ball"], f"classes {_classes(folder)}; {_messages(done)}"


# Labels: turned boxes

BAR = [[124.6, 40.3], [209.4, 125.2], [195.3, 139.3], [110.4, 54.5]]  # 120 by 20, at 45 degrees


def _with_bar(n):
    image = _scene(n)
    ImageDraw.Draw(image).polygon([tuple(x) for x in BAR], fill=(250, 250, 250))
    return image


@case
def coco_rotated_box(folder, run, engine):
    """CVAT's COCO has the unturned box and `attributes.rotation`; here 90, round an upright post.

    Right: the post, or a warning that the angle is not used.
    """

    def draw(n):
        image = _scene(n)
        ImageDraw.Draw(image).rectangle([170, 10, 190, 130], fill=(250, 250, 250))
        return image

    annotation = {"bbox": [120, 60, 120, 20], "attributes": {"occluded": False, "rotation": 90.0}}
    labels = _write(folder, "a.json", _coco(["00000.png"], [annotation]))
    done = _infer(run, engine, _frames(folder, draw=draw), "--prompts", labels)
    is_right, text = _finds(folder, done, _filled(_corners([170, 10, 190, 130])))
    return is_right or _says(done, "rotat", "angle", "turned"), text


@case
def labelme_rotation_shape(folder, run, engine):
    """X-AnyLabeling's turned box: `shape_type` is `rotation`, with four corners.

    Right: the bar, as for `oriented_rectangle`.
    """
    shape = _shape("bar", "rotation", BAR) | {"direction": 0.785}
    labels = _write(folder, "00000.json", _labelme(shape))
    done = _infer(run, engine, _frames(folder, draw=_with_bar), "--prompts", labels)
    return _finds(folder, done, _filled(BAR))


# Labels: what is one object, and what is none


@case
def labelme_box_with_keypoints(folder, run, engine):
    """A pose: a box and two named points with one `group_id`.

    Right: one object.
    """
    shapes = [_shape("ball", "rectangle", _corners(_disc_box(0)), 0)]
    shapes += [_shape("left", "point", [[58, 72]], 0), _shape("right", "point", [[82, 72]], 0)]
    labels = _write(folder, "00000.json", _labelme(*shapes))
    done = _infer(run, engine, _frames(folder), "--prompts", labels)
    is_right, text = _finds(folder, done)
    return is_right, f"{_classes(folder)}: {text}"


@case
def labelme_group_of_two_boxes(folder, run, engine):
    """Two rectangles of one label and `group_id`, round the disc's halves.

    Right: the whole disc, or a warning that one is dropped.
    """
    halves = [[40, 50], [70, 110]], [[70, 50], [100, 110]]
    labels = _labelme(*(_shape("ball", "rectangle", x, 1) for x in halves))
    done = _infer(run, engine, _frames(folder), "--prompts", _write(folder, "00000.json", labels))
    is_right, text = _finds(folder, done)
    return is_right or _says(done, "00000.json"), text


@case
def labelme_ignore_region(folder, run, engine):
    """A polygon called `__ignore__`, LabelMe's void.

    Right: the ball alone.
    """
    shapes = (
        _shape("ball", "polygon", _outline()),
        _shape("__ignore__", "polygon", _corners(SQUARE)),
    )
    done = _infer(
        run, engine, _frames(folder), "--prompts", _write(folder, "00000.json", _labelme(*shapes))
    )
    return _classes(folder) == [
        "ball"
    ], f"classes {_classes(folder)}; {_messages(done) or 'no warning'}"


# Labels: class names


def _in_code_page(folder, name, content, code_page):
    (folder / name).write_bytes(json.dumps(content, ensure_ascii=False).encode(code_page))
    return name


@case
def labelme_in_gbk(folder, run, engine):
    """A LabelMe file in Windows' Chinese code page.

    Right: its class name.
    """
    name = "红色的皮球"
    labels = _in_code_page(
        folder, "00000.json", _labelme(_shape(name, "polygon", _outline())), "gbk"
    )
    done = _infer(run, engine, _frames(folder), "--prompts", labels)
    return _classes(folder) == [
        name
    ], f"classes {_classes(folder)}; {_messages(done) or 'no warning'}"


@case
def data_yaml_without_names(folder, run, engine):
    """data.yaml has `nc` and no `names`, which trainers take.

    Right: the disc, under its class's number.
    """
    _write(folder, "data.yaml", "train: images/train\nval: images/val\nnc: 1\n")
    labels = _write(folder, "labels/train/00000.txt", f"0 {_yolo_box(_disc_box(0))}\n")
    return _finds(folder, _infer(run, engine, _frames(folder), "--prompts", labels))


@case
def data_yaml_names_a_file(folder, run, engine):
    """data.yaml has `names: toys.names`, as Darknet's files do.

    Right: the class is `ball`, or `0` with a warning, or the file is refused.
    """
    _write(folder, "data.yaml", "nc: 1\nnames: toys.names\n")
    _write(folder, "toys.names", "ball\n")
    labels = _write(folder, "labels/00000.txt", f"0 {_yolo_box(_disc_box(0))}\n")
    done = _try(run, engine, _frames(folder), "--prompts", labels)
    if done.returncode == 2:
        return _says(done, "names"), _messages(done)
    found = _classes(folder)
    return found in (["ball"], ["0"]), f"classes {found}; {_messages(done) or 'no warning'}"


# Labels: refused as real tools save them


@case
def roboflow_stretched_to_a_square(folder, run, engine):
    """COCO labels of a copy that was stretched to 640x640, named `00000_png.rf.<hash>.jpg`.

    Right: each axis is scaled, and the disc is found.
    """
    box = [40 * 640 / W, 50 * 640 / H, 60 * 640 / W, 60 * 640 / H]
    content = _coco([f"00000_png.rf.{'c3' * 16}.jpg"], [{"bbox": box}], size=(640, 640))
    return _finds(
        folder, _infer(run, engine, _frames(folder), "--prompts", _write(folder, "a.json", content))
    )


@case
def coco_flat_polygon(folder, run, engine):
    """`segmentation` is one list of numbers, not a list of lists.

    Right: the disc.
    """
    annotation = {"bbox": [40, 50, 61, 61], "segmentation": np.ravel(_outline()).tolist()}
    labels = _write(folder, "a.json", _coco(["00000.png"], [annotation]))
    return _finds(folder, _infer(run, engine, _frames(folder), "--prompts", labels))


# Exports: sound


def _keeps_sound(folder, run, engine, clip, kind, pitch):
    """The pitch must be heard, or else a warning or a refusal must name the sound."""
    _infer(run, engine, clip)
    name = f"export.{ENDINGS[kind]}"
    done = run("export", "out", "--to", kind, "--out", name)
    if done.returncode in (0, 2) and _says(done, "sound", "audio", "channels"):
        return True, _messages(done)
    _finished(done)
    level, layout = _loudness(folder, name, pitch), _stream(folder, name, "a").get("channel_layout")
    return (
        level > 0.05,
        f"layout {layout}; the tone at {pitch} Hz is {level:.3f} of 0.3, with no warning",
    )


@case
def webm_of_four_sound_channels(folder, run, engine):
    """A camera's 4 channels of PCM.

    Right: a WebM with sound.
    """
    clip = _video(folder, "clip.mov", *_tones("quad", 4), *H264, "-c:a", "pcm_s24le")
    return _keeps_sound(folder, run, engine, clip, "webm", 500)


def _keeps_channels_apart(folder, run, engine, layout, count, codec, kind):
    _infer(run, engine, _video(folder, "clip.mov", *_tones(layout, count), *H264, "-c:a", codec))
    name, done = _export(run, kind)
    data = _ffmpeg(folder, "-i", name, "-vn", "-f", "f32le", "-")
    sound = np.frombuffer(data, np.float32).reshape(-1, _stream(folder, name, "a")["channels"])[
        :3840
    ]
    pitches = 500 + 300 * np.arange(count)
    waves = np.exp(2j * np.pi * np.outer(pitches, np.arange(len(sound))) / 48000)
    levels = 2 * np.abs(waves @ sound).T / len(sound)
    heard = [pitches[x > 0.08].tolist() for x in levels]
    is_right = all([x] in heard for x in pitches.tolist()) or _says(done, "sound", "channels")
    return is_right, f"the tones in each channel: {heard}; {_messages(done) or 'no warning'}"


@case
def blur_of_three_sound_channels(folder, run, engine):
    """Left, right and centre, each with its own tone.

    Right: each stays by itself.
    """
    return _keeps_channels_apart(folder, run, engine, "3.0", 3, "pcm_s24le", "blur")


@case
def blur_of_8_khz_mp3(folder, run, engine):
    """A security camera's AVI with MP3 at 8 kHz.

    Right: an MP4 with sound.
    """
    options = *_tones("mono", 1, 0.3), "-c:v", "mjpeg", "-q:v", "2", "-c:a", "mp3", "-ar", "8000"
    return _keeps_sound(folder, run, engine, _video(folder, "clip.avi", *options), "blur", 500)


def _spliced(folder, first, second):
    """A broadcast of two parts, each of two frames and its own sound."""
    _frames(folder, 4)
    for n, sound in enumerate((first, second)):
        video = [
            "-framerate",
            "25",
            "-start_number",
            str(2 * n),
            "-t",
            "0.08",
            "-i",
            "frames/%05d.png",
        ]
        offset = [
            "-output_ts_offset",
            str(0.1 + 0.08 * n),
            "-mpegts_flags",
            "initial_discontinuity",
        ]
        _ffmpeg(folder, *video, *sound, *H264, "-muxdelay", "0", *offset, f"{n}.ts")
    (folder / "clip.ts").write_bytes(b"".join((folder / f"{n}.ts").read_bytes() for n in (0, 1)))
    return "clip.ts"


@case
def sound_changes_its_channels(folder, run, engine):
    """AC-3 goes from stereo to 5.1 in mid-file.

    Right: a WebM with sound.
    """
    parts = ([*_tones(x, n, 0.064), "-c:a", "ac3"] for x, n in (("stereo", 2), ("5.1", 6)))
    return _keeps_sound(folder, run, engine, _spliced(folder, *parts), "webm", 500)


# Exports: time


def _has_no_lead_in(folder, run, engine, clip, kind):
    _infer(run, engine, clip)
    name, done = _export(run, kind)
    lengths = [float(_probe(folder, x, "-show_format")["format"]["duration"]) for x in (clip, name)]
    start = float(_stream(folder, name)["start_time"])
    text = f"the source lasts {lengths[0]:.2f} s, the export {lengths[1]:.2f} s, from {start:.2f} s"
    return start < 0.2 and lengths[1] < 0.4, f"{text}; {_messages(done) or 'no warning'}"


@case
def blur_of_a_stream_recording(folder, run, engine):
    """An MPEG-TS whose clock starts at an hour.

    Right: an MP4 that starts at once.
    """
    sound = [*_tones("stereo", 2, 0.12), "-c:a", "aac"]
    clip = _video(folder, "clip.ts", *sound, *H264, "-output_ts_offset", "3600", count=3)
    return _has_no_lead_in(folder, run, engine, clip, "blur")


def _timecode_of_part(folder, run, engine, rate, first, kind, wanted):
    clip = _video(folder, "clip.mov", *H264, "-timecode", first, count=4, rate=rate)
    _infer(run, engine, clip, "--start", "2", "--box", "52,50,112,110")
    name, done = _export(run, kind)
    found = _stream(folder, name).get("tags", {}).get("timecode")
    return found == wanted, f"timecode {found}, for {wanted}; {_messages(done) or 'no warning'}"


@case
def timecode_of_a_part(folder, run, engine):
    """ProRes of `--start 2`, in a clip from 10:00:00:00.

    Right: 10:00:00:02.
    """
    return _timecode_of_part(folder, run, engine, "25", "10:00:00:00", "prores", "10:00:00:02")


def _has_even_frames(folder, run, engine, clip, kind, rate):
    _infer(run, engine, clip)
    name, _ = _export(run, kind)
    stream = _stream(folder, name)
    packets = _probe(folder, name, "-show_packets", "-select_streams", "v")["packets"]
    steps = np.diff(sorted(x["pts"] for x in packets)).tolist()
    is_right = len(set(steps)) == 1 and steps[0] * Fraction(stream["time_base"]) == 1 / Fraction(
        rate
    )
    return (
        is_right,
        f"steps {steps} of {stream['time_base']} s; rate {stream['avg_frame_rate']}, for {rate}",
    )


@case
def prores_of_a_constant_rate_mkv(folder, run, engine):
    """Matroska at 24000/1001 rounds times to milliseconds.

    Right: a MOV at that rate.
    """
    clip = _video(folder, "clip.mkv", *H264, count=4, rate="24000/1001")
    return _has_even_frames(folder, run, engine, clip, "prores", "24000/1001")


# Exports: what the source says about its pictures


def _keeps_fields(folder, run, engine, clip, kind):
    _infer(run, engine, clip)
    name, done = _export(run, kind)
    frames = [_first_frame(folder, x) for x in (clip, name)]
    before, after = ((x["interlaced_frame"], x["top_field_first"]) for x in frames)
    text = (
        f"(interlaced, top field first) {before} became {after}; {_messages(done) or 'no warning'}"
    )
    return before == after or _says(done, "interlac", "field"), text


@case
def prores_of_interlaced_video(folder, run, engine):
    """Top field first.

    Right: flagged so, or a warning.
    """
    options = (
        "-vf",
        "setfield=tff",
        "-flags",
        "+ildct",
        "-c:v",
        "prores_ks",
        "-pix_fmt",
        "yuv422p10le",
    )
    return _keeps_fields(folder, run, engine, _video(folder, "clip.mov", *options), "prores")


@case
def blur_of_interlaced_video(folder, run, engine):
    """MPEG-2, bottom field first.

    Right: flagged so, or a warning.
    """
    options = "-vf", "setfield=bff", "-flags", "+ildct+ilme", "-c:v", "mpeg2video", "-q:v", "2"
    return _keeps_fields(folder, run, engine, _video(folder, "clip.mov", *options), "blur")


def _side_data(folder, name):
    holders = _stream(folder, name), _first_frame(folder, name)
    return " ".join(x["side_data_type"] for y in holders for x in y.get("side_data_list", []))


def _keeps_side_data(folder, run, engine, clip, wanted, words):
    assert wanted in _side_data(folder, clip), "the input lacks it"
    _infer(run, engine, clip)
    name, done = _export(run, "blur")
    is_kept = wanted in _side_data(folder, name)
    text = f"{wanted}: {'kept' if is_kept else 'lost'}; {_messages(done) or 'no warning'}"
    return is_kept or _says(done, *words), text


@case
def blur_of_hdr10(folder, run, engine):
    """PQ video with a mastering display and light levels.

    Right: kept, or a warning.
    """
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
    options = ["-c:v", "libx265", "-pix_fmt", "yuv420p10le", "-preset", "ultrafast"]
    options += ["-color_primaries", "bt2020", "-color_trc", "smpte2084", "-colorspace", "bt2020nc"]
    options += ["-x265-params", f"log-level=none:master-display={display}:max-cll=1000,400"]
    clip = _video(folder, "clip.mp4", *options, count=4)
    return _keeps_side_data(folder, run, engine, clip, "Mastering display", ["mastering", "hdr10"])


@case
def blur_of_360_video(folder, run, engine):
    """An MP4 with the spherical tag.

    Right: kept, or a warning.
    """
    data = bytearray((folder / _video(folder, "clip.mp4", *H264)).read_bytes())
    tags = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "none"}
    tags["ProjectionType"] = "equirectangular"
    text = "".join(f"<GSpherical:{x}>{y}</GSpherical:{x}>" for x, y in tags.items())
    box = b"uuid" + bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
    box += f"<rdf:SphericalVideo>{text}</rdf:SphericalVideo>".encode()
    box = (len(box) + 4).to_bytes(4, "big") + box
    for name in (b"moov", b"trak"):  # both follow the pictures, so no offset moves
        start = data.index(name, data.rindex(b"moov")) - 4
        size = int.from_bytes(data[start : start + 4], "big")
        data[start : start + 4] = (size + len(box)).to_bytes(4, "big")
    data[start + size : start + size] = box
    (folder / "clip.mp4").write_bytes(data)
    return _keeps_side_data(
        folder, run, engine, "clip.mp4", "Spherical", ["spher", "360", "projection"]
    )


def _is_widely_playable(folder, run, engine, size, kind):
    clip = _frames(folder, draw=lambda n: _scene(n).crop((0, 0, *size)))
    _infer(run, engine, clip, "--box", "40,50,100,110")
    done = _finished(run("export", "out", "--to", kind, "--out", "export.mp4"))
    stream = _stream(folder, "export.mp4")
    text = f"{stream['profile']}, {stream['pix_fmt']}; {_messages(done) or 'no warning'}"
    return "420" in stream["pix_fmt"] or _says(done, "odd", "4:4:4"), text


@case
def blur_of_an_odd_width(folder, run, engine):
    """319x180.

    Right: 4:2:0, as the overlay is, or a warning that few players take it.
    """
    return _is_widely_playable(folder, run, engine, (319, 180), "blur")


@case
def mp4_matte_of_an_odd_height(folder, run, engine):
    """320x179.

    Right: 4:2:0, as the overlay is, or a warning that few players take it.
    """
    return _is_widely_playable(folder, run, engine, (320, 179), "matte")


def _exr_plates(folder, header):
    import OpenEXR

    _frames(folder)
    (folder / "plates").mkdir()
    for n in range(2):
        linear = ((np.asarray(_scene(n)) / 255) ** 2.2).astype(np.float16)
        about = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage} | header
        OpenEXR.File(about, {"RGB": linear}).write(str(folder / "plates" / f"shot.{1001 + n}.exr"))
    return "plates"


@case
def exr_of_anamorphic_plates(folder, run, engine):
    """EXR plates with `pixelAspectRatio` 2.

    Right: the mattes have it too.
    """
    import OpenEXR

    _infer(run, engine, _exr_plates(folder, {"pixelAspectRatio": 2.0}))
    _, done = _export(run, "exr")
    found = OpenEXR.File(str(folder / "export" / "shot.1001.exr")).header()["pixelAspectRatio"]
    return found == 2, f"pixelAspectRatio {found}; {_messages(done) or 'no warning'}"


@case
def prores_of_anamorphic_dpx(folder, run, engine):
    """DPX plates with pixels of 2:1.

    Right: the ProRes has them too.
    """
    _frames(folder)
    (folder / "plates").mkdir()
    _ffmpeg(
        folder,
        "-i",
        "frames/%05d.png",
        "-vf",
        "setsar=2",
        "-pix_fmt",
        "gbrp10le",
        "plates/shot.%04d.dpx",
    )
    assert _stream(folder, "plates/shot.0001.dpx")["sample_aspect_ratio"] == "2:1"
    _infer(run, engine, "plates")
    name, done = _export(run, "prores")
    found = _stream(folder, name).get("sample_aspect_ratio")
    return found == "2:1", f"pixels of {found}; {_messages(done) or 'no warning'}"


# Exports: blurring


def _blurs_every_frame(folder, run, engine, clip, count, *options):
    _infer(run, engine, clip, "--mask", "disc.png", *options)
    name, _ = _export(run, "blur")
    times = [float(x["pts_time"]) for x in _probe(folder, name, "-show_frames")["frames"]]
    return len(times) == count and times[0] == 0, f"frames at {times}"


@case
def blur_of_two_deep_frames(folder, run, engine):
    """A 10-bit video of two frames.

    Right: an MP4 of two frames.
    """
    clip = _video(folder, "clip.mp4", "-c:v", "libx264", "-pix_fmt", "yuv420p10le")
    return _blurs_every_frame(folder, run, engine, clip, 2)


def _stripes_left(folder, run, engine, box, period, *options):
    """The share of a striped object's contrast that is left after the blur."""
    left, top, right, bottom = box

    def draw(n):
        pixels = np.array(_scene(0))
        stripes = np.where(np.arange(right - left) % period < period / 2, 60, 200)
        pixels[top:bottom, left:right] = stripes[None, :, None]
        return Image.fromarray(pixels)

    _frames(folder, draw=draw)
    mask = np.zeros((H, W), np.uint8)
    mask[top:bottom, left:right] = 255
    Image.fromarray(mask).save(folder / "object.png")
    _infer(run, engine, "frames", "--mask", "object.png")
    name, done = _export(run, "blur", *options)
    quarter = (right - left) // 4
    row = _pixels(folder, name)[(top + bottom) // 2, left + quarter : right - quarter, 1]
    share = np.ptp(row) / 140
    text = f"{share:.0%} of the contrast is left; {_messages(done) or 'no warning'}"
    return share < 0.15, text


@case
def blur_of_a_close_up(folder, run, engine):
    """An object 160 wide with stripes 20 wide, as eyes are in a face that fills the picture.

    Right: the default blur removes them.
    """
    return _stripes_left(folder, run, engine, (80, 10, 240, 170), 40)


@case
def blur_feathered_on_a_small_object(folder, run, engine):
    """`--feather 20` on an object 12 wide.

    Right: the object itself is fully blurred.
    """
    return _stripes_left(folder, run, engine, (160, 60, 172, 76), 4, "--feather", "20")


# Streams

PASSWORD = "made-up-word"


@contextmanager
def _camera(content):
    """Serves these bytes at every path."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _hides_password(folder, run, engine, path):
    with _camera((folder / _video(folder, "clip.ts", *H264, count=3)).read_bytes()) as address:
        done = _infer(run, engine, address + path)
    files = (x for x in (folder / "out").rglob("*") if x.is_file())
    places = [x.name for x in files if PASSWORD.encode() in x.read_bytes()]
    places += ["the terminal"] * (PASSWORD in _text(done.stdout) + _text(done.stderr))
    return not places, f"the password is in {places or 'no output'}"


@case
def stream_password_in_the_query(folder, run, engine):
    """`...?user=...&password=...`, as many cameras take it.

    Right: it is in no output.
    """
    return _hides_password(folder, run, engine, f"/live?channel=0&user=viewer&password={PASSWORD}")


def _serve_rtsp(server, units, then):
    """Answers one client, sends it these H.264 units as RTP over TCP, and calls `then`."""
    connection, _ = server.accept()
    with connection, connection.makefile("rb") as requests:
        while request := b"".join(iter(lambda: requests.readline().strip(b"\r\n"), b"")).decode():
            status, fields, body = "200 OK", "Session: 1\r\n", ""
            if request.startswith("DESCRIBE"):
                fields = "Content-Type: application/sdp\r\n"
                body = "v=0\r\nc=IN IP4 127.0.0.1\r\nm=video 0 RTP/AVP 96\r\n"
                body += "a=rtpmap:96 H264/90000\r\n"
            elif request.startswith("SETUP") and "/TCP" in request:
                fields += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            elif request.startswith("SETUP"):
                status, fields = "461 Unsupported Transport", ""
            number = re.search(r"CSeq: (\d+)", request)[1]
            fields += f"CSeq: {number}\r\nContent-Length: {len(body)}\r\n"
            connection.sendall(f"RTSP/1.0 {status}\r\n{fields}\r\n{body}".encode())
            if request.startswith("PLAY"):
                time = 0
                for n, unit in enumerate(units):
                    is_picture = unit[0] & 31 in (1, 5)
                    packet = struct.pack(">BBHII", 128, 96 + 128 * is_picture, n, time, 1) + unit
                    connection.sendall(b"$\0" + struct.pack(">H", len(packet)) + packet)
                    time += 3600 * is_picture
                then(connection)
                return


def _reports_the_loss(folder, run, engine, then):
    data = (folder / _video(folder, "clip.h264", *H264, count=4)).read_bytes()
    units = [x for x in re.split(b"\0?\0\0\x01", data) if x]
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=_serve_rtsp, args=(server, units, then), daemon=True).start()
        done = _try(
            run, engine, f"rtsp://127.0.0.1:{server.getsockname()[1]}/live", "--mask", "disc.png"
        )
    if not (folder / "out" / "run.json").is_file():
        return False, f"no result; status {done.returncode}: {_messages(done)}"
    record = json.loads((folder / "out" / "run.json").read_text())
    text = f"status {done.returncode}, {record['status']} with {record['frames']} frames, "
    text += f"problem {record['problem']}; {_messages(done) or 'no warning'}"
    return record["frames"] and (record["problem"] or done.returncode == 1), text


@case
def stream_rtsp_cut_inside_a_packet(folder, run, engine):
    """A camera sends 4 frames and a tenth of another packet, and closes the connection.

    Right: a warning and a `problem` in run.json.
    """

    def cut(connection):
        threading.Event().wait(3)
        connection.sendall(b"$\0" + struct.pack(">H", 1000) + bytes(100))

    return _reports_the_loss(folder, run, engine, cut)
