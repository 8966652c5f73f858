"""What a stage is before export: a PyTorch function of named tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import nn
from torch._subclasses import FakeTensorMode

from trt_vos.engines.manifest import Tensor

Tensors = Mapping[str, torch.Tensor]
_DTYPES = {"int32": torch.int32, "float32": torch.float32, "float": torch.float32}


@dataclass
class Definition:
    network: nn.Module
    function: Callable[[Tensors], Tensors]
    inputs: dict[str, Tensor]
    ranges: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    bank_dims: list[str] = field(default_factory=list)
    # An output's first sizes, up to the last one that varies.
    leading: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    convolution_dims: list[str] = field(default_factory=list)
    int8_part: nn.Module | None = None  # whose linear layers the CPU may run in int8
    outputs: dict[str, Tensor] = field(init=False)

    def __post_init__(self) -> None:
        with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
            results = self.function(self.examples())
        self.outputs = {name: self._described(name, x) for name, x in results.items()}

    def _described(self, name: str, result: torch.Tensor) -> Tensor:
        leading = self.leading.get(name, [])
        shape: list[int | str] = [*leading, *result.shape[len(leading) :]]
        if result.dtype == torch.int32:
            return Tensor(shape, "int32")
        # Logits and scores leave in fp32, so that what reads them serves either precision.
        return Tensor(shape, "float32" if name in ("logits", "scores") else "float")

    def examples(self) -> dict[str, torch.Tensor]:
        return {
            name: torch.zeros(
                [self.ranges[size][2] if isinstance(size, str) else size for size in tensor.shape],
                dtype=_DTYPES[tensor.dtype],
            )
            for name, tensor in self.inputs.items()
        }


def image_input(height: int, width: int) -> dict[str, Tensor]:
    return {"image": Tensor([1, 3, height, width], "float32")}
