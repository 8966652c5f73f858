"""`--update`, and all that `--resume` must notice."""

import json
import math
import os
import random
import shutil
import threading
from pathlib import Path

import pytest
from PIL import Image

from support import edits
from support.running import box_of, centre_of, drawn, files_in, masks_in, result_in, stamps_in
from trt_vos import Engine, InputError, scene
from trt_vos.jobs.infer import Run
from trt_vos.jobs.request import Request
from trt_vos.runtime.media.threads import Lane
from trt_vos.runtime.media.writers.layout import OutputOptions
from trt_vos.runtime.propagation import snapshots

FRAMES, TRUTH = drawn(edits.LENGTH)
FIRST = {"frame": 14, "id": 1, "box": box_of(TRUTH[14] == 1)}


def write(*prompts, path="p.json"):
    Path(path).write_text(json.dumps({"format": 1, "prompts": prompts}))
    return path


def click(index, object_id=1, **more):
    return {"frame": index, "id": object_id, "points": [(5, 5)], **more}


@pytest.fixture
def infer(colours, long_fish):
    return ("infer", long_fish / "clip.mp4", "--engine", colours, "--prompts", "p.json")


@pytest.fixture(autouse=True)
def _snapshots_by_frames_alone(monkeypatch):
    monkeypatch.setattr("trt_vos.runtime.propagation.propagator._SAVE_SECONDS", math.inf)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_any_edits_undos_kills_and_updates_end_as_a_fresh_run(
    seed, colours, long_fish, tmp_path, monkeypatch
):
    """Also, an object's mattes are always the same for the same prompts of its own."""
    chance, engine, out = random.Random(seed), Engine(colours), tmp_path / "out"
    outputs = OutputOptions(chance.random() < 0.5, chance.choice(["soft", "hard"]), coco=True)
    fixed = {"outputs": outputs, "forward_only": seed % 4 == 3, "snapshots": chance.randrange(4)}

    # Files are written in turn, so that a copy of the folder is that of one moment.
    monkeypatch.setattr(Lane, "submit", lambda _, task, *arguments: task(*arguments))

    def run(out, prompts, end, frames=None):
        def on_frame(_):
            if next(seen) == frames:
                if chance.random() < 0.6:
                    shutil.copytree(out, tmp_path / "killed")  # all that a kill would leave
                stop.set()

        stop, seen = threading.Event(), iter(range(10**6))
        path = Path(write(*prompts, path=tmp_path / "p.json"))
        request = Request(
            str(long_fish / "clip.mp4"), out, prompts_file=path, end=end, update=True, **fixed
        )
        Run(engine, request).execute(on_frame=on_frame, stop=stop)

    versions, mattes, compared = [[edits.start(chance, 1), edits.start(chance, 2)]], {}, 0
    for number in range(9):
        if len(versions) > 1 and chance.random() < 0.3:
            versions.pop()
        else:
            versions.append(edits.edited(versions[-1], chance))
        for path in tmp_path.glob("out/m*/**/*.png"):
            if chance.random() < 0.01:
                path.unlink()
        end, is_stopped = chance.choice([None, None, "33"]), number < 8 and chance.random() < 0.5
        try:
            run(out, versions[-1], end, chance.randrange(30) if is_stopped else None)
        except KeyboardInterrupt:
            if (tmp_path / "killed").exists():
                shutil.rmtree(out)
                (tmp_path / "killed").rename(out)
            continue
        except InputError as error:
            assert "nearly the same" in str(error) or "selects nothing" in str(error)
            versions.pop()
            continue
        shutil.rmtree(tmp_path / "killed", ignore_errors=True)
        run(tmp_path / f"fresh{number}", versions[-1], end)
        assert result_in(out) == result_in(tmp_path / f"fresh{number}")
        for x in {entry["id"] for entry in versions[-1]}:
            own, found = [y for y in versions[-1] if y["id"] == x], files_in(out / f"mattes/{x}")
            assert mattes.setdefault(json.dumps([own, end]), found) == found
        compared += 1
    assert compared


def test_each_object_is_tracked_both_ways_and_by_itself(infer, cli):
    def tracked(*prompts):
        before = files_in("clip-vos/mattes/1")
        write(*prompts)
        run = cli.json(*infer, "--mattes", "soft", "--update")
        assert before in ({}, files_in("clip-vos/mattes/1"))
        return run["tracked"], [x["absent"] for x in run["objects"]]

    late, early = ({"frame": n, "id": 2, "box": box_of(TRUTH[n] == 2)} for n in (30, 2))
    assert tracked(FIRST) == (41, [[]])
    assert tracked(FIRST, late) == tracked(FIRST, early) == (41, [[], []])
    assert tracked(FIRST, late) == (0, [[], []]) and tracked(FIRST) == (0, [[]])


def test_an_update_touches_only_what_changes_on_either_side(infer, cli):
    write(FIRST)
    cli(*infer)
    for prompts, untouched, tracked in (
        ([FIRST, click(36)], range(36), 6),
        ([FIRST, click(36), click(2, correction=True)], range(3, 40), 5),
    ):
        before = stamps_in("clip-vos/masks")
        write(*prompts)
        assert "--update" in cli.refuses(*infer, "--resume")
        assert cli.json(*infer, "--update")["tracked"] == tracked
        after = stamps_in("clip-vos/masks")
        assert all(before[f"{n:05d}.png"] == after[f"{n:05d}.png"] for n in untouched)
        assert masks_in("clip-vos")[f"{prompts[-1]['frame']:05d}"][5, 5] == 1
    assert cli.json(*infer, "--update")["skipped"] and "warning" not in cli.err


def test_a_click_that_moves_the_start_gets_a_hint(infer, cli):
    write(FIRST)
    cli(*infer)
    write(FIRST, {"frame": 3, "id": 1, "points": [centre_of(TRUTH[3] == 1)]})
    assert '"correction": true' in cli.json(*infer, "--update")["warnings"][0]


@pytest.mark.thorough
def test_a_late_correction_of_a_long_clip_tracks_under_a_tenth_again(colours, cli):
    scene.write_clip(Path(), 2000, 48, 64, 1)
    infer = ("infer", "clip.mp4", "--engine", colours, "--prompts", "p.json", "--no-overlay")
    write({"mask": "first.png"})
    assert cli.json(*infer)["tracked"] == 2000
    write({"mask": "first.png"}, click(1920))
    assert 80 <= cli.json(*infer, "--update")["tracked"] < 200
    assert len(list(Path("clip-vos/.trt-vos/snapshots").iterdir())) == snapshots.MAX_FILES


def test_snapshots_stay_within_their_bytes(infer, cli, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_BYTES", 40_000)
    write(FIRST)
    cli(*infer)
    assert 0 < sum(map(len, files_in("clip-vos/.trt-vos/snapshots").values())) <= 40_000


def test_a_damaged_snapshot_costs_only_time(infer, cli):
    write(FIRST)
    cli(*infer)
    for path in Path("clip-vos/.trt-vos/snapshots").iterdir():
        os.truncate(path, 100)
    write(FIRST, click(36))
    cli(*infer, "--update")
    assert "restarts from an earlier frame" in cli.err
    cli(*infer, "--out", "fresh")
    assert files_in("clip-vos/masks") == files_in("fresh/masks")


def test_resume_notices_renamed_objects(infer, cli):
    write(FIRST | {"name": "cod"})
    cli(*infer, "--coco")
    before = stamps_in("clip-vos")
    write(FIRST, {"id": 1, "name": "eel"})
    run = cli.json(*infer, "--coco", "--resume")
    assert (run["objects"][0]["name"], run["tracked"]) == ("eel", 0)
    assert json.loads(Path("clip-vos/coco.json").read_text())["categories"][0]["name"] == "eel"
    changed = {x for x, stamp in stamps_in("clip-vos").items() if before[x] != stamp}
    assert changed == {"run.json", "coco.json"}


@pytest.mark.parametrize("lost", ["masks/00020.png", "mattes/1/00003.png", "overlay.mp4", "masks"])
def test_resume_notices_lost_files(lost, infer, cli):
    write(FIRST)
    cli(*infer, "--mattes", "soft")
    whole = result_in("clip-vos")
    shutil.move(f"clip-vos/{lost}", "elsewhere")
    tracked = cli.json(*infer, "--mattes", "soft", "--resume")["tracked"]
    assert result_in("clip-vos") == whole and (lost == "masks" or tracked <= 10)


def test_resume_notices_changed_memory_settings(infer, colours, cli):
    write(FIRST)
    cli(*infer)
    path = Path(shutil.copytree(colours, "engine"), "manifest.json")
    path.write_text(path.read_text().replace('"gap": 1', '"gap": 2'))
    assert "memory settings changed" in cli.refuses(*infer, "--engine", "engine", "--resume")


def test_a_batch_updates_the_clips_whose_prompts_changed(colours, long_fish, cli):
    Path("clips").mkdir()
    for name in "ab":
        shutil.copy(long_fish / "clip.mp4", f"clips/{name}.mp4")
        write(FIRST, path=f"clips/{name}.json")
    batch = ("batch", "clips", "--engine", colours)
    cli(*batch)
    write(FIRST, click(36), path="clips/b.json")
    assert "--update" in cli(*batch, status=1)
    assert [x["status"] for x in cli.json(*batch, "--update")["clips"]] == ["skipped", "done"]
    cli("infer", "clips/b.mp4", "--engine", colours, "--prompts", "clips/b.json")
    assert files_in("b-vos/masks") == files_in("clips-vos/b/masks")


def test_a_preview_shows_one_frame_and_leaves_the_result(infer, cli):
    assert cli.json(*infer[:4], "--preview", 7)["objects"] == []
    plain = Image.open("clip-vos/preview.png").copy()
    assert plain.size == (256, 144) and plain.getpixel((100, 9))[0] > plain.getpixel((110, 19))[0]
    write(FIRST)
    cli(*infer)
    before = result_in("clip-vos")
    assert cli.json(*infer, "--preview")["frame"] == 14
    (shown,) = cli.json(*infer, "--preview", 7)["objects"]
    assert shown["area"] == (masks_in("clip-vos")["00007"] == 1).sum()
    assert Image.open("clip-vos/preview.png").tobytes() != plain.tobytes()
    after = result_in("clip-vos")
    assert before[0].pop("preview.png") != after[0].pop("preview.png") and before == after
