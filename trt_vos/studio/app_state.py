"""The one clip that the studio has open, if any. All tabs share it."""

import threading
from dataclasses import dataclass
from pathlib import Path

from fastapi import HTTPException

from trt_vos.runtime.engine import Engine, check_frame_size, takes_clicks
from trt_vos.runtime.media.sources.opening import open_source
from trt_vos.studio import uploads
from trt_vos.studio.project import Project
from trt_vos.studio.project_state import ProjectState


@dataclass(frozen=True)
class StudioState:
    engine: str
    takes_clicks: bool
    max_upload_bytes: int
    project: ProjectState | None


class AppState:
    """A dropped clip goes to `out` if that is free, and else to a folder beside it."""

    def __init__(self, engine: Engine, out: Path | None, max_upload_bytes: int) -> None:
        self.engine, self._out, self.max_upload_bytes = engine, out, max_upload_bytes
        self.upload_folder = out.parent if out else Path()
        self.project: Project | None = None
        self._opening = threading.Lock()

    def close(self) -> None:
        if self.project:
            self.project.close()

    def open_project(self, clip: str | None = None) -> Project:
        """The open project. `clip` is the key of the one that the caller has in mind."""
        if (project := self.project) is None:
            raise HTTPException(409, "no clip is open")
        if clip not in (None, project.key):
            raise HTTPException(409, "another clip has been opened")
        return project

    def open_upload(self, upload: Path) -> None:
        """Open a dropped video. If that fails, the open clip stays."""
        uploads.check_is_video(upload)
        check_frame_size(self.engine, *open_source(upload).size)
        with self._opening:
            clip, earlier = uploads.placed(upload, self.upload_folder, self._out), self.project
            if earlier and earlier.out.resolve() == clip.parent.resolve():
                return
            self.project = Project(self.engine, clip, clip.parent)
            if earlier:
                earlier.close()

    @property
    def revision(self) -> object:
        """A value that changes whenever the state does."""
        project = self.project
        return project and (project.key, project.revision)

    def state(self) -> StudioState:
        engine, project = self.engine, self.project
        return StudioState(
            engine.description,
            takes_clicks(engine),
            self.max_upload_bytes,
            project.state() if project else None,
        )
