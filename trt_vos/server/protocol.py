"""The messages of a stream. docs/serve.md describes them."""

import io
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.formats import first_fault
from trt_vos.runtime.detection.detector import MIN_SCORE
from trt_vos.runtime.detection.search import EVERY, LOWEST_SCORE
from trt_vos.runtime.inference.pixels import BT601, BT709, Encoding, Pixels, Rgb, Yuv
from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.frame_masks import Masks
from trt_vos.runtime.masks.labels import MAX_OBJECTS, rgb_of
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.prompts.prompt_set import ObjectInfo
from trt_vos.runtime.result import ObjectResult
from trt_vos.server.base import MAX_JSON_BYTES

_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
PROTOCOL = 1
FAILED, TRY_LATER, UNKNOWN, EXPIRED = 1011, 1013, 4404, 4408  # codes of closing
Reply = dict[str, Any]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Prompts(_Message):
    type: Literal["prompts"]
    prompts: Annotated[list[PromptEntry], Field(max_length=MAX_OBJECTS)]


class Raw(_Message):
    """The frames that follow are bare pixels."""

    type: Literal["raw"]
    width: _Side
    height: _Side
    order: Literal["rgb", "bgr", "nv12"] = "rgb"
    matrix: Literal["bt709", "bt601"] = "bt709"  # this and `range` are of NV12
    range: Literal["limited", "full"] = "limited"


class Detect(_Message):
    """From the next frame on, objects of these classes are found."""

    type: Literal["detect"]
    classes: Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=1000)]
    every: Annotated[int, Field(ge=1)] = EVERY
    score: Annotated[float, Field(ge=LOWEST_SCORE, le=1)] = MIN_SCORE


Text = Prompts | Raw | Detect
_TEXT: TypeAdapter[Text] = TypeAdapter(Annotated[Text, Field(discriminator="type")])


def parsed(text: str) -> Text:
    if len(text) > MAX_JSON_BYTES:
        raise InputError(f"a text message may have up to {MAX_JSON_BYTES >> 20} MB")
    try:
        message = _TEXT.validate_json(text)
    except ValidationError as error:
        raise InputError(first_fault(error.errors(), slice(1, None))) from error
    for entry in message.prompts if isinstance(message, Prompts) else ():
        if entry.mask is not None:
            raise InputError('"mask" names a file, and the server reads none; send "rle"')
        if entry.absent_frames:
            raise InputError('a stream takes no "absent_frames"; send "absent" for each frame')
        if entry.frame is not None:
            raise InputError('prompts are for the next frame that is sent, so leave "frame" out')
    if (
        isinstance(message, Raw)
        and message.order == "nv12"
        and (message.width | message.height) % 2
    ):
        raise InputError("the width and height of NV12 must be even")
    return message


def _check_size(height: int, width: int, largest: tuple[int, int]) -> None:
    """Memory follows a frame's size, and a JPEG of a few bytes can claim any."""
    if any(x > y for x, y in zip(sorted((height, width)), sorted(largest), strict=True)):
        raise InputError(
            f"the frame is {width}x{height}, and this server takes up to "
            f"{largest[1]}x{largest[0]}; resize it, or raise --max-frame"
        )


def _bare(content: bytes, raw: Raw) -> Pixels:
    height, width, values = raw.height, raw.width, np.frombuffer(content, np.uint8)
    if len(content) != (wanted := height * width * 3 // (2 if raw.order == "nv12" else 1)):
        raise InputError(f"a raw frame of {width}x{height} has {wanted} bytes, not {len(content)}")
    if raw.order != "nv12":
        return Rgb(values.reshape(height, width, 3)[..., :: 1 if raw.order == "rgb" else -1])
    luma, chroma = np.split(values, [height * width])
    encoding = Encoding(BT709 if raw.matrix == "bt709" else BT601, raw.range == "full")
    return Yuv(luma.reshape(height, width), chroma.reshape(height // 2, width // 2, 2), encoding)


def decoded(content: bytes, raw: Raw | None, largest: tuple[int, int]) -> Pixels:
    if raw:
        _check_size(raw.height, raw.width, largest)
        return _bare(content, raw)
    try:
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        _check_size(image.height, image.width, largest)
        return Rgb(rgb_of(image))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError('the frame is not a whole JPEG; for pixels, send "raw" first') from error


def described(info: ObjectInfo, masks: Masks) -> Reply:
    found = ObjectResult(info.id, masks)
    return {
        "id": info.id,
        "class": info.class_name,
        "name": info.name,
        "box": found.box,
        "centroid": found.centroid,
        "area": found.area,
        "confidence": found.confidence,
        "unsure": found.is_unsure,
        "rle": rle.of_packed(masks.objects[info.id].packed, masks.size),
    }


def complaint(message: object, frame: int | None = None) -> Reply:
    return {"type": "error", "frame": frame, "message": str(message)}
