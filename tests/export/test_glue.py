"""The small stages, at any video size, against PyTorch."""

import functools

import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.functional import interpolate

from support import torch_glue
from trt_vos.checks.functions import cpu_function
from trt_vos.engines.manifest import Tensor
from trt_vos.export import glue

sizes = st.tuples(st.integers(1, 200), st.integers(1, 200))


@functools.cache
def loaded(make, *arguments):
    return cpu_function(ir.to_proto(make(*arguments).model).SerializeToString())


@pytest.mark.parametrize(
    ("resampling", "how"),
    [("bicubic", {"mode": "bicubic"}), ("antialiased", {"mode": "bilinear", "antialias": True})],
)
@given(sizes)
@example((1080, 1920))
def test_resize_matches_the_models_own_preprocessing(resampling, how, size):
    frame = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
    image = interpolate(torch.from_numpy(frame).permute(2, 0, 1)[None].double(), (48, 64), **how)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    found = loaded(glue.resize, 48, 64, resampling)({"frame": frame})["image"]
    np.testing.assert_allclose(found, (image / 255 - mean) / deviation, atol=2e-3)


@given(sizes)
@example((1080, 1920))
def test_shrink_picks_the_pixels_that_pytorch_does(size):
    labels = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    slot_of = np.arange(256, dtype=np.int32) % 11
    found = loaded(glue.shrink, 49, 65)({"labels": labels, "slot_of": slot_of})["slots"]
    expected = interpolate(torch.from_numpy(slot_of[labels])[None, None].float(), (49, 65))
    np.testing.assert_array_equal(found, expected[0, 0])


def independent_merge():
    return glue.merge(Tensor(["objects", 1, 12, 16], "float32"), "independent", False)


@given(sizes)
def test_a_pixel_goes_to_the_highest_positive_logit(size):
    logits = np.random.default_rng(size).standard_normal((3, 1, 1, 12, 16), np.float32)
    ids = np.array([200, 3, 255], np.float32)
    result = dict.fromkeys(("best", "owner"), np.full((1, 1, *size), 99, np.float32))
    for n, batch in enumerate([slice(2), slice(2, 3)]):
        inputs = {"logits": logits[batch, 0], "ids": ids[batch], "place": np.int32([n == 0, 0])}
        result = loaded(independent_merge)(
            inputs | {f"{x}_before": result[x] for x in ("best", "owner")}
        )
    best, owner = interpolate(torch.from_numpy(logits[:, 0]), size, mode="bilinear")[:, 0].max(0)
    assert np.mean(result["labels"] != np.where(best > 0, ids[owner.numpy()], 0)) < 1e-3


def aot_merge(merging):
    return glue.merge(Tensor([1, 11, 12, 16], "float32"), merging, True)


@pytest.mark.parametrize("merging", ["before upsampling", "after upsampling"])
@given(sizes, st.integers(1, 3), st.sampled_from([1, 3, 30]))
def test_groups_merge_as_in_the_published_code(merging, size, groups, spread):
    """Where probabilities round to 1, objects of different groups tie; so those go one by one."""
    groups = 1 if spread > 3 else groups
    inputs, _, define = torch_glue.merge(
        Tensor([1, 11, 12, 16], "float32"), merging == "before upsampling", True
    )
    sides, random = {"height": size[0], "width": size[1]}, np.random.default_rng(size)
    found = expected = {
        name.removesuffix("_before"): np.full([sides.get(s, s) for s in x.shape], 99, np.float32)
        for name, x in inputs.items()
        if name.endswith("_before")
    }
    carried = list(found)
    for group in range(groups):
        given = {
            "logits": spread * random.standard_normal((1, 11, 12, 16), np.float32),
            "ids": np.float32([0, *range(10 * group + 1, 10 * group + 8), 0, -1, -1]),
            "place": np.int32([group == 0, groups == 1]),
        }
        found = loaded(aot_merge, merging)(given | {f"{x}_before": found[x] for x in carried})
        given |= {f"{x}_before": expected[x] for x in carried}
        expected = define({name: torch.as_tensor(x) for name, x in given.items()})
    assert np.mean(found["labels"] != expected["labels"].numpy()) < 2e-3
    np.testing.assert_allclose(found["confidence"], expected["confidence"], atol=1e-5)
