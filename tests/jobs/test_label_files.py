"""Prompts from the files that labelling tools write."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from support import squares, videos
from support.running import iou, masks_in
from trt_vos.runtime.masks import rle
from trt_vos.runtime.prompts.shapes import RunLengths

PERSON = [[40, 30], [70, 30], [70, 60], [40, 60]]
PERSON_MASK = np.zeros(squares.SIZE, bool)
PERSON_MASK[30:60, 40:70] = True
YOLO = f"1 {' '.join(f'{x / 128} {y / 96}' for x, y in PERSON)}\r\n0 0.14 0.73 0.156 0.21 0.9\r\n"


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def coco(*annotations, images=("00000.png",), size=squares.SIZE):
    return {
        "images": [
            {"id": n, "file_name": name, "height": size[0], "width": size[1]}
            for n, name in enumerate(images)
        ],
        "categories": [{"id": 5, "name": "person"}, {"id": 9, "name": "dog"}],
        "annotations": [{"image_id": 0, "category_id": 5} | x for x in annotations],
    }


def labelme(*shapes):
    shapes = [{"label": "person", "group_id": None, "flags": {}} | x for x in shapes]
    return {"version": "5.5.0", "shapes": shapes, "imageHeight": 96, "imageWidth": 128}


def png_of(mask):
    encoded = io.BytesIO()
    Image.fromarray(mask.astype(np.uint8)).save(encoded, "PNG")
    return base64.b64encode(encoded.getvalue()).decode()


DOG_BOX = {"category_id": 9, "bbox": [8, 60, 20, 20], "segmentation": []}
DOG_RECTANGLE = {"label": "dog", "shape_type": "rectangle", "points": [[28, 80], [8, 60]]}
DOUBLED = np.kron(PERSON_MASK, np.ones((2, 2), bool))
MANY = [{"id": n + 1, "points": [[n % 128, 5 + n // 128]]} for n in range(256)]
FILES = {
    "ours.json": {
        "format": 1,
        "prompts": [
            {"id": 1, "class": "person", "polygons": [PERSON]},
            {"id": 2, "class": "dog", "points": [[18, 70]]},
        ],
    },
    "polygon.json": coco({"segmentation": [np.ravel(PERSON).tolist()]}, DOG_BOX),
    "rle.json": coco({"segmentation": rle.encode(PERSON_MASK), "iscrowd": 1}, DOG_BOX),
    "larger.json": coco(
        {"segmentation": rle.encode(DOUBLED)},
        DOG_BOX | {"bbox": [16, 120, 40, 40]},
        size=(192, 256),
    ),
    "grouped.json": labelme(
        {"points": PERSON[:3], "group_id": 4},
        {"points": [*PERSON[2:], PERSON[0]], "group_id": 4},
        DOG_RECTANGLE,
    ),
    "painted.json": labelme(
        {"shape_type": "mask", "points": [[40, 30], [69, 59]], "mask": png_of(np.ones((30, 30)))},
        {"shape_type": "line", "points": [[0, 0], [9, 9]]},
        {"label": "dog", "shape_type": "circle", "points": [[18, 70], [29, 70]]},
    ),
    "labels/train/first.txt": YOLO,
}


@pytest.fixture
def infer(colours, cli):
    squares.save("street", squares.street(4))
    write("data.yaml", "names:\n  0: dog\n  1: person\n")
    return ("infer", "street", "--engine", colours, "--overwrite", "--prompts")


def found_in(run):
    return [(x["id"], x["class_name"], x["prompted"]) for x in run["objects"]]


@pytest.mark.parametrize("name", FILES)
def test_labels_give_objects_and_their_classes(name, infer, cli):
    assert found_in(cli.json(*infer, write(name, FILES[name]))) == [(1, "person", 0), (2, "dog", 0)]
    first = masks_in("street-vos")["00000"]
    assert np.array_equal(first == 1, PERSON_MASK)
    assert iou(first == 2, squares.street()[0][..., 2] > 200) > 0.75


def test_a_file_belongs_to_the_frame_of_its_name(infer, cli):
    assert found_in(cli.json(*infer, write("00002.txt", YOLO)))[0] == (1, "person", 2)
    assert found_in(cli.json(*infer, "00002.txt", "--frame", 1))[0] == (1, "person", 1)
    videos.write("street.mp4", squares.street(4))
    run = cli.json("infer", "street.mp4", *infer[2:], "00002.txt")
    assert found_in(run)[0] == (1, "person", 0) and "--frame chooses" in run["warnings"][0]


def test_frames_with_no_track_ids_are_not_all_taken_as_new_objects(infer, cli):
    for number in (1, 3):
        write(f"labels/frame_{number}_jpg.rf.0a1b2.txt", YOLO)
    run = cli.json(*infer, "labels")
    assert found_in(run) == [(1, "person", 1), (2, "dog", 1)] and "no track ids" in cli.err
    assert found_in(cli.json(*infer, "labels", "--frame", 3))[0] == (1, "person", 3)


def test_track_ids_link_the_frames_of_this_clip(infer, cli):
    person = {"segmentation": rle.encode(PERSON_MASK), "attributes": {"track_id": 0}}
    dogs = [DOG_BOX | {"image_id": n, "track_id": 299} for n in (1, 2)]
    content = coco(
        person, person | {"image_id": 1}, *dogs, images=("00000.png", "a\\00002.png", "b1.jpg")
    )
    assert found_in(cli.json(*infer, write("c.json", content))) == [
        (1, "person", 0),
        (300, "dog", 2),
    ]
    assert np.array_equal(masks_in("street-vos")["00002"] == 1, PERSON_MASK)


def test_an_exported_data_set_gives_its_masks_back(infer, cli):
    cli(*infer, write("ours.json", FILES["ours.json"]), "--out", "first")
    cli("export", "first", "--to", "coco")
    cli(*infer, "first-coco/annotations/instances_default.json")
    assert np.array_equal([*masks_in("first").values()], [*masks_in("street-vos").values()])


def test_a_class_with_no_name_goes_by_its_number(infer, cli):
    Path("data.yaml").unlink()
    assert found_in(cli.json(*infer, write("a.txt", YOLO)))[0] == (1, "1", 0)
    assert "classes.txt" in cli.err
    write("classes.txt", "dog\nperson\n")
    assert found_in(cli.json(*infer[:4], "--update", "--prompts", "a.txt"))[0] == (1, "person", 0)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "0 55 45 30 30", "line 1: a YOLO label"),
        ("a.txt", "", "marks no object"),
        ("a.json", coco(DOG_BOX, size=(500, 128)), "another shape"),
        ("a.json", coco({"category_id": 1}), "category is not listed"),
        ("a.json", coco(DOG_BOX, images=("a.png", "b.png")), "no image named after a frame"),
        ("a.json", coco({"segmentation": {"size": [96, 128], "counts": [5]}}), "do not add up"),
        ("a.json", coco({"segmentation": [[0.1, 0.1, 0.2, 0.1, 0.2, 0.2]]}), "must be pixels"),
        ("a.json", coco({"segmentation": [[0, 0, 1e12, 0, 9, 9]]}), "polygons"),
        ("a.json", coco({"bbox": [8, 60, 20, 20, 0.3]}), "a fifth number"),
        ("a.json", coco({"segmentation": [[1, 2, 30, 4, 5]]}), "a y for each x"),
        ("a.json", coco(DOG_BOX, size=(640, 640)), "another shape"),
        ("a.txt", YOLO * 128, "prompts for 256 objects"),
        ("a.json", {"format": 1, "prompts": MANY}, "255"),
        ("a.json", '{"format": 1' + "0" * 5000 + "}", "thousands of digits"),
        (
            "a.json",
            {"format": 1, "prompts": [{"id": 1, "name": "\ud83d", "box": [8, 60, 28, 80]}]},
            "name",
        ),
        (
            "a.json",
            {"format": 1, "prompts": [{"id": 1, "frame": "9" * 5000, "box": [8, 60, 28, 80]}]},
            "too long",
        ),
        ("a.json", labelme(DOG_RECTANGLE | {"label": "\ud83d"}), "a.json"),
        ("a.json", coco(DOG_BOX | {"attributes": {"name": "\ud83d"}}), "a.json"),
        ("a.json", labelme({"points": []}), "shapes.0.points"),
        ("a.json", {"format": 1, "prompts": [{"id": 1, "class": x} for x in "ab"]}, "two classes"),
    ],
    ids=lambda x: x[:20] if isinstance(x, str) else "",
)
def test_bad_labels_are_refused(name, content, cause, infer, cli):
    assert cause in cli.refuses(*infer, write(name, content))
    assert not Path("street-vos").exists()


def test_a_batch_finds_labels_and_says_where_it_chose_the_objects(detecting, cli):
    write("clips/classes.txt", "dog\nperson\n")
    write("clips/a.txt", YOLO)
    write("clips/b.json", FILES["polygon.json"])
    write("clips/c-labels/00000.txt", YOLO)
    write("clips/d.txt", "A transcript.")
    write(squares.save("clips/e", squares.street(2)) / "00000.json", FILES["grouped.json"])
    for name in "abcd":
        videos.write(f"clips/{name}.mp4", squares.street(2))
    clips = cli.json("batch", "clips", "--engine", detecting, "--no-overlay")["clips"]
    warned = {x["clip"]: x["warnings"] for x in clips if x["warnings"]}
    assert list(warned) == ["d"] and "chose the objects: person" in warned["d"][0]
    for name in "abce":
        assert np.array_equal(masks_in(f"clips-vos/{name}")["00000"] == 1, PERSON_MASK)
    assert cli.json("export", "clips-vos", "--to", "coco")["frames"] == 10


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_run_lengths_are_read_as_pycocotools_writes_them(mask):
    assert np.array_equal(RunLengths(**rle.encode(mask)).mask(), mask)
