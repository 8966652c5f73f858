"""Launches a compiled kernel on a stream, through the CUDA driver alone."""

import ctypes
from collections.abc import Sequence
from typing import Any

from trt_vos import cuda
from trt_vos.plugins.bundle import Binary, Bundle
from trt_vos.plugins.geometry import Shapes

_DEFAULT_SHARED_LIMIT = 48 * 1024
_C_TYPES = {4: ctypes.c_int32, 8: ctypes.c_uint64}


class Launcher:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self._loaded: dict[int, tuple[Any, Binary]] = {}  # by CUDA context

    def _load(self) -> tuple[Any, Binary]:
        context = int(cuda.call("cuCtxGetCurrent"))
        if context not in self._loaded:
            capability = cuda.capability(cuda.call("cuCtxGetDevice"))
            binary = self.bundle.for_capability(capability, cuda.driver_version()[0])
            module = cuda.call("cuModuleLoadData", binary.image)
            function = cuda.call("cuModuleGetFunction", module, binary.entry.encode())
            if binary.shared_bytes > _DEFAULT_SHARED_LIMIT:
                names = cuda.driver().CUfunction_attribute
                limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                cuda.call("cuFuncSetAttribute", function, limit, binary.shared_bytes)
            self._loaded[context] = function, binary
        return self._loaded[context]

    def launch(self, pointers: Sequence[int], shapes: Shapes, stream: int) -> None:
        """`pointers` are the inputs, the output and any workspace; `shapes` are the inputs'."""
        if any(pointer % 16 for pointer in pointers):
            raise ValueError(f"{self.bundle.spec.op} needs tensors aligned to 16 bytes")
        function, binary = self._load()
        types = tuple(_C_TYPES[size] for size in binary.parameter_bytes)
        for grid, sizes in self.bundle.spec.on(binary.capability).launches(shapes):
            values = [*pointers, *sizes]
            values += [0] * (len(types) - len(values))  # unused scratch pointers
            layout = *grid, binary.threads, 1, 1, binary.shared_bytes
            cuda.call("cuLaunchKernel", function, *layout, stream, (tuple(values), types), 0)
