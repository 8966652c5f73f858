"""The frame-by-frame API."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from trt_vos.errors import InputError, TrtVosError, explaining_damage
from trt_vos.runtime.detection.detector import MIN_SCORE
from trt_vos.runtime.detection.finding import Findings
from trt_vos.runtime.detection.search import EVERY, SearchOptions, SearchState, search_options
from trt_vos.runtime.engine import EngineOrFolder, as_engine
from trt_vos.runtime.inference.core import Core, blank_state, check_fits
from trt_vos.runtime.inference.pixels import Pixels, as_pixels
from trt_vos.runtime.inference.state import read_state, write_state
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import Picture
from trt_vos.runtime.prompts.prompt import Annotations, Prompt, annotations_of, in_order

_log = logging.getLogger(__name__)


class Tracker:
    """Tracks objects through frames that you feed it. Use it from one thread at a time.

    `engine` is an engine folder, or an `Engine` that other trackers may share. In masks, 255 alone
    is object 1 and beside other ids it is void; with `void=False` it is an id like any other.
    `detect` names classes, whose objects it finds by itself.
    """

    def __init__(
        self,
        engine: EngineOrFolder,
        backend: str = "auto",
        *,
        void: bool = True,
        detect: str | Sequence[str] | None = None,
        detect_every: int = EVERY,
        detect_score: float = MIN_SCORE,
    ) -> None:
        self.engine = as_engine(engine, backend)
        self._options = search_options(self.engine.manifest, detect, detect_every, detect_score)
        self._search = SearchState()
        self._void, self._owns_engine = void, self.engine is not engine
        self._core: Core | None = None  # made once the size of the frames is known
        self._last: Masks | None = None
        self._is_soft = False  # whether `_last` has the logits that soft masks are made from
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        self._use(None)
        if self._owns_engine:
            self.engine.close()

    def _use(self, core: Core | None) -> None:
        earlier, self._core, self._last = self._core, core, None
        if earlier:
            earlier.close()

    @property
    def objects(self) -> list[int]:
        """The ids being tracked."""
        return self._core.ids if self._core else []

    @property
    def confidence(self) -> dict[int, float]:
        """How sure the model was of each object's last mask, from 0 to 1; 1 if it was prompted."""
        return {x: own.confidence for x, own in self._last.objects.items()} if self._last else {}

    @property
    def classes(self) -> dict[int, str]:
        """The class of each tracked object that the detector found."""
        tracked = self.objects
        return {x.id: x.class_name for x in self._search.found if x.id in tracked}

    @property
    def unsure(self) -> list[int]:
        """The objects that are absent since a cut, though something on the last frame is alike."""
        return [x for x, own in self._last.objects.items() if own.is_unsure] if self._last else []

    def _check_open(self) -> None:
        if self._is_closed:
            raise TrtVosError("the tracker is closed")

    def _check_size(self, height: int, width: int) -> None:
        if self._core and self._core.size != (height, width):
            tall, wide = self._core.size
            raise InputError(
                f"this tracker's frames are {wide}x{tall}, not {width}x{height}; "
                "resize them, or make a new tracker"
            )

    @contextmanager
    def _core_for(self, height: int, width: int) -> Iterator[Core]:
        """A first frame that is refused does not fix the size."""
        self._check_size(height, width)
        is_first = self._core is None
        self._core = self._core or Core(self.engine, (height, width))
        try:
            yield self._core
        except InputError:
            if is_first:
                self._use(None)
            raise

    def _softened(self) -> Masks | None:
        if self._core and self._last and not self._is_soft:
            self._last, self._is_soft = self._core.with_logits(self._last), True
        return self._last

    def step(
        self, rgb: Picture, mask: Picture | None = None, *, prompts: Sequence[Prompt] = ()
    ) -> np.ndarray:
        """Track into the next frame, uint8 [H, W, 3], and return its labels, uint8 [H, W].

        Each id in `mask` [H, W] or in `prompts` is added or corrected. The other objects keep
        their memory, and their pixels outside the new masks. Bad input changes nothing. While an
        id above 255 is tracked, the labels are uint16.
        """
        self._check_open()
        frame = as_pixels(rgb, self.engine.gpu)
        self._check_size(*frame.size)
        masks = self.advance(frame, annotations_of(frame.size, mask, prompts, void=self._void))
        for warning in masks.warnings:
            _log.warning("%s", warning)
        return masks.labels.copy()

    def _step(self, core: Core, frame: Pixels, annotations: Annotations) -> Masks:
        if self._options is None:
            return core.step(frame, annotations)
        core.predict(frame, key := object())
        masks = core.preview(annotations)
        masks.check_distinct()
        named = self._search.searched, frame, key
        findings = Findings(core, self._options, self._search, named, masks, masks.objects)
        for x in findings.annotations.values():
            if x.removes and x.id in core.ids:
                core.remove(x.id)
        core.predict(frame, key)
        masks = core.preview(in_order([*annotations, *findings.annotations.values()]))
        core.commit(masks)
        self._search = findings.state
        return Masks(masks.size, masks.objects, masks.new, self.classes)

    def advance(self, frame: Pixels, annotations: Annotations) -> Masks:
        """`step` for the server, whose input is checked already and may also remove objects."""
        for x in annotations:
            if not x.starts and x.id not in self.objects:
                raise InputError(
                    f"object {x.id} is not being tracked, so give a box or positive point"
                )
        if annotations:
            self._softened()  # predicting overwrites the logits, and the frame may yet be refused
        with self._core_for(*frame.size) as core:
            removed = [x.id for x in annotations if x.removes and x.id in core.ids]
            before = core.snapshot() if removed else None
            try:
                for object_id in removed:
                    core.remove(object_id)
                self._last, self._is_soft = self._step(core, frame, annotations), False
            except InputError:
                if before:
                    core.restore(before)
                raise
        return self._last

    @staticmethod
    def predict_together(frames: Sequence[tuple["Tracker", Pixels]]) -> None:
        """For the server: do the first part of these trackers' next `advance` in shared batches."""
        alike: dict[int, list[tuple[Core, Pixels]]] = defaultdict(list)
        for tracker, frame in frames:
            if (core := tracker._core) and core.size == frame.size:
                alike[id(core.pipeline.network)].append((core, frame))
        for group in alike.values():
            Core.predict_together(group)

    def search_for(self, options: SearchOptions | None) -> None:
        """For the server: find these classes from the next frame on, or none."""
        self._options, self._search = options, replace(self._search, looked=None)

    def remove(self, object_id: int) -> None:
        """Stop tracking an object. Its memory is reused for later ones."""
        self._check_open()
        if self._core is None or object_id not in self.objects:
            raise InputError(f"object {object_id} is not being tracked; these are: {self.objects}")
        self._core.remove(object_id)
        if self._last:
            others = {x: own for x, own in self._last.objects.items() if x != object_id}
            self._last = Masks(self._last.size, others)

    def find_objects(self, rgb: Picture, max_objects: int = 3) -> np.ndarray:
        """Labels 1, 2, ... for the most prominent objects in a frame, to pass to `step`."""
        self._check_open()
        frame = as_pixels(rgb)
        with self._core_for(*frame.size) as core:
            return core.find_objects(frame, max_objects)[0]

    def soft_masks(self) -> dict[int, np.ndarray]:
        """Each object's opacity on the last frame, uint8 [H, W]."""
        self._check_open()
        masks = self._softened()
        return {x: masks.soft_mask(x) for x in masks.objects} if masks else {}

    def save(self, path: str | os.PathLike[str], notes: Mapping[str, Any] | None = None) -> None:
        """Write the tracker's state, with any `notes` that JSON can hold, to one file."""
        self._check_open()
        state = self._core.snapshot() if self._core else blank_state(self.engine)
        state.header.notes = dict(notes or {})
        state.header.search = self._search if self._options else None
        write_state(Path(path), state, durable=True)

    def load(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Replace the tracker's state with a saved one, and return its notes."""
        self._check_open()
        core = None
        with explaining_damage(path, "load another copy, or mark the objects again"):
            state = read_state(Path(path))
            check_fits(self.engine, state.header, path)
            if state.header.size:
                self._check_size(*state.header.size)
                core = Core(self.engine, state.header.size)  # the old one outlives a bad state
                try:
                    core.restore(state)
                except BaseException:
                    core.close()
                    raise
        self._use(core)
        self._search = state.header.search or SearchState()
        return state.header.notes
