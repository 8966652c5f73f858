"""`track`: a video and its marks in, masks out."""

import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing

from trt_vos.errors import InputError
from trt_vos.runtime.detection.search import EVERY, SearchOptions, known_classes
from trt_vos.runtime.engine import Engine, EngineOrFolder, as_engine
from trt_vos.runtime.inference.core import Core
from trt_vos.runtime.masks.labels import Picture
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.live import Live
from trt_vos.runtime.media.sources.opening import Clip, open_source
from trt_vos.runtime.prompts.mask_reader import read_mask
from trt_vos.runtime.prompts.prompt import Prompt, annotations_of
from trt_vos.runtime.prompts.prompt_set import AnnotationsByFrame
from trt_vos.runtime.propagation.mask_store import MaskStore
from trt_vos.runtime.propagation.plan import Route
from trt_vos.runtime.propagation.propagator import Tracked, Walker
from trt_vos.runtime.result import FrameResult
from trt_vos.storage import scratch_folder

_log = logging.getLogger(__name__)


def _in_order(walker: Walker, source: Source, route: Route) -> Tracked:
    """The frames before the origin are tracked backward first, and wait on disk."""
    if route.origin > 0:
        with scratch_folder() as folder:
            store = MaskStore(folder, source.size)
            for frame, masks in walker.walk(route, route.origin, 0):
                store.put(route, frame.index, masks)
            if not store.has(route, route.origin):
                return
            with closing(source.frames(0, route.origin - 1)) as frames:
                yield from ((frame, store.get(frame.index)) for frame in frames)
    yield from walker.walk(route, route.origin, None)


def _results(
    engine: Engine, source: Source, route: Route, search: SearchOptions | None
) -> Generator[FrameResult, None, None]:
    last, detector = -1, engine.manifest.detector
    classes = detector.classes if search and detector else ()
    with closing(source), closing(Core(engine, source.size)) as core:
        with closing(_in_order(Walker(core, source, search=search), source, route)) as tracked:
            for frame, masks in tracked:
                for warning in masks.warnings:
                    _log.warning("frame %s: %s", frame.name, warning)
                last = frame.index
                yield FrameResult(frame, masks, classes)
        if source.problem:
            _log.warning("%s", source.problem)
    if last < (route.first_start or 0):
        raise InputError(f"the video ends before frame {route.first_start}, the first marked")
    if last < max(route.checksums, default=0):
        _log.warning("the video ended before the prompts of frame %d", max(route.checksums))


def _marks(
    source: Source,
    frame: int,
    mask: Picture | None,
    prompts: Sequence[Prompt] | Mapping[int, Sequence[Prompt]],
    void: bool,
) -> AnnotationsByFrame:
    by_frame = {frame: (), **prompts} if isinstance(prompts, Mapping) else {frame: prompts}
    marks = {}
    for index, given in by_frame.items():
        if not isinstance(index, int) or not 0 <= index < (source.count or index + 1):
            raise InputError(f"the video has no frame {index!r}; give a position from 0")
        labels = read_mask(mask, source, void=void) if index == frame else None
        given = [given] if isinstance(given, Prompt) else given
        if found := annotations_of(source.size, labels, given, void=void):
            marks[index] = found
    return marks


def track(
    video: Clip,
    engine: EngineOrFolder,
    mask: Picture | None = None,
    *,
    prompts: Sequence[Prompt] | Mapping[int, Sequence[Prompt]] = (),
    frame: int = 0,
    backend: str = "auto",
    forward_only: bool = False,
    latest: bool = False,
    void: bool = True,
    detect: str | Sequence[str] | None = None,
    detect_every: int = EVERY,
) -> Generator[FrameResult, None, None]:
    """Every frame's masks, in the order of the frames. Leave the loop to cancel.

    `mask`, which is a label map or a mask file, and a list of `prompts` are on `frame`; a mapping
    gives prompts by frame. With `latest`, a live source drops frames that tracking is too slow for.
    `detect` names classes, whose objects are looked for from frame 0 on, every so many frames.
    """
    loaded = as_engine(engine, backend)
    if not isinstance(detect_every, int) or detect_every < 1:
        raise InputError(f"detect_every must be a number of frames from 1, not {detect_every!r}")
    search = (
        None
        if detect is None
        else SearchOptions(known_classes(loaded.manifest, detect), detect_every)
    )
    with ExitStack() as owned:
        source = owned.enter_context(closing(open_source(video, loaded.gpu)))
        forward_only = forward_only or source.is_live or search is not None
        route = Route(_marks(source, frame, mask, prompts, void), 0, forward_only)
        if route.first_start is None and not search:
            raise InputError("no object is marked; give a mask, a box or a positive point")
        if latest and not isinstance(source, Live):
            raise InputError("only a camera, a stream or an iterator can drop to its latest frame")
        if latest and isinstance(source, Live):
            source.drop_late_frames(kept=route.checksums)
        owned.pop_all()
    return _results(loaded, source, route, search)
