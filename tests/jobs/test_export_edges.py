"""The soft edge of cut-outs and mattes, and the new background of an MP4."""

from pathlib import Path

import numpy as np
import OpenEXR
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from scipy import ndimage

from standins.colour_engine import BLUE, GREEN, RED
from support import squares
from support.running import masks_in
from support.watching import alpha_in, pictures_in
from trt_vos.runtime.media.writers.edges import Edges
from trt_vos.runtime.media.writers.matting import remove_spill, soft_matte


def disc(x=60.0, radius=25):
    """Its opacity, with an edge 3 pixels wide."""
    rows, columns = np.indices(squares.SIZE)
    return (0.5 + (radius - np.hypot(rows - 48, columns - x)) / 3).clip(0, 1)


def over_green(alpha):
    return np.rint(np.multiply.outer(alpha, RED) + np.multiply.outer(1 - alpha, GREEN)).astype("u1")


ALPHAS = np.array([disc(60 + 0.4 * n) for n in range(3)])
EDGE = (ALPHAS[0] > 0.3) & (ALPHAS[0] < 0.7)


@pytest.fixture
def track(colours, cli):
    squares.save("frames", map(over_green, ALPHAS))
    Image.fromarray(ALPHAS[0] > 0.5).save("first.png")
    return lambda *flags: cli(
        "infer", "frames", "--engine", colours, "--mask", "first.png", "--out", "r", *flags
    )


def errors(mattes):
    return np.abs(np.divide(mattes, 255) - ALPHAS).sum((1, 2))


@pytest.mark.parametrize(
    ("kind", "out"), [("prores", "a.mov"), ("webm", "a.webm"), ("matte", "a.mov")]
)
def test_the_edge_is_the_pictures_on_marked_and_tracked_frames_alike(kind, out, track, cli):
    track()
    cli("export", "r", "--to", kind, "--out", out)
    hard = errors([(x > 0) * 255 for x in masks_in("r").values()])
    assert (errors(alpha_in(out)) < 0.5 * hard).all()
    if kind != "matte":
        edge = pictures_in(out)[0].to_ndarray(format="rgb24")[EDGE]
        assert edge.mean(0) == pytest.approx(RED, abs=25)


def test_every_kind_of_matte_has_the_same_edge(track, cli):
    track("--mattes", "soft", "--cutouts")
    cli("export", "r", "--to", "matte", "--soft")
    cli("export", "r", "--to", "exr")
    expected = alpha_in("r-matte.mov")[0]
    cutout = np.asarray(Image.open("r/cutouts/1/00000.png"))
    assert np.array_equal(Image.open("r/mattes/1/00000.png"), expected)
    assert np.array_equal(cutout[..., 3], expected)
    assert cutout[EDGE][:, :3].mean(0) == pytest.approx(RED, abs=25)
    for channel in OpenEXR.File("r-exr/00000.exr", separate_channels=True).channels().values():
        assert np.array_equal(np.rint(channel.pixels.astype(float) * 255), expected)


def test_an_mp4_has_the_objects_over_a_colour_or_an_image_that_fills_the_frame(track, cli):
    track()
    Path("white").mkdir()  # only a file is taken for an image
    wide = np.full((20, 80, 3), 255, np.uint8)
    wide[:, 20:60] = BLUE
    Image.fromarray(wide).save("wide.png")
    for background, colour in (("white", (255,) * 3), ("#000", (0,) * 3), ("wide.png", BLUE)):
        cli("export", "r", "--to", "mp4", "--background", background, "--overwrite")
        rgb = pictures_in("r-mp4.mp4")[0].to_ndarray(format="rgb24").astype(int)
        assert rgb[[2, 93], [2, 125]] == pytest.approx(np.array([colour] * 2), abs=5)
        assert rgb[48, 60] == pytest.approx(RED, abs=5)
        assert rgb[EDGE].mean(0) == pytest.approx(np.add(RED, colour) / 2, abs=25)


def test_a_jittering_mask_gives_a_steady_edge():
    rgb, masks = over_green(disc()), [disc(60 + x, 25 + y) > 0.5 for x, y in ((1, 0), (-1, 0.5))]
    first, second = (soft_matte(rgb, x) / 255 for x in masks)
    assert np.linalg.norm(first - second) < 0.4 * np.linalg.norm(masks[0] ^ masks[1])


def test_objects_that_meet_leave_no_seam():
    rgb = squares.frame((RED, 20, 30, 40), (BLUE, 60, 30, 40))
    rgb[:, 59:61] = 90
    left, right = np.zeros((2, *squares.SIZE), bool)
    left[30:70, 20:60] = right[30:70, 60:100] = True
    assert (Edges().matte(rgb, [left, right])[40:60, 50:70] == 255).all()


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2)), st.integers(1, 30), st.integers(0, 9))
def test_only_pixels_near_the_edge_change(cells, scale, seed):
    mask = np.kron(cells, np.ones((scale, scale), bool))
    rgb = np.random.default_rng(seed).integers(0, 256, (*mask.shape, 3), np.uint8)
    matte, cleaned = soft_matte(rgb, mask), rgb.copy()
    is_far = ndimage.maximum_filter(mask, 25) == ndimage.minimum_filter(mask, 25)
    assert np.array_equal(matte[is_far], mask[is_far] * 255)
    remove_spill([*np.moveaxis(cleaned, 2, 0)], matte)
    assert np.array_equal(cleaned[matte % 255 == 0], rgb[matte % 255 == 0])


def test_real_stills_have_far_less_error_than_with_a_hard_mask(shared):
    soft = hard = 0
    for path in (shared / "clips/alpha").glob("*.jpg"):
        alpha = np.asarray(Image.open(path.with_name(f"{path.stem}-alpha.png")).convert("L"), int)
        soft += np.abs(soft_matte(np.asarray(Image.open(path)), alpha > 127) - alpha).sum()
        hard += np.abs((alpha > 127) * 255 - alpha).sum()
    assert 0 < soft <= 0.68 * hard
