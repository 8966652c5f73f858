"""Writes an engine folder that holds only what one back end runs."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from trt_vos.engines.folder import (
    files_of,
    is_packed,
    read_whole_manifest,
    replacing,
    verify,
    write_manifest,
)
from trt_vos.engines.manifest import FILE_NAME, Manifest, Runner
from trt_vos.errors import InputError
from trt_vos.runtime.backends import openvino


def _check(source: Path, manifest: Manifest, runner: Runner, out: Path) -> None:
    if runner == "tensorrt" and not all(stage.engine for stage in manifest.stages()):
        raise InputError(f"{source} holds no engines; build them with `trt-vos build --from`")
    if runner == "openvino" and not find_spec("openvino"):
        raise InputError("packing for OpenVINO needs it; run `pip install '.[openvino]'`")
    if (out / FILE_NAME).exists() and not is_packed(out):
        raise InputError(
            f"{out} is a whole engine folder, which would be lost; choose another --out"
        )


def pack(source: Path, runner: Runner, out: Path) -> int:
    """Returns the new folder's size in bytes. It replaces only a folder that was packed."""
    manifest = read_whole_manifest(source)
    _check(source, manifest, runner, out)
    manifest.packed_for = runner
    roles = (x for network in manifest.networks for x in network.stages.items())
    converted = [x for role, x in roles if runner == "openvino" and role in openvino.ROLES_IN_BF16]
    copied = files_of(manifest).difference(*(x.files_for(runner) for x in converted))
    verify(source, manifest, [*copied, *(x.cpu_graph for x in converted)])
    with replacing(out) as draft:
        for name in copied:
            shutil.copyfile(source / name, draft / name)
        for stage in converted:
            stage.openvino_graph = f"{stage.name}.xml"
            openvino.convert(source / stage.cpu_graph, draft / stage.openvino_graph)
        write_manifest(draft, manifest)
    return sum((out / name).stat().st_size for name in (*files_of(manifest), FILE_NAME))
