"""A stand-in for ONNX Runtime's CUDA provider. Graphs run on the CPU, on the stand-in driver's
memory, with fp16 simulated. Like the real one, it prints on stdout and loads cuDNN late.
"""

import math
from pathlib import Path

import numpy as np
import onnxruntime as ort

from trt_vos.checks.rounding import RoundedBackend
from trt_vos.engines.folder import read_manifest
from trt_vos.runtime.backends.onnxruntime import CUDA


class Binding:
    def __init__(self, gpu):
        self._gpu, self.inputs, self.outputs = gpu, {}, {}

    def bind_input(self, name, kind, gpu, *layout):
        assert (kind, gpu) == ("cuda", self._gpu)
        self.inputs[name] = layout

    def bind_output(self, name, kind, gpu, *layout):
        assert (kind, gpu) == ("cuda", self._gpu)
        self.outputs[name] = layout


class Session:
    def __init__(self, provider, model, settings):
        self._provider, self._model, self._settings = provider, model, settings
        self._shapes = set()

    def get_providers(self):
        return [CUDA]

    def disable_fallback(self):
        """It has none."""

    def run(self, names, inputs):
        if b"Conv" in self._model and not self._provider.has_cudnn:
            raise RuntimeError("cuDNN is unavailable: libcudnn.so.9 cannot be opened")

    def io_binding(self):
        return Binding(self._settings["device_id"])

    def run_with_iobinding(self, binding):
        driver, path = self._provider.driver, Path(self._model)
        assert not any(driver.streams.values()), "its own stream would not wait for ours"

        def view(dtype, shape, address):
            size = math.prod(shape) * np.dtype(dtype).itemsize
            return driver.view(address, size).view(dtype).reshape(shape)

        self._shapes.add(tuple(shape for _, shape, _ in binding.outputs.values()))
        if len(self._shapes) > 1 and b"Conv" in path.read_bytes():
            self._provider.replanned.add(path.name)
        inputs = {name: view(*layout) for name, layout in binding.inputs.items()}
        inputs = {
            n: x.astype(np.float32) if x.dtype == np.float16 else x for n, x in inputs.items()
        }
        for name, result in self._provider.function(path)(inputs).items():
            view(*binding.outputs[name])[...] = result


class StandInProvider:
    def __init__(self, driver):
        self.driver, self.has_cudnn = driver, True
        self.sessions = []  # each one's model and settings
        self.replanned = set()  # the models whose convolutions met a second shape in one session
        self._functions = {}

    def function(self, path):
        if path not in self._functions:
            stages = read_manifest(path.parent).stages()
            stage = next(x for x in stages if path.name in (x.gpu_graph, x.cuda_graph))
            backend = RoundedBackend(path.parent, path.name == stage.cuda_graph)
            self._functions[path] = backend.function(stage)
        return self._functions[path]


def install(monkeypatch, driver):
    provider, genuine = StandInProvider(driver), ort.InferenceSession

    def session(model, options=None, providers=None):
        if providers[0][0] != CUDA:
            return genuine(model, options, providers)
        provider.sessions.append((model, providers[0][1]))
        return Session(provider, model, providers[0][1])

    monkeypatch.setattr(ort, "InferenceSession", session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(ort, "preload_dlls", lambda: print("Failed to load libcufft.so.12"))
    return provider
