import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from support.running import drawn, iou
from trt_vos import InputError
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.media.images import PALETTE, write_labels
from trt_vos.runtime.prompts.mask_reader import MaskReader

(PHOTO,), (LABELS,) = drawn(1, objects=3, size=(240, 320))
ONE = (LABELS == 1).view(np.uint8)
COLOURS = np.uint8([[0, 0, 0], [255, 0, 0], [10, 220, 40], [250, 250, 30]])
picture = Image.fromarray


def read(tmp_path, image, name="mask.png", size=LABELS.shape, kind="auto", void=True, **saving):
    image.save(tmp_path / name, **saving)
    return MaskReader(size, kind, void=void).read(tmp_path / name)


def indexed(labels, palette=PALETTE):
    image = picture(labels)
    image.putpalette(np.uint8(palette).tobytes())
    return image


def smooth(array, radius=1.2):
    return picture(array).filter(ImageFilter.GaussianBlur(radius))


def cut_out(rgb, alpha):
    return picture(np.dstack([rgb, alpha]))


def same_objects(found, expected, least):
    """Whatever their ids."""
    assert len(ids_in(found)) == len(ids_in(expected))
    for x in ids_in(expected):
        assert iou(found == np.bincount(found[expected == x]).argmax(), expected == x) >= least


OWN = np.uint8([0, 3, 200, 254])[LABELS]
EXACT = {
    "indexed": (indexed(OWN), OWN),
    "indexed with a palette of its own": (indexed(LABELS, 255 - COLOURS), LABELS),
    "indexed with white first": (indexed(1 - ONE, [[255] * 3, [0] * 3]), ONE),
    "grey": (picture(OWN), OWN),
    "grey as RGB": (picture(OWN).convert("RGB"), OWN),
    "0 and 255": (picture(ONE * 255), ONE),
    "0 and 255, opaque RGBA": (picture(ONE * 255).convert("RGBA"), ONE),
    "1-bit": (picture(ONE > 0), ONE),
    "16-bit ids": (picture(OWN.astype(np.uint16)), OWN),
    "16-bit white": (picture(ONE * np.uint16(65535)), ONE),
    "DAVIS's colours": (picture(PALETTE[OWN]), OWN),
    "one colour": (picture(COLOURS[ONE]), ONE),
    "one colour on white": (picture(255 - COLOURS[ONE]), ONE),
    "a cut-out": (cut_out(PHOTO, ONE * 255), ONE),
    "a translucent brush": (cut_out(COLOURS[ONE], ONE * 100), ONE),
    "grey with alpha": (cut_out(PHOTO, ONE * 255).convert("LA"), ONE),
    "void": (indexed(np.where(LABELS == 3, np.uint8(255), LABELS)), LABELS * (LABELS < 3)),
    "twice the size": (indexed(OWN.repeat(2, 0).repeat(2, 1)), OWN),
}


@pytest.mark.parametrize("form", EXACT)
def test_each_form_reads_as_its_clean_one(form, tmp_path):
    image, expected = EXACT[form]
    assert np.array_equal(read(tmp_path, image), expected)


NEAR = {
    "anti-aliased": (smooth(ONE * 255, 0.7), "a.png", ONE),
    "feathered": (smooth(ONE * 255, 3), "a.png", ONE),
    "anti-aliased, 16-bit": (picture(np.asarray(smooth(ONE * 255)) * np.uint16(257)), "a.png", ONE),
    "anti-aliased, with an optimised palette": (smooth(ONE * 255).quantize(64), "a.png", ONE),
    "a cut-out with soft alpha": (cut_out(PHOTO, smooth(ONE * 255)), "a.png", ONE),
    "JPEG": (picture(ONE * 255), "a.jpg", ONE),
    "JPEG in RGB": (picture(ONE * 255).convert("RGB"), "a.JPG", ONE),
    "WebP": (picture(ONE * 255), "a.webp", ONE),
    "colours": (picture(COLOURS[LABELS]), "a.bmp", LABELS),
    "anti-aliased colours": (smooth(COLOURS[LABELS]), "a.png", LABELS),
    "JPEG colours": (picture(COLOURS[LABELS]), "a.jpg", LABELS),
    "JPEG of DAVIS's colours": (picture(PALETTE[LABELS]), "a.jpg", LABELS),
    "half the size": (indexed(LABELS[1::2, 1::2]), "a.png", LABELS),
}


@pytest.mark.parametrize("form", NEAR)
def test_soft_edges_make_no_objects_of_their_own(form, tmp_path):
    image, name, expected = NEAR[form]
    same_objects(read(tmp_path, image, name), expected, 0.92)


@pytest.mark.parametrize(
    ("image", "name", "settled"),
    [
        (
            cut_out(COLOURS[LABELS], np.uint8(LABELS > 0) * 255),
            "a.png",
            {"binary": 1, "colours": 3},
        ),
        (smooth(LABELS * 80), "a.png", {"binary": 1, "colours": 3}),
        (picture(LABELS * np.int32(100000)), "a.tif", {"binary": 1}),
    ],
)
def test_an_ambiguous_mask_names_the_flag_that_settles_it(image, name, settled, tmp_path):
    with pytest.raises(InputError, match="--mask-kind"):
        read(tmp_path, image, name)
    for kind, objects in settled.items():
        assert len(ids_in(read(tmp_path, image, name, kind=kind))) == objects


def test_ids_may_have_16_bits(tmp_path):
    labels = LABELS * np.uint16(1000)
    assert np.array_equal(read(tmp_path, picture(labels)), labels)
    lone = picture((LABELS == 1) * np.uint16(300))
    assert [ids_in(read(tmp_path, lone, kind=x)) for x in ("auto", "labels")] == [[1], [300]]


def test_no_void_keeps_255(tmp_path):
    labels = np.uint8([0, 1, 2, 255])[LABELS]
    assert np.array_equal(read(tmp_path, indexed(labels), void=False), labels)


def test_a_colour_is_the_same_object_in_every_mask(tmp_path):
    reader = MaskReader(LABELS.shape)
    picture(COLOURS[LABELS]).save(tmp_path / "all.png")
    picture(COLOURS[LABELS * (LABELS == 3)]).save(tmp_path / "one.png")
    first, second = (reader.read(tmp_path / x) for x in ("all.png", "one.png"))
    assert np.array_equal(second, first * (LABELS == 3))


def test_wrong_files_are_refused(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (*LABELS.shape, 3), np.uint8)
    for image, message in (
        (indexed(LABELS.T), "240x320 and the video 320x240"),
        (picture(noise), "photograph"),
        (Image.new("1", (9000, 9)), "from 1 to 8192"),
    ):
        with pytest.raises(InputError, match=message):
            read(tmp_path, image)
    (tmp_path / "text.png").write_text("not a picture")
    with pytest.raises(InputError, match="damaged or is not an image"):
        MaskReader((9, 9)).read(tmp_path / "text.png")


rectangles = st.tuples(st.integers(1, 254), *[st.integers(1, 38)] * 2, *[st.integers(1, 20)] * 2)


@given(st.lists(rectangles, min_size=1, max_size=30), st.sampled_from(["P", "RGB", "written"]))
def test_any_label_map_survives_however_thin_its_objects(tmp_path, shapes, form):
    labels = np.zeros((60, 60), np.uint8)
    for object_id, top, left, tall, wide in shapes:
        labels[top : top + tall, left : left + wide] = object_id
    if form == "written":
        write_labels(tmp_path / "a.png", labels)
    else:
        indexed(labels).convert(form).save(tmp_path / "a.png")
    found = MaskReader(labels.shape).read(tmp_path / "a.png")
    is_all_grey = form == "RGB" and not np.ptp(PALETTE[labels], axis=2).any()
    assert np.array_equal(found, PALETTE[labels, 0] if is_all_grey else labels)


@given(st.lists(rectangles, min_size=1, max_size=30), st.sampled_from([np.uint8, np.uint16]))
def test_any_grey_label_map_survives(tmp_path, shapes, dtype):
    labels = np.zeros((60, 60), dtype)
    for object_id, top, left, tall, wide in shapes:
        labels[top : top + tall, left : left + wide] = object_id
    # A sliver between two greys looks like a soft edge, so only thick regions need no flag.
    assert np.array_equal(read(tmp_path, picture(labels), size=(60, 60), kind="labels"), labels)
    thick = labels.repeat(4, 0).repeat(4, 1)
    assert np.array_equal(read(tmp_path, picture(thick), size=thick.shape), thick)


LAYERS = np.array([x == LABELS for x in (1, 2, 3)])
ARRAYS = {
    "booleans": (ONE > 0, ONE),
    "ids": (LABELS.astype(np.int64), LABELS),
    "ids with -1 for the rest": (np.where(LABELS > 0, LABELS, -1.0), LABELS),
    "logits of SAM": (np.where(ONE, 7.5, -9).astype(np.float16)[None, None], ONE),
    "probabilities": (0.1 + 0.8 * ONE[..., None], ONE),
    "a layer for each object": (LAYERS, LABELS),
    "logits for each object": (np.where(LAYERS, 4.0, -4.0)[:, None], LABELS),
    "a picture": (PALETTE[OWN], OWN),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_each_array_reads_as_its_objects(form, tmp_path):
    values, expected = ARRAYS[form]
    np.save(tmp_path / "a.npy", values)
    assert np.array_equal(MaskReader(LABELS.shape).read(tmp_path / "a.npy"), expected)


def test_a_pickle_is_not_read(tmp_path):
    np.save(tmp_path / "a.npy", {"mask": ONE}, allow_pickle=True)
    with pytest.raises(InputError, match="pickles are not read"):
        MaskReader(LABELS.shape).read(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (picture(16 + ONE * 219).convert("RGB"), "a.png"),
        (picture(4096 + ONE * np.uint16(56064)), "a.png"),
        (smooth(16 + ONE * 219), "a.png"),
        (picture(16 + ONE * 219), "a.jpg"),
    ],
)
def test_a_matte_in_video_range_is_one_object(image, name, tmp_path, caplog):
    found = read(tmp_path, image, name)
    assert ids_in(found) == [1] and iou(found > 0, ONE > 0) > 0.97 and not caplog.text


def test_a_mask_with_no_background_names_the_flag_that_gives_it_one(tmp_path, caplog):
    image = picture(90 + ONE * 100)
    assert ids_in(read(tmp_path, image)) == [90, 190] and "--mask-kind binary" in caplog.text
    assert np.array_equal(read(tmp_path, image, kind="binary"), ONE)


def read_all(tmp_path, *images):
    reader = MaskReader(LABELS.shape)
    for n, image in enumerate(images):
        image.save(tmp_path / f"{n}.png")
    return [reader.read(tmp_path / f"{n}.png") for n in range(len(images))]


@pytest.mark.parametrize("first", [PALETTE[2], (255, 255, 255), (9, 200, 200)])
def test_a_colour_keeps_its_id_when_others_join_it(first, tmp_path):
    alone, joined = np.uint8([[0] * 3, [0] * 3, [0] * 3, first]), np.uint8([*COLOURS[:3], first])
    earlier, later = read_all(tmp_path, picture(alone[LABELS]), picture(joined[LABELS]))
    assert np.array_equal(later * (LABELS == 3), earlier) and len(ids_in(later)) == 3


def test_a_lone_white_object_may_be_corrected_in_red(tmp_path):
    assert np.array_equal(read_all(tmp_path, picture(ONE * 255), picture(COLOURS[ONE]))[1], ONE)


def test_palettes_that_swap_their_indices_get_a_warning(tmp_path, caplog):
    swapped = np.uint8([0, 2, 1, 3])
    read_all(tmp_path, indexed(LABELS, COLOURS), indexed(swapped[LABELS], COLOURS[swapped]))
    assert "--mask-kind colours" in caplog.text
