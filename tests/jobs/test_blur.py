import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from standins.colour_engine import GREEN, RED
from support import squares, videos
from trt_vos import Engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.media.writers.concealing import STYLES, Concealer
from trt_vos.studio.edits import Delete
from trt_vos.studio.project import Project

ADA, BEN = (RED, 24, 32, 32), (GREEN, 88, 16, 24)


def clip(*shots):
    """Writes clip.mp4, whose people are striped, and returns who is on each frame."""
    people = [x for shot in shots for x in shot]
    frames = [squares.frame(*x, shot=n) for n, shot in enumerate(shots) for x in shot]
    for rgb in frames:
        rgb[::2] = rgb[::2] * 0.8
    videos.write("clip.mp4", frames, options={"crf": "1"})
    return people


def sharp(path, people):
    """The frames on which someone's stripes show, each with that person's colour."""
    with closing(open_source(path)) as source:
        frames = [x.rgb @ (0.3, 0.6, 0.1) for x in source.frames(0, None)]
    return [
        (index, colour)
        for index, (luma, present) in enumerate(zip(frames, people, strict=True))
        for colour, left, top, side in present
        if np.abs(np.diff(luma[top : top + side, left : left + side], axis=0)).mean() > 6
    ]


@pytest.fixture
def entering(cli):
    """Ben enters between two looks, and Ada after a cut."""
    return clip([[ADA]] * 2 + [[ADA, BEN]] * 2, [[]] * 2 + [[ADA]] * 2)


@pytest.mark.parametrize("style", STYLES)
def test_one_command_leaves_no_sharp_frame(style, entering, detecting, cli):
    assert len(sharp("clip.mp4", entering)) == 8
    found = cli.json("blur", "clip.mp4", "--engine", detecting, "--style", style)
    assert (found["out"], found["frames"]) == ("clip-blur.mp4", 8)
    assert sharp("clip-blur.mp4", entering) == []


def test_two_commands_leave_no_sharp_frame_and_say_what_is_flagged(entering, detecting, cli):
    cli("infer", "clip.mp4", "--engine", detecting, "--detect", "person")
    said = cli("export", "clip-vos", "--to", "blur")
    assert sharp("clip-blur.mp4", entering) == []
    review = json.loads(Path("clip-vos/run.json").read_text())["review"]
    assert review == [[4, 4]] and "clip-vos: 1 frame is flagged" in said
    refused = cli.refuses("blur", "clip.mp4", "--engine", detecting, "--overwrite")
    assert "other settings; choose another --result" in refused


def test_the_detectors_box_covers_a_person_whose_mask_is_poor(detecting, cli, monkeypatch):
    people, boxed = clip([[ADA]]), Core.boxed
    monkeypatch.setattr(Core, "boxed", lambda *x: boxed(*x) & (np.arange(96) > 56)[:, None])
    cli("blur", "clip.mp4", "--engine", detecting)
    assert sharp("clip-blur.mp4", people) == []


def test_what_is_corrected_in_the_studio_counts_in_the_next_run(entering, detecting, cli):
    blur = ("blur", "clip.mp4", "--engine", detecting)
    cli(*blur)
    with closing(Project(Engine(detecting), Path("clip.mp4"), Path("clip-vos"))) as project:
        project.edit(Delete(kind="delete", id=2))
    assert "pass --overwrite" in cli.refuses(*blur)
    cli(*blur, "--overwrite")
    assert sharp("clip-blur.mp4", entering) == [(2, GREEN), (3, GREEN)]


def test_nothing_to_blur_is_an_error_and_leaves_no_copy(detecting, cli):
    clip([[]] * 3)
    assert "nothing to blur" in cli.refuses("blur", "clip.mp4", "--engine", detecting)
    assert "nothing to blur" in cli.refuses("export", "clip-vos", "--to", "blur")
    assert sorted(x.name for x in Path().iterdir()) == ["clip-vos", "clip.mp4"]


@pytest.mark.parametrize("part", [("--start", 2), ("--end", 5)])
def test_a_result_of_a_part_of_its_source_is_not_blurred(part, entering, detecting, cli):
    cli("infer", "clip.mp4", "--engine", detecting, "--detect", "person", *part)
    assert "only 6 of its source's 8 frames" in cli.refuses("export", "clip-vos", "--to", "blur")


def test_nor_is_a_source_that_has_grown(entering, detecting, cli):
    cli("infer", "clip.mp4", "--engine", detecting, "--detect", "person")
    clip(entering * 2)
    export = ("export", "clip-vos", "--to", "blur", "--accept-changed")
    assert "only 8 of its source's 16 frames" in cli.refuses(*export)


def test_bad_arguments_are_refused_before_any_work(entering, detecting, cli):
    blur = ("blur", "clip.mp4", "--engine", detecting)
    assert "is the source" in cli.refuses(*blur, "--out", "clip.mp4")
    assert "must end in .mp4" in cli.refuses(*blur, "--out", "a.gif")
    assert "no class 'face'" in cli.refuses(*blur, "--detect", "face")
    assert "not a video file" in cli.refuses("blur", "camera:0", "--engine", detecting)
    assert [x.name for x in Path().iterdir()] == ["clip.mp4"]


@given(st.integers(0, 150), st.integers(0, 250), st.integers(1, 200), st.sampled_from(STYLES))
def test_an_object_of_any_size_loses_its_detail_and_the_feather_is_outside(top, left, side, style):
    mask = np.zeros((181, 321), bool)
    mask[top : top + side, left : left + side] = True
    concealer = Concealer(style)
    rect, opacity, strength = region = concealer.region(mask)
    assert (opacity[mask[rect.slices]] == 1).all() and (opacity == 1).sum() > mask.sum()
    assert strength >= mask.sum() ** 0.5 / 6
    luma = np.indices(mask.shape).sum(0).astype(np.uint8) % 2 * np.uint8(200)
    planes = [luma.copy(), *(np.full((91, 161), 128, np.uint8) for _ in range(2))]
    concealer.conceal(planes, [region], (16, 128, 128))
    assert np.ptp(planes[0][mask]) <= 25 and (planes[1] == 128).all()
    luma[rect.slices] = planes[0][rect.slices]
    assert np.array_equal(luma, planes[0])
