"""The routes of `trt-vos studio`."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Depends, FastAPI, Header, Query, Request, Response, WebSocket
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.websockets import WebSocketDisconnect

from trt_vos import formats
from trt_vos.errors import InputError
from trt_vos.runtime.media.writers.samples import as_jpeg
from trt_vos.server.base import new_app
from trt_vos.server.guard import PUBLIC
from trt_vos.studio import recent, uploads
from trt_vos.studio.app_state import AppState, StudioState
from trt_vos.studio.attachments import download
from trt_vos.studio.edits import Click, Edit
from trt_vos.studio.exports import Edging, Export, Format, export_path
from trt_vos.studio.frame_cache import JPEG_QUALITY
from trt_vos.studio.mask_rows import MaskRows
from trt_vos.studio.previews import Status
from trt_vos.studio.project import Direction, Project

_PAGE = Path(__file__).parent / "page"
_PUSH_SECONDS, _PUSH_SHARE = 0.04, 0.1  # the least pause, and the most of the time that is spent


class Jpeg(Response):
    media_type = "image/jpeg"


@dataclass(frozen=True)
class FrameMasks:
    name: str
    status: Status
    shapes: list[MaskRows]  # from back to front


@dataclass(frozen=True)
class Edited:
    frame: int | None
    id: int | None
    warnings: list[str]
    state: StudioState


def _frame_routes(app_state: AppState) -> APIRouter:
    routes = APIRouter(prefix="/api/frames/{index}")
    Open = Annotated[Project, Depends(app_state.open_project)]

    @routes.get("", response_class=Jpeg)
    def picture(index: int, project: Open) -> Jpeg:
        """The upright frame, in its own pixels. `X-Frame-Time` is its time in seconds."""
        found = project.pictures.picture(project.check_frame(index))
        return Jpeg(found.jpeg, headers={"X-Frame-Time": str(found.time)})

    @routes.get("/concealed", response_class=Jpeg)
    def concealed(index: int, project: Open, edging: Annotated[Edging, Depends()]) -> Jpeg:
        """The frame as a blurred video would show it."""
        seconds = project.pictures.frame(project.check_frame(index)).time
        rgb = project.previews.concealed(project.prompts, index, edging.concealer)
        return Jpeg(as_jpeg(rgb, JPEG_QUALITY), headers={"X-Frame-Time": str(float(seconds))})

    @routes.get("/thumbnail", response_class=Jpeg)
    def thumbnail(index: int, project: Open, slack: Annotated[int, Query(ge=0)] = 0) -> Jpeg:
        """A small JPEG of this frame, or of a keyframe up to `slack` frames before it."""
        return Jpeg(project.pictures.thumbnail(project.check_frame(index), slack))

    @routes.get("/keyframe")
    def keyframe(index: int, project: Open) -> int:
        """The last frame up to this one that decodes by itself, and so is quick to show."""
        return project.source.keyframe_before(project.check_frame(index))

    @routes.get("/masks")
    def masks(index: int, project: Open) -> FrameMasks:
        """The best that are at hand. It never waits for the engine."""
        shown = project.previews.shown(project.prompts, project.check_frame(index))
        status, regions = shown.status, shown.masks
        shapes = [
            MaskRows.of(x, regions[x]) for x in sorted(regions, key=lambda x: -regions[x].area)
        ]
        return FrameMasks(project.source.name_of(index), status, shapes)

    @routes.post("/prepare", status_code=204)
    def prepare(index: int, project: Open) -> None:
        """Encode the frame, so that clicks on it are quick."""
        project.prepare(index)

    return routes


def _work_routes(app_state: AppState) -> APIRouter:
    routes = APIRouter(prefix="/api")
    Open = Annotated[Project, Depends(app_state.open_project)]

    @routes.post("/hover")
    def hover(click: Click, project: Open) -> MaskRows | None:
        """The mask that a click would give, if it would be taken. It changes nothing."""
        with suppress(InputError):
            project.check_frame(click.frame)
            if region := project.editor.hover(click):
                return MaskRows.of(click.id, region)
        return None

    @routes.post("/edits")
    def edit(
        edit: Annotated[Edit, Body()],
        project: Open,
        idempotency_key: Annotated[str | None, Header(max_length=100)] = None,
    ) -> Edited:
        """Make and save an edit. One that is sent again with its key is made once."""
        outcome, warnings = project.edit(edit, idempotency_key)
        return Edited(outcome.frame, outcome.id, warnings, app_state.state())

    @routes.post("/find", status_code=202)
    def find(
        project: Open,
        frame: Annotated[int, Body()] = 0,
        classes: Annotated[list[str] | None, Body()] = None,
    ) -> StudioState:
        """Start finding all objects of some classes, or else the main objects of a frame."""
        project.find_classes(classes) if classes else project.find_main_objects(frame)
        return app_state.state()

    @routes.post("/track", status_code=202)
    def track(project: Open, direction: Direction = "both") -> StudioState:
        """Start tracking the frames that are out of date."""
        project.track(direction)
        return app_state.state()

    @routes.post("/stop", status_code=202)
    def stop(project: Open) -> StudioState:
        """Stop tracking or exporting, after the frame at hand."""
        project.stop()
        return app_state.state()

    @routes.post("/exports", status_code=202)
    def export(export: Export, project: Open) -> StudioState:
        """Start an export. Frames that are out of date are tracked first."""
        project.export(export)
        return app_state.state()

    @routes.get("/exports/{kind}", response_class=FileResponse)
    def exported(kind: Format, project: Open, ending: str | None = None) -> Response:
        """The latest export in a format. A folder comes as a ZIP file."""
        return download(export_path(project.out, kind, ending))

    return routes


def _project_routes(app_state: AppState) -> APIRouter:
    routes = APIRouter(prefix="/api")

    @routes.get("/projects")
    def projects() -> list[recent.Summary]:
        """Those that were opened lately, and the results in the studio's own folder."""
        return recent.summaries(app_state.upload_folder)

    @routes.get("/projects/{key}/thumbnail", response_class=Jpeg)
    def project_thumbnail(key: str) -> Jpeg:
        return Jpeg(app_state.place(key).thumbnail())

    @routes.get("/projects/{key}/exports/{kind}", response_class=FileResponse)
    def project_export(key: str, kind: Format, ending: str | None = None) -> Response:
        return download(export_path(app_state.place(key).out, kind, ending))

    @routes.post("/projects/{key}/open")
    def reopen(key: str) -> StudioState:
        app_state.open_recent(key)
        return app_state.state()

    @routes.post("/close")
    def close() -> StudioState:
        """Stop any tracking, and close the open clip."""
        app_state.close()
        return app_state.state()

    @routes.put("/clip", max_body_size=app_state.max_upload_bytes)
    async def upload(
        request: Request, name: str = "clip.mp4", accept_damage: bool = False
    ) -> StudioState:
        """Open the video that is the request's body. A damaged one gets 412, unless accepted."""
        async with uploads.received(name, request.stream(), app_state.upload_folder) as path:
            await run_in_threadpool(app_state.open_upload, path, accepts_damage=accept_damage)
        return app_state.state()

    return routes


async def _push_states(app_state: AppState, socket: WebSocket) -> None:
    sent: object = NotImplemented  # no revision is this
    with suppress(WebSocketDisconnect):
        while True:
            began = time.monotonic()
            if (revision := app_state.revision) != sent:
                await socket.send_text(formats.dump(StudioState, app_state.state()))
                sent = revision
            await asyncio.sleep(max(_PUSH_SECONDS, (time.monotonic() - began) / _PUSH_SHARE))


def studio_app(app_state: AppState) -> FastAPI:
    app = new_app("trt-vos studio", app_state.engine)
    app.mount(PUBLIC, StaticFiles(directory=_PAGE))
    app.include_router(_frame_routes(app_state))
    app.include_router(_work_routes(app_state))
    app.include_router(_project_routes(app_state))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    @app.get("/api/session")
    def session() -> StudioState:
        """The open clip, its objects, and what is going on. `/api/events` pushes the same."""
        return app_state.state()

    @app.websocket("/api/events")
    async def events(socket: WebSocket) -> None:
        await socket.accept()
        pushing = asyncio.create_task(_push_states(app_state, socket))
        try:
            await socket.receive()  # the page sends nothing, so this is its going away
        finally:
            pushing.cancel()

    return app
