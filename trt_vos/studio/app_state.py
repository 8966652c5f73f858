"""The one clip that the studio has open, if any. All tabs share it."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fastapi import HTTPException

from trt_vos.errors import InputError
from trt_vos.runtime.engine import Engine, check_frame_size, takes_clicks
from trt_vos.studio import recent, uploads
from trt_vos.studio.opening import clip_of
from trt_vos.studio.project import Project
from trt_vos.studio.project_state import ProjectState


@dataclass(frozen=True)
class StudioState:
    engine: str
    takes_clicks: bool
    classes: list[str]  # that the detector knows
    max_upload_bytes: int
    project: ProjectState | None


class AppState:
    """A dropped clip goes to `out` if that is free, and else to a folder beside it."""

    def __init__(self, engine: Engine, out: Path | None, max_upload_bytes: int) -> None:
        self.engine, self._out, self.max_upload_bytes = engine, out, max_upload_bytes
        self.upload_folder = out.parent if out else Path()
        self.project: Project | None = None
        self._opening = threading.RLock()

    def _replace(self, project: Project | None) -> None:
        earlier, self.project = self.project, project
        if earlier:
            earlier.close()

    def close(self) -> None:
        """Close the open clip, if there is one."""
        with self._opening:
            self._replace(None)

    def open(self, clip: Path, out: Path, prompts: Path | None = None) -> None:
        """If that fails, the open clip stays."""
        with self._opening:
            if not (self.project and self.project.out.resolve() == out.resolve()):
                self._replace(Project(self.engine, clip, out, prompts))
                recent.remember(clip, out)

    def open_project(self, clip: str | None = None) -> Iterator[Project]:
        """The open project, for one request. `clip` is the key of the one that it has in mind."""
        if (project := self.project) is None:
            raise HTTPException(409, "no clip is open")
        if clip not in (None, project.key):
            raise HTTPException(409, "another clip has been opened")
        try:
            yield project
        except Exception as error:
            if project.is_closed:
                raise HTTPException(409, "another clip has been opened") from error
            raise

    def place(self, key: str) -> recent.Place:
        for place in recent.places(self.upload_folder):
            if place.key == key:
                return place
        raise InputError("that project has been moved or deleted")

    def open_recent(self, key: str) -> None:
        place = self.place(key)
        self.open(place.clip or clip_of(place.out), place.out)

    def open_upload(self, upload: Path, *, accepts_damage: bool) -> None:
        """Open a dropped video, with any work that was done on the same one."""
        with uploads.checked_video(upload) as source, self._opening:
            check_frame_size(self.engine, *source.size)
            if self.project and self.project.source.fingerprint == source.fingerprint:
                return
            wants_new = self._out is not None and not self._out.exists()
            for place in () if wants_new else recent.places(self.upload_folder):
                if place.clip and place.is_of(source.fingerprint):
                    self.open(place.clip, place.out)
                    return
            if not accepts_damage and uploads.is_damaged(source):
                raise HTTPException(412, f"{upload.name} is damaged, and some frames are lost")
            clip = uploads.placed(upload, self.upload_folder, self._out)
            self.open(clip, clip.parent)

    @property
    def revision(self) -> object:
        """A value that changes whenever the state does."""
        project = self.project
        return project and (project.key, project.revision)

    def state(self) -> StudioState:
        engine, project, detector = self.engine, self.project, self.engine.manifest.detector
        return StudioState(
            engine.description,
            takes_clicks(engine),
            sorted(detector.classes if detector else ()),
            self.max_upload_bytes,
            project.state() if project else None,
        )
