"""The clip that `validate` tracks: long enough to fill every bank, and to write over it."""

from itertools import islice

import numpy as np

from trt_vos import scene
from trt_vos.checks.watching import Clip
from trt_vos.engines.manifest import Manifest

_SIZE, _FISH = (480, 854), 12
_SHIFT = 4  # pixels between the prompted frames that lead up to the clip


def _prompted_frames(manifest: Manifest) -> int:
    """As many as it takes to fill the slots that recent frames never do."""
    memory = manifest.memory
    if not memory.recent_frames:
        return memory.frames + 1
    return min(max(1, memory.frames - memory.recent_frames), memory.prompted_frames)


def tracked_frames(manifest: Manifest) -> int:
    """After the first, until a frame has read a slot that was written over, in every bank."""
    memory, stage = manifest.memory, manifest.networks[0].stages["propagate"]
    ages = stage.inputs.get("pointer_ages")
    pointers = int(stage.gpu_shape(ages)[-1]) if ages else 0
    return max(memory.recent_frames, pointers - memory.prompted_frames, 2) + 2


def drawn(manifest: Manifest) -> Clip:
    """One fish is marked at first. Near the end, enough join it to need a second call a frame."""
    count = tracked_frames(manifest) + 1
    frames, labels = zip(*islice(scene.frames(*_SIZE, _FISH), count), strict=True)
    late = labels[-3]
    joining = (late > 1) & (late <= (_FISH if manifest.family == "aot" else 2))
    return Clip(frames, labels[0] * (labels[0] == 1), {count - 3: late * joining})


def lengthened(clip: Clip, manifest: Manifest) -> tuple[Clip, int]:
    """A short clip plays back and forth. Also returns where the clip's own first frame is."""
    there_and_back = [*clip.frames, *clip.frames[-2:0:-1]]
    count = max(len(clip.frames), tracked_frames(manifest) + 1)
    frames = [there_and_back[n % len(there_and_back)] for n in range(count)]
    start = _prompted_frames(manifest) - 1
    shifts = [_SHIFT * (start - n) for n in range(start)]
    masks = {n: np.roll(clip.mask, shift, axis=1) for n, shift in enumerate(shifts)}
    masks |= {start + n: mask for n, mask in clip.masks.items()}
    lead = [np.roll(frames[0], shift, axis=1) for shift in shifts]
    return Clip(lead + frames, masks.pop(0), masks), start
