"""The outputs of the published AOT code, and teacher-forced runs to compare with them."""

from pathlib import Path

import numpy as np

from reference import synthetic
from trt_vos.runtime.labels import ids_in
from trt_vos.runtime.pipeline import Pipeline
from trt_vos.runtime.workspace import Workspace

FOLDER = Path(synthetic.__file__).parent
CASES = sorted(x.stem for x in FOLDER.glob("*.npz") if x.stem != "local_attention")
FP32, FP16 = (2e-3, 0.999), (0.5, 0.97)  # the largest error, and the least share of equal labels


def load(case):
    with np.load(FOLDER / f"{case}.npz") as archive:
        return {name: x.item() if x.ndim == 0 else x for name, x in archive.items()}


def state_dict(model):
    import torch

    weights = synthetic.weights(FOLDER / f"{model}.keys.json", load(model)["weight_seed"])
    return {key: torch.from_numpy(value) for key, value in weights.items()}


def save_checkpoint(model, path):
    import torch

    torch.save({"state_dict": state_dict(model), "optimizer": {}}, path)


def video(case):
    names = ("frames", "height", "width", "objects", "clip_seed")
    return synthetic.clip(*(case[name] for name in names))[0]


def teacher_forced(case, manifest, backend):
    """The largest error of any logit, and the least share of equal labels on any frame."""
    workspace = Workspace(backend)
    device = workspace.device
    pipeline = Pipeline(workspace, manifest, case["height"], case["width"])
    prompts = dict(zip(case["prompt_frames"].tolist(), case["prompt_labels"], strict=True))
    errors, shares = [], []
    for index, (rgb, labels) in enumerate(zip(video(case), case["labels"], strict=True)):
        device.upload(pipeline.frame, rgb)
        pipeline.encoder.run()
        predictions = pipeline.family.propagate(index)
        pipeline.merger.merge(predictions)
        for group, prediction in enumerate(predictions):
            expected, step = case["logits"][index - 1, group], case["logits_stride"]
            found = device.read(prediction.logits)[0, :, ::step, ::step]
            errors.append(np.abs(found - expected)[expected > -1e9].max())
        if predictions:
            found = device.read(pipeline.merger.labels)
            found = (
                np.where(prompts[index] > 0, prompts[index], found) if index in prompts else found
            )
            shares.append(np.mean(found == labels))
        device.upload(pipeline.merger.labels, labels)
        if index in prompts:
            pipeline.family.prompt(index, labels, ids_in(prompts[index]))
        else:
            pipeline.family.memorize(index)
        workspace.finish()
    device.close()
    return float(np.max(errors)), float(min(shares))


def assert_matches(case, manifest, backend, tolerance):
    error, share = teacher_forced(case, manifest, backend)
    print(f"{case['model']} on {backend.name}: logits within {error:.2g}, {share:.3%} of labels")
    assert error <= tolerance[0]
    assert share >= tolerance[1]
