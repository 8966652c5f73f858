"""No command loses masks, mixes two results, or leaves its drafts behind."""

import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from standins import colour_engine
from support import squares, videos
from support.running import files_in, masks_in, result_in, stamps_in
from trt_vos import Engine, InputError, Session
from trt_vos.jobs.export_results.job import ExportJob
from trt_vos.jobs.export_results.options import ExportOptions
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.runtime.prompts.prompt import Prompt

PERSON, DOG = {"id": 1, "box": [40, 30, 70, 60]}, {"id": 2, "box": [8, 60, 28, 80]}
ABSENT = {"frame": 6, "id": 1, "absent": True}


def prompts(*entries, path="p.json"):
    Path(path).write_text(json.dumps({"format": 1, "prompts": entries}))
    return "--prompts", path


@pytest.fixture
def infer(detecting, cli):
    squares.save("street", squares.street())
    return ("infer", "street", "--engine", detecting, "--out", "out")


@pytest.mark.parametrize("first", [("--detect", "person,dog"), (), ("--box", "40,30,70,60")])
def test_a_correction_needs_only_the_new_prompts(first, infer, cli):
    before = cli.json(*infer, *first, "--end", 10, "--mattes", "hard", "--coco")
    files, stamps = files_in("out"), stamps_in("out")
    after = cli.json(*infer, *prompts(ABSENT), "--update")
    assert after["objects"][1:] == before["objects"][1:] and after["options"] == before["options"]
    assert after["objects"][0]["absent"][0][0] == 6 and files_in("out").keys() == files.keys()
    changed = {x for x, stamp in stamps_in("out").items() if stamp != stamps[x]}
    assert {x.split("/")[1] for x in changed if x.startswith("mattes")} == {"1"}

    cli(*infer, *prompts({"id": 1, "name": "Ann"}), "--update")  # the file no longer has the mark
    assert files_in("out/masks") == {x[6:]: y for x, y in files.items() if x.startswith("masks")}


def test_another_version_of_the_prompts_replaces_them(infer, cli):
    cli(*infer, *prompts(PERSON, DOG, ABSENT))
    cli(*infer, *prompts(PERSON, path="second.json"), "--update")
    cli(*infer, "--prompts", "second.json", "--out", "fresh")
    assert result_in("out") == result_in("fresh")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("--detect", "dog"), "--detect person"),
        (("--start", 2), "--start"),
        (("--box", "8,60,28,80"), "need an ID"),
        (("--engine", "exact"), "the engine changed"),
    ],
)
def test_a_conflict_is_named_and_no_advice_discards_work(change, named, infer, cli):
    Path("exact").mkdir()
    colour_engine.write(Path("exact"), exact=True)
    cli(*infer, "--detect", "person")
    before, message = files_in("out", hidden=True), cli.refuses(*infer, *change, "--update")
    assert named in message and "--overwrite" not in message
    assert files_in("out", hidden=True) == before


def test_further_outputs_are_added_without_tracking(infer, cli):
    cli(*infer, *prompts(PERSON), "--mattes", "hard")
    more = ("--mattes", "soft", "--cutouts", "--coco")
    assert cli.json(*infer, *more, "--update")["tracked"] == 0
    cli(*infer, *prompts(PERSON), *more, "--out", "fresh")
    assert result_in("out") == result_in("fresh")


def test_an_export_and_an_update_never_mix(infer, detecting, cli):
    def export():
        return ExportJob(ExportOptions(Path("out"), "coco", Path("set"), overwrite=True))

    def refuse_export(_):
        with pytest.raises(InputError, match="unfinished"):
            export()
        refusals.append(1)

    def update(box):
        request = Request("street", Path("out"), prompts=[Prompt(1, box=box)], update=True)
        Run(Engine(detecting), request).execute(on_frame=refuse_export)

    def begin_update():
        if updating.ident is None:
            updating.start()
            updating.join(1)
        assert files_in("out") == before

    cli(*infer, "--box", "40,30,70,60")
    refusals, checked_earlier = [], export()
    update(DOG["box"])
    with pytest.raises(InputError, match="was updated during the export"):
        checked_earlier.execute()
    before, updating = files_in("out"), threading.Thread(target=update, args=[PERSON["box"]])
    export().execute(begin_update)
    updating.join()
    assert refusals and files_in("out") != before


@pytest.mark.parametrize("clip", ["clip.mkv", "street"])
def test_a_clip_that_changes_during_a_run_fails_it_and_it_resumes(clip, infer, detecting, cli):
    def spoil(done):
        if done == 3:
            spoilt.write_bytes(content[: len(content) // 2] if clip != "street" else other)

    videos.write("clip.mkv", squares.street(60), options={"g": "1"})
    spoilt, other = (
        Path("street/00010.png" if clip == "street" else clip),
        Path("street/00000.png").read_bytes(),
    )
    content, request = spoilt.read_bytes(), Request(clip, Path("out"), prompts=[Prompt(**PERSON)])
    with pytest.raises(InputError, match="changed while it was being read"):
        Run(Engine(detecting), request).execute(on_frame=spoil)
    assert result_in("out")[1]["status"] == "interrupted"
    spoilt.write_bytes(content)
    cli("infer", clip, *infer[2:], "--resume")
    cli("infer", clip, *infer[2:], "--box", "40,30,70,60", "--out", "fresh")
    assert result_in("out") == result_in("fresh")


@pytest.mark.parametrize("is_exact", [False, True])
def test_a_preview_saves_no_state(is_exact, infer, cli, monkeypatch):
    monkeypatch.setattr("trt_vos.runtime.propagation.propagator._MIN_SPACING", 1)
    Path("other").mkdir()
    colour_engine.write(Path("other"), exact=is_exact)
    cli(*infer, *prompts(PERSON))
    before = files_in("out", hidden=True)
    cli(*infer, *prompts(PERSON, ABSENT), "--engine", "other", "--preview", 11)
    after = files_in("out", hidden=True)
    changed = {x for x in after if before.get(x) != after[x]}
    assert changed == {"preview.png", ".trt-vos/files.jsonl"}


def killed(program, *arguments):
    """Run Python that ends its process without tidying up."""
    assert subprocess.run([sys.executable, "-c", program, *map(str, arguments)]).returncode == 9


KILLED_IN_A_SWAP = """
import os, pathlib, sys
from trt_vos.cli import main
rename = pathlib.Path.rename
pathlib.Path.rename = lambda x, to: os._exit(9) if x.name == "new" else rename(x, to)
main(sys.argv[1:])
"""


def test_what_a_killed_export_leaves_is_restored_by_the_next(infer, cli):
    cli(*infer, *prompts(PERSON))
    cli("export", "out", "--to", "coco", "--out", "set")
    before = files_in("set")
    killed(KILLED_IN_A_SWAP, "export", "out", "--to", "coco", "--out", "set", "--overwrite")
    assert not Path("set").exists() and list(Path().glob(".*"))
    cli("export", "out", "--to", "matte")
    assert files_in("set") == before and not list(Path().glob(".*"))


def test_an_engine_folder_outlives_a_build_that_is_killed_in_its_swap(colours, cli):
    Path(shutil.copytree(colours, "engine"), "notes.txt").write_text("mine")
    killed(KILLED_IN_A_SWAP, "build", "--from", "engine", "--target", "onnx")
    assert not Path("engine").exists()
    assert Engine("engine").model == "colours" and Path("engine/notes.txt").exists()
    assert not list(Path().glob(".*"))


def test_only_a_killed_sessions_scratch_folder_is_cleared(infer, colours, monkeypatch):
    monkeypatch.setenv("TRT_VOS_CACHE", str(Path("cache").absolute()))
    with Session(colours, "street") as live:
        killed(
            "import os, sys, trt_vos; s = trt_vos.Session(*sys.argv[1:]); os._exit(9)",
            colours,
            "street",
        )
        assert len(list(Path("cache/scratch").iterdir())) == 2
        Session(colours, "street").close()
        assert len(list(Path("cache/scratch").iterdir())) == 1
        live.mark(0, Prompt(**PERSON))
        assert len(list(live.propagate())) == 12
    assert not list(Path("cache/scratch").iterdir())


@pytest.mark.parametrize("lost", [".trt-vos", ".trt-vos/masks.sqlite"])
def test_a_result_that_lost_hidden_files_keeps_its_masks_and_takes_a_correction(lost, infer, cli):
    cli(*infer, *prompts(PERSON, DOG))
    before = masks_in("out")
    shutil.move(f"out/{lost}", "elsewhere")
    cli(*infer, *prompts(ABSENT, path="fix.json"), "--update")
    after = masks_in("out")
    assert 1 not in after["00006"]
    assert all(np.array_equal(before[x] == 2, after[x] == 2) for x in before)
