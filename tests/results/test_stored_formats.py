"""Samples of run.json 2, project.json 1, masks.sqlite 1 and tracker state 3. Never rewrite them."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from standins.colour_engine import BLUE, RED
from support import squares
from support.running import files_in
from trt_vos import Engine, Tracker
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.media.writers.matting import soft_matte
from trt_vos.runtime.propagation.mask_store import MaskStore
from trt_vos.studio.edits import Travel
from trt_vos.studio.project import Project

FORMATS = Path(__file__).parents[1] / "formats"


def test_it_opens_with_its_objects_options_history_and_earlier_masks(detecting, cli):
    shutil.copytree(FORMATS / "49a97fc/frames", "frames")
    shutil.copytree(FORMATS / "0.2.0", "out")
    infer = ("infer", "frames", "--engine", detecting, "--out", "out", "--update")
    assert cli.json(*infer)["skipped"]
    assert files_in("out/mattes") == files_in(FORMATS / "0.2.0/mattes")
    shutil.rmtree("out/mattes")
    assert cli.json(*infer)["tracked"] == 0
    assert files_in("out/mattes").keys() == files_in(FORMATS / "0.2.0/mattes").keys()
    with closing(MaskStore(Path("out/.trt-vos/masks.sqlite"))) as store:
        for path in Path("out/mattes").glob("*/*.png"):
            rgb, object_id = np.asarray(Image.open(f"frames/{path.name}")), int(path.parent.name)
            masks = Masks(rgb.shape[:2], store.get(int(path.stem)))
            assert np.array_equal(Image.open(path), soft_matte(rgb, masks.mask(object_id)))
            from_logits = Image.open(FORMATS / "0.2.0" / path.relative_to("out"))
            assert np.array_equal(from_logits, masks.soft_mask(object_id))
    with closing(Project(Engine(detecting), Path("frames"), Path("out"))) as project:
        person, dog = project.state().objects[:2]
        assert (person.class_name, dog.name, dog.marks[-1].absent) == ("person", "Rex", True)
        project.edit(Travel(kind="undo"))
        state = project.state()
        assert len(state.objects[1].marks) == 1 and state.tracked == [(0, 8)]


def test_a_tracker_state_of_format_3_goes_on_with_its_search_and_its_waiting_object(detecting):
    """The dog was marked and the person found. A cut then retired the person."""
    person, dog = (RED, 40, 30, 30), (BLUE, 8, 60, 20)
    with Tracker(detecting, detect="person") as tracker:
        assert tracker.load(FORMATS / "state-3.npz") == {"camera": "gate"}
        assert tracker.objects == [7]
        labels = tracker.step(squares.frame(person, dog, shot=0))
        assert (labels[45, 55], labels[70, 18], tracker.classes) == (1, 7, {1: "person"})
