import numpy as np
import pytest
from PIL import Image

from trt_vos.runtime.inference.pixels import Rgb
from trt_vos.runtime.inference.shots import CutFinder


def landscape(seed, size=(180, 640)):
    """Blotches round a colour of its own, with fine detail on them."""
    chance = np.random.default_rng(seed)
    layers = (
        Image.fromarray(chance.integers(0, 256, (size[0] // n, size[1] // n, 3), np.uint8))
        for n in (40, 6)
    )
    coarse, fine = (np.asarray(x.resize(size[::-1], Image.Resampling.BICUBIC)) for x in layers)
    tint = np.roll([150, 60, 10], seed)
    return (0.25 * coarse + 0.15 * fine + tint).astype(np.uint8)


def cuts_in(frames):
    finder = CutFinder()
    return [n for n, rgb in enumerate(frames) if finder.starts_shot(Rgb(rgb).thumbnail)]


def pan(seed, step=4):
    return [landscape(seed)[:, x : x + 320] for x in range(0, 4 * step, step)]


def boxed(rgb):
    return np.pad(rgb, [(0, 0), (200, 200), (0, 0)])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("change", [lambda x: x, lambda x: x // 8, boxed])
def test_cuts_are_found_both_ways_in_dark_and_pillarboxed_video(seed, change):
    frames = [change(x) for x in (*pan(seed), *pan(seed + 1), *pan(seed))]
    assert cuts_in(frames) == cuts_in(frames[::-1]) == [4, 8]


@pytest.mark.parametrize("seed", range(5))
def test_a_fast_pan_and_a_flash_are_no_cuts(seed):
    assert cuts_in(pan(seed, step=80)) == []
    for added in (60, 255):
        frames = pan(seed)
        frames[2] = np.minimum(frames[2].astype(int) + added, 255).astype(np.uint8)
        assert cuts_in(frames) == []


def test_black_frames_between_two_shots_hide_no_cut():
    assert cuts_in([*pan(0), np.zeros((180, 320, 3), np.uint8), *pan(1)]) == [5]
