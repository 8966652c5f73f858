"""The manifest's types: all that the runtime knows of a model. It imports nothing of ours."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

FORMAT = 4
FILE_NAME = "manifest.json"

CHECKSUM = "checksum"  # the output of a stage that is finite only if all the others are
MARGIN = "margin"  # the output that is near 0 when a discrete choice in the stage was a near tie
AREAS = ("row_areas", "column_areas")  # the outputs that say where a mask of SAM 2 lies
DETECTIONS = ("probabilities", "boxes")  # the outputs of a detector, each with a row for each box
SOURCE = "source"  # the key, in an ONNX node's metadata, of the PyTorch line behind it

MAX_SIDE = 8192  # of a video frame
ENGINE_SIDE = 4096  # the default for engines, whose builder needs memory for their largest frame
VIDEO_DIMS = ("height", "width")  # the names of a frame's sizes
HALF_DIMS = ("half_height", "half_width")  # and of its chroma's, in NV12
YUV = "_yuv"  # ends the role of a stage that reads NV12, where its twin reads RGB
MAX_POINTS = 64  # for one object on one frame
OBJECTS = "objects"  # the name of the size that counts a call's objects
MAX_BATCH = 4  # the most of them
BATCHED_CROPS = 2  # only so many of the smallest sizes; a larger crop keeps a GPU busy by itself
TOKEN_SIDE = 16  # in pixels of SAM 2's input

# The stages that a network must have.
PROMPTER_ROLES = ("crop", "crop_yuv", "encode", "click")
DETECTOR_ROLES = ("detect",)
_TRACKING_ROLES = ("encode", "reference", "propagate", "memorize")
ROLES = {
    "aot": ("resize", "resize_yuv", *_TRACKING_ROLES, "merge", "shrink"),
    "sam2": ("crop", "crop_yuv", *_TRACKING_ROLES, "paste", "label", "click"),
}
# What runs a stage. "cuda" is ONNX Runtime on a GPU, and "onnxruntime" is the same on the CPU.
Runner = Literal["tensorrt", "cuda", "onnxruntime", "openvino"]


@dataclass
class Tensor:
    shape: list[int | str]  # a name stands for a size that varies; see `Stage.ranges`
    dtype: Literal["uint8", "int32", "float32", "float"]  # "float" follows the graph's precision


@dataclass
class EngineFile:
    name: str
    plugin_layers: list[str]
    activation_bytes: int | None  # as the builder reports it


@dataclass
class Stage:
    name: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    cpu_graph: str
    gpu_graph: str
    ranges: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # least, usual, most
    # Sizes of the bank. The CPU sees only its filled part, and the GPU graph skips the rest.
    bank_dims: list[str] = field(default_factory=list)
    engine: EngineFile | None = None
    # For ONNX Runtime's CUDA provider, where it cannot fuse the GPU graph's large attention.
    cuda_graph: str | None = None
    int8_graph: str | None = None  # the CPU graph, with its large linear layers in int8
    convolution_dims: list[str] = field(default_factory=list)  # sizes that reach a convolution
    openvino_graph: str | None = None  # in a packed folder, the CPU graph in OpenVINO's format

    def files_for(self, runner: Runner) -> list[str]:
        if runner == "tensorrt":
            return [self.engine.name] if self.engine else []
        if runner == "cuda":
            return [self.cuda_graph or self.gpu_graph]
        if runner == "openvino" and self.openvino_graph:
            return [self.openvino_graph, f"{self.openvino_graph.removesuffix('.xml')}.bin"]
        return [self.int8_graph or self.cpu_graph]

    def gpu_shape(self, tensor: Tensor) -> list[int | str]:
        """The GPU graph fixes the bank at its largest, unless it grows with the objects."""
        fixed = [] if OBJECTS in self.ranges else self.bank_dims
        return [self.ranges[str(size)][2] if size in fixed else size for size in tensor.shape]


@dataclass
class Network:
    """The stages for one input size of whole frames, and for any sizes of crop."""

    height: int
    width: int
    stages: dict[str, Stage]
    align_corners: bool  # in upsampling the logits
    reference: str | None = None  # samples of a PyTorch run, for `validate`
    crops: list[int] = field(default_factory=list)  # the sides of SAM 2's square crops, rising
    classes: list[str] = field(default_factory=list)  # a detector's, in the order of its output

    @property
    def sizes(self) -> list[tuple[int, int]]:
        """Every input size, in the order of the network's position tables."""
        return input_sizes((self.height, self.width), self.crops)


def input_sizes(whole: tuple[int, int], crops: list[int]) -> list[tuple[int, int]]:
    return list(dict.fromkeys([whole, *((side, side) for side in crops)]))


@dataclass
class Memory:
    frames: int  # the bank's capacity
    gap: int
    recent_frames: int  # the most that are not prompted

    @property
    def prompted_frames(self) -> int:
        """The most that are prompted; the rest of the bank stays free for recent frames."""
        return max(1, self.frames // 2)

    def room(self, tokens: int, max_tokens: int) -> int:
        """The keys of frames that SAM 2's `propagate` takes for an image of so many tokens.

        That is a full bank of such images, and at least one of them beside the largest crop.
        """
        frames = min(self.frames, self.prompted_frames + self.recent_frames)
        return max(frames * tokens, max_tokens + tokens)


@dataclass
class Manifest:
    model: str
    family: Literal["aot", "sam2"]
    random_weights: bool
    precision: Literal["fp16", "fp32"]
    memory: Memory
    networks: list[Network]
    prompter: Network | None = None  # only where `networks` take no clicks themselves
    target: Literal["tensorrt", "tensorrt-rtx", "onnx"] = "onnx"
    plugins: bool = True
    batch: int = MAX_BATCH  # how many objects share a call on a GPU
    gpu: str | None = None  # where engines are tied to one kind of GPU
    capability: int | None = None  # where TensorRT-RTX's engines are for one generation alone
    versions: dict[str, str] = field(default_factory=dict)
    recipe: str = ""  # a digest of the weights, the sizes and the memory settings
    checksums: dict[str, str] = field(default_factory=dict)
    detector: Network | None = None
    validated_on: str | None = None  # the GPU on which the engines passed `validate`
    packed_for: Runner | None = None  # where the folder holds only the files that this one runs
    format: int = FORMAT

    def all_networks(self) -> list[Network]:
        return [*self.networks, *filter(None, [self.prompter, self.detector])]

    @property
    def has_crops(self) -> bool:
        """Whether it tracks on crops, and so trades the published model's masks for speed."""
        return any(network.crops for network in self.networks)

    def stages(self) -> Iterator[Stage]:
        for network in self.all_networks():
            yield from network.stages.values()

    @property
    def engine_side(self) -> int:
        """The longest side of a frame that the engines take. Other back ends take MAX_SIDE."""
        sides = [
            x.ranges[name][2] for x in self.stages() for name in VIDEO_DIMS if name in x.ranges
        ]
        return min(sides, default=MAX_SIDE)

    def set_engine_side(self, side: int) -> None:
        for stage in self.stages():
            for name in stage.ranges.keys() & VIDEO_DIMS:
                stage.ranges[name] = (*stage.ranges[name][:2], side)
            for name in stage.ranges.keys() & HALF_DIMS:
                stage.ranges[name] = (*stage.ranges[name][:2], side // 2)
