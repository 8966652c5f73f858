import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from PIL import Image

from standins.colour_engine import RED
from support import squares
from support.running import COMMAND, drawn, masks_in
from trt_vos import InputError, scene
from trt_vos.jobs.batch import clips
from trt_vos.jobs.request import Request
from trt_vos.results.record import read_record
from trt_vos.runtime.media.images import write_labels

TEMPLATE = Request("", Path("out"))


def clip_folder(folder, frames, count=3):
    scene.write_clip(folder, frames, 144, 256, 1)
    for number in range(count):
        shutil.copy(folder / "clip.mp4", folder / f"good {number}.mp4")
        shutil.copy(folder / "first.png", folder / f"good {number}.png")
    (folder / "clip.mp4").rename(folder / "corrupt.mp4").write_bytes(b"no video")
    return folder


def statuses(summary):
    return {clip["clip"]: clip["status"] for clip in summary["clips"]}


def test_a_batch_goes_past_a_bad_clip_and_skips_finished_ones(colours, cli):
    arguments = ("batch", clip_folder(Path("clips"), 3, count=2), "--engine", colours)
    first = cli.json(*arguments, "--workers", 2, status=1)
    assert statuses(first) == {"corrupt": "failed", "good 0": "done", "good 1": "done"}
    assert len(masks_in("clips-vos/good 1")) == 3
    assert "0 done, 2 skipped, 1 failed" in cli(*arguments, status=1)
    assert "FAILED corrupt: cannot read" in cli.out


@pytest.mark.parametrize("resolution", ["480p", ""])
def test_a_data_set_is_run_from_first_appearances_and_scored(resolution, colours, cli):
    frames, truth = drawn(5)
    truth[0] = truth[0] * (truth[0] == 1)
    for index, (rgb, labels) in enumerate(zip(frames, truth, strict=True)):
        images, masks = (Path("set", x, resolution, "fish") for x in ("JPEGImages", "Annotations"))
        images.mkdir(parents=True, exist_ok=True)
        masks.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rgb).save(images / f"{5 * index:05d}.jpg", quality=95)
        write_labels(masks / f"{5 * index:05d}.png", labels)
    scores = cli.json("eval", "--engine", colours, "--truth", "set", "--pred", "out")
    assert len(scores["objects"]) == 2
    assert 80 < scores["j"] < 99, "100 would mean that the truth was given as prompts"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('video,mask,start\n"a, é.mp4",m/a.png,3\nb.mov,,\n', "utf-8"),
        (
            "sep=;\r\nVideo;Mask;Start;Notes\r\na, é.mp4;m\\a.png;3,0;x\r\n;;;\r\nb.mov;;;\r\n",
            "cp1252",
        ),
        ("My clips\n\n start \tMask file\tVideo path\n3\tm/a.png\ta, é.mp4\n\t\tb.mov", "utf-16"),
        ('clip,mask,start\r"a, é.mp4", m/a.png, 3\rb.mov\r', "utf-8-sig"),
    ],
)
def test_a_list_reads_as_spreadsheets_save_it(text, encoding, tmp_path):
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    found = [
        (x.video, x.mask, x.start, x.out.name) for x in clips.find(tmp_path / "list.csv", TEMPLATE)
    ]
    assert found == [
        (str(tmp_path / "a, é.mp4"), tmp_path / "m/a.png", "3", "a, é"),
        (str(tmp_path / "b.mov"), None, None, "b"),
    ]


@pytest.mark.parametrize(
    ("cell", "frame"),
    [
        ("1.200.000", "1200000"),
        ("1.5", "1.5"),
        ("12\xa0000", "12000"),
        ("1200.00", "1200"),
        ("shot.0000", "shot.0000"),
    ],
)
def test_a_lists_frames_lose_their_number_format_and_names_stay(cell, frame, tmp_path):
    (tmp_path / "list.csv").write_text(f"video;end\na.mp4;{cell}", encoding="utf-8")
    assert clips.find(tmp_path / "list.csv", TEMPLATE)[0].end == frame


@pytest.mark.parametrize(("cell", "with_commas"), [("1.200", "1.200"), ("1,200", "1200")])
def test_a_separator_of_thousands_or_decimals_is_told_only_in_a_list_with_commas(
    cell, with_commas, tmp_path
):
    (path := tmp_path / "list.csv").write_text(f'video,end\na.mp4,"{cell}"')
    assert clips.find(path, TEMPLATE)[0].end == with_commas
    for delimiter in ";\t":
        path.write_text(f"video{delimiter}end\na.mp4{delimiter}{cell}")
        with pytest.raises(InputError, match=r"could be 1\.200s or 1200"):
            clips.find(path, TEMPLATE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.mp4,a.png", "header"),
        ("video\nx/a.mp4\ny/A.mov", "2 clips are named a"),
        ("video,name\na.mp4,../up", "cannot name a folder"),
        ("video,mask\n,a.png", "line 2 names no video"),
        ('video,end\na.mp4,"2,000"', "line 2: 2,000 could be 2 or 2000"),
    ],
)
def test_a_faulty_list_is_refused(text, message, tmp_path):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        clips.find(tmp_path / "list.csv", TEMPLATE)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_save_their_clips_and_end_with_a_stopped_batch(number, colours, tmp_path):
    out = tmp_path / "out"
    command = [
        *COMMAND,
        "batch",
        clip_folder(tmp_path / "clips", 600, count=2),
        "--engine",
        colours,
    ]
    with subprocess.Popen([*command, "--out", out], stderr=subprocess.PIPE, text=True) as batch:
        while batch.poll() is None and not list(out.glob("good 0/masks/*.png")):
            time.sleep(0.02)
        batch.send_signal(number)
        messages = batch.communicate(timeout=60)[1]  # ends when no worker holds the pipe
    if number == signal.SIGTERM:
        assert batch.returncode == 130 and messages.endswith("run it again to go on\n")
    done = len(masks_in(out / "good 0"))
    assert read_record(out / "good 0").progress.high == done < 600
    assert list(out.glob(f"good 0/.trt-vos/snapshots/*-{done - 1}-*.npz"))
    assert not (out / "good 1").exists()


@pytest.fixture
def quiet_ray(tmp_path, monkeypatch):
    """Ray, set to use the loopback address and to contact nothing else."""
    # Ray asks the clouds' metadata servers, even with statistics off, unless this file exists.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "")  # for the report that statistics are off
    # Without this, it finds its own address by routing towards a public DNS server.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or any other work on the machine starves them
    import ray

    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
    yield ray
    ray.shutdown()


NODE = {"num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 80 << 20}


@pytest.fixture
def ray_cluster(quiet_ray):
    started = quiet_ray.init("local", include_dashboard=False, num_cpus=2, **NODE)
    assert started.address_info["gcs_address"].startswith("127.0.0.1:")
    return started.address_info["gcs_address"]


@pytest.mark.thorough
def test_a_batch_on_two_nodes_gives_the_same_masks_when_one_is_killed(
    quiet_ray, colours, tmp_path, cli
):
    from ray.cluster_utils import Cluster

    out, folder = tmp_path / "out", clip_folder(tmp_path / "clips", 200)
    (folder / "corrupt.mp4").unlink()
    cluster = Cluster(True, head_node_args=NODE | {"num_cpus": 1, "include_dashboard": False})
    try:
        assert cluster.address.startswith("127.0.0.1:")
        second = cluster.add_node(num_cpus=1, **NODE)
        raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
        command = [*COMMAND, "batch", folder, "--engine", colours, "--out", out, "--json"]
        with subprocess.Popen(
            [*command, "--ray", cluster.address], stdout=subprocess.PIPE
        ) as batch:
            try:
                stamps = kill_a_worker_in_mid_clip(batch, out, raylet)
                summary = json.loads(batch.communicate(timeout=300)[0])
            finally:
                batch.kill()
    finally:
        cluster.shutdown()
    assert statuses(summary) == {f"good {n}": "done" for n in range(3)}
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    cli("infer", folder / "good 0.mp4", "--engine", colours, "--mask", folder / "good 0.png")
    expected = masks_in("good 0-vos")
    for found in (masks_in(out / f"good {n}") for n in range(3)):
        assert len(found) == 200 and all((found[x] == expected[x]).all() for x in expected)


def kill_a_worker_in_mid_clip(batch, out, node=None):
    """Returns when each mask that its clip had by then was written. A `node` dies whole."""
    while batch.poll() is None:
        for process in (node or psutil.Process()).children(recursive=True):
            try:
                locks = [Path(x.path) for x in process.open_files() if x.path.startswith(str(out))]
            except psutil.Error:
                continue
            for clip in (lock.parents[1] for lock in locks if lock.name == ".lock"):
                if 2 <= len(masks := list(clip.glob("masks/*.png"))) < 150:
                    for victim in [node, *node.children(recursive=True)] if node else [process]:
                        victim.kill()
                    return {path: path.stat().st_mtime_ns for path in masks}
        time.sleep(0.02)
    raise AssertionError("the batch ended before a worker could be killed")


@pytest.mark.parametrize("where", ["locally", "on Ray"])
@pytest.mark.thorough
def test_every_good_clip_is_done_once_despite_a_killed_worker(where, colours, tmp_path, request):
    out, folder = tmp_path / "out", clip_folder(tmp_path / "clips", 200)
    command = [
        *COMMAND,
        "batch",
        folder,
        "--engine",
        colours,
        "--out",
        out,
        "--workers",
        "2",
        "--json",
    ]
    if where == "on Ray":
        command += ["--ray", request.getfixturevalue("ray_cluster")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as batch:
        stamps = kill_a_worker_in_mid_clip(batch, out)
        summary = json.loads(batch.communicate(timeout=300)[0])
    assert batch.returncode == 1
    assert statuses(summary) == {"corrupt": "failed"} | {f"good {n}": "done" for n in range(3)}
    first, *others = (masks_in(out / f"good {n}") for n in range(3))
    assert len(first) == 200 and all((x[n] == first[n]).all() for x in others for n in first)
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}


@pytest.mark.parametrize("where", ["locally", pytest.param("on Ray", marks=pytest.mark.slow)])
def test_a_gpu_fault_fails_one_clip_and_not_those_after_it(
    where, colours, tmp_path, request, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    command = [sys.executable, "-c", "from standins import gpu_fault; exit(gpu_fault.main())"]
    command += ["batch", clip_folder(tmp_path / "clips", 2, count=2), "--engine", colours]
    command += ["--out", tmp_path / "out", "--workers", "1", "--json"]
    if where == "on Ray":
        command += ["--ray", request.getfixturevalue("ray_cluster")]
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=300).stdout)
    assert statuses(summary) == {"corrupt": "failed", "good 0": "done", "good 1": "done"}
    assert "ILLEGAL_ADDRESS" in summary["clips"][0]["error"]


def test_a_batch_and_its_export_name_the_clips_with_flagged_frames(detecting, cli):
    for name, shots in (("calm", (0, 0, 0)), ("edited", (0, 1, 2))):
        squares.save(f"clips/{name}", [squares.frame((RED, 40, 30, 30), shot=x) for x in shots])
    batch = ("batch", "clips", "--engine", detecting, "--detect", "person")
    for said in (cli(*batch), cli("export", "clips-vos", "--to", "coco")):
        assert "clips-vos/edited: 2 frames are flagged" in said and "calm" not in said
    assert [x["flagged"] for x in cli.json(*batch)["clips"]] == [0, 2]
    assert cli.json("export", "clips-vos", "--to", "yolo")["flagged"] == {"clips-vos/edited": 2}
