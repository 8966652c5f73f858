"""What a user asks of one tracking run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trt_vos.runtime.detector import LEAST_SCORE
from trt_vos.runtime.marks import Prompt
from trt_vos.runtime.media.prompts.prompt_file import Entry
from trt_vos.runtime.media.sinks.layout import Products
from trt_vos.runtime.search import EVERY
from trt_vos.runtime.snapshots import MOST_FILES


@dataclass(frozen=True)
class Request:
    video: str
    out: Path
    mask: Path | None = None  # a file or a folder
    prompts_file: Path | None = None  # ours, or a file or folder of labels
    prompts: Sequence[Prompt] = ()
    entries: Sequence[Entry] = ()  # as a prompts file has them
    detect: str | None = None  # classes, with commas between
    detect_every: int = EVERY
    detect_score: float = LEAST_SCORE
    expects_prompts: bool = False  # choosing the objects ourselves then deserves a warning
    # Each of these is a frame's name, or else its position from 0.
    frame: str | None = None  # that `prompts` and a single mask are on
    start: str | None = None
    end: str | None = None
    mask_kind: str = "auto"
    void: bool = True
    first_appearances: bool = False  # use of each object only its first mask, as benchmarks do
    max_objects: int = 3
    forward_only: bool = False
    products: Products = field(default_factory=Products)
    overwrite: bool = False
    resume: bool = False
    update: bool = False  # like `resume`, but the marks may have changed
    latest: bool = False  # a live source drops the frames that tracking is too slow for
    snapshots: int = MOST_FILES  # the most that a finished result keeps


def default_out(video: str) -> Path:
    path = Path(video).absolute()
    if not path.exists():
        return Path("stream-vos")
    return Path(f"{path.resolve().name if path.is_dir() else path.stem}-vos")
