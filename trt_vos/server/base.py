"""What the studio's and the stream server's applications have in common."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import Lifespan

from trt_vos import __version__
from trt_vos.cuda import CudaError
from trt_vos.errors import InputError, TrtVosError
from trt_vos.failures import explained
from trt_vos.formats import first_fault
from trt_vos.runtime.engine import Engine

MAX_JSON_BYTES = 1 << 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Health:
    status: str
    version: str
    model: str
    backend: str
    description: str
    detail: str | None  # why no frame can be tracked


def _failure(_: Request, error: Exception) -> JSONResponse:
    failure = explained(error, "try again")
    if not isinstance(failure, InputError):
        _log.warning("%s", failure)
    return JSONResponse({"detail": str(failure)}, 400 if isinstance(failure, InputError) else 500)


def _invalid(_: Request, error: Exception) -> JSONResponse:
    assert isinstance(error, RequestValidationError)
    return JSONResponse({"detail": first_fault(error.errors())}, 422)


def new_app(
    title: str,
    engine: Engine,
    problem: Callable[[], str | None] = lambda: None,
    lifespan: Lifespan[FastAPI] | None = None,
) -> FastAPI:
    """Every error is `{"detail": message}`. `problem` says why no frame can be tracked."""
    app = FastAPI(
        title=title,
        version=__version__,
        description="Give the token as `Authorization: Bearer TOKEN`, or as `?token=TOKEN`.",
        openapi_url="/api/openapi.json",
        docs_url=None,  # these two pages load scripts from the network
        redoc_url=None,
        lifespan=lifespan,
        max_body_size=MAX_JSON_BYTES,
    )
    for kind in (TrtVosError, CudaError, OSError):
        app.add_exception_handler(kind, _failure)
    app.add_exception_handler(RequestValidationError, _invalid)

    @app.get("/api/health")
    async def health(response: Response) -> Health:
        """200 while frames can be tracked, and else 503. It answers however busy the engine is."""
        status, response.status_code = ("failing", 503) if (cause := problem()) else ("ok", 200)
        return Health(status, __version__, engine.model, engine.backend, engine.description, cause)

    return app
