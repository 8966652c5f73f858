"""Carries objects from frame to frame. The same code serves every model and back end.

A frame goes through `predict`, any number of `preview`s, and `commit`. Only the last changes what
is remembered. So that a GPU never waits for the host, the next frame may be begun early.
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
from trt_vos.runtime.inference.own_masks import OwnMasks
from trt_vos.runtime.inference.pipeline import Pipeline
from trt_vos.runtime.inference.pixels import Pixels, as_pixels
from trt_vos.runtime.inference.predicting import Predicting
from trt_vos.runtime.inference.prompter import Prompter, TrackedFeatures
from trt_vos.runtime.inference.recognition import Recogniser
from trt_vos.runtime.inference.shots import is_cut
from trt_vos.runtime.inference.state import Header, State
from trt_vos.runtime.inference.turns import Account
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_ID, MAX_OBJECTS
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
        self._predicted: Hashable = None  # its name, while its prediction holds
        self._begun: Predicting | None = None  # on the device, and not yet waited for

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

    def _take(self, frame: Pixels | np.ndarray, key: Hashable) -> None:
        self.pipeline.frame.take(as_pixels(frame), key)
        name = self.pipeline.frame.name
        self._predicted = name if name == self._predicted else None
        self._begun = self._begun if self._begun and self._begun.name == name else None

    def _new_prediction(self) -> Predicting:
        self._recogniser.begin()
        predictions = self._family.propagate(self._steps, self._recogniser.waiting)
        return Predicting(self.pipeline, self._steps, predictions, self._keeps_logits)

    def _collect(self, done: Predicting) -> None:
        masks = done.masks.collect(done.predictions)
        self._tracked = self._recogniser.checked(masks, done.predictions)
        self._queued, self._predicted = done.masks, done.name

    @_in_turn
    def begin(self, frame: Pixels | np.ndarray, key: Hashable = None) -> None:
        """Queue the next frame's prediction, and return without waiting for it."""
        self._take(frame, key)
        if self._predicted is None and self._begun is None:
            Predicting.queue([begun := self._new_prediction()])
            self._begun = begun

    @_in_turn
    def predict(
        self, frame: Pixels | np.ndarray, key: Hashable = None, after: Pixels | None = None
    ) -> None:
        """Track into the next frame. With a `key`, its encoding and this prediction are cached.

        The first stages of the frame `after` it run while this one's masks are collected.
        """
        self.begin(frame, key)
        begun, self._begun, current = self._begun, None, self.pipeline.frame
        if begun is None:
            return
        if after:
            current.send_ahead(after)
            is_cut(current.pixels.thumbnail, after.thumbnail)  # it keeps the answer
        self._wait()
        while begun.needs_more():
            Predicting.queue([begun])
            self._wait()
        if after:
            with current.standing_in(after):
                self._family.encode_ahead(self._steps + 1)
        self._collect(begun)

    @staticmethod
    def predict_together(frames: Sequence[tuple["Core", Pixels]]) -> None:
        """`predict` for trackers that share a workspace and a network, with their crops in batches.

        If a result is not finite, nothing is kept, so that `predict` finds whose it is.
        """
        workspace = frames[0][0]._workspace
        with workspace.queue.turn(Account()), suppress(NonFinite):
            begun = {}
            for core, pixels in frames:
                if not (core._is_broken or core.pipeline.account.failure):
                    core._take(pixels, None)
                    begun[core] = core._new_prediction()
            due = list(begun.values())
            while due:
                Predicting.queue(due)
                workspace.finish()
                due = [x for x in due if x.needs_more()]
            for core, done in begun.items():
                core._is_memorizing = False
                core._collect(done)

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
        self._workspace.queue.give_way()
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
    def encode_for_clicks(self, frame: Pixels, key: Hashable) -> None:
        """Put a frame's encoding in the cache, ahead of a `sketch`."""
        self._take(frame, key)
        self._prompter().prepare()
        self._wait()

    @_in_turn
    def sketch(
        self,
        frame: Pixels,
        key: Hashable,
        shown: Mapping[int, PackedMask],
        annotations: Annotations,
    ) -> Masks:
        """What annotations make of the masks that are `shown`, on a core that tracks nothing."""
        self._take(frame, key)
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

    @_in_turn
    def step(self, frame: Pixels | np.ndarray, annotations: Annotations = ()) -> Masks:
        """Predict, preview and commit a frame. Two new objects with one mask are refused."""
        self.predict(frame)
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
        self._predicted, self._begun = None if self.is_joint else self._predicted, None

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
    def boxed(self, frame: Pixels, key: Hashable, box: Corners) -> np.ndarray:
        """The mask of what is in a box."""
        self._workspace.queue.give_way()
        self._take(frame, key)
        return self._prompter().mask(Annotation(1, box=box))

    @_in_turn
    def find_objects(
        self, frame: Pixels, most: int, key: Hashable = None
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Labels 1, 2, ... for a frame's main objects, and the classes that the detector gives."""
        from trt_vos.runtime.detection import discovery

        if not 0 < most < MAX_OBJECTS:
            raise InputError(f"max_objects must be from 1 to {MAX_OBJECTS - 1}")
        rgb = frame.rgb
        self._take(frame, key := key or object())
        if self.engine.manifest.detector:
            boxed = functools.partial(self.boxed, frame, key)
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
            self._steps, self._predicted, self._begun = header.frame, None, None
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
