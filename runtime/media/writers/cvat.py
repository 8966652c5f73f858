"""CVAT for video 1.1. Its tracks hold polygons, since neither CVAT nor Datumaro tracks masks."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from trt_vos.ownership import OwnedFiles
from trt_vos.runtime.media.writers.outlines import outline, without_specks
from trt_vos.runtime.media.writers.samples import CREDIT, Contents, Identity, Sample, SampleWriter

_ATTRIBUTES = {"score": ("True", "number", "0\n1\n0.001"), "name": ("False", "text", "")}


def _text(text: str) -> str:
    """XML has no way to write control characters."""
    return re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)


def _add(parent: Element, **texts: object) -> Element:
    for tag, text in texts.items():
        SubElement(parent, tag).text = _text(str(text)) if tag == "name" else str(text)
    return parent


def _meta(contents: Contents, frames: int, size: tuple[int, ...]) -> bytes:
    meta = Element("meta")
    task = _add(SubElement(meta, "task"), name=CREDIT, size=frames, mode="interpolation")
    _add(task, overlap=0, subset="default", start_frame=0, stop_frame=frames - 1)
    labels = SubElement(task, "labels")
    for class_name in contents.classes:
        attributes = SubElement(_add(SubElement(labels, "label"), name=class_name), "attributes")
        for name, (mutable, kind, values) in _ATTRIBUTES.items():
            attribute = _add(SubElement(attributes, "attribute"), name=name, mutable=mutable)
            _add(attribute, input_type=kind, default_value=values[:1], values=values)
    _add(SubElement(task, "original_size"), width=size[1], height=size[0])
    return tostring(meta, "utf-8")


def _polygon(sample: Sample, object_id: int) -> Element:
    points = outline(without_specks(sample.labels == object_id), through_pixels=False)
    polygon = Element("polygon", frame=str(sample.number), outside="0", occluded="0", keyframe="1")
    polygon.set("points", ";".join(f"{x:g},{y:g}" for x, y in points))
    values = sample.scores.get(object_id), sample.objects[object_id].name
    for name, value in zip(_ATTRIBUTES, values, strict=True):
        if value is not None:
            SubElement(polygon, "attribute", name=name).text = _text(str(value))
    return polygon


@contextmanager
def cvat_writer(files: OwnedFiles, contents: Contents) -> Iterator[SampleWriter]:
    """The file goes track by track, so each track waits in a file of its own."""
    tracks: dict[int, Identity] = {}
    shown: dict[int, Element] = {}  # on the last frame
    frames, size = 0, tuple[int, ...]()
    with TemporaryDirectory(dir=files.folder) as waiting:

        def write(sample: Sample) -> None:
            nonlocal shown, frames, size
            frames, size = sample.number + 1, size or sample.labels.shape
            for polygon in shown.values():  # or CVAT would show it until its next keyframe
                polygon.attrib |= {"frame": str(sample.number), "outside": "1"}
            tracks.update((x.track, x) for x in sample.objects.values())
            current = {y.track: _polygon(sample, x) for x, y in sample.objects.items()}
            for track, polygon in (shown | current).items():
                with Path(waiting, str(track)).open("ab") as file:
                    file.write(tostring(polygon, "utf-8") + b"\n")
            shown = current

        yield write
        with files.writing("annotations.xml") as draft, draft.open("wb") as file:
            file.write(b'<?xml version="1.0" encoding="utf-8"?>\n')
            file.write(b"<annotations>\n<version>1.1</version>\n" + _meta(contents, frames, size))
            for track in sorted(tracks):
                label = quoteattr(_text(tracks[track].class_name))
                file.write(f'\n<track id="{track}" label={label} source="auto">\n'.encode())
                with Path(waiting, str(track)).open("rb") as polygons:
                    shutil.copyfileobj(polygons, file)
                file.write(b"</track>")
            file.write(b"\n</annotations>\n")
