"""The small stages, at any video size, against PyTorch."""

import functools

import numpy as np
import onnx_ir as ir
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.functional import interpolate

from support import torch_processing
from trt_vos.checks.functions import cpu_function
from trt_vos.engines.manifest import Tensor
from trt_vos.export import cropping, processing
from trt_vos.runtime.inference.pixels import BT601, Encoding

sizes = st.tuples(st.integers(1, 200), st.integers(1, 200))


@functools.cache
def loaded(make, *arguments):
    return cpu_function(ir.to_proto(make(*arguments).model).SerializeToString())


@given(sizes)
@example((1080, 1920))
def test_resize_matches_the_models_own_preprocessing(size):
    frame = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
    image = interpolate(
        torch.from_numpy(frame).permute(2, 0, 1)[None].double(), (48, 64), mode="bicubic"
    )
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    found = loaded(processing.resize, 48, 64)({"frame": frame})["image"]
    np.testing.assert_allclose(found, (image / 255 - mean) / deviation, atol=2e-3)


@given(sizes)
@example((1080, 1920))
def test_shrink_picks_the_pixels_that_pytorch_does(size):
    labels = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    slot_of = np.arange(256, dtype=np.int32) % 11
    found = loaded(processing.shrink, 49, 65)({"labels": labels, "slot_of": slot_of})["slots"]
    expected = interpolate(torch.from_numpy(slot_of[labels])[None, None].float(), (49, 65))
    np.testing.assert_array_equal(found, expected[0, 0])


GRID = {"rows": (1, 1, 4), "columns": (1, 1, 4)}


@functools.cache
def cropping_stage(role, form, *more):
    stage = cropping.label() if role == "label" else getattr(cropping, role)(GRID, *more)
    return cpu_function(ir.to_proto(getattr(stage, form)).SerializeToString())


def in_pytorch(stage, inputs):
    return stage[2]({name: torch.as_tensor(x) for name, x in inputs.items()})


def some_rect(random, size):
    (top, bottom), (left, right) = (np.sort(random.choice(x + 1, 2, replace=False)) for x in size)
    return top, left, bottom, right


@pytest.mark.parametrize("form", ["model", "gpu_model"])
@given(sizes, st.tuples(st.integers(1, 4), st.integers(1, 4)), st.booleans())
@example((1080, 1920), (4, 4), True)
def test_a_crop_is_resized_as_the_models_own_preprocessing_does(form, size, grid, is_whole):
    random = np.random.default_rng(size)
    inputs = {
        "frame": random.integers(0, 256, (*size, 3), np.uint8),
        "rect": np.int32((0, 0, *size) if is_whole else some_rect(random, size)),
        "token_indices": np.zeros(grid, np.int32),
    }
    expected = in_pytorch(torch_processing.crop(), inputs)["image"]
    np.testing.assert_allclose(cropping_stage("crop", form)(inputs)["image"], expected, atol=2e-3)


@pytest.mark.parametrize("form", ["model", "gpu_model", "resize"])
@given(sizes, st.sampled_from([Encoding(), Encoding(BT601, is_full_range=True)]))
@example((540, 960), Encoding())
def test_converting_only_what_is_read_equals_converting_the_frame_first(form, half, encoding):
    random = np.random.default_rng(half)
    inputs = {"frame": random.integers(0, 256, (3, *half, 2), np.uint8), "colours": encoding.to_rgb}
    if form == "resize":
        stage, twin = loaded(processing.resize, 48, 64, True), torch_processing.resize((48, 64))
    else:
        stage, twin = cropping_stage("crop", form, True), torch_processing.crop()
        inputs["rect"] = np.int32(some_rect(random, np.multiply(half, 2)))
        inputs["token_indices"] = np.zeros((3, 4), np.int32)
    expected = in_pytorch(torch_processing.from_yuv(twin), inputs)["image"]
    np.testing.assert_allclose(stage(inputs)["image"], expected, atol=4e-3)


@pytest.mark.parametrize("form", ["model", "gpu_model"])
@given(sizes)
def test_a_pixel_goes_to_the_highest_positive_logit_in_any_order(form, size):
    random, planes, objects = np.random.default_rng(size), [torch.zeros(size)], []
    for code in (200, 3, 255):
        (top, left, bottom, right), shape = some_rect(random, size), random.integers(1, 17, 2)
        logits = random.standard_normal(256, np.float32)
        own = torch.from_numpy(logits[: shape.prod()]).view(1, 1, *shape)
        planes.append(torch.zeros(size))
        planes[-1][top:bottom, left:right] = interpolate(
            own, (int(bottom - top), int(right - left)), mode="bilinear"
        )
        objects.append(
            {"logits": logits, "placement": np.int32([top, left, bottom, right, *shape, code])}
        )

    def labels(paste, label, order):
        best = np.zeros(size, np.int32)
        for inputs in order:
            best = paste(inputs | {"best_before": best})["best"]
        return np.asarray(label({"best": best})["labels"])

    stages = [cropping_stage(role, form) for role in ("paste", "label")]
    defined = [
        functools.partial(in_pytorch, x)
        for x in (torch_processing.paste(256), torch_processing.label())
    ]
    found, expected = labels(*stages, objects), np.array([0, 200, 3, 255])[np.argmax(planes, 0)]
    assert np.array_equal(found, labels(*stages, objects[::-1]))
    for other in (expected, labels(*defined, objects)):
        assert np.count_nonzero(found != other) <= 1 + 1e-3 * found.size


def aot_merge(merging):
    return processing.merge(Tensor([1, 11, 12, 16], "float32"), merging, True)


@pytest.mark.parametrize("merging", ["before upsampling", "after upsampling"])
@given(sizes, st.integers(1, 3), st.sampled_from([1, 3, 30]))
def test_groups_merge_as_in_the_published_code(merging, size, groups, spread):
    """Where probabilities round to 1, objects of different groups tie; so those go one by one."""
    groups = 1 if spread > 3 else groups
    inputs, _, define = torch_processing.merge(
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
