"""Run by Datumaro's own Python. Prints the objects of data sets, given as FORMAT FOLDER pairs."""

import json
import sys

import datumaro
from pycocotools import mask as rle


def described(annotation, labels, size):
    if annotation.type.name == "polygon":
        encoded = rle.merge(rle.frPyObjects([list(annotation.points)], *size))
    else:
        encoded = rle.encode(annotation.image.astype("uint8", order="F"))
    attributes = annotation.attributes
    return {
        "class": labels[annotation.label].name,
        "track": int(attributes["track_id"]),
        "score": attributes.get("score"),
        "rle": {"size": list(size), "counts": encoded["counts"].decode()},
    }


def items(kind, folder):
    data = datumaro.Dataset.import_from(folder, kind)
    labels = data.categories()[datumaro.AnnotationType.label]
    for item in sorted(data, key=lambda x: x.id):
        shown = (x for x in item.annotations if not x.attributes.get("outside"))
        size = item.media.data.shape[:2]
        yield [described(x, labels, size) for x in shown if x.type.name != "bbox"]


pairs = zip(sys.argv[1::2], sys.argv[2::2], strict=True)
print(json.dumps([list(items(kind, folder)) for kind, folder in pairs]))
