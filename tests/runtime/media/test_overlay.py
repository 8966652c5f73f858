from fractions import Fraction

import av
import numpy as np
import pytest

from support.videos import blocks, quarters, write
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.writers.overlay import overlay_writer
from trt_vos.runtime.media.writers.painting import Painter


@pytest.mark.parametrize(
    "timing", [{"rate": Fraction(24000, 1001)}, {"milliseconds": [0, 10, 20, 500, 510, 900]}]
)
def test_the_overlay_keeps_timing_and_colour_in_a_form_that_browsers_play(timing, tmp_path):
    source = open_source(
        str(write(tmp_path / "a.mp4", blocks(6, 95, 127), pixels="yuv444p", **timing))
    )
    given = list(source.frames())
    with overlay_writer(tmp_path / "b.mp4", source) as add:
        for frame in given:
            add(frame, np.zeros(source.size, np.uint8))
    made = list(open_source(str(tmp_path / "b.mp4")).frames())
    assert [x.time for x in made] == [x.time for x in given]
    assert np.abs(quarters(made[3].rgb) - quarters(given[3].rgb)).max() <= 6
    with av.open(tmp_path / "b.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == (
            "h264",
            "yuv420p",
            128,
            96,
        )
    data = (tmp_path / "b.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_each_frame_shows_its_name():
    rgb, labels = np.full((240, 320, 3), 128, np.uint8), np.zeros((240, 320), np.uint8)
    first, second = (np.asarray(Painter().picture(rgb, labels, x)) for x in ("00017", "00018"))
    rows, columns = np.nonzero((first != second).any(2))
    assert rows.min() > 220 and columns.min() > 300


def test_each_object_is_tinted_and_shows_its_id():
    rgb, labels = np.full((240, 320, 3), 128, np.uint8), np.zeros((240, 320), np.uint8)
    labels[40:200, 40:200] = 1
    one, seven = (np.asarray(Painter().picture(rgb, labels * x)).astype(int) for x in (1, 7))
    assert np.abs(one[:30] - 128).max() <= 3
    assert np.abs(one[60, 60] - seven[60, 60]).max() > 40
    badges = [picture[114:126, 116:124] for picture in (one, seven)]
    assert badges[0].min() < 30 and badges[0].max() > 130
    assert np.abs(badges[0] - badges[1]).max() > 100


def test_an_object_with_a_class_shows_it():
    rgb, labels = np.full((240, 320, 3), 128, np.uint8), np.ones((240, 320), np.uint8)
    plain, dog, cat = (
        np.asarray(Painter({1: x}.get).picture(rgb, labels)) for x in (None, "dog", "cat")
    )
    assert (dog.max(2) < 30).sum() > 2 * (plain.max(2) < 30).sum() and (dog != cat).any()
