"""A result with run.json 2, project.json 1 and masks.sqlite 1. Never write it again."""

import shutil
from contextlib import closing
from pathlib import Path

from support.running import files_in
from trt_vos import Engine
from trt_vos.studio.edits import Travel
from trt_vos.studio.project import Project

FORMATS = Path(__file__).parents[1] / "formats"


def test_it_opens_with_its_objects_options_history_and_earlier_masks(detecting, cli):
    shutil.copytree(FORMATS / "49a97fc/frames", "frames")
    shutil.copytree(FORMATS / "0.2.0", "out")
    infer = ("infer", "frames", "--engine", detecting, "--out", "out", "--update")
    assert cli.json(*infer)["skipped"]
    shutil.rmtree("out/mattes")
    assert cli.json(*infer)["tracked"] == 0
    assert files_in("out/mattes") == files_in(FORMATS / "0.2.0/mattes")
    with closing(Project(Engine(detecting), Path("frames"), Path("out"))) as project:
        person, dog = project.state().objects[:2]
        assert (person.class_name, dog.name, dog.marks[-1].absent) == ("person", "Rex", True)
        project.edit(Travel(kind="undo"))
        state = project.state()
        assert len(state.objects[1].marks) == 1 and state.tracked == [(0, 8)]
