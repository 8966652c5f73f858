"""The `IPluginV3` of each op, for `tensorrt` or `tensorrt_rtx`.

The builder compiles a layer's kernel and serialises it as the plugin's only field, so an engine
carries its kernels and running it needs no Triton.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from trt_vos.plugins.bundle import Bundle
from trt_vos.plugins.geometry import (
    CORRELATION,
    DOMAIN,
    MEMORY_ATTENTION,
    OPS,
    SLOTS,
    VERSION,
    KernelSpec,
    kernel_spec,
)
from trt_vos.plugins.launch import Launcher

Compiler = Callable[[KernelSpec], Bundle]


class _Failures(threading.local):
    """What this thread's plugins have raised. TensorRT itself only prints an exception."""

    def __init__(self) -> None:
        self.messages: list[str] = []


failures = _Failures()


@functools.cache
def _launcher(packed: bytes) -> Launcher:
    """Layers and contexts with the same kernel share one loaded module."""
    return Launcher(Bundle.unpack(packed))


def _to_words(packed: bytes) -> np.ndarray:
    return np.frombuffer(packed + bytes(-len(packed) % 4), np.int32).copy()


@functools.cache
def _plugin_class(trt: Any) -> Any:
    interfaces = (trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild)
    interfaces += (trt.IPluginV3OneRuntime,)  # type: ignore[assignment]

    class Plugin(*interfaces):  # type: ignore[misc]
        def __init__(self, words: np.ndarray) -> None:
            for interface in interfaces:
                interface.__init__(self)
            self.words = words  # TensorRT's field points into this array without owning it
            self.launcher = _launcher(words.tobytes())
            self.spec = self.launcher.bundle.spec
            self.plugin_name = self.spec.op
            self.plugin_namespace = DOMAIN
            self.plugin_version = VERSION
            self.num_outputs = 1

        def get_capability_interface(self, kind: Any) -> Any:
            return self

        def clone(self) -> Any:
            return Plugin(self.words)

        def attach_to_context(self, context: Any) -> Any:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            field = trt.PluginField("kernels", self.words, trt.PluginFieldType.INT32)
            return trt.PluginFieldCollection([field])

        def get_output_data_types(self, input_types: Sequence[Any]) -> list[Any]:
            return [input_types[1]]

        def get_output_shapes(self, inputs: Any, shape_inputs: Any, expressions: Any) -> list[Any]:
            shape = trt.DimsExprs(inputs[0 if self.spec.op == MEMORY_ATTENTION else 1])
            if self.spec.op == MEMORY_ATTENTION:
                shape[3] = inputs[2][2]
            if self.spec.op == CORRELATION:
                shape[3] = expressions.constant(SLOTS)
            return [shape]

        def supports_format_combination(self, position: int, tensors: Any, inputs: int) -> bool:
            dtypes = {"*fp16": trt.DataType.HALF, "*fp32": trt.DataType.FLOAT}
            dtype = dtypes.get(self.spec.parameters[position], trt.DataType.INT32)
            tensor = tensors[position].desc
            return tensor.type == dtype and tensor.format == trt.TensorFormat.LINEAR

        def configure_plugin(self, inputs: Any, outputs: Any) -> None:
            """The kernels take any shape, so there is nothing to prepare."""

        def get_workspace_size(self, inputs: Any, outputs: Any) -> int:
            return self.launcher.bundle.workspace_bytes

        on_shape_change = configure_plugin

        def set_tactic(self, tactic: int) -> None:
            """There is one tactic."""

        def enqueue(
            self,
            input_descriptions: Any,
            output_descriptions: Any,
            inputs: Sequence[int],
            outputs: Sequence[int],
            workspace: int,
            stream: int,
        ) -> None:
            own = [workspace] if self.spec.workspace_bytes else []
            shapes = [tuple(described.dims) for described in input_descriptions]
            try:
                self.launcher.launch([*inputs, *outputs, *own], shapes, stream)
            except Exception as error:
                failures.messages.append(f"the {self.spec.op} plugin failed: {error}")
                raise

    return Plugin


@functools.cache
def creators(trt: Any) -> dict[str, Any]:
    """Register the plugins, once. The registry does not own them; this cache does."""

    class Creator(trt.IPluginCreatorV3One):  # type: ignore[misc]
        compiler: Compiler | None = None

        def __init__(self, op: str) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name = op
            self.plugin_namespace = DOMAIN
            self.plugin_version = VERSION
            empty = np.array([], np.int32)
            names = ["heads", "channels", "bits"] + ["value_channels"] * (op == MEMORY_ATTENTION)
            self.field_names = trt.PluginFieldCollection(
                [trt.PluginField(name, empty, trt.PluginFieldType.INT32) for name in names]
            )

        def create_plugin(self, name: str, collection: Any, phase: Any) -> Any:
            fields = {field.name: np.array(field.data) for field in collection}
            if "kernels" in fields:
                return _plugin_class(trt)(fields["kernels"])
            if self.compiler is None:
                raise RuntimeError(f"{self.name} needs the Triton compiler, or --no-plugins")
            sizes = {name: value.item() for name, value in fields.items()}
            bundle = self.compiler(kernel_spec(self.name, dtype=f"fp{sizes.pop('bits')}", **sizes))
            return _plugin_class(trt)(_to_words(bundle.pack()))

    made = {op: Creator(op) for op in OPS}
    for op, creator in made.items():
        if not trt.get_plugin_registry().register_creator(creator, DOMAIN):
            raise RuntimeError(f"TensorRT refused to register the {op} plugin")
    return made
