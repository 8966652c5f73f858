import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from vos_benchmark.benchmark import VideoEvaluator
from vos_benchmark.evaluator import Evaluator

from support.running import drawn
from trt_vos.checks.scores import score_frames
from trt_vos.runtime.media.images import write_labels


@given(st.integers(0, 10**6), st.integers(3, 200), st.integers(3, 200))
def test_any_masks_score_as_in_vos_benchmark(seed, height, width):
    random = np.random.default_rng(seed)

    def blobs():
        coarse = random.integers(0, random.integers(1, 5), (4, 5), np.uint8)
        return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.NEAREST))

    pairs = [(np.roll(blobs(), 2, 1), blobs()) for _ in range(4)]
    peer = Evaluator()
    for pair in pairs:
        peer.feed_frame(*pair)
    j, f = peer.conclude()
    scores = score_frames("", pairs)
    assert {x.id: x.j for x in scores} == pytest.approx(j)
    assert {x.id: x.f for x in scores} == pytest.approx(f)


def test_real_masks_score_as_in_vos_benchmark(shared, cli):
    found = shared / "reference/sam2"
    for path in found.glob("*/*.png"):
        Path("truth", path.parent.name).mkdir(parents=True, exist_ok=True)
        relative = path.relative_to(found)
        shutil.copy(shared / "clips/davis/Annotations/480p" / relative, "truth" / relative)
    result = cli.json("eval", "--pred", found, "--truth", "truth")
    assert [result[x] for x in ("jf", "j", "f")] == pytest.approx([91.9, 87.5, 96.4], abs=0.05)
    for row in result["objects"]:
        _, j, f = VideoEvaluator("truth", str(found))(row["sequence"])
        assert (row["j"], row["f"]) == pytest.approx((j[row["id"]], f[row["id"]]), abs=1e-6)


def test_each_layout_of_folders_is_understood(cli):
    for folder in ("all/fish", "fish-vos/masks", "white"):
        Path(folder).mkdir(parents=True)
    for index, labels in enumerate(drawn(4, objects=1)[1]):
        write_labels(Path(f"all/fish/{index}.png"), labels)
        write_labels(Path(f"fish-vos/masks/{index}.png"), np.roll(labels, 5))
        Image.fromarray(labels * 255).save(f"white/{index}.png")
    results = [
        cli.json("eval", "--pred", "fish-vos", "--truth", x)["jf"]
        for x in ("all", "all/fish", "white")
    ]
    assert len(set(results)) == 1 and 50 < results[0] < 99
    Path("fish-vos/masks/3.png").unlink()
    assert "lacks 1 of the 4 frames" in cli.refuses("eval", "--pred", "fish-vos", "--truth", "all")
    assert "mean over objects" in cli("eval", "--pred", "fish-vos", "--truth", "all", "--partial")
