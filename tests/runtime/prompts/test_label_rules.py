"""The rules by which label files are read, and put on a clip's frames."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from support import squares, videos
from trt_vos import InputError
from trt_vos.runtime.masks import rle
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.writers.outlines import outline
from trt_vos.runtime.prompts import yolo
from trt_vos.runtime.prompts.label_files import read_any_prompts

BOX, CORNERS = "0.5 0.5 0.25 0.5", (48, 24, 80, 72)
SQUARE = "0.25 0.25 0.5 0.25 0.5 0.5 0.25 0.5"
POSE = np.random.default_rng(0).uniform((0.4, 0.3, 0.1), (0.6, 0.7, 0.9), (17, 3)).round(4)
HASH = "_jpg.rf.0a1b2c"


def words(numbers):
    return " ".join(f"{x:g}" for x in np.ravel(numbers))


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes files, and reads the first, or its folder, for a clip of 4 frames."""

    def read(files, clip="clip.mp4"):
        for name, content in ({"classes.txt": "ball\nbox"} | files).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            if content is not None:
                Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
        path = Path(Path(next(iter(files))).parts[0])
        return read_any_prompts(path, open_source(clip), Path(clip).stem, None, 0)

    monkeypatch.chdir(tmp_path)
    videos.write("clip.mp4", squares.street(4))
    return read


@pytest.mark.parametrize(
    ("ending", "object_id"),
    [
        ("", 1),
        ("0.9", 1),
        ("1.0", 1),
        ("7", 7),
        ("0.9 7", 7),
        ("0.9 1", 1),
        ("0.9 7.0", 7),
        ("0.9 -1", 1),
    ],
)
@pytest.mark.parametrize(
    ("numbers", "description", "corners"),
    [
        (BOX, "", 0),
        (f"{SQUARE} 0.2 0.4", "", 5),
        (f"{BOX} 0.5 0.4 2 0 0 0 0.45 0.6 1", "", 0),
        (f"{BOX} {words(POSE)}", "kpt_shape: [17, 3]", 0),
        (f"{BOX} {words(POSE[:, :2])}", "kpt_shape: [17, 2]", 0),
    ],
    ids=["box", "polygon", "visibilities", "confidences", "keypoints"],
)
def test_a_yolo_line_may_end_in_a_score_and_an_id(
    numbers, description, corners, ending, object_id, read
):
    [entry] = read({"a.txt": f"0 {numbers} {ending}", "data.yaml": f"nc: 1\n{description}"})
    assert (entry.id, entry.class_name) == (object_id, "ball")
    assert [len(x) for x in entry.polygons] == [corners] if corners else entry.box == CORNERS


def test_a_polygon_may_end_on_the_border(read):
    [entry] = read({"a.txt": "0 0.2 0.5 0.3 0.4 0.5 0.5 0.5 1 0.2 1"})
    assert len(entry.polygons[0]) == 5


@pytest.mark.parametrize("columns", [2, 3])
def test_keypoints_that_nothing_announces_are_not_taken_for_a_polygon(columns, read):
    with pytest.raises(InputError, match="kpt_shape"):
        read({"a.txt": f"0 {BOX} {words(POSE[:, :columns])}"})


@given(cells=arrays(bool, (5, 7)).filter(np.any))
def test_our_own_polygons_are_read_as_polygons(cells, tmp_path_factory):
    points = outline(np.pad(np.kron(cells, np.ones((3, 3), bool)), 9), through_pixels=True) + 0.25
    path = tmp_path_factory.mktemp("labels") / "a.txt"
    path.write_text("0 " + " ".join(f"{x:.6f}" for x in (points / (39, 33)).flat))
    [image] = yolo.labelled_images([path], (33, 39))
    assert np.allclose(image.shapes[0].polygons[0], points, atol=1e-3)


def test_a_track_keeps_its_most_frequent_class(read):
    entries = read({f"labels/{n}.txt": f"{int(n == 0)} {BOX} 0.9 4" for n in range(3)})
    assert [(x.frame, x.id, x.class_name) for x in entries] == [(n, 4, "ball") for n in range(3)]


def test_a_turned_box_is_a_box_with_a_click_in_its_middle(read):
    corners = np.array([[40, 20], [80, 60], [70, 70], [30, 30]])
    [entry] = read({"a.txt": f"0 {words(corners / (128, 96))}"})
    assert entry.box == pytest.approx((30, 20, 80, 70), abs=0.01) and not entry.polygons
    assert entry.points == [pytest.approx((55, 45), abs=0.01)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "names: [no, box]"),
        ("toys.yaml", "names:\n  0: no"),
        ("data.yml", "names: {'0': 'no'}"),
        ("toys.names", "no"),
    ],
)
def test_classes_are_named_in_any_of_the_usual_ways(name, text, read):
    [entry] = read({"labels/val/0.txt": f"0 {BOX}", name: text, "classes.txt": None})
    assert entry.class_name == "no"


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    "text",
    [
        ALIASES + "names: *a12",
        "names: " + "[" * 5000,
        f"names:\n  ? {'9' * 5000}\n  : a",
        "names: a, b",
        "names: ../../etc/hosts",
        'names: ["\\ud83d"]',
    ],
    ids=["aliases", "deep", "digits", "text", "elsewhere", "half an emoji"],
)
def test_a_bad_data_yaml_is_refused(text, read):
    with pytest.raises(InputError, match=r"`names`|half of a character"):
        read({"a.txt": f"0 {BOX}", "data.yaml": text, "classes.txt": None})


def coco(names, size=squares.SIZE, **more):
    """Each image has one box, whose track is the image's place in the list, from 1."""
    images = [x if isinstance(x, dict) else {"file_name": x} for x in names]
    about = {"category_id": "1", "bbox": [8, 60, 20, 20]} | more
    return {
        "images": [
            {"id": n, "height": size[0], "width": size[1]} | x for n, x in enumerate(images)
        ],
        "annotations": [{"image_id": n, "track_id": n + 1} | about for n in range(len(images))],
        "categories": [{"id": 1, "name": "ball"}],
        "videos": [{"id": 1, "name": "other.mp4"}, {"id": 2, "name": "clip.mp4"}],
    }


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["clip_2_0000.jpg", "clip_0002.jpg", "clip2_0001.jpg"], [(2, 2)]),
        (["other/00000.jpg", "videos/clip/00002.jpg"], [(2, 2)]),
        (["other_frame_0.jpg", "Clip.mp4_frame_2.jpg"], [(2, 2)]),
        ([{"file_name": f"{n}.jpg", "video_id": n} for n in (1, 2)], [(2, 2)]),
        (["train/frame_0.jpg", "val/frame_3.jpg"], [(0, 1), (3, 2)]),
        (["frame_0001.jpg", "frame_0004.jpg"], [(0, 1), (3, 2)]),
        (["00002.jpg", "00004.jpg"], [(1, 1), (3, 2)]),
    ],
)
def test_only_this_clips_images_count_each_on_its_own_frame(names, expected, read, caplog):
    assert [(x.frame, x.id) for x in read({"a.json": coco(names)})] == expected
    assert not caplog.records


@pytest.mark.parametrize("names", [["a_0.jpg", "b_1.jpg"], ["a/0.jpg", "b/1.jpg"]])
def test_a_set_of_several_clips_that_names_none_as_this_one_is_refused(names, read):
    with pytest.raises(InputError, match="several clips"):
        read({"a.json": coco(names)})


def test_numbers_from_one_are_known_by_ultralytics_names_and_otherwise_warned_of(read, caplog):
    assert [x.frame for x in read({f"one/clip_{n}.txt": f"0 {BOX} 3" for n in (1, 2)})] == [0, 1]
    assert not caplog.records
    assert [x.frame for x in read({f"two/img{n}.txt": f"0 {BOX} 3" for n in (1, 2)})] == [1, 2]
    assert "no image 0" in caplog.text


def test_labels_from_zero_fit_files_from_one(read):
    frames = squares.save("frames", squares.street(4), first=1)
    assert [x.frame for x in read({"a.json": coco(["f_0.jpg", "f_3.jpg"])}, frames)] == [0, 3]


def test_a_stretched_mask_is_fitted_and_a_padded_copy_refused(read):
    mask = np.zeros((64, 64), bool)
    mask[32:, :16] = True
    files = {"a.json": coco([f"0{HASH}.jpg"], (64, 64), segmentation=rle.encode(mask))}
    found = read(files)[0].rle.mask()
    assert found[48:, :32].all() and found.sum() == 48 * 32
    with pytest.raises(InputError, match="cropped or padded"):
        read(files | {"README.roboflow.txt": "* Resize to 64x64 (Fit (black edges))"})


@pytest.mark.parametrize(
    "nest", [np.ravel, np.array, lambda x: np.array([x]), lambda x: np.ravel(x)[None]]
)
def test_a_coco_polygon_may_be_nested_in_any_way(nest, read):
    corners = [(4, 4), (40, 4), (9, 30)]
    assert read({"a.json": coco(["0.jpg"], segmentation=nest(corners).tolist())})[0].polygons == [
        corners
    ]


def labelme(*shapes):
    keys = "label", "shape_type", "points", "group_id"
    shapes = [dict(zip(keys, x, strict=False)) for x in shapes]
    return {"a.json": {"shapes": shapes, "imageHeight": 96, "imageWidth": 128}}


def test_labelmes_background_cuts_a_hole_in_what_was_drawn_before(read):
    ring = "ring", "polygon", [[10, 10], [50, 10], [50, 50], [10, 50]]
    hole = "_background_", "rectangle", [[20, 20], [40, 40]]
    inside = "ball", "circle", [[30, 30], [35, 30]]
    first, second = read(labelme(ring, hole, inside))
    assert first.rle.mask().sum() == 1200 and second.class_name == "ball" and second.polygons


def test_the_points_of_one_pose_are_one_object(read):
    [entry] = read(labelme(("nose", "point", [[9, 9]], 3), ("tail", "point", [[30, 9]], 3)))
    assert (entry.id, entry.class_name, len(entry.points)) == (3, None, 2)
