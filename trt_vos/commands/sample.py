"""The start of a user's clip, for the commands that check stages on real activations."""

import argparse
from itertools import islice

from trt_vos.checks.watching import Clip
from trt_vos.errors import InputError
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.runtime.prompts.mask_reader import MaskReader


def read_sample(options: argparse.Namespace, frames: int) -> Clip | None:
    if bool(options.video) != bool(options.mask):
        raise InputError("--video and --mask go together")
    if not options.video:
        return None
    source = open_source(options.video)
    mask = MaskReader(source.size).read(options.mask)
    if not mask.any():
        raise InputError(f"the mask {options.mask} is empty; mark an object in it")
    clip = Clip([frame.rgb for frame in islice(source.frames(), frames)], mask)
    if len(clip.frames) < 2:
        raise InputError(f"{options.video} has one frame; tracking needs at least two")
    return clip
