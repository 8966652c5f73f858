"""Result folders as e823039 wrote them, with the stand-in engine folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from standins import colour_engine
from support.running import files_in, masks_in, result_in, stamps_in

STORED = Path(__file__).parents[1] / "formats/1/runs"


@pytest.fixture
def infer(colours, cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    arguments = ("infer", "frames", "--engine", colours, "--prompts", "prompts.json", "--coco")
    cli(*arguments, "--out", "fresh")
    return arguments


def assert_is_as_fresh(out):
    assert set(files_in(out)) == set(files_in("fresh"))
    assert np.array_equal(list(masks_in(out).values()), list(masks_in("fresh").values()))
    assert result_in(out)[1] == result_in("fresh")[1]


@pytest.mark.parametrize("out", ["backward", "forward"])
def test_an_unfinished_run_is_tracked_again(out, infer, cli):
    assert cli.json(*infer, "--out", out, "--resume")["tracked"] == 9
    assert_is_as_fresh(out)


def test_an_unfinished_run_keeps_its_masks_where_the_engine_still_fits(infer, cli, tmp_path):
    (tmp_path / "exact").mkdir()
    exact, before = colour_engine.write(tmp_path / "exact", exact=True), stamps_in("forward/masks")
    cli(*infer, "--engine", exact, "--out", "forward", "--resume")
    assert before.items() < stamps_in("forward/masks").items()


def test_a_finished_run_is_skipped_and_can_be_updated(infer, cli):
    assert cli.json(*infer, "--out", "complete", "--resume")["skipped"]
    before = masks_in("complete")
    Path("fix.json").write_text('{"format": 1, "prompts": [{"frame": 6, "id": 4, "absent": true}]}')
    cli(*infer[:4], "--prompts", "fix.json", "--out", "complete", "--update")
    after = masks_in("complete")
    assert 4 in before["6"] and 4 not in after["6"]
    assert all(np.array_equal(before[x], after[x]) for x in "012345")
    cli("export", "complete", "--to", "coco")


def test_an_unfinished_overwrite_resumes(infer, cli):
    Path("forward").rename("complete/.next")
    assert cli.json(*infer, "--out", "complete", "--resume")["tracked"] == 9
    assert_is_as_fresh("complete")


def test_a_swap_that_was_cut_off_is_finished(infer, cli):
    Path("out").mkdir()
    Path("complete").rename("out/.ready")
    Path("out/.ready/masks").rename("out/masks")
    assert cli.json(*infer, "--out", "out", "--resume")["skipped"]
    assert files_in("out") | {"run.json": b""} == files_in(STORED / "complete") | {"run.json": b""}
