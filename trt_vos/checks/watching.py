"""Runs a tracker on any back end while a function sees every stage's inputs and outputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from trt_vos.engines.manifest import CHECKSUM, Manifest, Network, Stage
from trt_vos.runtime.backends.contract import Arrays, Backend, Buffer, Device, Launch
from trt_vos.runtime.detection.detector import Detector
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.current_frame import CurrentFrame
from trt_vos.runtime.inference.encoder import CropEncoder
from trt_vos.runtime.inference.grid import grid_of
from trt_vos.runtime.inference.pixels import Rgb, Yuv
from trt_vos.runtime.inference.prompter import Prompter
from trt_vos.runtime.inference.workspace import Workspace, dtype_on
from trt_vos.runtime.masks.packed import box_of
from trt_vos.runtime.prompts.prompt import Annotation
from trt_vos.runtime.tracker import Tracker


@dataclass(frozen=True)
class Step:
    """One run of a stage."""

    stage: Stage
    inputs: Arrays  # with the bank's empty slots
    filled: Mapping[str, int]
    outputs: Arrays
    frame: int = 0  # of the clip that is being tracked


def bank_slots(step: Step) -> Arrays:
    """The filled slots of each input that is part of the bank."""
    sizes = {name: str(tensor.shape[0]) for name, tensor in step.stage.inputs.items()}
    return {
        name: step.inputs[name][: step.filled[size]]
        for name, size in sizes.items()
        if size in step.filled
    }


# It may return outputs that take the place of the stage's own.
Watcher = Callable[[Step], Arrays | None]


@dataclass(frozen=True)
class Clip:
    frames: Sequence[np.ndarray]
    mask: np.ndarray  # of the first frame
    later_masks: Mapping[int, np.ndarray] = field(default_factory=dict)  # by frame

    @property
    def masks(self) -> dict[int, np.ndarray]:
        return {0: self.mask, **self.later_masks}


class Watched:
    def __init__(self, inner: Backend, watcher: Watcher) -> None:
        self.name, self.float_type, self.open = inner.name, inner.float_type, inner.open
        self._inner, self._watcher = inner, watcher
        self.frame = 0  # `track` counts it

    def bind(self, device: Device, stage: Stage, buffers: Mapping[str, Buffer]) -> Launch:
        run = self._inner.bind(device, stage, buffers)

        def launch(filled: Mapping[str, int]) -> None:
            inputs = {name: device.read(buffers[name]) for name in stage.inputs}
            run(filled)
            outputs = {n: device.read(buffers[n]) for n in stage.outputs if n != CHECKSUM}
            step = Step(stage, inputs, filled, outputs, self.frame)
            for name, array in (self._watcher(step) or {}).items():
                device.write(buffers[name], array)

        return launch


class Replayer:
    """Runs steps again on another back end, from the same inputs."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._device = backend, backend.open()
        self._bound: dict[object, tuple[dict[str, Buffer], Launch]] = {}

    def close(self) -> None:
        self._device.close()

    def run(self, step: Step) -> Arrays:
        stage, device = step.stage, self._device
        shapes = {name: x.shape for name, x in (step.inputs | step.outputs).items()}
        key = stage.name, *shapes.values()
        if key not in self._bound:
            buffers = {
                name: device.allocate(shapes.get(name, (1,)), dtype_on(self._backend, tensor))
                for name, tensor in (stage.inputs | stage.outputs).items()
            }
            self._bound[key] = buffers, self._backend.bind(device, stage, buffers)
        buffers, launch = self._bound[key]
        with np.errstate(over="ignore"):
            for name, array in step.inputs.items():
                device.write(buffers[name], array)
        launch(step.filled)
        return {name: device.read(buffers[name]) for name in step.outputs}


def track(manifest: Manifest, backend: Backend, clip: Clip) -> list[np.ndarray]:
    labels = []
    with closing(Engine(manifest, backend)) as engine, Tracker(engine, void=False) as tracker:
        for index, rgb in enumerate(clip.frames):
            if isinstance(backend, Watched):
                backend.frame = index
            labels.append(tracker.step(rgb, clip.masks.get(index)))
    return labels


def _click(network: Network, backend: Backend, clip: Clip) -> None:
    workspace = Workspace(backend)
    with closing(workspace.device):
        frame = CurrentFrame(workspace, clip.mask.shape)
        frame.take(Rgb(clip.frames[0]))
        prompter = Prompter(workspace, CropEncoder(workspace, network, frame, workspace.device))
        prompter.candidates(Annotation(1, box=box_of(clip.mask == clip.mask.max())))


def _convert(network: Network, role: str, backend: Backend, clip: Clip) -> None:
    """Run the twin of a stage that reads YUV. What follows it is the same as for RGB."""
    workspace, pixels = Workspace(backend), Yuv.of(clip.frames[0])
    rows, columns = grid_of(network.sizes[-1])
    with closing(workspace.device):
        frame = CurrentFrame(workspace, pixels.size)
        frame.take(pixels)
        call = frame.reader(network, role, {}, rows=rows, columns=columns)
        if "rect" in call.buffers:
            call.upload(rect=np.array([1, 1, *pixels.size]))
        call.run()
        workspace.finish()


def _detect(network: Network, backend: Backend, clip: Clip) -> None:
    workspace = Workspace(backend)
    with closing(workspace.device):
        Detector(workspace, network).detect(clip.frames[0])


def exercise(
    manifest: Manifest, network: Network, backend: Backend, clip: Clip
) -> list[np.ndarray]:
    """Run every stage of a network, and return the labels if it tracks.

    Each frame joins the bank, so that a short clip tests it.
    """
    labels = []
    if "propagate" in network.stages:
        memory = replace(manifest.memory, gap=1)
        labels = track(replace(manifest, networks=[network], memory=memory), backend, clip)
    if "click" in network.stages:
        _click(network, backend, clip)
    for role in network.stages.keys() & {"crop", "resize"}:
        _convert(network, role, backend, clip)
    if "detect" in network.stages:
        _detect(network, backend, clip)
    return labels
