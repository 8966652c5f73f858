"""Makes an engine folder, doing only the work whose inputs have changed."""

import functools
import logging
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from trt_vos import engines, export, model, plugins
from trt_vos.engines import builder
from trt_vos.engines.folder import (
    files_of,
    read_manifest,
    replacing,
    sound_manifest,
    verify,
    write_manifest,
)
from trt_vos.engines.manifest import Manifest, Memory
from trt_vos.errors import InputError
from trt_vos.model import variants
from trt_vos.model.downloads import local_weights, published_weights
from trt_vos.model.variants import Size, Variant
from trt_vos.plugins import cuda, tensorrt_api
from trt_vos.storage import digest, sha256

if TYPE_CHECKING:
    from trt_vos.model.checkpoints import Model

_log = logging.getLogger(__name__)
_BANK_FRAMES = 8


@dataclass(frozen=True)
class Settings:
    """What decides the ONNX files. None stands for the model's default."""

    model: str | None = None
    checkpoint: Path | None = None
    sizes: list[Size] | None = None
    is_fast: bool = False
    precision: Literal["fp16", "fp32"] = "fp16"
    memory_gap: int | None = None
    memory_frames: int | None = None
    random_weights: bool = False
    prompter: bool = True


@dataclass(frozen=True)
class Toolchain:
    """What decides the engines, given the ONNX files."""

    target: Any
    plugins: bool
    version: str | None
    gpu: str | None

    @property
    def can_run(self) -> bool:
        return bool(cuda.gpu_names())


@dataclass(frozen=True)
class Outcome:
    folder: Path
    model: str
    is_new: bool


def choose_toolchain(target: str | None, *, plugins: bool = True) -> Toolchain:
    if target is None:
        target, reason = tensorrt_api.default_target()
        _log.info("target: %s (%s)", target, reason)
    return Toolchain(target, plugins, *builder.toolchain(target))


@functools.cache
def code_digest() -> str:
    """Changes with any code that shapes graphs or engines, so that an upgrade rebuilds them."""
    folders = [Path(package.__path__[0]) for package in (engines, export, model, plugins)]
    return digest([sha256(path) for folder in folders for path in sorted(folder.rglob("*.py"))])


def _memory(variant: Variant, settings: Settings) -> Memory:
    frames, gap = settings.memory_frames or _BANK_FRAMES, settings.memory_gap or variant.memory_gap
    recent = 0 if gap == variants.NEVER else min(frames, variant.recent_frames or frames)
    return Memory(frames, gap, recent)


def _finish(draft: Path, manifest: Manifest, toolchain: Toolchain) -> None:
    manifest.target, manifest.plugins = toolchain.target, toolchain.plugins
    builder.build_engines(draft, manifest)
    write_manifest(draft, manifest)


def rebuild(source: Path, out: Path, toolchain: Toolchain) -> Outcome:
    """Build engines from a folder's ONNX files. It needs no PyTorch."""
    manifest = read_manifest(source)
    for stage in manifest.stages():
        stage.engine = None
    verify(source, manifest, files_of(manifest))
    with replacing(out) as draft:
        for name in files_of(manifest):
            shutil.copyfile(source / name, draft / name)
        _finish(draft, manifest, toolchain)
    return Outcome(out, manifest.model, is_new=True)


def _load(variant: Variant | None, weights: Path | None) -> "Model":
    from trt_vos.model import checkpoints

    if weights is None:
        assert variant is not None
        return checkpoints.random_model(variant)
    return checkpoints.load(weights, variant)


def build(settings: Settings, out: Path | None, toolchain: Toolchain) -> Outcome:
    if settings.random_weights and settings.checkpoint:
        raise InputError("--random-weights and --checkpoint exclude each other")
    weights = local_weights(settings.checkpoint) if settings.checkpoint else None
    loaded = _load(None, weights) if weights and not settings.model else None
    variant = loaded.variant if loaded else variants.named(settings.model or variants.DEFAULT)
    sizes = settings.sizes or (variant.fast_sizes if settings.is_fast else variant.sizes)
    sizes = list(dict.fromkeys(sizes))
    for size in sizes:
        variants.check_size(variant, size)
    if settings.random_weights:
        _log.warning("%s gets RANDOM WEIGHTS: its masks will mean nothing", variant.name)
    elif weights is None:
        weights = published_weights(variant)

    out = out or Path("build") / (variant.name + "-fast" * settings.is_fast)
    memory = _memory(variant, settings)
    wants_prompter = settings.prompter and not variant.takes_clicks
    origin = sha256(weights) if weights else "random"
    # Saved tracker state is tied to the recipe, so it leaves out all that state does not feel.
    recipe = digest([variant.name, origin, sizes, asdict(memory)])
    present = sound_manifest(out)
    if present and (recipe, settings.precision, wants_prompter, code_digest()) == (
        present.recipe,
        present.precision,
        present.prompter is not None,
        present.versions.get("code"),
    ):
        version = present.versions.get("tensorrt")
        if Toolchain(present.target, present.plugins, version, present.gpu) == toolchain:
            return Outcome(out, variant.name, is_new=False)
        return rebuild(out, out, toolchain)

    from trt_vos.jobs import exporting

    loaded = loaded or _load(variant, weights)
    manifest = Manifest(
        variant.name, variant.family, weights is None, settings.precision, memory, [], recipe=recipe
    )
    manifest.versions = exporting.versions() | {"code": code_digest(), "weights": origin}
    with replacing(out) as draft:
        if wants_prompter:
            exporting.add_prompter(draft, manifest)
        exporting.add_networks(draft, manifest, loaded, sizes)
        del loaded
        _finish(draft, manifest, toolchain)
    return Outcome(out, variant.name, is_new=True)
