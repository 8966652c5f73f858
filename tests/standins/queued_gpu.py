"""A stand-in for a GPU's back end, for any engine folder, on the strict stand-in driver.

It queues the CPU's own graphs, so its masks equal the CPU's unless the runtime reads too early or
lets one tracker overwrite another's buffers.
"""

from collections import Counter

import numpy as np

from trt_vos import Engine
from trt_vos.checks.functions import cpu_function
from trt_vos.engines.folder import read_manifest
from trt_vos.runtime.backends.contract import filled_part
from trt_vos.runtime.backends.gpu import GpuDevice


class QueuedGpu:
    name, float_type = "a queued stand-in", np.dtype(np.float32)

    def __init__(self, driver, folder):
        self._driver, self._folder, self._functions = driver, folder, {}
        self.launches = Counter()  # by role

    def open(self):
        return GpuDevice(0, copy_graphs=True)

    def _view(self, buffer):
        memory = self._driver.view(buffer.address, buffer.nbytes)
        return memory.view(buffer.dtype).reshape(buffer.shape)

    def bind(self, device, stage, buffers):
        if stage.name not in self._functions:
            self._functions[stage.name] = cpu_function(str(self._folder / stage.cpu_graph))

        def launch(filled):
            def run():
                inputs = {x: self._view(y) for x, y in filled_part(stage, buffers, filled).items()}
                for name, result in self._functions[stage.name](inputs).items():
                    self._view(buffers[name])[...] = result

            self.launches[stage.name.rpartition("-")[0]] += 1
            self._driver.enqueue(device.stream, run)

        return launch


def engine_on(driver, folder):
    return Engine(read_manifest(folder), QueuedGpu(driver, folder))
