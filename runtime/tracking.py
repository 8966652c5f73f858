"""`track`: a video and its marks in, masks out."""

import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing

from trt_vos.errors import InputError, naming_frame
from trt_vos.runtime.detection.detector import MIN_SCORE
from trt_vos.runtime.detection.search import EVERY, SearchOptions, search_options
from trt_vos.runtime.engine import Engine, EngineOrFolder, as_engine
from trt_vos.runtime.loop import Loop, Storage
from trt_vos.runtime.masks.labels import Picture
from trt_vos.runtime.media.sources.contract import Source
from trt_vos.runtime.media.sources.live import Live
from trt_vos.runtime.media.sources.opening import Clip, open_source
from trt_vos.runtime.prompts.history import History
from trt_vos.runtime.prompts.mask_reader import read_mask
from trt_vos.runtime.prompts.prompt import Annotations, Prompt, annotations_of
from trt_vos.runtime.prompts.prompt_set import PromptSet
from trt_vos.runtime.propagation.plan import NO_END
from trt_vos.runtime.result import FrameResult

_log = logging.getLogger(__name__)


def _results(
    engine: Engine, source: Source, prompts: PromptSet, search: SearchOptions | None
) -> Generator[FrameResult, None, None]:
    last, storage = -1, Storage(History(prompts, search))
    with closing(source), Loop(engine, source, storage) as loop:
        for plan, frame in loop.walk(range(NO_END)):
            masks, last = loop.masks(plan, frame.index), frame.index
            loop.store.forget_outside(range(last + 1, NO_END))
            with naming_frame(frame.name):
                masks.check_distinct()
            result = FrameResult(frame, masks, loop.known_classes)
            for warning in result.warnings:
                _log.warning("frame %s: %s", frame.name, warning)
            yield result
        if source.problem:
            _log.warning("%s", source.problem)
    if last < max(prompts.annotations, default=0):
        _log.warning("the video ended before the prompts of frame %d", max(prompts.annotations))


def _annotations(
    source: Source,
    frame: int,
    mask: Picture | None,
    prompts: Sequence[Prompt] | Mapping[int, Sequence[Prompt]],
    void: bool,
) -> dict[int, Annotations]:
    by_frame = {frame: (), **prompts} if isinstance(prompts, Mapping) else {frame: prompts}
    annotations = {}
    for index, given in by_frame.items():
        if not isinstance(index, int) or not 0 <= index < (source.count or index + 1):
            raise InputError(f"the video has no frame {index!r}; give a position from 0")
        labels = read_mask(mask, source, void=void) if index == frame else None
        given = [given] if isinstance(given, Prompt) else given
        if found := annotations_of(source.size, labels, given, void=void):
            annotations[index] = found
    return annotations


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
    detect_score: float = MIN_SCORE,
) -> Generator[FrameResult, None, None]:
    """Every frame's masks, in the order of the frames. Leave the loop to cancel.

    `mask`, which is a label map or a mask file, and a list of `prompts` are on `frame`; a mapping
    gives prompts by frame. With `latest`, a live source drops frames that tracking is too slow for.
    `detect` names classes, whose objects are found, and tracked from where they enter.
    """
    loaded = as_engine(engine, backend)
    search = search_options(loaded.manifest, detect, detect_every, detect_score)
    with ExitStack() as owned:
        source = owned.enter_context(closing(open_source(video, loaded.gpu)))
        annotations = _annotations(source, frame, mask, prompts, void)
        given = PromptSet(annotations=annotations, forward_only=forward_only or source.is_live)
        if not (given.first_frames or search):
            raise InputError("no object is marked; give a mask, a box or a positive point")
        if latest and not isinstance(source, Live):
            raise InputError("only a camera, a stream or an iterator can drop to its latest frame")
        if latest and isinstance(source, Live):
            source.drop_late_frames(kept=annotations)
        owned.pop_all()
    return _results(loaded, source, given, search)
