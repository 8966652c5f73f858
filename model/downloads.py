"""Finds a model's weights: the user's file or folder, or the published download."""

from dataclasses import dataclass
from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.model.variants import AotVariant, Variant
from trt_vos.storage import atomic_write, cache_folder, digest, sha256

_SAFETENSORS = "model.safetensors"
_SUFFIXES = (".safetensors", ".pt", ".pth")
_DETECTOR_FILES = ("config.json", "preprocessor_config.json", _SAFETENSORS)


@dataclass(frozen=True)
class DetectorFiles:
    source: str  # a Hugging Face id, or a folder's name
    folder: Path

    def checksum(self) -> str:
        return digest([sha256(self.folder / name) for name in _DETECTOR_FILES])


def local_weights(path: Path) -> Path:
    if path.is_dir():
        path = path / _SAFETENSORS
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist; check --checkpoint")
    return path


def _drive_copy(variant: AotVariant) -> Path:
    return cache_folder("checkpoints") / f"{variant.name}.pth"


def _download(variant: Variant) -> Path:
    if not isinstance(variant, AotVariant):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(variant.source, _SAFETENSORS))
    import gdown

    with atomic_write(_drive_copy(variant)) as draft:
        gdown.download(id=variant.drive_id, output=str(draft), use_cookies=False)
        with draft.open("rb") as file:
            if file.read(1) == b"<":
                raise OSError("Drive sent a web page")
    return _drive_copy(variant)


def downloaded_weights(variant: Variant) -> Path | None:
    """The published weights, if they are on this machine already."""
    if isinstance(variant, AotVariant):
        return _drive_copy(variant) if _drive_copy(variant).exists() else None
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(variant.source, _SAFETENSORS)
    return Path(cached) if isinstance(cached, str) else None


def published_weights(variant: Variant) -> Path:
    try:
        return downloaded_weights(variant) or _download(variant)
    except ImportError:
        raise
    except Exception as error:  # each library has its own family of network errors
        place = variant.source
        if not isinstance(variant, AotVariant):
            place = f"https://huggingface.co/{place} ({_SAFETENSORS})"
        raise InputError(
            f"cannot download the weights of {variant.name} ({type(error).__name__}).\n"
            f"Get them from {place} and pass --checkpoint FILE (or CHECKPOINT=FILE to make)."
        ) from error


def hub_weights(repository: str) -> Path:
    """The weights in someone's Hugging Face repository, in either format."""
    from huggingface_hub import hf_hub_download, list_repo_files

    try:
        found = [x for x in list_repo_files(repository) if x.endswith(_SUFFIXES)]
        found = [_SAFETENSORS] if _SAFETENSORS in found else found
        if len(found) == 1:
            return Path(hf_hub_download(repository, found[0]))
    except Exception as error:  # the library's errors, and those of its HTTP client
        raise InputError(
            f"cannot download {repository} from Hugging Face ({type(error).__name__}); check the "
            "id and, for a private model, HF_TOKEN; or pass the file as --checkpoint"
        ) from error
    raise InputError(
        f"{repository} holds {len(found)} checkpoints{': ' * bool(found)}{', '.join(found[:5])}; "
        "download the one that you want, and pass it as --checkpoint"
    )


def detector_files(source: str) -> DetectorFiles:
    """Those of a `transformers` detector, in a folder or on Hugging Face."""
    if (folder := Path(source)).is_dir():
        if missing := [name for name in _DETECTOR_FILES if not (folder / name).is_file()]:
            raise InputError(f"the detector {source} has no {missing[0]}")
        return DetectorFiles(folder.resolve().name, folder)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        paths = [try_to_load_from_cache(source, name) for name in _DETECTOR_FILES]
        if not all(isinstance(path, str) for path in paths):
            paths = [hf_hub_download(source, name) for name in _DETECTOR_FILES]
    except Exception as error:  # the library's errors, and those of its HTTP client
        raise InputError(
            f"cannot download the detector {source} from Hugging Face ({type(error).__name__}); "
            f"check the id, or pass --detector a folder with {', '.join(_DETECTOR_FILES)}"
        ) from error
    return DetectorFiles(source, Path(str(paths[0])).parent)
