"""The part of a build that needs PyTorch: ONNX files and their stored references."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from trt_vos import __version__
from trt_vos.checks import stored
from trt_vos.checks.pytorch import pytorch_backend
from trt_vos.engines.folder import files_of, replacing, sound_manifest, write_manifest
from trt_vos.engines.manifest import PROMPTER_ROLES, Manifest, Network
from trt_vos.errors import InputError
from trt_vos.export import networks
from trt_vos.model import checkpoints, detector, variants
from trt_vos.model.downloads import DetectorFiles, published_weights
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
    crops: Sequence[list[int]],
) -> None:
    """Export a model's networks into a folder, and list them in its manifest.

    `crops` gives the sides of the crops that go with each size.
    """
    by_size = zip(sizes, crops, strict=True)
    plans = [networks.plan(model, size, manifest.memory, crops=own) for size, own in by_size]
    manifest.networks = [plan.network for plan in plans]
    _export(folder, manifest, plans, "")


def _copy_in(
    folder: Path, manifest: Manifest, part: str, key: object, plan: Callable[[], networks.Plan]
) -> Network:
    """Add a network that is the same for many models, and so is exported only once."""
    cached = cache_folder(part) / digest([manifest.versions["code"], manifest.precision, key])[:16]
    with FileLock(cached.with_suffix(".wait")):
        own = sound_manifest(cached, is_part=True)
        if own is None:
            _log.info("exporting the %s, once, to %s", part, cached)
            planned = plan()
            own = replace(manifest, networks=[], prompter=None, detector=None)
            setattr(own, part, planned.network)
            with replacing(cached) as draft:
                _export(draft, own, [planned], f"{part}-")
                write_manifest(draft, own)
    for name in files_of(own):
        shutil.copyfile(cached / name, folder / name)
    return own.all_networks()[0]


def add_prompter(folder: Path, manifest: Manifest) -> None:
    """SAM 2.1's image stages, for an AOT model."""

    def plan() -> networks.Plan:
        try:
            weights = published_weights(_PROMPTER)
        except InputError as error:
            raise InputError(
                f"cannot download {_PROMPTER.source}, which turns clicks and boxes into masks; "
                "pass --no-prompter to build for masks alone"
            ) from error
        model, size = checkpoints.load(weights, _PROMPTER), _PROMPTER_SIZE
        assert isinstance(_PROMPTER, variants.Sam2Variant)
        crops, memory = _PROMPTER.crops(size), manifest.memory
        return networks.plan(
            model, size, memory, prefix="prompter-", only=PROMPTER_ROLES, crops=crops
        )

    manifest.prompter = _copy_in(folder, manifest, "prompter", _PROMPTER_SIZE, plan)


def add_detector(folder: Path, manifest: Manifest, files: DetectorFiles) -> None:
    def plan() -> networks.Plan:
        return networks.detector_plan(detector.load(files))

    try:
        manifest.detector = _copy_in(folder, manifest, "detector", files.checksum(), plan)
    except (AttributeError, RuntimeError, TypeError) as error:  # a model of another form
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"the detector {files.source} cannot be exported ({cause}); "
            "choose one like DETR, which gives logits and boxes from pixels alone"
        ) from error
