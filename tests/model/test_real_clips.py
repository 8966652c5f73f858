"""SAM 2.1's trained weights on real video."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from support import videos
from support.running import box_of, centre_of, commas, drawn, iou, masks_in
from trt_vos import Engine, Prompt, Session, Tracker
from trt_vos.bench.baseline import transformers_stepper
from trt_vos.checks import scores
from trt_vos.checks.pytorch import model_of
from trt_vos.checks.rounding import RoundedBackend
from trt_vos.checks.watching import Clip, track
from trt_vos.engines.folder import read_manifest
from trt_vos.runtime.masks.labels import ids_in

slow = pytest.mark.slow
FRAMES = 12


def clip(shared, name):
    root = shared / "clips/davis"
    return [
        [
            np.asarray(Image.open(x))
            for x in sorted((root / kind / "480p" / name).iterdir())[:FRAMES]
        ]
        for kind in ("JPEGImages", "Annotations")
    ]


def reference_masks(shared, name):
    return [np.asarray(Image.open(x)) for x in sorted((shared / "reference/sam2" / name).iterdir())]


def jf(found, truth):
    return scores.overall(scores.score_frames("", list(zip(found, truth, strict=True))[1:-1]))["jf"]


def infer(cli, engine, shared, name, *prompt):
    frames, _ = clip(shared, name)
    videos.write("clip.mp4", frames)
    shutil.copy(shared / f"clips/davis/Annotations/480p/{name}/00000.png", "first.png")
    cli("infer", "--engine", engine, "--video", "clip.mp4", *prompt, "--overwrite")
    return list(masks_in("clip-vos").values())


@pytest.mark.parametrize(
    "name",
    ["libby", *(pytest.param(x, marks=slow) for x in ("blackswan", "bmx-trees", "dogs-jump"))],
)
@pytest.mark.thorough
def test_scores_as_the_reference_does(name, sam2_default, shared, cli):
    truth = clip(shared, name)[1]
    stored = reference_masks(shared, name)
    found = jf(infer(cli, sam2_default, shared, name, "--mask", "first.png"), truth)
    print(f"{name}: {found:.2f} J&F, and the reference {jf(stored, truth):.2f}")
    assert found == pytest.approx(jf(stored, truth), abs=0.5)


@slow
def test_crops_lose_no_object_of_bmx_bumps(sam2_default, sam2_exact, shared):
    """The rider leaves the frame, and comes back elsewhere."""
    frames, truth = (
        [np.asarray(Image.open(x)) for x in sorted(folder.iterdir())]
        for kind in ("JPEGImages", "Annotations")
        for folder in [shared / "clips/davis-more" / kind / "480p/bmx-bumps"]
    )
    engines = [Engine(x, device="cpu") for x in (sam2_default, sam2_exact)]
    found, whole = (track(x.manifest, x.runner, Clip(frames, truth[0])) for x in engines)
    kept = [
        (x, y)
        for x, y, z in zip(found, truth, whole, strict=True)
        if y.any() and iou(y > 0, z > 0) > 0.5
    ]
    assert len(kept) > 30 and all(iou(x > 0, y > 0) > 0.4 for x, y in kept)


@pytest.mark.thorough
def test_a_sound_folder_passes_validate_on_a_real_clip(sam2, shared, cli):
    """Real edges are soft, which brings out rounding that the drawn clip does not."""
    frames, truth = (
        shared / "clips/davis" / x / "480p/blackswan" for x in ("JPEGImages", "Annotations")
    )
    report = cli.json(
        "validate", "--engine", sam2, "--video", frames, "--mask", truth / "00000.png"
    )
    assert any(x["check"].endswith("running free") for x in report["checks"])
    assert all(
        x["error"] < 0.5 * x["tolerance"] for x in report["checks"] if "memorize" in x["stage"]
    )


@pytest.mark.thorough
def test_a_click_on_a_tracked_object_keeps_it_and_gives_back_a_missing_part(sam2_default, shared):
    frames, truth = clip(shared, "libby")
    dogs = [labels == 1 for labels in truth]
    rears = [dog & (np.arange(854) < np.quantile(np.nonzero(dog)[1], 0.25)) for dog in dogs]
    with Session(sam2_default, frames) as session:
        session.mark(0, mask=dogs[0] & ~rears[0])
        before = session.result(1).objects[1].mask
        assert iou(before, dogs[1]) < 0.8

        # The outline's own pixels are the likeliest to bring the background with them.
        ys, xs = np.nonzero(ndimage.binary_dilation(before, iterations=2) & ~before & ~rears[1])
        for x, y in zip(xs[::200], ys[::200], strict=True):
            after = session.mark(1, Prompt(1, [(x, y)])).objects[1].mask
            assert after[y, x] and after[before].all()
            assert iou(after, dogs[1]) > iou(before, dogs[1]) - 0.02
            session.undo()

        mended = session.mark(1, Prompt(1, [centre_of(rears[1])])).objects[1].mask
        assert iou(mended, dogs[1]) > 0.9 and iou(session.result(2).objects[1].mask, dogs[2]) > 0.9


@slow
def test_the_tensorrt_back_end_scores_as_the_reference_does(sam2_default, shared, device, cli):
    device(sam2_default)
    truth = clip(shared, "libby")[1]
    masks = infer(
        cli, sam2_default, shared, "libby", "--mask", "first.png", "--backend", "tensorrt"
    )
    found, expected = jf(masks, truth), jf(reference_masks(shared, "libby"), truth)
    print(f"libby: {found:.2f} J&F on the stand-in for TensorRT, and the reference {expected:.2f}")
    assert found == pytest.approx(expected, abs=0.5)


@slow
@pytest.mark.parametrize("name", ["blackswan", "libby"])
def test_a_box_is_nearly_as_good_as_a_mask(name, sam2_default, shared, cli):
    truth = clip(shared, name)[1]
    by_mask = jf(infer(cli, sam2_default, shared, name, "--mask", "first.png"), truth)
    by_box = jf(infer(cli, sam2_default, shared, name, "--box", commas(box_of(truth[0]))), truth)
    print(f"{name}: {by_box:.2f} J&F from a box, and {by_mask:.2f} from a mask")
    assert by_box >= by_mask - 3


@pytest.mark.parametrize("name", [pytest.param("blackswan", marks=slow), "libby"])
@pytest.mark.thorough
def test_the_bare_command_picks_the_animal(name, sam2_default, shared, cli):
    found = infer(cli, sam2_default, shared, name, "--end", 1)
    assert iou(found[1] == 1, clip(shared, name)[1][1] == 1) > 0.85
    assert f"object 1, {'dog' if name == 'libby' else 'bird'}, on frame 00000" in cli.err
    assert Path("clip-vos/objects.png").exists()


@slow
@pytest.mark.parametrize("name", ["blackswan", "libby"])
def test_simulated_fp16_scores_as_fp32_does(name, builds, shared):
    frames, truth = clip(shared, name)
    folder = builds.folder("sam2.1-tiny-640x640", "--preset", "fast")
    engine = Engine(folder, device="cpu")
    manifest, cpu = engine.manifest, engine.runner
    exact, rounded = (
        jf(track(manifest, backend, Clip(frames, truth[0])), truth)
        for backend in (cpu, RoundedBackend(folder))
    )
    print(f"{name}: {rounded:.2f} J&F in simulated fp16, and {exact:.2f} in fp32")
    assert rounded == pytest.approx(exact, abs=0.3)


@slow
@pytest.mark.parametrize("size", ["tiny", "small", "base-plus", "large"])
def test_every_size_agrees_with_transformers_at_1080p(size, builds, sam2_exact):
    name = f"sam2.1-{size}"
    folder = (
        sam2_exact if size == "tiny" else builds.folder(name, "--model", name, "--preset", "exact")
    )
    frames, truth = drawn(3, objects=1, size=(1080, 1920))
    theirs = transformers_stepper(model_of(read_manifest(folder), None).module, "cpu")
    with Tracker(Engine(folder, device="cpu")) as tracker:
        for index, rgb in enumerate(frames):
            mask = None if index else truth[0]
            found, expected = tracker.step(rgb, mask), theirs(rgb, mask)
    print(f"{name}: IoU {iou(found, expected):.5f} with transformers")
    assert iou(found, expected) > 0.999 and iou(found, truth[-1]) > 0.9


@pytest.mark.thorough
def test_the_44_objects_of_the_crowd_are_tracked(sam2, deaott, shared, cli):
    (frames,), (masks,) = ((shared / "clips/crowd" / x).iterdir() for x in ("images", "masks"))
    first = np.asarray(Image.open(next(masks.iterdir())))
    for engine in (deaott, sam2):
        arguments = ("--video", frames, "--mask", masks, "--end", 1, "--out", "out", "--overwrite")
        assert len(cli.json("infer", "--engine", engine, *arguments)["objects"]) == 44
        given, tracked = masks_in("out").values()
        assert np.array_equal(given, first) and set(ids_in(tracked)) <= set(ids_in(first))
    assert len(ids_in(tracked)) >= 25 and (tracked == first).mean() > 0.5
