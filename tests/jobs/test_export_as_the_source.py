"""An exported video keeps its source's sound, clock and tags."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.labels_and_exports import (
    CASES,
    H264,
    _ffmpeg,
    _first_frame,
    _probe,
    _scene,
    _side_data,
    _spliced,
    _stream,
    _tones,
    _video,
)
from support.watching import pictures_in, times_in
from trt_vos.runtime.media.planes import Colours, picture_of
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.sources.reading import Reading
from trt_vos.runtime.media.timecode import Timecode
from trt_vos.runtime.media.tone_mapping import tone_mapped

HERE = Path()
OUT = {"prores": "a.mov", "webm": "a.webm", "blur": "a.mp4", "mp4": "a.mp4", "matte": "a.mov"}


@pytest.fixture
def export(colours, cli):
    def run(clip, kind, *flags):
        tracking = ("--engine", colours, "--box", "40,50,104,110", "--no-overlay", "--overwrite")
        cli("infer", clip, *tracking, "--out", "r", *flags)
        cli("export", "r", "--to", kind, "--out", OUT[kind], "--overwrite")
        return OUT[kind]

    return run


def pitches_in(path, count):
    """The tones that each channel of each track has, by their channel in the source."""
    heard = []
    for track in _probe(HERE, path, "-show_streams", "-select_streams", "a")["streams"]:
        data = _ffmpeg(HERE, "-i", path, "-map", f"0:{track['index']}", "-f", "f32le", "-")
        sound = np.frombuffer(data, np.float32).reshape(-1, track["channels"])[:3840]
        turns = np.outer(500 + 300 * np.arange(count), np.arange(len(sound))) / 48000
        levels = 2 * np.abs(np.exp(2j * np.pi * turns) @ sound).T / len(sound)
        heard += [np.flatnonzero(x > 0.08).tolist() for x in levels]
    return heard


@pytest.mark.parametrize("kind", ["prores", "webm", "blur"])
@pytest.mark.parametrize(
    ("layout", "count"),
    [
        ("2.1", 3),
        ("quad", 4),
        ("5.0(side)", 5),
        ("7.0", 7),
        ("5.1(side)", 6),
        ("7.1", 8),
        ("hexadecagonal", 16),
    ],
)
def test_no_channel_is_mixed_into_another(layout, count, kind, export):
    clip = _video(HERE, "clip.mov", *_tones(layout, count), *H264, "-c:a", "pcm_f32le")
    expected = [[x] for x in range(count)]
    if count in (6, 8) and kind != "prores":
        expected[3] = []  # AAC and Opus keep only the bass of the LFE channel
    assert pitches_in(export(clip, kind), count) == expected


@pytest.mark.parametrize("kind", ["prores", "blur"])
def test_sound_that_changes_its_channels_and_rate_keeps_the_most(kind, export):
    first = [*_tones("mono", 1, 0.064), "-c:a", "aac", "-ar", "22050"]
    clip = _spliced(HERE, first, [*_tones("5.0", 5, 0.064), "-c:a", "aac"])
    track = _stream(HERE, export(clip, kind), "a")
    assert (track["channels"], track["sample_rate"]) == (5, "48000")


@pytest.mark.parametrize("kind", ["prores", "webm", "blur"])
def test_recordings_joined_end_to_end_play_on_with_their_sound(kind, export):
    sound = [*_tones("stereo", 2, 0.4), "-c:a", "aac"]
    part = Path(_video(HERE, "part.ts", *sound, *H264, count=10)).read_bytes()
    Path("clip.ts").write_bytes(part * 2)
    out = export("clip.ts", kind)
    assert float(_probe(HERE, out, "-show_format")["format"]["duration"]) == pytest.approx(
        0.8, abs=0.1
    )


@pytest.mark.parametrize("kind", ["prores", "webm", "blur"])
@pytest.mark.parametrize("clip", ["clip.mkv", "clip.mov", "clip.ts"])
def test_a_late_clock_starts_at_once_and_a_rounded_rate_is_exact(clip, kind, export):
    sound = [*_tones("stereo", 2, 0.2), "-c:a", "aac"]
    _video(HERE, clip, *sound, *H264, "-output_ts_offset", "600", count=5, rate="24000/1001")
    out = export(clip, kind)
    expected = [Fraction(1001 * n, 24000) for n in range(5)]
    assert times_in(out) == pytest.approx(expected, abs=1e-3 if kind == "webm" else 0)
    assert float(_probe(HERE, out, "-show_format")["format"]["duration"]) < 0.3


@pytest.mark.parametrize("rate", ["60000/1001", "30000/1001", "30", "120"])
def test_matroskas_rounded_rates_become_the_usual_ones(rate, export):
    out = export(_video(HERE, "clip.mkv", *H264, count=4, rate=rate), "prores")
    assert times_in(out) == [n / Fraction(rate) for n in range(4)]


def test_sound_that_leads_up_to_the_first_picture_is_kept(export):
    _video(HERE, "video.mp4", *H264)
    sound = [*_tones("stereo", 2, 1), "-c:a", "pcm_s16le", "-c:v", "copy"]
    _ffmpeg(HERE, "-itsoffset", "0.6", "-i", "video.mp4", *sound, "-output_ts_offset", "9", "c.mkv")
    out = export("c.mkv", "prores")
    assert times_in(out)[0] == Fraction(3, 5)
    assert float(_stream(HERE, out, "a")["duration"]) == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("clip", ["clip.mov", "clip.mkv"])
def test_the_timecode_of_a_part_skips_the_dropped_numbers(clip, export):
    _video(HERE, clip, *H264, "-timecode", "01:00:59;29", count=3, rate="30000/1001")
    out = export(clip, "prores", "--start", 1)
    assert _stream(HERE, out)["tags"]["timecode"] == "01:01:00;02"


@given(
    st.integers(0, 2_000_000), st.sampled_from([(24, False), (30, False), (30, True), (60, True)])
)
def test_a_timecode_counts_back_to_its_frame(frames, counting):
    rate, drops = counting
    later = Timecode.parse(str(Timecode(0, 0, 0, 0, drops).after(frames, Fraction(rate))))
    assert later.since_midnight(Fraction(rate)) == frames and later.frames < rate
    assert not (drops and later.minutes % 10 and not later.seconds and later.frames < rate // 15)


@pytest.mark.parametrize("kind", ["prores", "blur", "mp4", "webm"])
@pytest.mark.parametrize("order", ["tff", "bff"])
def test_the_order_of_fields_is_kept_or_its_loss_is_named(order, kind, export, cli):
    fields = "-vf", f"crop=320:178,setfield={order}", "-flags", "+ildct+ilme", "-c:v", "mpeg2video"
    frame = _first_frame(HERE, export(_video(HERE, "clip.ts", *fields, "-q:v", "2"), kind))
    is_kept = (frame["interlaced_frame"], frame["top_field_first"]) == (1, order == "tff")
    assert "interlaced" in cli.err if kind == "webm" else is_kept


def hdr_clip(curve):
    """The scene, with its white where HDR has that of paper."""
    to_hdr = "format=gbrp,zscale=tin=bt709:pin=bt709:min=gbr:rin=pc:"
    to_hdr += f"t={curve}:p=bt2020:m=bt2020nc:r=tv:npl=203:agamma=0,format=yuv420p10le"
    tags = "-color_trc", curve, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"
    return _video(HERE, "clip.mkv", "-vf", to_hdr, "-c:v", "ffv1", *tags)


def saturations(rgb):
    """Of the disc and of the ground."""
    pixels = np.asarray(rgb)[[80, 160], [70, 70]].astype(float)
    return np.ptp(pixels, axis=1) / pixels.max(1)


@pytest.mark.parametrize(("curve", "number"), [("smpte2084", 16), ("arib-std-b67", 18)])
def test_hdr_is_tone_mapped_wherever_it_cannot_be_kept(curve, number, export, cli):
    clip, true = hdr_clip(curve), pytest.approx(saturations(_scene(0)), abs=0.15)
    assert saturations(open_source(clip, reading=Reading(rules=2)).frame_at(0).rgb) != true
    assert pictures_in(export(clip, "prores", "--cutouts"))[0].color_trc == number
    cli("export", "r", "--to", "coco")
    cli("export", "r", "--to", "webm")
    [webm, _], image = pictures_in("r-webm.webm"), Image.open("r-coco/images/00000.jpg")
    assert saturations(image) == true and saturations(webm.to_ndarray(format="rgb24")) == true
    cutout = np.asarray(Image.open("r/cutouts/1/00000.png"))
    assert _stream(HERE, "r-webm.webm")["color_transfer"] == "bt709"
    assert cutout[80, 70, :3] == pytest.approx(image.getpixel((70, 80)), abs=3)


@pytest.mark.parametrize(("curve", "grey"), [(16, 465), (18, 490)])
def test_tone_mapping_keeps_the_mid_tones_and_does_not_clip_the_highlights(curve, grey):
    luma = np.repeat([grey, 600 + 70 * (curve - 16), 900], 100)[None].repeat(180, 0)
    planes = [np.pad(luma, ((0, 0), (0, 20))), *[np.full((90, 160), 512)] * 2]
    picture = picture_of(planes, "yuv420p10le")
    Colours(9, 9, curve).tag(picture)
    middle, bright, brightest = tone_mapped(picture)[90, 50:300:100, 1]
    assert 130 < middle < 160 and 220 < bright < brightest < 255


@pytest.mark.parametrize(
    ("case", "side_data", "in_prores"),
    [("blur_of_hdr10", "Content light level", False), ("blur_of_360_video", "Spherical", True)],
)
def test_hdr10_and_360_tags_are_kept_or_their_loss_is_named(
    case, side_data, in_prores, export, cli
):
    class Written(Exception):
        """The case has made its clip."""

    def stop(*_):
        raise Written

    with pytest.raises(Written):
        CASES[case](HERE, stop, "")
    out = export("clip.mp4", "blur")
    own, theirs = (_first_frame(HERE, x).get("side_data_list", []) for x in (out, "clip.mp4"))
    assert side_data in _side_data(HERE, out) and "warning" not in cli.err
    assert all(x in own for x in theirs if "max_luminance" in x or "max_content" in x)
    out = export("clip.mp4", "prores")
    assert side_data in _side_data(HERE, out) if in_prores else "HDR10" in cli.err
    with av.open(out) as container:
        assert len(list(container.decode(video=0))) > 1
