"""The reference that `build` stores: a tiny clip, and samples of every tensor of a PyTorch run.

Its keys are `frames`, `mask`, and `<call>/<stage>/<in or out>/<tensor>`. The results of discrete
choices are kept whole, so that a replay can feed them back and one flipped choice does not spread.
"""

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

import numpy as np

from trt_vos import scene
from trt_vos.checks.watching import Clip, Step, Watched, bank_slots, exercise
from trt_vos.engines.manifest import AREAS, DETECTIONS, MARGIN, OBJECTS, Manifest, Network, Stage
from trt_vos.runtime.backends.contract import Arrays, Backend

_FRAMES, _SIZE, _SAMPLES = 3, (144, 256), 1024
_STEP = 2654435761  # a prime, so that the samples fall on no row or channel in particular


def _sample(array: np.ndarray) -> np.ndarray:
    flat = array.ravel()
    return flat[np.arange(min(_SAMPLES, flat.size), dtype=np.int64) * _STEP % flat.size]


def samples(step: Step) -> Iterator[tuple[str, np.ndarray]]:
    """What is kept of one call: each slot of the bank that it read, and all that it wrote."""
    for name, slots in bank_slots(step).items():
        if OBJECTS in step.stage.ranges:  # the bank comes as one list of keys
            yield f"in/{name} of the bank", _sample(slots)
            continue
        for number, slot in enumerate(slots):
            yield f"in/{name}, slot {number} of the bank", _sample(slot)
    for name, array in results(step.outputs).items():
        yield (
            f"out/{name}",
            array if name in {*decided(step.stage), *DETECTIONS} else _sample(array),
        )


def decided(stage: Stage) -> set[str]:
    """The outputs that a discrete choice decides."""
    return {"logits", "pointer", "scores", *AREAS} if MARGIN in stage.outputs else {"labels"}


def results(outputs: Arrays) -> Arrays:
    """Without the merge's running values, which jump when one pixel changes hands."""
    if outputs.keys() == {"best"}:  # of `paste`; its lowest byte is the owner's code
        return {"labels": outputs["best"].astype(np.uint8)}
    return {"labels": outputs["labels"]} if "labels" in outputs else outputs


def drawn_clip(length: int = _FRAMES, size: tuple[int, int] = _SIZE) -> Clip:
    frames, labels = zip(*islice(scene.frames(*size, objects=1), length), strict=True)
    return Clip(frames, labels[0])


def record(manifest: Manifest, network: Network, backend: Backend, clip: Clip) -> Arrays:
    kept: Arrays = {}
    calls = count()

    def keep(step: Step) -> None:
        prefix = f"{next(calls)}/{step.stage.name}"
        kept.update((f"{prefix}/{key}", x) for key, x in samples(step))

    exercise(manifest, network, Watched(backend, keep), clip)
    return kept


def write(path: Path, manifest: Manifest, network: Network, backend: Backend) -> None:
    clip = drawn_clip()
    kept = record(manifest, network, backend, clip)
    np.savez_compressed(path, allow_pickle=False, frames=clip.frames, mask=clip.mask, **kept)


def read(path: Path) -> tuple[Clip, Arrays]:
    with np.load(path, allow_pickle=False) as archive:
        kept = dict(archive)
    return Clip(list(kept.pop("frames")), kept.pop("mask")), kept
