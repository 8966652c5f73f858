"""The part of a build that needs PyTorch: ONNX files and their stored references."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from trt_vos import __version__
from trt_vos.checks import stored
from trt_vos.checks.pytorch import pytorch_backend
from trt_vos.engines.folder import (
    files_of,
    read_manifest,
    replacing,
    sound_manifest,
    write_manifest,
)
from trt_vos.engines.manifest import PROMPTER_ROLES, Manifest
from trt_vos.errors import InputError
from trt_vos.export import networks
from trt_vos.model import checkpoints, variants
from trt_vos.model.downloads import published_weights
from trt_vos.progress import describe, progress_bar
from trt_vos.storage import cache_folder, digest

_log = logging.getLogger(__name__)
_PROMPTER = variants.named(variants.DEFAULT)
_PROMPTER_SIZE = _PROMPTER.sizes[0]


def versions() -> dict[str, str]:
    packages = ("torch", "transformers", "onnx", "onnxscript")
    return {"trt-vos": __version__} | {name: version(name) for name in packages}


def _export(folder: Path, manifest: Manifest, plans: Sequence[networks.Plan], prefix: str) -> None:
    with progress_bar(sum(len(plan.network.stages) + 1 for plan in plans), "stage") as bar:
        for plan in plans:
            network = plan.network
            for role, stage in network.stages.items():
                describe(bar, f"exporting {stage.name}")
                networks.write(plan, role, folder, manifest.precision)
                bar.update()
            describe(bar, "storing PyTorch's results")
            network.reference = f"{prefix}{network.height}x{network.width}.reference.npz"
            stored.write(folder / network.reference, manifest, network, pytorch_backend([plan]))
            bar.update()


def add_networks(
    folder: Path,
    manifest: Manifest,
    model: checkpoints.Model,
    sizes: Sequence[variants.Size],
    focus: bool,
) -> None:
    plans = [networks.plan(model, size, manifest.memory, focus=focus) for size in sizes]
    manifest.networks = [plan.network for plan in plans]
    _export(folder, manifest, plans, "")


def _export_prompter(folder: Path, manifest: Manifest) -> None:
    try:
        weights = published_weights(_PROMPTER)
    except InputError as error:
        raise InputError(
            f"cannot download {_PROMPTER.source}, which turns clicks and boxes into masks; "
            "pass --no-prompter to build for masks alone"
        ) from error
    make = partial(networks.plan, prefix="prompter-", only=PROMPTER_ROLES)
    plan = make(checkpoints.load(weights, _PROMPTER), _PROMPTER_SIZE, manifest.memory)
    own = replace(manifest, networks=[], prompter=plan.network)
    with replacing(folder) as draft:
        _export(draft, own, [plan], "prompter-")
        write_manifest(draft, own)


def add_prompter(folder: Path, manifest: Manifest) -> None:
    """Copy in SAM 2.1's image stages, which are exported once for all AOT models."""
    key = digest([manifest.versions["code"], manifest.precision, _PROMPTER_SIZE])[:16]
    cached = cache_folder("prompter") / key
    with FileLock(cached.with_suffix(".wait")):
        own = sound_manifest(cached, is_prompter=True)
        if own is None:
            _log.info("exporting the prompter, once, to %s", cached)
            _export_prompter(cached, manifest)
            own = read_manifest(cached, is_prompter=True)
    for name in files_of(own):
        shutil.copyfile(cached / name, folder / name)
    manifest.prompter = own.prompter
