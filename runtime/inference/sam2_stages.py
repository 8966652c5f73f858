"""SAM 2's stages, bound once for each input size and batch width."""

from collections.abc import Mapping

from trt_vos.engines.manifest import BATCHED_CROPS, Memory, Network
from trt_vos.runtime.backends.contract import Buffer
from trt_vos.runtime.inference.grid import encoder_tables, grid_of, token_indices_of
from trt_vos.runtime.inference.workspace import Call, Workspace

KEYS_OF_A_POINTER = 4
Size = tuple[int, int]


class Sam2Stages:
    """The calls of SAM 2's stages.

    Each stage reads the outputs of the one before it, at the same size and width.
    """

    def __init__(self, workspace: Workspace, network: Network) -> None:
        self._workspace, self.network = workspace, network

    def _call(self, role: str, size: Size, given: Mapping[str, Buffer], **sizes: int) -> Call:
        rows, columns = grid_of(size)
        stage = self.network.stages[role]
        return self._workspace.call(stage, given, rows=rows, columns=columns, **sizes)

    def token_indices(self, size: Size) -> dict[str, Buffer]:
        def make() -> dict[str, Buffer]:
            table = token_indices_of(self.network, size).astype("int32")
            buffer = self._workspace.device.allocate(table.shape, table.dtype)
            self._workspace.device.write(buffer, table)
            return {"token_indices": buffer}

        return self._workspace.keep(
            (self.network.stages["encode"].name, "token_indices", size), make
        )

    def encode(self, size: Size, objects: int = 1) -> Call:
        def make() -> Call:
            tables = encoder_tables(self.network, size)
            counts = {name: len(tables[name]) for name in ("cells", "tiles")}
            call = self._call("encode", size, {}, objects=objects, **counts)
            call.upload(**tables)
            return call

        return self._workspace.keep((self.network.stages["encode"].name, size, objects), make)

    def _features(self, size: Size, objects: int = 1) -> dict[str, Buffer]:
        return self.encode(size, objects).outputs | self.token_indices(size)

    @property
    def pointers(self) -> int:
        """The most that an object's bank holds."""
        return int(self.network.stages["propagate"].inputs["pointer_ages"].shape[1])

    @property
    def max_tokens(self) -> int:
        """The number of tokens in the largest image that is tracked on."""
        rows, columns = grid_of(self.tracking_sizes[-1])
        return rows * columns

    @property
    def tracking_sizes(self) -> list[Size]:
        return [(x, x) for x in self.network.crops] or self.network.sizes

    def can_batch(self, size: Size) -> bool:
        return size in [(side, side) for side in self.network.crops[:BATCHED_CROPS]]

    def room(self, size: Size, memory: Memory) -> int:
        """How many keys of frames each object may bring to `propagate`."""
        rows, columns = grid_of(size)
        return memory.room(rows * columns, self.max_tokens)

    def propagate(self, size: Size, memory: Memory, objects: int = 1) -> Call:
        keys = objects * (self.room(size, memory) + self.pointers * KEYS_OF_A_POINTER)
        return self._call(
            "propagate", size, self._features(size, objects), objects=objects, keys=keys
        )

    def memorize(self, size: Size, memory: Memory, objects: int = 1) -> Call:
        predicted = self.propagate(size, memory, objects)
        given = {name: predicted[name] for name in ("coarse", "logits", "scores")}
        return self._call("memorize", size, given, objects=objects)

    def reference(self, size: Size) -> Call:
        return self._call("reference", size, self._features(size))

    def click(self, size: Size, points: int) -> Call:
        """The call of `click` for so many points.

        Its `coarse` has a buffer of its own, since that is not always the encoder's.
        """

        def shared() -> dict[str, Buffer]:
            stage, (rows, columns) = self.network.stages["click"], grid_of(size)
            tensors = (stage.inputs | stage.outputs).items()
            return {
                name: self._workspace.allocate(stage, x, {"rows": rows, "columns": columns})
                for name, x in tensors
                if name in ("coarse", "hint", "logits")
            }

        own = self._workspace.keep((self.network.stages["click"].name, size), shared)
        return self._call("click", size, self._features(size) | own, points=points)
