"""The projects that the home page lists: those opened lately, and the results in one folder."""

import json
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trt_vos.errors import Damaged, InputError
from trt_vos.results.record import RUN, read_record
from trt_vos.results.saved_history import read_project
from trt_vos.runtime.media.sources.opening import is_on_disk, open_source
from trt_vos.storage import cache_folder, digest, write_text
from trt_vos.studio.exports import ExportFile, finished_exports
from trt_vos.studio.frame_cache import thumbnail_of
from trt_vos.studio.opening import clip_of, is_result

Status = Literal["unmarked", "unfinished", "complete", "no_clip"]
_LISTED = 24
_THUMBNAIL = (384, 216)


@dataclass(frozen=True)
class Summary:
    key: str
    name: str
    folder: str
    time: float  # when it was last opened or tracked, in seconds since 1970
    objects: int
    status: Status
    exports: list[ExportFile]


@dataclass(frozen=True)
class Place:
    """Where a project is. The page knows it by its key, since no request names a path."""

    clip: Path | None  # None if it is missing
    out: Path
    time: float

    @property
    def key(self) -> str:
        return _key(self.out)

    def summary(self) -> Summary:
        record = read_record(self.out)
        project = read_project(self.out)
        checksum = project and project.prompts.checksum
        is_complete = bool(
            record
            and record.status == "complete"
            and checksum in (None, record.fingerprints.get("prompts"))
        )
        objects = len(project.prompts.first_frames if project else record.objects if record else ())
        status: Status = "unmarked" if not objects else "complete" if is_complete else "unfinished"
        return Summary(
            *(self.key, (self.clip or self.out).name, str(self.out), self.time, objects),
            status=status if self.clip else "no_clip",
            exports=finished_exports(self.out, is_complete),
        )

    def is_of(self, fingerprint: str) -> bool:
        """Whether its clip has this content."""
        with suppress(InputError, Damaged, OSError):
            project, record = read_project(self.out), read_record(self.out)
            known = project.video if project else record and record.fingerprints.get("video")
            return self.clip is not None and known == fingerprint
        return False

    def thumbnail(self) -> bytes:
        with closing(open_source(self.clip or clip_of(self.out))) as source:
            return thumbnail_of(source.frame_at(0), _THUMBNAIL)


def _key(out: Path) -> str:
    return digest(str(out.resolve()))[:16]


def remember(clip: Path, out: Path) -> None:
    note = {"clip": str(clip.absolute()), "out": str(out.absolute())}
    write_text(cache_folder("recent") / f"{_key(out)}.json", json.dumps(note))


def _place(clip: Path | None, out: Path, time: float) -> Place | None:
    if clip and is_on_disk(clip):
        return Place(clip, out, time)
    if not is_result(out):
        return None
    with suppress(InputError):
        return Place(clip_of(out), out, time)
    return Place(None, out, time)


def places(folder: Path) -> list[Place]:
    """The latest comes first. What cannot be read is not listed."""
    found: dict[str, Place | None] = {}
    for path in (*folder.absolute().glob(f"*-vos/{RUN}"), *cache_folder("recent").glob("*.json")):
        with suppress(InputError, OSError, ValueError, KeyError):
            note = None if path.name == RUN else json.loads(path.read_bytes())
            clip, out = (Path(note["clip"]), Path(note["out"])) if note else (None, path.parent)
            found[_key(out)] = _place(clip, out, path.stat().st_mtime)
    return sorted(filter(None, found.values()), key=lambda x: -x.time)


def summaries(folder: Path) -> list[Summary]:
    found = []
    for place in places(folder)[:_LISTED]:
        with suppress(InputError, Damaged, OSError):
            found.append(place.summary())
    return found
