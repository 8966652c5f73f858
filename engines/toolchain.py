"""What builds a folder's engines, and for which GPU. Choosing it checks that it can work."""

import logging
from dataclasses import dataclass
from typing import Any

from trt_vos import cuda
from trt_vos.cuda import Gpu
from trt_vos.engines import requirements, tensorrt_api
from trt_vos.engines.manifest import Manifest
from trt_vos.engines.tensorrt_api import ONNX, RTX, TENSORRT
from trt_vos.errors import InputError
from trt_vos.plugins.geometry import OPS

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Toolchain:
    """What decides the engines, given the ONNX files."""

    target: Any
    plugins: bool
    version: str | None
    gpu: Gpu | None

    @property
    def gpu_name(self) -> str | None:
        """`tensorrt` ties its engines to one kind of GPU."""
        return self.gpu.name if self.gpu and self.target == TENSORRT else None

    @property
    def capability(self) -> int | None:
        """TensorRT-RTX's engines serve every generation but Turing, which needs its own."""
        is_turing = self.gpu is not None and self.gpu.capability == requirements.TURING
        return requirements.TURING if is_turing and self.target == RTX else None

    @property
    def plain_ops(self) -> tuple[str, ...]:
        """The ops that are built from their ONNX bodies, and not as plugins."""
        return () if self.plugins and requirements.triton_obstacle() is None else OPS

    def made(self, manifest: Manifest) -> bool:
        """Whether a folder's engines are those that this would build."""
        theirs = manifest.target, manifest.plugins, manifest.gpu, manifest.capability
        ours = self.target, self.plugins, self.gpu_name, self.capability
        return theirs == ours and manifest.versions.get("tensorrt") == self.version

    def check(self, family: str, precision: str) -> None:
        """Refuse a model that this cannot build engines for."""
        needs_triton = self.target != ONNX and self.plugins and family == "aot"
        if needs_triton and (obstacle := requirements.triton_obstacle()):
            raise InputError(str(obstacle))
        if self.capability and precision == "fp32":
            raise InputError(
                f"{RTX} has no fp32 matrix products on Turing; use fp16, or --target {TENSORRT}"
            )


def choose_toolchain(
    target: str | None, device: str = "auto", *, plugins: bool = True
) -> Toolchain:
    gpu = requirements.find_gpu(device)
    if target is None:
        target, reason = requirements.default_target(gpu)
        level = logging.WARNING if gpu and target == ONNX else logging.INFO
        _log.log(level, "target: %s (%s)", target, reason)
    if target == ONNX:
        return Toolchain(target, plugins, None, gpu)
    if obstacle := requirements.tensorrt_obstacle(target, gpu):
        others = "--target onnx builds no engines"
        if gpu and target == RTX:
            others += ", and --device cpu builds them for another machine"
        raise InputError(f"{obstacle}\n{others}.")
    api = tensorrt_api.load(target)
    if gpu:
        cuda.activate(gpu.number)
    api.start(api.trt.Builder)
    return Toolchain(target, plugins, api.version, gpu)
