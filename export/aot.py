"""The stages of an AOT network. One call serves a group of ten objects."""

import torch

from trt_vos.engines.manifest import Memory, Tensor
from trt_vos.export.stages import Definition, Tensors, image_input
from trt_vos.model.aot.layers import Recall, Recalled
from trt_vos.model.aot.networks import AotNetwork
from trt_vos.model.attention import per_token


class _Functions:
    def __init__(self, network: AotNetwork) -> None:
        self.network = network
        self.blocks = [network.block(number) for number in range(len(network.blocks))]

    def encode(self, inputs: Tensors) -> Tensors:
        return {f"features{n}": x for n, x in enumerate(self.network.encode(inputs["image"]))}

    def _run(self, inputs: Tensors, recalls: list[Recall]) -> torch.Tensor:
        return self.network([inputs[f"features{n}"] for n in range(4)], recalls)

    def _fused(self, n: int, key: torch.Tensor, value: torch.Tensor) -> Tensors:
        """What memory stores. The bank takes the sparse copy where there is one."""
        stored = {f"short_key{n}": key, f"short_value{n}": value}
        if self.blocks[n].dilation > 1:
            stored[f"sparse_key{n}"] = self.blocks[n].long_term(key)
            stored[f"sparse_value{n}"] = self.blocks[n].long_term(value)
        return stored

    def reference(self, inputs: Tensors) -> Tensors:
        identities = self.network.identities(inputs["slots"])
        outputs: dict[str, torch.Tensor] = {}

        def from_itself(n: int) -> Recall:
            def recall(key: torch.Tensor, value: torch.Tensor) -> Recalled:
                block = self.blocks[n]
                key, value = block.fuse(key, value, identities[n])
                outputs.update(self._fused(n, key, value))
                return Recalled(key, value, block.long_term(key), block.long_term(value), None)

            return recall

        self._run(inputs, [from_itself(n) for n in range(len(self.blocks))])
        return outputs

    def propagate(self, inputs: Tensors) -> Tensors:
        outputs = {}

        def from_memory(n: int) -> Recall:
            def recall(key: torch.Tensor, value: torch.Tensor) -> Recalled:
                outputs[f"key{n}"], outputs[f"value{n}"] = key, value
                names = ("short_key", "short_value", "long_key", "long_value")
                short_key, short_value, long_key, long_value = (inputs[f"{x}{n}"] for x in names)
                filled = per_token(inputs["filled"], long_key.shape[1])
                return Recalled(short_key, short_value, long_key, long_value, filled)

            return recall

        logits = self._run(inputs, [from_memory(n) for n in range(len(self.blocks))])
        return {"logits": logits, **outputs}

    def memorize(self, inputs: Tensors) -> Tensors:
        outputs: dict[str, torch.Tensor] = {}
        for n, identity in enumerate(self.network.identities(inputs["slots"])):
            fused = self.blocks[n].fuse(inputs[f"key{n}"], inputs[f"value{n}"], identity)
            outputs.update(self._fused(n, *fused))
        return outputs


def definitions(
    network: AotNetwork, height: int, width: int, memory: Memory
) -> dict[str, Definition]:
    functions = _Functions(network)
    slots = {"slots": Tensor([height, width], "int32")}
    encode = Definition(network, functions.encode, image_input(height, width))
    reference = Definition(network, functions.reference, encode.outputs | slots)

    recalled = {"filled": Tensor(["frames"], "int32")}
    for name, tensor in reference.outputs.items():  # a sparse copy comes last, and so decides
        kind, part = name.split("_")
        if kind == "short":
            recalled[name] = tensor
        *grid, channels = map(int, tensor.shape)
        recalled[f"long_{part}"] = Tensor(["frames", torch.Size(grid).numel(), channels], "float")
    ranges = {"frames": (1, memory.frames, memory.frames)}
    propagate = Definition(
        network, functions.propagate, encode.outputs | recalled, ranges, ["frames"]
    )
    own = {name: tensor for name, tensor in propagate.outputs.items() if name != "logits"}
    memorize = Definition(network, functions.memorize, own | slots)
    return {"encode": encode, "reference": reference, "propagate": propagate, "memorize": memorize}
