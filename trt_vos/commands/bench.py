"""`trt-vos bench`."""

import argparse
import logging
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from trt_vos import cuda, scene
from trt_vos.bench import timing
from trt_vos.commands import options as shared
from trt_vos.commands.printing import print_json, print_table
from trt_vos.engines.folder import read_manifest
from trt_vos.engines.manifest import MAX_SIDE
from trt_vos.errors import InputError
from trt_vos.isolation import isolated
from trt_vos.runtime.masks.labels import check_size

EXAMPLES = """\
trt-vos bench                                    # time one object, and compare with PyTorch
trt-vos bench --objects 3 --no-baseline          # time three objects, and skip PyTorch
trt-vos bench --video clip.mp4 --mask first.png  # time a clip of your own
"""
_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_engine(parser)
    shared.add_sample(parser)
    add(
        "--objects",
        type=shared.count(1, 254),
        default=1,
        metavar="N",
        help="how many objects the synthetic clip has (default: %(default)s)",
    )
    add(
        "--video-size",
        type=shared.size,
        default=(480, 854),
        metavar="HxW",
        help="the frame size of the synthetic clip (default: 480x854)",
    )
    add(
        "--frames",
        type=shared.count(1, 10**6),
        metavar="N",
        help="how many frames to time (default: 300 on a GPU, 5 on the CPU)",
    )
    add(
        "--warmup",
        type=shared.count(1, 10**4),
        metavar="N",
        help="how many frames to track before timing starts (default: 50 on a GPU, 7 on the CPU)",
    )

    add = parser.add_argument_group("PyTorch baseline").add_argument
    add("--no-baseline", action="store_true", help="do not time PyTorch for comparison")
    add(
        "--compiled", action="store_true", help="run the baseline with torch.compile (SAM 2.1 only)"
    )
    add(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="the weights that the folder was built from (default: the published ones if already "
        "downloaded, or else random ones)",
    )
    shared.add_backend(parser)


def _print(result: dict[str, Any]) -> None:
    print(result["engine"])
    print(
        f"{result['video']}, objects: {result['objects']}, frames timed: {result['frames']}, "
        f"frames in the bank: {result['bank_frames']}\n"
    )
    if crops := result["crops"]:
        shares = ", ".join(f"{x:.0%} at {side}" for side, x in crops["shares"].items())
        print(f"crops for each object and frame: {crops['looks']:.2f} ({shares})\n")
    rows = result["stages"] | {"whole frame, with I/O": result["frame"]}
    print_table(
        ("stage", "median ms", "p99 ms", "GFLOP")[: 1 + len(result["frame"])],
        ([name, *(f"{x:.1f}" for x in row.values())] for name, row in rows.items()),
    )
    on_gpu = (
        f", and {result['gpu_memory_mb']} MB in use on the GPU" if result["gpu_memory_mb"] else ""
    )
    limit = result["matrix_gflops"] and (
        f": {result['share_of_limit']:.0%} of the limit "
        f"set by {result['matrix_gflops']:.0f} GFLOP/s in one large product"
    )
    print(
        f"\n{result['fps']:.3g} frames a second{limit or ''}\n"
        f"set-up and first frame: {result['set_up_seconds']:.1f} s; "
        f"peak memory: {result['peak_memory_mb']} MB{on_gpu}"
    )
    if baseline := result["baseline"]:
        print(
            f"{baseline['name']}: {baseline['median_ms']:.1f} ms and "
            f"{baseline['peak_memory_mb']} MB, so trt-vos is {result['speed_up']:.2f}x as fast"
        )


def run(options: argparse.Namespace) -> int:
    if read_manifest(options.engine).family != "sam2" and options.compiled:
        raise InputError("--compiled is for SAM 2.1; AOT has no compiled baseline")
    if bool(options.video) != bool(options.mask):
        raise InputError("--video and --mask go together")
    height, width = options.video_size
    check_size(height, width, "--video-size")
    if any(side % 2 or side < 64 for side in options.video_size):
        raise InputError(f"each side of --video-size must be even, from 64 to {MAX_SIDE}")
    has_gpu = options.device != "cpu" and options.backend != "openvino" and bool(cuda.gpu_names())
    warmup = options.warmup or (50 if has_gpu else 7)
    frames = options.frames or (300 if has_gpu else 5)
    with tempfile.TemporaryDirectory() as work:
        if not options.video:
            scene.write_clip(Path(work), warmup + frames, height, width, options.objects)
        video, mask = options.video or f"{work}/clip.mp4", options.mask or Path(work, "first.png")
        trial = timing.Trial(
            options.engine,
            video,
            mask,
            warmup,
            frames,
            options.backend,
            options.device,
            options.checkpoint,
            options.cuda_graphs,
            options.compiled,
        )
        _log.info("timing %d frames, after %d to warm up", frames, warmup)
        result = isolated(timing.ours, trial)
        result.update(baseline=None, speed_up=None)
        if not options.no_baseline and not find_spec("torch"):
            _log.warning("there is no baseline, as PyTorch is not installed")
        elif not options.no_baseline:
            _log.info("timing PyTorch")
            result["baseline"] = baseline = isolated(timing.baseline, trial, result["gpu"])
            result["speed_up"] = round(baseline["median_ms"] / result["frame"]["median_ms"], 2)
    if options.json:
        print_json(result)
    else:
        _print(result)
    return 0
