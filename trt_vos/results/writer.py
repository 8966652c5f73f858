"""Writes a result's files for each frame, and those that go through all frames."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
from PIL import Image

from trt_vos.errors import InputError
from trt_vos.ownership import OwnedFiles
from trt_vos.results.metadata import FrameMetadata
from trt_vos.results.reader import ResultReader
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.media.images import as_png, labels_as_png, read_labels
from trt_vos.runtime.media.sources.contract import Frame, Source
from trt_vos.runtime.media.threads import Lane
from trt_vos.runtime.media.writers.coco import coco_writer
from trt_vos.runtime.media.writers.layout import (
    COCO,
    CUTOUTS,
    IMAGES,
    MASKS,
    MATTES,
    OVERLAY,
    Layout,
)
from trt_vos.runtime.media.writers.overlay import overlay_writer
from trt_vos.runtime.media.writers.samples import Identity, Sample, as_jpeg
from trt_vos.runtime.prompts.prompt_set import ObjectInfo
from trt_vos.runtime.propagation.mask_store import UNKNOWN_HASHES, MaskStore
from trt_vos.runtime.propagation.plan import Hashes

Writer = Callable[[Frame, np.ndarray], None]
_OPAQUE = np.uint8(255)


class ResultWriter:
    """The store notes the prompt hashes that each frame's files were written with.

    Files are written on threads of their own. Use it in a `with` block, which waits for them.
    """

    def __init__(self, files: OwnedFiles, layout: Layout, source: Source, store: MaskStore) -> None:
        self._files, self.layout, self._source, self._store = files, layout, source, store
        self._reader, self._lane = ResultReader(files.folder, source), Lane()
        self._queued: deque[tuple[int, Hashes]] = deque()  # the frames that are on their way

    def __enter__(self) -> "ResultWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._lane.__exit__(kind)

    def flush(self) -> None:
        self._lane.flush()

    def drain(self) -> None:
        self._lane.drain()

    def _lacks(self, file: str) -> bool:
        path = self._files.folder / file
        return not (path.is_file() and path.stat().st_size)

    def _object_files(self, name: str, ids: Collection[int]) -> list[tuple[str, int, str]]:
        """Each file's kind, object and name."""
        return [(kind, x, f"{kind}/{x}/{name}.png") for x in ids for kind in self.layout.kinds]

    def _ids(self, hashes: Hashes) -> Collection[int]:
        return hashes if self.layout.ids is None else self.layout.ids

    def is_current(self, index: int, hashes: Hashes) -> bool:
        """Whether a frame has all its files, with the masks that have these hashes."""
        if queued := [x for frame, x in self._queued.copy() if frame == index]:
            return queued[-1] == hashes
        if self._store.delivered(index) != hashes or not self._reader.has(index):
            return False
        files = self._object_files(self._source.name_of(index), self._ids(hashes))
        return not any(self._lacks(file) for *_, file in files)

    def _write_object(self, frame: Frame, mask: np.ndarray, files: Mapping[str, str]) -> None:
        """Write an object's matte, its cut-out in RGBA, or both. `files` has each kind's name."""
        from trt_vos.runtime.media.writers import matting  # SciPy is slow to import

        is_hard = self.layout.outputs.mattes == "hard"
        matte = mask * _OPAQUE if is_hard else matting.soft_matte(frame.rgb, mask)
        if MATTES in files:
            self._files.write(files[MATTES], as_png(Image.fromarray(matte)))
        if CUTOUTS in files:
            cutout = np.dstack([frame.rgb, matte])
            if not is_hard:
                matting.remove_spill([*np.moveaxis(cutout, 2, 0)[:3]], matte)
            cutout[matte == 0] = 0
            self._files.write(files[CUTOUTS], as_png(Image.fromarray(cutout)))

    def _shows(self, file: str, labels: np.ndarray) -> bool:
        """Whether a file has these labels already, though it may be compressed in another way."""
        if (path := self._files.folder / file).exists():
            with suppress(InputError):
                return np.array_equal(read_labels(path, labels.shape), labels)
        return False

    def _write(self, frame: Frame, masks: Masks, hashes: Hashes) -> None:
        """Write the files that are missing, and those of the objects whose masks have changed."""
        earlier, ids = self._store.delivered(frame.index), self._ids(hashes)
        before = UNKNOWN_HASHES if earlier is None else earlier
        changed = {x for x in {*hashes, *before} if before.get(x) != hashes.get(x)}
        is_new = UNKNOWN_HASHES.keys() <= before.keys()
        if earlier is not None:  # after a kill, these objects' files may be of either version
            self._store.deliver(frame.index, earlier | dict.fromkeys(changed, "being written"))
        due: dict[int, dict[str, str]] = defaultdict(dict)
        for kind, x, file in self._object_files(frame.name, ids):
            if is_new or x in changed or self._lacks(file):
                due[x][kind] = file
        for x, files in due.items():
            self._write_object(frame, masks.mask(x), files)
        for *_, file in self._object_files(frame.name, changed - {*ids}):
            self._files.discard(file)
        if earlier != hashes or not self._reader.has(frame.index):
            self._reader.metadata.append(frame.index, FrameMetadata.of(masks))
            file = f"{MASKS}/{frame.name}.png"
            if not (is_new and self._shows(file, masks.labels)):
                self._files.write(file, labels_as_png(masks.labels))
        self._store.deliver(frame.index, hashes)
        self._queued.popleft()

    def write(self, frame: Frame, masks: Masks, hashes: Hashes) -> None:
        self._queued.append((frame.index, hashes))
        self._lane.submit(self._write, frame, masks, hashes)

    @contextmanager
    def _coco(self, info: Callable[[int], ObjectInfo]) -> Iterator[Writer]:
        categories: dict[str, int] = {}  # each has the id of its first object

        def identify(object_id: int) -> Identity:
            known = info(object_id)
            class_name = known.class_name or known.name or f"object {object_id}"
            category = categories.setdefault(class_name, object_id)
            return Identity(object_id, category, class_name, known.name)

        def append(frame: Frame, labels: np.ndarray) -> None:
            if self.layout.has_images:
                self._files.write(f"{IMAGES}/{frame.name}.jpg", as_jpeg(frame.rgb))
            file = self._source.file_of(frame.index)
            image = file.name if file else f"{frame.name}.jpg"
            scores = (self._reader.metadata.read(frame.index) or FrameMetadata()).scores
            objects = {x: identify(x) for x in ids_in(labels)}
            write(Sample(frame.index, None, frame.index, image, labels, objects, scores))

        listed = {x.category: x.class_name for x in map(identify, self.layout.ids or ())}
        with self._files.writing(COCO) as draft, coco_writer(draft, listed) as write:
            yield append

    @contextmanager
    def sequence(
        self, info: Callable[[int], ObjectInfo], gpu: int | None
    ) -> Iterator[Callable[[Frame, Masks | None], None]]:
        """Yield a function that adds the next frame to the overlay and coco.json.

        With None for its masks, those are read from the frame's file. A `gpu` may encode.
        """

        def append(frame: Frame, masks: Masks | None) -> None:
            labels = (masks or self._reader.frame(frame.index)).labels
            for write in writers:
                write(frame, labels)

        if not self.layout.single_files:
            yield lambda frame, masks: None
            return
        with ExitStack() as stack:
            writers, own = list[Writer](), stack.enter_context
            if self.layout.outputs.overlay:
                draft = own(self._files.writing(OVERLAY))
                overlay = overlay_writer(draft, self._source, gpu, lambda x: info(x).class_name)
                writers.append(own(overlay))
            if self.layout.outputs.coco:
                writers.append(own(self._coco(info)))
            lane = own(Lane())
            # A frame passes the first lane, so that its files are there when the second reads them.
            stack.callback(self._lane.drain)
            yield lambda frame, masks: self._lane.submit(lane.submit, append, frame, masks)
            self.flush()
