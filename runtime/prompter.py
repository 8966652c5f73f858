"""Turns clicks and boxes into masks with SAM 2.1's image stages, for any family."""

from dataclasses import dataclass

import numpy as np

from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.encoder import Encoder
from trt_vos.runtime.marks import Mark
from trt_vos.runtime.mattes import coverage, upsample
from trt_vos.runtime.workspace import Call, Workspace

_OUTSIDE, _INSIDE, _TOP_LEFT, _BOTTOM_RIGHT, _PADDING = range(5)
_HINT_LOGIT = 2.0  # a firmer hint resists the clicks that correct it
_LARGEST_HINT = 32  # as in Meta's code


@dataclass(frozen=True)
class Recalled:
    """What SAM 2's tracking knew of one object on this frame."""

    features: Buffer  # like the encoder's `coarse`, but conditioned on the object's memory
    logits: Buffer  # [1, 1, H/4, W/4]


def _tokens(mark: Mark, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of a mark's corners and clicks, from 0 to 1, and their kinds."""
    corners = [mark.box[:2], mark.box[2:]] if mark.box else []
    kinds = [_TOP_LEFT, _BOTTOM_RIGHT][: len(corners)] + [_INSIDE] * len(mark.points)
    kinds += [_OUTSIDE] * len(mark.negative_points) + [_PADDING]
    places = np.array([*corners, *mark.points, *mark.negative_points, (0, 0)], float)
    return places / (width, height), np.array(kinds)


def stability(logits: np.ndarray, margin: float) -> float:
    """How little a mask changes when its threshold moves."""
    return int((logits > margin).sum()) / max(1, int((logits > -margin).sum()))


class Prompter:
    """Works on the frame that `encoder` has run on."""

    def __init__(self, workspace: Workspace, encoder: Encoder, size: tuple[int, int]) -> None:
        self._workspace, self.encoder, self.size = workspace, encoder, size
        self._calls: dict[int, Call] = {}  # by the number of points

    def _call(self, points: int) -> Call:
        if points not in self._calls:
            # The coarse features get a buffer of their own, since they are not always the frame's.
            given = {name: x for name, x in self.encoder.features.items() if name != "coarse"}
            for other in self._calls.values():
                given |= other.outputs | {name: other[name] for name in ("coarse", "hint")}
            stage = self.encoder.network.stages["click"]
            self._calls[points] = self._workspace.bind(stage, given, points=points)
        return self._calls[points]

    def candidates(
        self, mark: Mark, earlier: np.ndarray | Recalled | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Four coarse logit maps and their predicted IoUs. `earlier` is what the clicks refine."""
        device = self._workspace.device
        points, kinds = _tokens(mark, *self.size)
        call, features = self._call(len(kinds)), self.encoder.features["coarse"]
        if isinstance(earlier, Recalled):
            features, logits = earlier.features, device.read(earlier.logits)[0, 0]
            device.upload(call["hint"], logits.clip(-_LARGEST_HINT, _LARGEST_HINT))
        elif earlier is not None:
            covered = coverage(earlier, call["hint"].shape)
            device.upload(call["hint"], (2 * covered - 1) * _HINT_LOGIT)
        device.copy(call["coarse"], features)
        device.upload(call["points"], points)
        device.upload(call["kinds"], kinds)
        device.upload(call["use_hint"], np.array([earlier is not None]))
        call.run()
        logits, scores = device.download(call["logits"]), device.download(call["scores"])
        self._workspace.finish()
        return logits.copy(), scores.copy()

    def mask(self, mark: Mark) -> np.ndarray:
        """What a mark's box and clicks select by themselves, at the frame's size."""
        logits, scores = self.candidates(mark)
        points, kinds = _tokens(mark, *self.size)
        grid = np.array(logits.shape[:0:-1])
        x, y = np.minimum(points * grid, grid - 1).astype(int)[kinds <= _INSIDE].T
        obeyed = ((logits[:, y, x] > 0) == kinds[kinds <= _INSIDE]).sum(1)
        # The first candidate is trained for clear prompts, and the other three for a lone click.
        is_clear = len(kinds) > 2 and stability(logits[0], 0.05) >= 0.98
        scores[0] = np.inf if is_clear else -np.inf
        return upsample(logits[np.lexsort((scores, obeyed))[-1]], self.size) > 0
