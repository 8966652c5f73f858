"""What a user asks of one tracking run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trt_vos.runtime.detection.search import SearchOptions
from trt_vos.runtime.media.sources.frame_files import is_pattern
from trt_vos.runtime.media.writers.layout import OutputOptions
from trt_vos.runtime.prompts.prompt import Prompt
from trt_vos.runtime.prompts.prompt_file import PromptEntry


@dataclass(frozen=True)
class Request:
    video: str
    out: Path
    mask: Path | None = None  # a file or a folder
    object_masks: Sequence[Path] = ()  # files, or folders of them, each of one object
    prompts_file: Path | None = None  # ours, or a file or folder of labels
    prompts: Sequence[Prompt] = ()
    entries: Sequence[PromptEntry] = ()  # as a prompts file has them
    detect: str | None = None  # classes, with commas between
    # None, here and for `snapshots`, stands for the result's own value or the default.
    detect_every: int | None = None
    detect_score: float | None = None
    patience: int = SearchOptions.patience
    has_implicit_ids: bool = False  # whether the ids of `prompts` and `entries` were counted from 1
    expects_prompts: bool = False  # choosing the objects ourselves then deserves a warning
    # Each of these is a frame's name, its number or a time.
    frame: str | None = None  # that `prompts` and a single mask are on
    start: str | None = None
    end: str | None = None
    mask_kind: str = "auto"
    inverts_masks: bool = False
    void: bool = True
    first_appearances: bool = False  # use of each object only its first mask, as benchmarks do
    max_objects: int = 3
    forward_only: bool = False
    outputs: OutputOptions = field(default_factory=OutputOptions)
    overwrite: bool = False
    resume: bool = False
    update: bool = False  # like `resume`, but the marks may have changed
    latest: bool = False  # a live source drops the frames that tracking is too slow for
    snapshots: int | None = None  # the most that a finished result keeps for each object

    @property
    def goes_on(self) -> bool:
        return self.resume or self.update


def clip_name(path: Path) -> str:
    path = path.absolute().parent if is_pattern(path) else path
    return path.name if path.is_dir() else path.stem


def default_out(video: str) -> Path:
    path = Path(video)
    if "://" in video or not (path.exists() or is_pattern(path)):
        return Path("stream-vos")
    return Path(f"{clip_name(path.resolve() if path.is_dir() else path)}-vos")
