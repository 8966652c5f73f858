"""Carries objects from frame to frame. The same code serves every model and back end.

A frame goes through `predict`, any number of `preview`s, and `commit`. Only the last changes what
is remembered.
"""

import functools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import Damaged, InputError, NonFinite, TrtVosError
from trt_vos.runtime.detection.detector import MIN_SCORE, Detection, Detector
from trt_vos.runtime.detection.subjects import subjects
from trt_vos.runtime.engine import Engine, check_takes_clicks
from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.inference.own_masks import OwnMasks, apart
from trt_vos.runtime.inference.pipeline import Pipeline
from trt_vos.runtime.inference.prompter import Prompter, TrackedFeatures
from trt_vos.runtime.inference.recognition import Recogniser
from trt_vos.runtime.inference.state import Header, State
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_ID, MAX_OBJECTS, GpuFrame
from trt_vos.runtime.masks.object_mask import ObjectMask
from trt_vos.runtime.masks.packed import EMPTY, PackedMask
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
    """The objects' memory, for frames of one size. Use it from one thread at a time."""

    def __init__(self, engine: Engine, size: tuple[int, int], keeps_logits: bool = False) -> None:
        """Unless it `keeps_logits`, they leave the device only where objects may overlap."""
        self.engine, self.size, self._keeps_logits = engine, size, keeps_logits
        self.pipeline = pipeline = Pipeline(engine, size)
        self._workspace, self._device = pipeline.workspace, pipeline.device
        self._family, self._recogniser = pipeline.family, Recogniser(pipeline.frame)
        self._detector: Detector | None = None
        self._selections: dict[int, tuple[object, PackedMask]] = {}
        self._steps = 0
        self.is_joint = self._family.is_joint
        self._is_broken = False
        self._is_memorizing = False  # whether the queue holds changes to the memory
        # Of the frame at hand:
        self._tracked = Masks(size, {})
        self._queued: OwnMasks | None = None
        self._predicted: Hashable = None  # its key, while its prediction holds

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

    def _take(self, rgb: np.ndarray | GpuFrame, key: Hashable) -> None:
        self.pipeline.frame.take(rgb, key)
        self._predicted = key if key == self._predicted else None

    @_in_turn
    def predict(self, rgb: np.ndarray | GpuFrame, key: Hashable = None) -> None:
        """Track into the next frame. With a `key`, its encoding and this prediction are cached."""
        self._take(rgb, key)
        if self._predicted is not None:
            return
        self._recogniser.begin()
        predictions, is_final = self._family.propagate(self._steps, self._recogniser.waiting), False
        while not is_final:
            shown = [x for x in predictions if not x.is_empty]
            queued = OwnMasks(self.pipeline, [shown], self._keeps_logits)
            self._wait()
            is_final = not self._family.retry(self._steps)
        shown = [x for x in predictions if not x.is_empty]
        if not self.is_joint and len(groups := apart(shown)) > 1:
            queued = OwnMasks(self.pipeline, groups, with_logits=True)
            self._wait()
        self._tracked = self._recogniser.checked(queued.collect(predictions), predictions)
        self._queued, self._predicted = queued, key

    @_in_turn
    def picture(self) -> np.ndarray:
        """The frame at hand on the host, uint8 [H, W, 3]."""
        return self.pipeline.frame.window(Rect.whole(self.size))

    @_in_turn
    def with_logits(self, masks: Masks) -> Masks:
        """The latest masks, with the logits that soft edges need. Ask before the next `predict`."""
        logits = self._queued.logits() if self._queued else {}
        shown = {x: own for x, own in masks.objects.items() if own.packed.area}
        tracked = {x: own for x, own in shown.items() if not own.is_prompted}
        soft = {x: replace(own, logits=logits.get(x)) for x, own in tracked.items()}
        return Masks(self.size, masks.objects | soft)

    def _prompted(self, annotation: Annotation) -> PackedMask | None:
        """The pixels that an annotation gives its object, or None if it changes nothing."""
        object_id, tracked = annotation.id, self._tracked
        if object_id not in tracked.objects and not annotation.starts:
            return None
        if annotation.absent or not annotation.has_clicks:
            return EMPTY if annotation.absent else annotation.mask
        current = annotation.mask.mask(self.size) if annotation.mask else tracked.mask(object_id)
        if annotation.box is None and current.any():
            from trt_vos.runtime.inference.corrections import refined  # SciPy is slow to import

            def recall(click: tuple[int, int]) -> TrackedFeatures | None:
                is_tracked = object_id in self.ids and not annotation.mask
                return self._family.recalled(self._steps, object_id, click) if is_tracked else None

            # Only objects that are tracked jointly may have a say in each other's masks.
            labels = tracked.labels if self.is_joint else np.zeros(self.size, np.uint8)
            others = labels * (labels != object_id)
            return PackedMask.of(refined(self._prompter(), annotation, current, others, recall))
        return self._selected(annotation) if annotation.box or annotation.points else None

    def _selected(self, annotation: Annotation) -> PackedMask:
        """What a box or clicks select by themselves. Each object's last selection is cached."""
        asked, object_id = (self.pipeline.frame.key, annotation), annotation.id
        earlier, packed = self._selections.get(object_id, (None, None))
        if packed is None or asked[0] is None or asked != earlier:
            packed = PackedMask.of(self._prompter().mask(annotation))
            if asked[0] is not None:
                self._selections[object_id] = asked, packed
        if not packed.area:
            raise InputError(
                f"the prompt for object {object_id} selects nothing; move or add points"
            )
        return packed

    @_in_turn
    def preview(self, annotations: Annotations) -> Masks:
        """The predicted frame's masks with these annotations. It changes nothing."""
        tracked = self._tracked.objects
        prompted = {
            x.id: ObjectMask(packed, x.score or 1.0, is_prompted=True)
            for x in annotations
            if (packed := self._prompted(x))
        }
        if not prompted:
            return self._tracked
        masks = Masks(self.size, tracked | prompted, new=prompted.keys() - tracked.keys())
        if len(masks.objects) > MAX_OBJECTS:
            raise InputError(f"at most {MAX_OBJECTS} objects can be tracked at one time")
        if not self.is_joint:
            return masks
        # In a joint pass each pixel has one owner, so the others yield theirs.
        for x in prompted.keys() & tracked.keys():
            prompted[x].packed.paint(masks.labels, x)
        rest = {x: replace(tracked[x], packed=PackedMask.of(masks.labels == x)) for x in tracked}
        return Masks(self.size, rest | prompted, masks.new)

    @_in_turn
    def encode_for_clicks(self, rgb: np.ndarray, key: Hashable) -> None:
        """Put a frame's encoding in the cache, ahead of a `sketch`."""
        self._take(rgb, key)
        self._prompter().prepare()
        self._wait()

    @_in_turn
    def sketch(
        self,
        rgb: np.ndarray,
        key: Hashable,
        shown: Mapping[int, PackedMask],
        annotations: Annotations,
    ) -> Masks:
        """What annotations make of the masks that are `shown`, on a core that tracks nothing."""
        self._take(rgb, key)
        self._tracked = Masks(self.size, {x: ObjectMask(packed) for x, packed in shown.items()})
        return self.preview(annotations)

    @_in_turn
    def commit(self, masks: Masks) -> None:
        """Remember the predicted frame, with the masks that `preview` gave for it."""
        self._predicted = None
        # A tracked frame joins the memory while the caller is busy with its masks.
        with self._changing_memory():
            self._recogniser.commit(masks, self._steps)
            (self._family.prompt if masks.prompted else self._family.memorize)(self._steps, masks)
        if masks.prompted:
            self._wait()
        self._steps += 1

    def step(self, rgb: np.ndarray | GpuFrame, annotations: Annotations = ()) -> Masks:
        """Predict, preview and commit a frame. Two new objects with one mask are refused."""
        self.predict(rgb)
        masks = self.preview(annotations)
        masks.check_distinct()
        self.commit(masks)
        return masks

    @_in_turn
    def remove(self, object_id: int) -> None:
        """Stop tracking an object. Any that were tracked jointly with it must be predicted anew."""
        self._family.remove(object_id)
        self._recogniser.remove(object_id)
        others = {x: own for x, own in self._tracked.objects.items() if x != object_id}
        self._tracked = Masks(self.size, others)
        self._predicted = None if self.is_joint else self._predicted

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
    def boxed(self, rgb: np.ndarray, key: Hashable, box: Corners) -> np.ndarray:
        """The mask of what is in a box."""
        self._take(rgb, key)
        return self._prompter().mask(Annotation(1, box=box))

    @_in_turn
    def find_objects(
        self, rgb: np.ndarray, most: int, key: Hashable = None
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Labels 1, 2, ... for a frame's main objects, and the classes that the detector gives."""
        from trt_vos.runtime.detection import discovery

        if not 0 < most < MAX_OBJECTS:
            raise InputError(f"max_objects must be from 1 to {MAX_OBJECTS - 1}")
        self._take(rgb, key := key or object())
        if self.engine.manifest.detector:
            boxed = functools.partial(self.boxed, rgb, key)
            labels, classes = subjects(self.detect(rgb, (), MIN_SCORE), self.size, most, boxed)
            if classes:
                return labels, classes
        return discovery.find_objects(self._prompter(), rgb, most), {}

    @_in_turn
    def snapshot(self, only: int | None = None) -> State:
        """All that is remembered, or that of `only` one object that is tracked by itself."""
        self._wait()
        header = blank_state(self.engine, self._steps).header
        memory, known = self._family.describe(only), self._recogniser.describe(only)
        header = replace(header, size=self.size, memory=memory, known=known)
        buffers = self._family.tensors(only)
        return State(header, {name: self._device.read(x) for name, x in buffers.items()})

    def restore(self, state: State, only: int | None = None) -> None:
        """Replace all that is remembered, or add the state of `only` one object to the rest.

        After `Damaged`, a whole state must be restored.
        """
        header = state.header
        with self.pipeline.turn(), self._changing_memory():
            if only is None:
                with suppress(NonFinite):  # of the memory that is being replaced
                    self._workspace.finish()
                for object_id in self.ids:
                    self._family.remove(object_id)
                    self._recogniser.remove(object_id)
            self._steps, self._predicted = header.frame, None
            if header.memory:
                self._family.restore(header.memory, header.frame)
            if len(set(self.ids)) < len(self.ids) or not all(0 < x <= MAX_ID for x in self.ids):
                raise Damaged("its objects' ids are wrong")
            self._recogniser.restore(header.known, self.ids)
            for name, buffer in self._family.tensors(only).items():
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
