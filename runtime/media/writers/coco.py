"""COCO JSON with RLE masks, written as it comes."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco

from trt_vos.runtime.inference.grid import Rect
from trt_vos.runtime.masks import rle
from trt_vos.runtime.media.writers.samples import CREDIT, Identity, Sample, SampleWriter

OPENING = f'{{"info": {{"description": "{CREDIT}"}},\n'


def _annotation(mask: np.ndarray, identity: Identity, score: float | None) -> dict[str, Any]:
    from trt_vos.runtime.media.writers.outlines import without_specks  # SciPy is slow to import

    encoded = rle.encode(mask)
    top, left, bottom, right = Rect.around(without_specks(mask))
    tracking = {"track_id": identity.track} | ({} if score is None else {"score": score})
    return {
        "category_id": identity.category,
        "segmentation": encoded,
        "bbox": [float(x) for x in (left, top, right - left, bottom - top)],
        "area": int(coco.area(encoded)),
        "iscrowd": 0,
        **tracking,
        # CVAT and Datumaro look here.
        "attributes": tracking | ({"name": identity.name} if identity.name else {}),
    }


@contextmanager
def coco_writer(path: Path, categories: Mapping[int, str]) -> Iterator[SampleWriter]:
    """The file lists `categories`, and any others that its objects have."""
    numbers, names = count(1), dict(categories)
    with (
        path.open("w", encoding="ascii") as file,
        tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent) as images,
    ):

        def write(sample: Sample) -> None:
            height, width = sample.labels.shape
            image = {"id": sample.number, "file_name": sample.image, "height": height}
            image |= {"width": width, "frame_id": sample.frame}
            image |= {"video": sample.clip} if sample.clip else {}
            images.write(",\n" * (images.tell() > 0) + json.dumps(image))
            by_column = np.asfortranarray(sample.labels)
            for x, identity in sample.objects.items():
                names[identity.category] = identity.class_name
                annotation = {"id": (number := next(numbers)), "image_id": sample.number}
                annotation |= _annotation(by_column == x, identity, sample.scores.get(x))
                file.write(",\n" * (number > 1) + json.dumps(annotation))

        file.write(OPENING + '"licenses": [],\n"annotations": [\n')
        yield write
        file.write('],\n"images": [\n')
        images.seek(0)
        shutil.copyfileobj(images, file)
        listed = [{"id": x, "name": names[x], "supercategory": ""} for x in sorted(names)]
        file.write(f'],\n"categories": {json.dumps(listed)}}}\n')
