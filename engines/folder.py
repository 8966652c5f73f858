"""Reads and checks an engine folder, and replaces one without a half-written moment."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from trt_vos import formats
from trt_vos.engines.manifest import (
    DETECTOR_ROLES,
    FILE_NAME,
    FORMAT,
    MAX_BATCH,
    PROMPTER_ROLES,
    ROLES,
    TOKEN_SIDE,
    Manifest,
    Network,
    Stage,
)
from trt_vos.engines.outdated import Outdated
from trt_vos.errors import Damaged, InputError, explaining_damage
from trt_vos.storage import atomic_folder, atomic_write, clear_drafts, sha256

_SCHEMA = TypeAdapter(Manifest)
_REBUILD = "copy the folder again, or rebuild it with `trt-vos build`"


@dataclass
class _Listing:
    """Enough of a manifest, even a damaged one, to know that it is ours and what it lists."""

    recipe: str
    checksums: dict[str, str]
    format: int
    packed_for: str | None = None


def files_of(manifest: Manifest) -> set[str]:
    names = {network.reference for network in manifest.all_networks() if network.reference}
    if runner := manifest.packed_for:
        return names.union(*(stage.files_for(runner) for stage in manifest.stages()))
    for stage in manifest.stages():
        optional = stage.cuda_graph, stage.int8_graph, stage.engine.name if stage.engine else None
        names |= {stage.cpu_graph, stage.gpu_graph, *filter(None, optional)}
    return names


def _check_stage(stage: Stage) -> None:
    tensors = [*stage.inputs.values(), *stage.outputs.values()]
    sizes = [size for tensor in tensors for size in tensor.shape]
    is_sound = (
        all(x in stage.ranges if isinstance(x, str) else x > 0 for x in [*sizes, *stage.bank_dims])
        and all(0 < least <= usual <= most for least, usual, most in stage.ranges.values())
        and stage.inputs
        and stage.outputs
    )
    if not is_sound:
        raise Damaged(f"the tensors of {stage.name} are wrong")


def _check_crops(network: Network) -> None:
    rows = network.stages["encode"].ranges.get("rows", (0, 0, 0))
    fits = all(rows[0] * TOKEN_SIDE <= side <= rows[2] * TOKEN_SIDE for side in network.crops)
    if not fits or network.crops != sorted(set(network.crops)):
        raise Damaged("its sizes of crop are wrong")


def _check(manifest: Manifest, is_part: bool) -> None:
    """What the types alone do not say."""
    if any(x not in manifest.checksums or Path(x).name != x for x in files_of(manifest)):
        raise Damaged("its list of files is wrong")
    memory = manifest.memory
    if min(memory.frames, memory.gap) < 1 or not 0 <= memory.recent_frames <= memory.frames:
        raise Damaged("its memory settings are wrong")
    networks = manifest.all_networks() if is_part else manifest.networks
    if not networks or any(min(x.height, x.width) < 1 for x in networks):
        raise Damaged("its input sizes are wrong")
    for network in manifest.all_networks():
        roles: Iterable[str] = (
            PROMPTER_ROLES if network is manifest.prompter else ROLES[manifest.family]
        )
        if network is manifest.detector:
            roles = DETECTOR_ROLES
        if missing := [role for role in roles if role not in network.stages]:
            raise Damaged(f"it has no stage {missing[0]}")
        if network.crops:
            _check_crops(network)
    if manifest.detector:
        probabilities = manifest.detector.stages["detect"].outputs.get("probabilities")
        if not probabilities or probabilities.shape[1:] != [len(manifest.detector.classes)]:
            raise Damaged("its detector's classes are wrong")
    if not 0 < manifest.batch <= MAX_BATCH:
        raise Damaged("its batch width is wrong")
    for stage in manifest.stages():
        _check_stage(stage)


def read_manifest(folder: Path, *, is_part: bool = False) -> Manifest:
    """`is_part` is for a cached folder that holds a prompter or a detector alone."""
    path = folder / FILE_NAME
    if not folder.exists():  # a build may have been killed as it swapped the folders
        clear_drafts(folder.resolve().parent)
    if not path.is_file():
        raise InputError(
            f"{folder} is not an engine folder (it has no {FILE_NAME}); "
            "make one with `make engines` or `trt-vos build`"
        )
    with explaining_damage(path, "copy the folder again, or delete it and run `trt-vos build`"):
        data = path.read_bytes()
        if formats.load(_Listing, data, path, FORMAT).format < FORMAT:
            command = formats.load(Outdated, data, path, FORMAT).rebuilding(folder)
            raise InputError(
                f"{folder} was built by an earlier trt-vos; rebuild it with `{command}`, "
                "and add --checkpoint if it had weights of your own"
            )
        manifest = formats.load(Manifest, data, path, FORMAT)
        _check(manifest, is_part)
    return manifest


def read_whole_manifest(folder: Path) -> Manifest:
    """The manifest of a folder that has all of its ONNX files."""
    manifest = read_manifest(folder)
    if manifest.packed_for:
        raise InputError(f"{folder} is packed; use the engine folder that it was packed from")
    return manifest


def verify(folder: Path, manifest: Manifest, names: Iterable[str]) -> None:
    for name in sorted(names):
        path = folder / name
        if not path.is_file():
            raise InputError(f"{path} is missing; {_REBUILD}")
        if sha256(path) != manifest.checksums[name]:
            raise InputError(f"{path} is damaged (its checksum differs); {_REBUILD}")


def sound_manifest(folder: Path, *, is_part: bool = False) -> Manifest | None:
    """The manifest of a folder whose files are all intact, or None."""
    try:
        manifest = read_manifest(folder, is_part=is_part)
        verify(folder, manifest, files_of(manifest))
    except InputError:
        return None
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    manifest.checksums = {name: sha256(folder / name) for name in sorted(files_of(manifest))}
    with atomic_write(folder / FILE_NAME) as draft:
        draft.write_bytes(_SCHEMA.dump_json(manifest, indent=1))


def _our_files(folder: Path) -> list[Path]:
    """Those that the folder's manifest lists, and the manifest last. Without one, none are ours."""
    path = folder / FILE_NAME
    try:
        listing = formats.load(_Listing, path.read_bytes(), path, FORMAT)
    except (FileNotFoundError, NotADirectoryError, Damaged):
        return []
    return [*(x for x in folder.iterdir() if x.name in listing.checksums), path]


def is_packed(folder: Path) -> bool:
    """Whether `pack` wrote the folder, in this or an earlier format."""
    path = folder / FILE_NAME
    with suppress(OSError, Damaged):
        return formats.load(_Listing, path.read_bytes(), path, FORMAT).packed_for is not None
    return False


def _check_replaceable(folder: Path) -> None:
    is_blank = not any(folder.iterdir()) if folder.is_dir() else not folder.exists()
    if not (is_blank or _our_files(folder)):
        raise InputError(
            f"{folder} exists and is not an engine folder with a readable {FILE_NAME}; "
            "delete it, or choose another --out"
        )


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `folder` if the block succeeds."""
    clear_drafts(folder.resolve().parent)
    _check_replaceable(folder)
    with atomic_folder(folder, lambda: {*folder.iterdir()} - {*_our_files(folder)}) as draft:
        yield draft


def remove(folder: Path) -> None:
    """Delete an engine folder, but none of the user's files in it."""
    for path in _our_files(folder):
        path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()


def select_stages(manifest: Manifest, name: str | None) -> list[Stage]:
    """The stages of this name, with or without its size; all of them for None."""
    stages = [x for x in manifest.stages() if name in (None, x.name, x.name.rpartition("-")[0])]
    if not stages:
        known = ", ".join(stage.name for stage in manifest.stages())
        raise InputError(f"there is no stage {name!r}; choose from {known}")
    return stages
