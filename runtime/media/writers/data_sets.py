"""The layout of each kind of data set. CVAT's writer is in `cvat.py`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
import yaml
from PIL import Image

from trt_vos.ownership import OwnedFiles
from trt_vos.printable import printable
from trt_vos.runtime.masks import rle
from trt_vos.runtime.media.images import as_png
from trt_vos.runtime.media.writers.coco import coco_writer
from trt_vos.runtime.media.writers.cvat import cvat_writer
from trt_vos.runtime.media.writers.outlines import outline, without_specks
from trt_vos.runtime.media.writers.samples import CREDIT, TRAIN, VAL, Contents, Sample, SampleWriter

_log = logging.getLogger(__name__)
_MOTS_IDS = 1000  # for each class
_MOTS_IGNORED = 10  # the class of regions that are not scored


@contextmanager
def _coco(files: OwnedFiles, contents: Contents) -> Iterator[SampleWriter]:
    categories, writers = dict(enumerate(contents.classes, 1)), {}
    with ExitStack() as opened:
        for subset in contents.subsets:
            name = f"annotations/instances_{subset or 'default'}.json"
            draft = opened.enter_context(files.writing(name))
            writers[subset] = opened.enter_context(coco_writer(draft, categories))
        yield lambda sample: writers[sample.subset](sample)


@contextmanager
def _yolo(files: OwnedFiles, contents: Contents) -> Iterator[SampleWriter]:
    def write(sample: Sample) -> None:
        polygons, tracks = "", ""
        for x, identity in sample.objects.items():
            # A quarter of a pixel in, so that readers may round or truncate.
            points = outline(without_specks(sample.labels == x), through_pixels=True) + 0.25
            numbers = (f"{n:.6f}" for n in (points / sample.labels.shape[::-1]).flat)
            polygons += f"{identity.category - 1} {' '.join(numbers)}\n"
            tracks += f"{identity.track} {sample.scores.get(x, '')}".rstrip() + "\n"
        stem = Path(sample.image).stem
        files.write(f"labels/{sample.subset}/{stem}.txt", polygons.encode())
        files.write(f"tracks/{sample.subset}/{stem}.txt", tracks.encode())

    val = VAL if VAL in contents.subsets else TRAIN  # trainers insist on some
    about = {"train": f"images/{TRAIN}", "val": f"images/{val}", "nc": len(contents.classes)}
    text = yaml.safe_dump(about | {"names": dict(enumerate(contents.classes))}, sort_keys=False)
    files.write("data.yaml", f"# {CREDIT}\n{text}".encode())
    yield write


@contextmanager
def _mots(files: OwnedFiles, contents: Contents) -> Iterator[SampleWriter]:
    classes = [printable(" ".join(name.split())) for name in contents.classes]
    if len(classes) >= _MOTS_IGNORED:
        classes.insert(_MOTS_IGNORED - 1, "ignored")
    has_pictures = contents.largest_id < _MOTS_IDS and (len(classes) + 1) * _MOTS_IDS < 1 << 16
    if not has_pictures:
        _log.warning("MOTS's PNGs hold 999 ids and 64 classes, so only its text files are written")
    files.write("instances/labels.txt", "".join(f"{name}\n" for name in classes).encode())
    with ExitStack() as opened:
        clip, texts = None, list[TextIO]()

        def write(sample: Sample) -> None:
            nonlocal clip, texts
            if sample.clip != clip:
                opened.close()
                names = (f"{folder}/{sample.clip}.txt" for folder in ("instances_txt", "scores"))
                drafts = [opened.enter_context(files.writing(name)) for name in names]
                clip, texts = sample.clip, [opened.enter_context(x.open("w")) for x in drafts]
            picture = np.zeros(sample.labels.shape, np.uint16)
            for x, identity in sample.objects.items():
                kind = identity.category + (identity.category >= _MOTS_IGNORED)
                number, mask = kind * _MOTS_IDS + x if has_pictures else x, sample.labels == x
                picture[mask] = number
                counts = rle.encode(mask)["counts"]
                print(sample.frame, number, kind, *mask.shape, counts, file=texts[0])
                if x in sample.scores:
                    print(sample.frame, number, sample.scores[x], file=texts[1])
            if has_pictures:
                name = f"instances/{sample.clip}/{sample.frame:06d}.png"
                files.write(name, as_png(Image.fromarray(picture)))

        yield write


@dataclass(frozen=True)
class DataSet:
    writer: Callable[[OwnedFiles, Contents], AbstractContextManager[SampleWriter]]
    # An image's path. `name` is its frame's, after its clip's where there are several.
    image: str
    val: float | None = None  # the default share to validate on; None leaves the set whole


DATA_SETS = {
    "coco": DataSet(_coco, "images/{subset}/{name}.jpg"),
    "yolo": DataSet(_yolo, "images/{subset}/{name}.jpg", val=0.2),
    "cvat": DataSet(cvat_writer, "images/frame_{number:06d}.png"),
    "mots": DataSet(_mots, "images/{clip}/{frame:06d}.jpg"),
}
