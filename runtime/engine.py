"""A loaded engine folder."""

import logging
import os
import threading
import weakref
from pathlib import Path

from trt_vos.engines.manifest import Manifest
from trt_vos.errors import InputError
from trt_vos.runtime.backends.contract import Backend
from trt_vos.runtime.inference.workspace import Workspace

_log = logging.getLogger(__name__)


class Engine:
    """An engine folder, loaded once. Trackers and sessions on any threads may share it.

    `backend` is "auto", "tensorrt", "onnxruntime" or "openvino", and `device` "auto", "cpu",
    "cuda" or "cuda:N". `threads` limits the networks' CPU threads; 0 means one for each core.
    With `cuda_graphs=False`, TensorRT enqueues each stage instead of replaying a CUDA graph.

    The checks and benchmarks pass a `Manifest` and a loaded `Backend` of their own instead.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | Manifest,
        backend: str | Backend = "auto",
        *,
        device: str = "auto",
        threads: int = 0,
        cuda_graphs: bool = True,
    ) -> None:
        self.gpu: int | None = None  # the number of the one that it runs on
        # These two are for trt-vos's own commands, which set them before the first tracker.
        self.times_stages = False  # also on a GPU
        self.takes_turns = False  # also on the CPU
        self._shared: Workspace | None = None
        self._sharing = threading.Lock()
        if isinstance(folder, Manifest):
            assert not isinstance(backend, str)
            self.manifest, self.runner, self._reason = folder, backend, backend.name
            self.batch = folder.batch
            return
        # A tracker over another back end, as in `make gpu-check`, must not need their libraries.
        from trt_vos.engines.folder import read_manifest
        from trt_vos.runtime.backends.choice import choose

        self.manifest = read_manifest(Path(folder))
        self.runner, self._reason, self.gpu = choose(
            Path(folder), self.manifest, str(backend), device, threads, cuda_graphs
        )
        # A batch gains nothing on a CPU, and in int8 its objects would share their scales.
        self.batch = 1 if self.gpu is None else self.manifest.batch

    def acquire_workspace(self) -> Workspace:
        """The bound stages for one more tracker, which must release them.

        On a GPU they hold contexts and CUDA graphs, which are slow to make, so all trackers share
        them. On the CPU each tracker has its own, so that trackers run side by side.
        """
        with self._sharing:
            if self._shared is None:
                workspace = Workspace(self.runner, times_stages=self.times_stages)
                if workspace.device.is_host and not self.takes_turns:
                    return workspace
                self._shared, self._release = workspace, weakref.finalize(self, workspace.release)
                self._release.atexit = False
            return self._shared.acquire()

    def warm_up(self, frame_size: tuple[int, int] | None = None) -> None:
        """Load each tracking stage and run it at each of its shapes, so that no frame waits for it.

        Give the video's height and width as `frame_size` to include the stages that depend on it.
        """
        from trt_vos.runtime.inference.pipeline import warm_up  # it imports this module

        warm_up(self, frame_size)

    def close(self) -> None:
        """Free the GPU's buffers, contexts and graphs, once the trackers that use them are closed.

        That also happens when the engine is deleted. A later tracker makes them again.
        """
        with self._sharing:
            if self._shared is not None:
                self._shared = None
                self._release()

    @property
    def model(self) -> str:
        return self.manifest.model

    @property
    def backend(self) -> str:
        """The back end in use: "tensorrt", "onnxruntime" or "openvino"."""
        return self.runner.name

    @property
    def description(self) -> str:
        """What runs where and, if that is not TensorRT, why."""
        weights = " with RANDOM WEIGHTS (its masks mean nothing)"
        return f"{self.model}{weights if self.manifest.random_weights else ''}, {self._reason}"


EngineOrFolder = Engine | str | os.PathLike[str]


def as_engine(engine: EngineOrFolder, backend: str = "auto") -> Engine:
    if not isinstance(engine, Engine):
        engine = Engine(engine, backend)
        level = logging.WARNING if engine.manifest.random_weights else logging.INFO
        _log.log(level, "%s", engine.description)
    elif backend not in ("auto", engine.backend):
        raise InputError(f"the engine is loaded on {engine.backend}, not on {backend}")
    return engine


def check_frame_size(engine: Engine, height: int, width: int) -> None:
    side = engine.manifest.engine_side
    if engine.backend == "tensorrt" and max(height, width) > side:
        raise InputError(
            f"the frames are {width}x{height}, and these engines take up to {side} pixels a side; "
            f"rebuild them with `trt-vos build --from DIR --max-side {max(height, width)}`, "
            "or use --backend onnxruntime"
        )


def takes_clicks(engine: Engine) -> bool:
    return any("click" in network.stages for network in engine.manifest.all_networks())


def check_takes_clicks(engine: Engine) -> None:
    if not takes_clicks(engine):
        raise InputError(
            "this engine folder was built with --no-prompter, so it takes only masks; "
            "give a mask, or build it again without that flag"
        )
