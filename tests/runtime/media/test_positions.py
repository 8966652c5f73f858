from fractions import Fraction

import pytest

from support import squares, videos
from trt_vos import InputError
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.sources.positions import position


def plates(folder, first, count=4):
    return open_source(squares.save(folder, videos.blocks(count, 2, 2), "plate.{:04d}.png", first))


@pytest.mark.parametrize(
    ("first", "count", "frame", "index", "warns"),
    [
        (1001, 4, "plate.1003", 2, False),
        (1001, 4, "1003", 2, False),
        (1001, 4, 1003, 2, False),
        (1001, 4, "3", 3, False),
        (101, 120, "110", 9, True),
        (101, 120, 110, 110, False),
        (1, 4, "2", 2, True),
        (1, 4, "4", 3, False),
        (0, 30, "1s", 24, False),
    ],
)
def test_a_number_is_a_position_or_a_plates_own(
    first, count, frame, index, warns, tmp_path, caplog
):
    assert position(plates(tmp_path, first, count), frame, "--frame") == index
    assert bool(caplog.text) == warns


@pytest.mark.parametrize("frame", ["1010", "1000", "9", "soon", "-1"])
def test_an_end_that_names_no_plate_is_refused(frame, tmp_path):
    with pytest.raises(InputError, match=r"--end: .* named plate\.1001 to plate\.1004"):
        position(plates(tmp_path, 1001), frame, "--end", may_exceed=True)


def test_an_end_beyond_a_video_is_its_end_with_a_warning(tmp_path, caplog):
    source = open_source(videos.write(tmp_path / "a.mp4", videos.blocks(4)))
    assert position(source, "999", "--end", may_exceed=True) >= 3 and "beyond" in caplog.text
    with pytest.raises(InputError, match="no frame 0:10"):
        position(source, "0:10", "--start")


def test_a_time_names_the_frame_that_shows_then_at_any_rate(tmp_path):
    times = [5000, 5010, 5020, 5500, 5510, 66000]
    source = open_source(videos.write(tmp_path / "a.mkv", videos.blocks(6), milliseconds=times))
    found = [position(source, x, "") for x in ("0.0", "0.01", "0.4s", "0:00.5", "1:00", "00:01:01")]
    assert found == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("rate", "start", "later"),
    [
        (Fraction(25), "01:00:59:23", "01:01:00:01"),
        (Fraction(30000, 1001), "01:00:59;28", "01:01:00;03"),
    ],
)
def test_a_timecode_counts_from_the_files_own(rate, start, later, tmp_path):
    def prepare(stream):
        stream.metadata["timecode"] = start

    source = open_source(
        videos.write(tmp_path / "a.mov", videos.blocks(6), rate=rate, prepare=prepare)
    )
    assert position(source, later, "") == 3
    with pytest.raises(InputError, match=f"from timecode {start}"):
        position(source, "00:00:00:01", "")
