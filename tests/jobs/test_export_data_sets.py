import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
import supervision
import yaml
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools.coco import COCO

from support import squares, videos
from support.running import masks_in
from trt_vos.jobs.export_results.split import training_counts
from trt_vos.results.saved_history import read_project, write_project
from trt_vos.runtime.masks import rle
from trt_vos.runtime.media.writers.outlines import outline
from trt_vos.runtime.prompts.prompt_set import Layer, ObjectInfo, PromptSet
from trt_vos.runtime.prompts.shapes import filled

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
CLASSES = {1: "person", 2: "dog", 3: "person"}


@pytest.fixture
def batch(detecting, cli):
    """The masks of a video and of a folder of another size, tracked into `r`."""
    squares.save("clips/park", squares.street(9, (100, 140)))
    videos.write("clips/street.mp4", squares.street(9))
    flags = ("--detect", "person,dog", "--detect-every", 1, "--no-overlay", "--coco")
    for name in ("park", "street.mp4"):
        cli(
            "infer", f"clips/{name}", "--engine", detecting, *flags, "--out", f"r/{Path(name).stem}"
        )
    return [*masks_in("r/park").values(), *masks_in("r/street").values()]


def assert_is_labelled(found, labels):
    """`found` has each object's class and mask."""
    ids = np.unique(labels)[1:]
    assert [name for name, _ in found] == [CLASSES[x] for x in ids]
    assert all(np.array_equal(mask, labels == x) for (_, mask), x in zip(found, ids, strict=True))


def assert_supervision_reads(data, masks):
    items = sorted(data, key=lambda item: item[0])
    for (_, image, found), labels in zip(items, masks, strict=True):
        assert image.shape[:2] == labels.shape
        names = [data.classes[x] for x in found.class_id]
        assert_is_labelled(list(zip(names, found.mask, strict=True)), labels)


def test_supervision_reads_coco_and_yolo(batch, cli):
    for kind in ("coco", "yolo"):
        cli("export", "r", "--to", kind, "--out", kind, "--classes", "cat,dog")
    read = supervision.DetectionDataset
    coco = read.from_coco("coco/images", "coco/annotations/instances_default.json", True)
    train, val = (
        read.from_yolo(f"yolo/images/{x}", f"yolo/labels/{x}", "yolo/data.yaml", True)
        for x in ("train", "val")
    )
    for data, masks in ((coco, batch), (train, batch[:9]), (val, batch[9:])):
        assert data.classes == ["cat", "dog", "person"]
        assert_supervision_reads(data, masks)
    lines = Path("yolo/tracks/val/street-00007.txt").read_text().splitlines()
    assert [x.split()[0] for x in lines] == ["4", "5", "6"] and lines[2] == "6 0.95"


def stems(folder):
    return sorted(x.stem for x in Path(folder).iterdir())


def test_one_clip_is_split_by_time_with_no_frame_dropped(batch, cli):
    names = [f"{n:05d}" for n in range(9)]
    cli("export", "r/street", "--to", "yolo")
    cli("export", "r/street", "--to", "coco", "--val", 0.2)
    about = yaml.safe_load(Path("street-yolo/data.yaml").read_text())
    for subset, own in (("train", names[:7]), ("val", names[7:])):
        assert stems(f"street-yolo/{about[subset]}") == stems(f"street-yolo/labels/{subset}") == own
        labels = f"street-coco/annotations/instances_{subset}.json"
        data = supervision.DetectionDataset.from_coco(f"street-coco/images/{subset}", labels, True)
        assert_supervision_reads(data, [batch[9 + int(x)] for x in own])


@given(st.lists(st.integers(0, 50), min_size=1, max_size=8), st.floats(0.01, 0.9))
def test_a_split_keeps_several_clips_whole_and_leaves_no_side_empty(lengths, share):
    counts = training_counts(lengths, [{"dog"}] * len(lengths), share)
    assert 0 < sum(counts) < sum(lengths) or sum(lengths) < 2
    assert abs(sum(lengths) * (1 - share) - sum(counts)) <= max(lengths)
    if np.count_nonzero(lengths) > 1:
        assert all(x in (0, length) for x, length in zip(counts, lengths, strict=True))


def test_the_only_clip_of_a_class_is_for_training():
    assert training_counts([9, 9, 9], [{"dog"}, {"dog"}, {"dog", "cat"}], 0.6) == [0, 0, 9]


def test_a_class_that_only_validation_has_is_named(batch, cli):
    cli("export", "r/street", "--to", "yolo", "--objects", 3)
    assert "no training image shows person" in cli.err


def test_frames_are_thinned_out_and_doubtful_ones_skipped_unless_dismissed(batch, colours, cli):
    run = json.loads(Path("r/park/run.json").read_text())
    run["objects"][1]["uncertain"] = [[2, 4]]
    Path("r/park/run.json").write_text(json.dumps(run))

    def exported(*flags):
        cli("export", "r/park", "--to", "coco", "--overwrite", *flags)
        indices = [int(x) for x in stems("park-coco/images")]
        [clip] = json.loads(Path("park-coco/clips.json").read_text())["clips"]
        assert clip.get("frame_indices", [*range(9)]) == indices
        return indices

    assert exported("--every", 4) == [0, 4, 8]
    assert exported("--skip-doubtful", "--every", 2) == [0, 6, 8]
    assert len(exported("--skip-doubtful", "--objects", "person")) == 9
    project = read_project(Path("r/park"))
    dismissed = Layer(("the studio",), PromptSet({2: ObjectInfo(2, reviewed_frames=[(3, 4)])}))
    write_project(Path("r/park"), replace(project, layers=[*project.layers, dismissed]))
    assert exported("--skip-doubtful") == [0, 1, 3, 4, 5, 6, 7, 8]


def test_a_speck_does_not_stretch_a_box_but_a_part_does(colours, cli):
    labels = np.zeros(squares.SIZE, np.uint8)
    labels[30:60, 40:70] = labels[30:36, 80:86] = labels[90:92, 2:4] = 255
    Image.fromarray(labels).save("first.png")
    cli("infer", squares.save("f", squares.street(1)), "--engine", colours, "--mask", "first.png")
    for kind in ("coco", "yolo"):
        cli("export", "f-vos", "--to", kind)
    [found] = COCO("f-coco/annotations/instances_default.json").anns.values()
    assert found["bbox"] == [40, 30, 46, 30]
    points = np.loadtxt("f-yolo/labels/train/00000.txt")[1:].reshape(-1, 2) * (128, 96)
    assert [*points.min(0), *points.max(0)] == pytest.approx([40, 30, 85, 59], abs=0.5)


def test_supervision_reads_the_coco_of_infer(batch):
    for images, clip, masks in (
        ("clips/park", "park", batch[:9]),
        ("r/street/images", "street", batch[9:]),
    ):
        data = supervision.DetectionDataset.from_coco(images, f"r/{clip}/coco.json", True)
        assert data.classes == ["person", "dog"]
        assert_supervision_reads(data, masks)


def test_datumaro_reads_coco_cvat_and_mots(batch, cli):
    python = Path(sys.prefix, "datumaro/bin/python")
    if not python.exists():
        pytest.skip("Datumaro is not installed; `make test` installs it")
    for kind in ("coco", "cvat", "mots"):
        cli("export", "r", "--to", kind, "--out", kind)
    script = Path(__file__).parents[1] / "support/read_with_datumaro.py"
    sets = ("coco_instances", "coco", "cvat", "cvat", "mots", "mots")
    sets += ("coco_instances", "infer")
    Path("infer/annotations").mkdir(parents=True)
    Path("r/street/coco.json").rename("infer/annotations/instances_default.json")
    Path("r/street/images").rename("infer/images")
    *merged, single = json.loads(subprocess.check_output([python, "-P", script, *sets]))
    for items, masks in [*((x, batch) for x in merged), (single, batch[9:])]:
        for objects, labels in zip(items, masks, strict=True):
            objects.sort(key=lambda x: x["track"])
            assert_is_labelled([(x["class"], rle.decode(x["rle"])) for x in objects], labels)
    coco, cvat, mots = ([(x["track"], x["score"]) for x in items[16]] for items in merged)
    assert coco == cvat and coco[2] == (6, 0.95) and [x for x, _ in mots] == [1, 2, 3]


def test_pycocotools_reads_coco_and_the_text_of_mots(batch, cli):
    cli("export", "r/street", "--to", "coco", "--objects", "person")
    data = COCO("street-coco/annotations/instances_default.json")
    assert [x["name"] for x in data.cats.values()] == ["person"] and len(data.anns) == 11
    for x in data.anns.values():
        assert np.array_equal(data.annToMask(x), batch[9 + x["image_id"]] == x["track_id"])
    cli("export", "r/street", "--to", "mots")
    lines = Path("street-mots/instances_txt/street.txt").read_text().splitlines()
    assert len(lines) == 20
    for *numbers, counts in map(str.split, lines):
        frame, number, kind, *size = map(int, numbers)
        assert kind == number // 1000 == 1 + (number == 2002)
        mask = rle.decode({"size": size, "counts": counts})
        assert np.array_equal(mask, batch[9 + frame] == number % 1000)


def test_a_track_of_cvat_ends_with_its_clip(batch, cli):
    cli("export", "r", "--to", "cvat")
    tracks = ElementTree.parse("r-cvat/annotations.xml").findall("track")
    ends = [(x[-1].get("frame"), x[-1].get("outside")) for x in tracks]
    assert ends == [("9", "1")] * 3 + [("17", "0")] * 3


def test_names_stay_text(colours, cli):
    odd = '<a href="x">&é\x07: {no}'
    prompts = [{"id": 1, "class": odd, "name": odd, "box": [40, 30, 70, 60]}]
    Path("p.json").write_text(json.dumps({"format": 1, "prompts": prompts}))
    squares.save("f", squares.street(1))
    cli("infer", "f", "--engine", colours, "--prompts", "p.json")
    assert "\x07" not in cli.out + cli.err and "\\x07" in cli.out + cli.err
    assert "\x07" not in cli.refuses("export", "f-vos", "--to", "mots", "--objects", "cat")
    for kind in ("cvat", "yolo", "mots"):
        cli("export", "f-vos", "--to", kind)
    assert Path("f-mots/instances/labels.txt").read_text() == odd.replace("\x07", "\\x07") + "\n"
    track = ElementTree.parse("f-cvat/annotations.xml").find("track")
    assert track.get("label") == track[0][-1].text == odd.replace("\x07", " ")
    folders = ("f-yolo/images/train", "f-yolo/labels/train", "f-yolo/data.yaml")
    assert supervision.DetectionDataset.from_yolo(*folders).classes == [odd]


def test_a_batch_is_no_video(batch, cli):
    assert "one at a time" in cli.refuses("export", "r", "--to", "prores")


@given(arrays(bool, (5, 7)).filter(np.any), st.integers(1, 3))
def test_an_outline_fills_back_to_its_mask_with_holes_and_parts(cells, scale):
    mask = np.kron(cells, np.ones((scale, scale), bool))
    assert np.array_equal(filled([outline(mask, through_pixels=False).tolist()], mask.shape), mask)
    points, blank = outline(mask, through_pixels=True).astype(np.int32), np.zeros(mask.shape, "u1")
    is_one_piece = cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[0] == 2
    links = 0 if is_one_piece else cv2.polylines(blank.copy(), [points], True, 1)
    assert np.array_equal(cv2.fillPoly(blank, [points], 1), mask | links)
