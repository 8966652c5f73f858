import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standins import cuda_driver
from support import videos
from trt_vos import cuda
from trt_vos.runtime.backends.planes import DevicePlane
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.pixels import LUMA_SHARES, Encoding, Rgb, Yuv
from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.media.sources.opening import open_source


def window(pixels, rect=None, step=1):
    rgb = pixels.converted(pixels.samples(rect or Rect.whole(pixels.size), step))
    return rgb.transpose(1, 2, 0)


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("matrix", LUMA_SHARES)
def test_each_matrix_gives_ffmpegs_colours(matrix, is_full_range):
    for y, u, v in np.random.default_rng(matrix).integers(40, 216, (8, 3), np.uint8):
        chroma = np.tile([u, v], (8, 8, 1))
        flat = Yuv(np.full((16, 16), y), chroma, Encoding(matrix, is_full_range))
        assert np.abs(window(flat) - flat.rgb.astype(int)).max() <= 1


@given(st.integers(0, 2**32), st.integers(1, 7))
def test_a_window_is_the_same_part_of_the_picture_on_the_host_and_on_a_gpu(seed, step):
    random = np.random.default_rng(seed)
    luma, chroma = (random.integers(0, 256, x, np.uint8) for x in ((20, 30), (10, 15, 2)))
    (top, bottom), (left, right) = (np.sort(random.choice(x + 1, 2, False)) for x in (20, 30))
    rect, matrix = Rect(*map(int, (top, left, bottom, right))), Encoding().to_rgb
    whole = np.dstack([luma, chroma.repeat(2, 0).repeat(2, 1)]) @ matrix[:3] + matrix[3]
    expected = whole.clip(0, 255)[top:bottom:step, left:right:step]
    with pytest.MonkeyPatch.context() as patch:
        driver, planes = cuda_driver.install(patch), []
        cuda.activate(0)
        for plane in (luma, chroma):
            address = int(cuda.call("cuMemAlloc", 64 * len(plane)))
            driver.memory[address].reshape(-1, 64)[:, :30] = plane.reshape(-1, 30)
            planes.append(DevicePlane(None, 0, address, 64, plane.shape))
        for own in ((luma, chroma), planes):
            np.testing.assert_allclose(
                window(Yuv(*own, Encoding()), rect, step), expected, atol=0.51
            )


@pytest.mark.parametrize(
    ("pixels", "size", "form"),
    [("yuv420p", 48, Yuv), ("yuvj420p", 48, Yuv), ("yuv444p", 47, Rgb), ("yuv420p10le", 48, Rgb)],
)
def test_usual_video_stays_in_yuv_and_any_keeps_its_colours(pixels, size, form, tmp_path):
    frames = videos.blocks(3, size)
    source = open_source(videos.write(tmp_path / "a.mp4", frames, pixels=pixels))
    with av.open(tmp_path / "a.mp4") as container:
        expected = [
            videos.quarters(x.to_ndarray(format="rgb24")) for x in container.decode(video=0)
        ]
    for frame in (*source.frames(), *source.backward(0, 2), source.frame_at(1)):
        assert type(frame.pixels) is form
        for rgb in (frame.rgb, window(frame.pixels)):
            assert np.abs(videos.quarters(rgb) - expected[frame.index]).max() <= 3


@given(st.integers(0, 2**32), st.sampled_from([0, 0.02, 0.5, 0.98, 1]))
def test_the_run_lengths_of_a_box_are_those_of_the_frame(seed, share):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 12, 2)) < share
    mask = np.pad(mask, random.integers(0, 2, (2, 2)))
    assert rle.of_packed(PackedMask.of(mask), mask.shape) == rle.encode(mask)
