"""The messages of a stream. docs/serve.md describes them."""

import io
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.formats import first_fault
from trt_vos.runtime.masks import rle
from trt_vos.runtime.masks.labels import MAX_OBJECTS, check_size, rgb_of
from trt_vos.runtime.prompts.prompt_file import PromptEntry
from trt_vos.runtime.result import ObjectResult
from trt_vos.server.base import MAX_JSON_BYTES

_Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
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
    order: Literal["rgb", "bgr"] = "rgb"


_TEXT: TypeAdapter[Prompts | Raw] = TypeAdapter(
    Annotated[Prompts | Raw, Field(discriminator="type")]
)


def parsed(text: str) -> Prompts | Raw:
    if len(text) > MAX_JSON_BYTES:
        raise InputError(f"a text message may have up to {MAX_JSON_BYTES >> 20} MB")
    try:
        message = _TEXT.validate_json(text)
    except ValidationError as error:
        raise InputError(first_fault(error.errors(), slice(1, None))) from error
    for entry in message.prompts if isinstance(message, Prompts) else ():
        if entry.mask is not None:
            raise InputError('"mask" names a file, and the server reads none; send "rle"')
        if entry.frame is not None:
            raise InputError('prompts are for the next frame that is sent, so leave "frame" out')
    return message


def decoded(content: bytes, raw: Raw | None) -> np.ndarray:
    if raw:
        if len(content) != (wanted := raw.height * raw.width * 3):
            size = f"{raw.width}x{raw.height}"
            raise InputError(f"a raw frame of {size} has {wanted} bytes, not {len(content)}")
        pixels = np.frombuffer(content, np.uint8).reshape(raw.height, raw.width, 3)
        return pixels if raw.order == "rgb" else np.ascontiguousarray(pixels[..., ::-1])
    try:
        image = Image.open(io.BytesIO(content), formats=["JPEG"])
        check_size(image.height, image.width, "the frame")
        return rgb_of(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError('the frame is not a whole JPEG; for pixels, send "raw" first') from error


def described(found: ObjectResult) -> Reply:
    return {
        "id": found.id,
        "box": found.box,
        "centroid": found.centroid,
        "area": found.area,
        "confidence": found.confidence,
        "unsure": found.is_unsure,
        "rle": rle.encode(found.mask),
    }
