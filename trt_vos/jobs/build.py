"""Makes an engine folder, doing only the work whose inputs have changed."""

import ast
import functools
import logging
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from trt_vos import engines, export, model, plugins
from trt_vos.engines import builder
from trt_vos.engines.folder import (
    files_of,
    read_whole_manifest,
    remove,
    replacing,
    sound_manifest,
    verify,
    write_manifest,
)
from trt_vos.engines.manifest import ENGINE_SIDE, Manifest, Memory
from trt_vos.engines.toolchain import Toolchain
from trt_vos.errors import InputError, TrtVosError
from trt_vos.jobs import tuning
from trt_vos.model import variants
from trt_vos.model.downloads import (
    DetectorFiles,
    detector_files,
    hub_weights,
    local_weights,
    published_weights,
)
from trt_vos.model.variants import Size, Variant
from trt_vos.storage import digest, sha256

if TYPE_CHECKING:
    from trt_vos.model.checkpoints import Model

_log = logging.getLogger(__name__)
_BANK_FRAMES = 8
_RECENT_CROPS = 3  # more cost time in attention, and gain no accuracy


@dataclass(frozen=True)
class Settings:
    """What is built. None stands for the model's default."""

    model: str | None = None
    checkpoint: Path | None = None
    sizes: list[Size] | None = None
    preset: Literal["exact", "fast"] | None = None
    precision: Literal["fp16", "fp32"] = "fp16"
    memory_gap: int | None = None
    memory_frames: int | None = None
    random_weights: bool = False
    prompter: bool = True
    has_detector: bool = True
    detector: str | None = None  # a Hugging Face id, or a folder
    max_side: int = ENGINE_SIDE


@dataclass(frozen=True)
class Outcome:
    folder: Path
    model: str
    is_new: bool


def _without_prose(path: Path) -> str:
    """A module's code, with no comments, docstrings or formatting."""
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            del node.body[0]
    return ast.unparse(tree)


@functools.cache
def code_digest() -> str:
    """Changes with any code that shapes graphs or engines, so that an upgrade rebuilds them."""
    folders = [Path(package.__path__[0]) for package in (engines, export, model, plugins)]
    return digest([_without_prose(x) for folder in folders for x in sorted(folder.rglob("*.py"))])


def _memory(variant: Variant, settings: Settings, has_crops: bool) -> Memory:
    frames, gap = settings.memory_frames or _BANK_FRAMES, settings.memory_gap or variant.memory_gap
    recent = 0 if gap == variants.NEVER else min(frames, variant.recent_frames or frames)
    if has_crops and not settings.memory_frames:
        recent = min(recent, _RECENT_CROPS)
    return Memory(frames, gap, recent)


def rebuild(source: Path, out: Path, toolchain: Toolchain, max_side: int | None = None) -> Outcome:
    """Build engines from a folder's ONNX files. It needs no PyTorch."""
    manifest = read_whole_manifest(source)
    toolchain.check(manifest.family, manifest.precision)
    manifest.set_engine_side(max_side or manifest.engine_side)
    for stage in manifest.stages():
        stage.engine = None
    verify(source, manifest, files_of(manifest))
    with replacing(out) as draft:
        for name in files_of(manifest):
            shutil.copyfile(source / name, draft / name)
        try:
            builder.build_engines(draft, manifest, toolchain)
        except TrtVosError as error:
            advice = f"`trt-vos reduce --engine {source}` looks for the node at fault"
            if manifest.versions.get("code") != code_digest():
                advice = "they are from another trt-vos, so try a build without --from"
            raise TrtVosError(
                f"{error}\nThe ONNX files are kept in {source}, and run on ONNX Runtime; {advice}."
            ) from error
        tuning.tune(draft, manifest, toolchain)
        write_manifest(draft, manifest)
    return Outcome(out, manifest.model, is_new=True)


def _load(variant: Variant | None, weights: Path | None) -> "Model":
    from trt_vos.model import checkpoints

    if weights is None:
        assert variant is not None
        return checkpoints.random_model(variant)
    return checkpoints.load(weights, variant)


def _detector(settings: Settings, takes_boxes: bool) -> DetectorFiles | None:
    if settings.detector and not takes_boxes:
        raise InputError("a detector's boxes need the prompter, so leave out --no-prompter")
    if not (settings.has_detector and takes_boxes):
        return None
    try:
        return detector_files(settings.detector or variants.DETECTOR)
    except InputError as error:
        if settings.detector:
            raise
        # A build from a local checkpoint must not need the network.
        _log.warning("the folder gets no detector, so --detect will not work: %s", error)
        return None


def _holds(manifest: Manifest | None, wanted: Manifest, wants_prompter: bool) -> bool:
    """Whether a folder has the ONNX files that an export would write."""
    return (
        manifest is not None
        and manifest.packed_for is None
        and (manifest.recipe, manifest.precision) == (wanted.recipe, wanted.precision)
        and (manifest.prompter is not None) == wants_prompter
        and (manifest.detector is not None) == ("detector" in wanted.versions)
        and all(manifest.versions.get(name) == x for name, x in wanted.versions.items())
    )


def build(settings: Settings, out: Path | None, toolchain: Toolchain) -> Outcome:
    if settings.random_weights and settings.checkpoint:
        raise InputError("--random-weights and --checkpoint exclude each other")
    name = settings.model
    weights = local_weights(settings.checkpoint) if settings.checkpoint else None
    repository = name if name and variants.is_other_repository(name) else None
    if repository:
        if weights or settings.random_weights:
            raise InputError(f"--model {repository} brings its own weights, so it takes no others")
        name, weights = None, hub_weights(repository)
    loaded = _load(None, weights) if weights and not name else None
    variant = loaded.variant if loaded else variants.named(name or variants.DEFAULT)
    toolchain.check(variant.family, settings.precision)
    sizes = settings.sizes or (variant.fast_sizes if settings.preset == "fast" else variant.sizes)
    sizes = list(dict.fromkeys(sizes))
    for size in sizes:
        variants.check_size(variant, size)
    if settings.random_weights:
        _log.warning("%s gets RANDOM WEIGHTS: its masks will mean nothing", variant.name)
    elif weights is None:
        weights = published_weights(variant)

    title = repository.replace("/", "-") if repository else variant.name
    out = out or Path("build") / "-".join(filter(None, [title, settings.preset]))
    crops: list[list[int]] = [[] for _ in sizes]
    if isinstance(variant, variants.Sam2Variant) and settings.preset != "exact":
        crops = [variant.crops(size, settings.preset == "fast") for size in sizes]
    memory = _memory(variant, settings, any(crops))
    wants_prompter = settings.prompter and not variant.takes_clicks
    detector = _detector(settings, settings.prompter or variant.takes_clicks)
    origin = sha256(weights) if weights else "random"
    # Saved tracker state is tied to the recipe, so it omits settings that do not change the state.
    recipe = digest([variant.name, origin, sizes, asdict(memory), *filter(None, crops)])
    manifest = Manifest(
        variant.name, variant.family, weights is None, settings.precision, memory, [], recipe=recipe
    )
    manifest.versions = {"code": code_digest()}
    if detector:
        manifest.versions |= {"detector": detector.source, "detector weights": detector.checksum()}
    present = sound_manifest(out)
    if present and _holds(present, manifest, wants_prompter):
        if toolchain.made(present) and present.engine_side == settings.max_side:
            return Outcome(out, variant.name, is_new=False)
        return rebuild(out, out, toolchain, settings.max_side)

    # The export is a whole folder before any engine is built, so that no failure loses it. It
    # waits beside an earlier folder, which must keep working meanwhile.
    exported = out.resolve().with_name(f".{out.resolve().name}.export") if present else out
    if not _holds(sound_manifest(exported), manifest, wants_prompter):
        from trt_vos.jobs import exporting

        loaded = loaded or _load(variant, weights)
        manifest.versions |= exporting.versions() | {"weights": origin}
        with replacing(exported) as draft:
            if detector:
                exporting.add_detector(draft, manifest, detector)
            if wants_prompter:
                exporting.add_prompter(draft, manifest)
            exporting.add_networks(draft, manifest, loaded, sizes, crops)
            manifest.set_engine_side(settings.max_side)
            write_manifest(draft, manifest)
    del loaded
    outcome = rebuild(exported, out, toolchain, settings.max_side)
    if present:
        remove(exported)
    return outcome
