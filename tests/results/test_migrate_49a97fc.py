"""Result folders as 49a97fc wrote them, with the stand-in engine folder. Never write them again."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter

from support.running import files_in, masks_in, result_in
from trt_vos import Engine
from trt_vos.results.record import read_record
from trt_vos.studio.edits import Edit
from trt_vos.studio.project import Project

STORED = Path(__file__).parents[1] / "formats/49a97fc"
MARKS = ("--box", "1:42,30,72,60", "--point", "2:18,72", "--frame", 2)
OPTIONS = {
    "all-outputs": (*MARKS, "--mattes", "soft", "--cutouts", "--coco"),
    "detected": ("--detect", "person", "--detect-every", 4, "--coco"),
}


@pytest.fixture(autouse=True)
def _copied(cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("out", OPTIONS)
def test_a_finished_result_is_complete_as_it_is(out, detecting, cli):
    arguments = ("infer", "frames", "--engine", detecting, *OPTIONS[out], "--out", out)
    assert cli.json(*arguments, "--resume")["skipped"]
    files, run = result_in(out)
    assert not any(x.pop("unrecognised") for x in run["objects"])
    assert (files, run) == result_in(STORED / out)


@pytest.mark.parametrize("out", [*OPTIONS, "studio"])
def test_a_finished_result_exports_every_mask(out, cli):
    cli("export", out, "--to", "coco", "--video", "frames", "--out", "set")
    exported = json.loads(next(Path("set").glob("annotations/*.json")).read_text())
    areas = [np.bincount(x.ravel())[1:] for x in masks_in(STORED / out).values()]
    assert sorted(x["area"] for x in exported["annotations"]) == sorted(
        x for x in np.concatenate(areas) if x
    )


@pytest.mark.parametrize("out", [*OPTIONS, "studio"])
def test_a_finished_result_takes_a_correction_and_keeps_all_else(out, detecting, cli):
    fix = {"format": 1, "prompts": [{"frame": 6, "id": 1, "absent": True}]}
    Path("fix.json").write_text(json.dumps(fix))
    cli("infer", "frames", "--engine", detecting, "--prompts", "fix.json", "--out", out, "--update")
    before, after = files_in(STORED / out), files_in(out)
    assert before.keys() == after.keys() and 1 not in masks_in(out)["00006"]
    for name in (x for x in before if "/" in x and ("/2/" in x or Path(x).stem < "00006")):
        assert before[name] == after[name]
    np.testing.assert_equal(*([x == 2 for x in masks_in(y).values()] for y in (out, STORED / out)))


@pytest.mark.parametrize("last", ["write_project", "write_record"])
def test_a_migration_that_is_cut_off_begins_anew(last, detecting, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    arguments = ("infer", "frames", "--engine", detecting, "--out", "all-outputs", "--resume")
    with monkeypatch.context() as patch:
        patch.setattr(f"trt_vos.results.migrate.{last}", interrupt)
        cli(*arguments, status=130)
    assert files_in("all-outputs") == files_in(STORED / "all-outputs")
    run = cli.json(*arguments)
    assert run["skipped"] and run["options"]["outputs"]["mattes"] == "soft"


def test_a_result_of_detection_keeps_its_classes_and_first_frames():
    record = read_record(Path("detected"))
    assert record.detect == ["person"]
    found = [(x.id, x.class_name, x.prompted) for x in record.objects]
    assert found == [(1, "person", 0), (2, "person", 8)]


def test_an_unfinished_result_keeps_each_mask_until_it_is_replaced(detecting, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    arguments = ("infer", "frames", "--engine", detecting, *MARKS, "--out")
    with monkeypatch.context() as patch:
        patch.setattr("trt_vos.runtime.inference.core.Core.commit", interrupt)
        cli(*arguments, "unfinished", "--resume", status=130)
    assert "each mask stays until it is replaced" in cli.err
    assert files_in("unfinished/masks") == files_in(STORED / "unfinished/masks")
    cli(*arguments, "unfinished", "--resume")
    cli(*arguments, "fresh")
    assert result_in("unfinished") == result_in("fresh")


def test_a_studio_project_opens_with_its_masks_and_history(detecting):
    with closing(Project(Engine(detecting), Path("frames"), Path("studio"))) as project:

        def travel(kind):
            project.edit(TypeAdapter(Edit).validate_python({"kind": kind}))

        state = project.state()
        assert state.is_complete and state.tracked == [(0, 8)] and not state.warnings
        person, dog = state.objects
        assert (person.name, person.class_name, person.colour) == ("Red", "person", "#ff8800")
        assert person.marks[0].points == ((55, 45),) and dog.marks[1].absent
        for index, labels in enumerate(masks_in(STORED / "studio").values()):
            regions = project.previews.shown(project.prompts, index).masks
            assert all(
                np.array_equal(x.mask(labels.shape), labels == n) for n, x in regions.items()
            )
            assert set(regions) >= set(np.unique(labels)) - {0}

        travel("redo")
        assert project.state().objects[0].marks[-1].ends
        for _ in range(6):
            travel("undo")
        assert not project.prompts.objects and not project.state().can_undo
