"""An export as one file for the browser."""

import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from fastapi import HTTPException
from fastapi.responses import FileResponse, Response, StreamingResponse

from trt_vos.ownership import PRIVATE
from trt_vos.storage import cache_folder

_CHUNK_BYTES = 1 << 20


def download(path: Path) -> Response:
    """The response that downloads an export.

    A folder becomes a ZIP file, which is gone from the disk once it has been sent.
    """
    if path.is_file():
        return FileResponse(path, filename=path.name)
    if not path.is_dir():
        raise HTTPException(404, "nothing has been exported in this format")
    packed = tempfile.TemporaryFile(dir=cache_folder("scratch"))  # noqa: SIM115
    with zipfile.ZipFile(packed, "w") as archive:
        for file in sorted(path.rglob("*")):
            if file.is_file() and PRIVATE not in file.relative_to(path).parts:
                archive.write(file, file.relative_to(path))
    headers = {
        "Content-Disposition": f"attachment; filename*=utf-8''{quote(path.name)}.zip",
        "Content-Length": str(packed.tell()),
    }

    def chunks() -> Iterator[bytes]:
        with packed:
            packed.seek(0)
            yield from iter(lambda: packed.read(_CHUNK_BYTES), b"")

    return StreamingResponse(chunks(), media_type="application/zip", headers=headers)
