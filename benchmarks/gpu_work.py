"""What a GPU would do for SAM 2.1 on the clips of DAVIS folders: arithmetic, launches and contexts.

Nothing runs on a GPU. The clips are tracked on the CPU in the GPU's batches, and each call is
looked up in the graphs and the plans. Those must be TensorRT-RTX's, which name their kernels.
"""

import argparse
import functools
import math
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from PIL import Image
from speed_clips import sequences

from trt_vos.bench.arithmetic import blank_inputs, graph_operations
from trt_vos.bench.calls import CallLog, StageCall
from trt_vos.checks.watching import Clip, track
from trt_vos.commands.printing import print_table
from trt_vos.engines.manifest import CHECKSUM, VIDEO_DIMS
from trt_vos.plugins.geometry import MEMORY_ATTENTION, kernel_spec
from trt_vos.runtime.engine import Engine


class Counts:
    def __init__(self, folder: Path, engine: Engine) -> None:
        self._folder, self._stages = folder, engine.manifest.networks[0].stages
        for name in ("_kernels", "_attention", "_operations"):
            setattr(self, name, functools.cache(getattr(self, name)))

    def _kernels(self, role: str) -> int:
        return (self._folder / self._stages[role].engine.name).read_bytes().count(b"function={")

    def _attention(self, role: str) -> list:
        graph = onnx.load(self._folder / self._stages[role].gpu_graph).graph
        nodes = [x for x in graph.node if x.op_type == MEMORY_ATTENTION]
        fields = [{x.name: x.i for x in node.attribute} for node in nodes]
        names = ("heads", "channels", "value_channels")
        return [kernel_spec(MEMORY_ATTENTION, **{name: x[name] for name in names}) for x in fields]

    def _operations(self, role: str, span: int, **sizes: int) -> int:
        """The CPU graph does the GPU's work if it is given all the room for keys, as that is."""
        inputs = blank_inputs(self._stages[role], sizes)
        if "spans" in inputs:
            inputs["spans"][:, 1] = span
        return graph_operations(self._folder / self._stages[role].cpu_graph, inputs)

    def operations(self, call: StageCall) -> float:
        if CHECKSUM not in call.stage.outputs:
            return 0
        least = self._operations(call.role, 1, **call.sizes)
        if not call.filled:
            return least
        mean_span = call.filled["keys"] / call.sizes["objects"]
        return least + (self._operations(call.role, 2, **call.sizes) - least) * (mean_span - 1)

    def launches(self, call: StageCall) -> int:
        objects = call.sizes.get("objects", 1)
        queries = math.prod(call.sizes.get(name, 1) for name in ("rows", "columns"))
        shapes = [(objects, queries), (objects * queries,)]
        return self._kernels(call.role) + sum(
            len(x.launches([(*shape, x.heads, x.channels) for shape in shapes]))
            for x in self._attention(call.role)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, metavar="CLIPS", help="see speed_clips.py")
    parser.add_argument("engine", type=Path, metavar="ENGINE")
    parser.add_argument("--frames", type=int, default=8, help="from the start of each clip")
    options = parser.parse_args()
    engine = Engine(options.engine, "onnxruntime", device="cpu")
    counts, log, rows, shapes = Counts(options.engine, engine), CallLog(engine.runner), [], set()
    totals: Counter[str] = Counter()
    for name, (frames, truth) in sequences(options.clips).items():
        pictures = [np.asarray(Image.open(x)) for x in sorted(frames.iterdir())[: options.frames]]
        track(engine.manifest, log, Clip(pictures, np.asarray(Image.open(truth[0]))))
        calls = log.take()
        own = Counter(frames=len(pictures), calls=len(calls))
        own["operations"] = sum(map(counts.operations, calls))
        own["launches"] = sum(map(counts.launches, calls))
        shapes |= {
            (x.role, *(size for name, size in x.sizes.items() if name not in VIDEO_DIMS))
            for x in calls
        }
        totals += own
        rows.append((name, own))
    print_table(
        ("clip", "GFLOP a frame", "kernel launches a frame", "graph launches a frame"),
        [
            (
                name,
                *(
                    round(x / own["frames"])
                    for x in (own["operations"] / 1e9, own["launches"], own["calls"])
                ),
            )
            for name, own in [*rows, ("all", totals)]
        ],
    )
    print(f"{len(shapes)} shapes were met, each of which is one context and one CUDA graph")


if __name__ == "__main__":
    main()
