"""Finds a model's weights: the user's file or folder, or the published download."""

from pathlib import Path

from trt_vos.errors import InputError
from trt_vos.model.variants import AotVariant, Variant
from trt_vos.storage import cache_folder, whole_file

_SAFETENSORS = "model.safetensors"


def local_weights(path: Path) -> Path:
    if path.is_dir():
        path = path / _SAFETENSORS
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist; check --checkpoint")
    return path


def _from_drive(variant: AotVariant) -> Path:
    import gdown

    path = cache_folder("checkpoints") / f"{variant.name}.pth"
    if not path.exists():
        with whole_file(path) as draft:
            gdown.download(id=variant.drive_id, output=str(draft), use_cookies=False)
            with draft.open("rb") as file:
                if file.read(1) == b"<":
                    raise OSError("Drive sent a web page")
    return path


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, _SAFETENSORS)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, _SAFETENSORS))


def published_weights(variant: Variant) -> Path:
    try:
        if isinstance(variant, AotVariant):
            return _from_drive(variant)
        return _from_hub(variant.source)
    except Exception as error:  # each library has its own family of network errors
        place = variant.source
        if not isinstance(variant, AotVariant):
            place = f"https://huggingface.co/{place} ({_SAFETENSORS})"
        raise InputError(
            f"cannot download the weights of {variant.name} ({type(error).__name__}).\n"
            f"Get them from {place} and pass --checkpoint FILE (or CHECKPOINT=FILE to make)."
        ) from error
