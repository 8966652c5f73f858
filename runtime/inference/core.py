"""Carries objects from frame to frame. The same code serves every model and back end.

A frame goes through `predict`, any number of `preview`s, and `commit`. Only the last changes what
is remembered.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import Damaged, InputError, NonFinite, TrtVosError
from trt_vos.runtime.detection.detector import MIN_SCORE, Detection, Detector
from trt_vos.runtime.detection.subjects import subjects
from trt_vos.runtime.engine import Engine, check_takes_clicks
from trt_vos.runtime.families.contract import Prediction
from trt_vos.runtime.inference.label_remap import LabelRemap
from trt_vos.runtime.inference.pipeline import Pipeline
from trt_vos.runtime.inference.prompter import Prompter, TrackedFeatures
from trt_vos.runtime.inference.state import Header, State
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_ID, MAX_OBJECTS, GpuFrame
from trt_vos.runtime.masks.logits import Odds, log_odds
from trt_vos.runtime.masks.overlap import Stacking, paste, stacked
from trt_vos.runtime.masks.packed import PackedMask
from trt_vos.runtime.prompts.prompt import Annotation, Annotations, Corners

_FIRST_FORMAT_WITH_CROPS = 3
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _in_turn(
    method: Callable[Concatenate["Core", Arguments], Result],
) -> Callable[Concatenate["Core", Arguments], Result]:
    """Makes a method wait for other trackers on the same GPU, and refuse a broken tracker."""

    @functools.wraps(method)
    def guarded(core: "Core", /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        if core._is_broken:
            raise TrtVosError("a step failed half way; load a saved state, or make a new tracker")
        with core.pipeline.turn():
            return method(core, *arguments, **named)

    return guarded


class Core:
    """For frames of one height and width, from one thread at a time."""

    def __init__(self, engine: Engine, size: tuple[int, int]) -> None:
        self.engine, self.size = engine, size
        self.pipeline = pipeline = Pipeline(engine, size)
        self._workspace, self._device = pipeline.workspace, pipeline.device
        self._family = pipeline.family
        self._detector: Detector | None = None
        self._selections: dict[int, tuple[object, PackedMask]] = {}
        self._steps = 0
        self._stacking = Stacking()
        self._is_broken = False
        self._is_memorizing = False  # whether the queue holds changes to the memory
        # Of the frame at hand:
        self._predictions: Sequence[Prediction] = ()
        self._tracked = Masks([])

    def close(self) -> None:
        self.pipeline.close(not self._is_broken)

    @property
    def ids(self) -> list[int]:
        return sorted(self._family.ids)

    @property
    def stage_seconds(self) -> dict[str, float]:
        """The time that each stage has taken so far, and under "set-up" that of loading them."""
        return {"set-up": 0.0, **self.pipeline.account.seconds}

    @contextmanager
    def _changing_memory(self) -> Iterator[None]:
        self._is_broken = True
        yield
        self._is_broken, self._is_memorizing = False, True

    def _wait(self) -> None:
        self._is_broken = self._is_memorizing
        self._workspace.finish()
        self._is_broken = self._is_memorizing = False

    def _prompter(self) -> Prompter:
        check_takes_clicks(self.engine)
        return self.pipeline.prompter

    def _depth(self, object_id: int) -> int:
        return self._stacking.depth(object_id) if self._family.can_overlap else 0

    @_in_turn
    def predict(self, rgb: np.ndarray | GpuFrame, key: Hashable = None) -> None:
        """Track into the next frame. With a `key`, its encoding is cached."""
        self.pipeline.frame.take(rgb, key)
        self._predictions = self._family.propagate(self._steps)
        layers = self._merged()
        while self._family.retry(self._steps):
            layers = self._merged()
        confidence = {
            object_id: float(prediction.confidence[channel])
            for prediction in self._predictions
            for channel, object_id in enumerate(prediction.ids)
            if object_id > 0 and prediction.confidence is not None
        }
        layers = list(map(LabelRemap(self.ids).decoded, layers))
        self._tracked = Masks(layers, {x: self._depth(x) for x in self.ids}, confidence)
        self.pipeline.merger.labels.holds = self._tracked if len(layers) == 1 else None

    def _merged(self) -> list[np.ndarray]:
        """Merge the predictions and wait. Returns a label map in `LabelRemap` for each depth."""
        merger, device = self.pipeline.merger, self.pipeline.frame.sized.device
        layers, codes, merger.labels.holds = [], LabelRemap(self.ids), None
        for depth in range(max(map(self._depth, self.ids), default=0) + 1):
            members = [
                x for x in self._predictions if self._depth(max(x.ids)) == depth and not x.is_empty
            ]
            if members:
                merger.merge(members, codes)
            blank = np.zeros(self.size, np.uint8)
            layers.append(device.download(merger.labels.buffer) if members else blank)
        self._wait()
        return layers

    def _region(self, mark: Annotation, tracked: Masks) -> PackedMask | None:
        """The pixels that a mark gives its object, or None if it leaves the object as it is."""
        if mark.id not in tracked.depths and not mark.starts:
            return None
        if mark.absent:
            return PackedMask.of(np.zeros((1, 1), bool))
        if not mark.has_clicks:
            return mark.mask
        current = mark.mask.mask(self.size) if mark.mask else tracked.mask(mark.id)
        if mark.box is None and current.any():
            from trt_vos.runtime.inference.corrections import (
                refined,  # SciPy takes a while to import
            )

            def recall(click: tuple[int, int]) -> TrackedFeatures | None:
                is_tracked = mark.id in self.ids and not mark.mask
                return self._family.recalled(self._steps, mark.id, click) if is_tracked else None

            others = tracked.others(mark.id)
            return PackedMask.of(refined(self._prompter(), mark, current, others, recall))
        if not (mark.box or mark.points):
            return None
        return self._selected(mark)

    def _selected(self, mark: Annotation) -> PackedMask:
        """Each object's last one is kept, so that a click does not decode the others again."""
        asked = self.pipeline.frame.key, mark
        earlier, region = self._selections.get(mark.id, (None, None))
        if region is None or asked[0] is None or asked != earlier:
            region = PackedMask.of(self._prompter().mask(mark))
            if asked[0] is not None:
                self._selections[mark.id] = asked, region
        if not region.area:
            raise InputError(f"the prompt for object {mark.id} selects nothing; move or add points")
        return region

    def _with_marks(self, marks: Annotations) -> tuple[Masks, Stacking]:
        tracked = self._tracked
        regions = {mark.id: found for mark in marks if (found := self._region(mark, tracked))}
        if not regions:
            return replace(tracked, layers=[x.copy() for x in tracked.layers]), self._stacking
        drawn = [mark.id for mark in marks if not mark.has_clicks]
        return paste(tracked, self._stacking, regions, drawn)

    @_in_turn
    def preview(self, marks: Annotations) -> Masks:
        """The predicted frame's masks with these marks. It changes nothing."""
        return self._with_marks(marks)[0]

    @_in_turn
    def encode_for_clicks(self, rgb: np.ndarray, key: Hashable) -> None:
        """Put a frame's encoding in the cache, ahead of a `sketch`."""
        self.pipeline.frame.take(rgb, key)
        self._prompter().prepare()
        self._wait()

    @_in_turn
    def sketch(
        self, rgb: np.ndarray, key: Hashable, shown: Mapping[int, PackedMask], marks: Annotations
    ) -> Masks:
        """What marks make of the masks that are `shown`, on a core that tracks nothing."""
        self.pipeline.frame.take(rgb, key)
        self._tracked, self._stacking = stacked(self.size, shown)
        return self.preview(marks)

    @_in_turn
    def commit(self, marks: Annotations = ()) -> Masks:
        """Remember the predicted frame with these marks, and return its masks."""
        masks, stacking = self._with_marks(marks) if marks else (self._tracked, self._stacking)
        # A tracked frame joins the memory while the caller is busy with its masks.
        with self._changing_memory():
            (self._family.prompt if masks.marked else self._family.memorize)(self._steps, masks)
        if masks.marked:
            self._wait()
        self._steps, self._stacking = self._steps + 1, stacking
        return masks

    @_in_turn
    def softened(self, masks: Masks) -> Masks:
        """The latest masks, with what their soft edges are made from. Ask before `predict`."""
        odds: dict[int, Odds] = {}
        for x in (x for x in self._predictions if not x.is_empty):
            odds |= log_odds(self._device.read(x.logits)[0], x.ids, x.rect)
        odds = {x: values for x, values in odds.items() if x not in masks.marked}
        return replace(masks, odds=odds, align_corners=self.pipeline.network.align_corners)

    @_in_turn
    def remove(self, object_id: int) -> None:
        """Stop tracking an object. It comes before `predict`."""
        self._family.remove(object_id)
        self._stacking = self._stacking.without(object_id)

    @_in_turn
    def detect(
        self, rgb: np.ndarray, classes: Collection[str], min_score: float
    ) -> list[Detection]:
        self._wait()
        if self._detector is None:
            assert self.engine.manifest.detector is not None
            self._detector = Detector(self._workspace, self.engine.manifest.detector)
        return self._detector.detect(rgb, classes, min_score)

    @_in_turn
    def boxed(self, box: Corners) -> np.ndarray:
        """The mask of what is in a box, on the frame at hand."""
        return self._prompter().mask(Annotation(1, box=box))

    @_in_turn
    def find_objects(
        self, rgb: np.ndarray, most: int, key: Hashable = None, *, uses_detector: bool = True
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Labels 1, 2, ... for a frame's main objects, with their classes if the detector found
        them. It comes before `predict`.
        """
        from trt_vos.runtime.detection import discovery

        if not 0 < most < MAX_OBJECTS:
            raise InputError(f"max_objects must be from 1 to {MAX_OBJECTS - 1}")
        self.pipeline.frame.take(rgb, key)
        if uses_detector and self.engine.manifest.detector:
            labels, classes = subjects(self.detect(rgb, (), MIN_SCORE), self.size, most, self.boxed)
            if classes:
                return labels, classes
        return discovery.find_objects(self._prompter(), rgb, most), {}

    @_in_turn
    def snapshot(self) -> State:
        self._wait()
        header = replace(
            blank_state(self.engine, self._steps).header,
            size=self.size,
            memory=self._family.describe(),
            in_front=sorted(self._stacking.pairs),
        )
        buffers = self._family.tensors()
        return State(header, {name: self._device.read(x) for name, x in buffers.items()})

    def restore(self, state: State) -> None:
        """Replace all that is remembered. After `Damaged`, another state must be restored."""
        header = state.header
        with self.pipeline.turn(), self._changing_memory():
            with suppress(NonFinite):  # of the memory that is being replaced
                self._workspace.finish()
            for object_id in self.ids:
                self._family.remove(object_id)
            self._steps, self._predictions, self._stacking = header.frame, (), Stacking()
            if header.memory:
                self._family.restore(header.memory, header.frame)
            if len(set(self.ids)) < len(self.ids) or not all(0 < x <= MAX_ID for x in self.ids):
                raise Damaged("its objects' ids are wrong")
            for front, back in header.in_front:
                self._stacking = self._stacking.adding(front, back)
            for name, buffer in self._family.tensors().items():
                tensor = state.tensors.get(name)
                if tensor is None or tensor.shape != buffer.shape:
                    raise Damaged(f"{name} is missing or misshapen")
                if tensor.dtype.kind != "f" or not np.isfinite(tensor).all():
                    raise Damaged(f"{name} holds more than finite numbers")
                self._device.write(buffer, tensor)


def blank_state(engine: Engine, steps: int = 0) -> State:
    manifest = engine.manifest
    header = Header(manifest.model, manifest.recipe, steps, None, [])
    return State(replace(header, memory_settings=manifest.memory), {})


def check_fits(engine: Engine, header: Header, name: object) -> None:
    """Refuse a state that another engine folder made."""
    manifest = engine.manifest
    if header.format < _FIRST_FORMAT_WITH_CROPS and manifest.has_crops:
        raise InputError(
            f"{name} was saved by an earlier trt-vos, from whole frames, and this engine folder "
            f"tracks on crops; it loads in a folder from `trt-vos build --model {header.model} "
            "--preset exact`, with the same weights and --size"
        )
    if header.recipe != manifest.recipe or header.memory_settings not in (None, manifest.memory):
        raise InputError(
            f"{name} was saved with other weights or settings ({header.model}); "
            "load it with the engine folder that it came from"
        )
    sides = header.size or ()
    if header.frame < 0 or not all(0 < side <= MAX_SIDE for side in sides):
        raise Damaged("its count of frames or their size is wrong")
    if header.memory and not sides:
        raise Damaged("it has objects, but no frame size")
