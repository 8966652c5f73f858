"""The outputs of the published AOT code, and teacher-forced runs to compare with them."""

from pathlib import Path

import numpy as np

from reference import synthetic
from trt_vos import Tracker
from trt_vos.checks.watching import Watched
from trt_vos.runtime.engine import Engine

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


def prompts_of(case):
    return dict(zip(case["prompt_frames"].tolist(), case["prompt_labels"], strict=True))


class Teacher:
    """Watches a tracker: scores each frame, then commits the reference's labels to memory."""

    def __init__(self, case):
        self._case, self._prompts = case, prompts_of(case)
        self._frame = self._group = -1
        self.errors, self.shares = [], {}

    def __call__(self, step):
        case, frame = self._case, self._frame
        if "frame" in step.inputs:
            self._frame, self._group = frame + 1, 0
        elif "logits" in step.outputs:
            expected, stride = case["logits"][frame - 1, self._group], case["logits_stride"]
            found = step.outputs["logits"][0, :, ::stride, ::stride]
            self.errors.append(np.abs(found - expected)[expected > -1e9].max())
            self._group += 1
        elif "labels" in step.outputs:  # the merge of the frame's last group decides
            marks = self._prompts.get(frame, 0)
            found = np.where(marks > 0, marks, step.outputs["labels"])
            self.shares[frame] = np.mean(found == case["labels"][frame])
            return {"labels": case["labels"][frame]}
        return None

    def scores(self):
        """The largest error of any logit, and the least share of equal labels on any frame."""
        assert list(self.shares) == list(range(1, self._case["frames"]))
        return float(np.max(self.errors)), float(min(self.shares.values()))


def teacher_forced(case, manifest, backend):
    teacher, prompts = Teacher(case), prompts_of(case)
    with Tracker(Engine(manifest, Watched(backend, teacher))) as tracker:
        for index, rgb in enumerate(video(case)):
            tracker.step(rgb, prompts.get(index))
    return teacher.scores()


def assert_matches(case, manifest, backend, tolerance):
    error, share = teacher_forced(case, manifest, backend)
    print(f"{case['model']} on {backend.name}: logits within {error:.2g}, {share:.3%} of labels")
    assert error <= tolerance[0]
    assert share >= tolerance[1]
