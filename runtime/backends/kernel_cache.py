"""Keeps the kernels that TensorRT-RTX compiles for an engine, from one run to the next."""

import logging
from pathlib import Path
from typing import Any

from filelock import FileLock

from trt_vos.storage import atomic_write, cache_folder

_log = logging.getLogger(__name__)


class KernelCache:
    """TensorRT holds only a pointer to the cache, so this must outlive the engine's contexts."""

    def __init__(self, runtime_config: Any, key: str) -> None:
        self._cache = runtime_config.create_runtime_cache()
        self._path: Path | None = None
        self._saved = b""
        try:
            self._path = cache_folder("kernels") / key
            self._saved = self._path.read_bytes() if self._path.exists() else b""
        except OSError as error:
            self._stop_saving(error)
        if self._saved and not self._cache.deserialize(self._saved):
            _log.info("%s does not fit this driver, so its kernels are compiled again", self._path)
        if not runtime_config.set_runtime_cache(self._cache):
            _log.warning("TensorRT-RTX refused its cache, so each context compiles its kernels")

    def _stop_saving(self, error: OSError) -> None:
        self._path = None
        _log.warning("compiled kernels cannot be kept (%s); set TRT_VOS_CACHE to a folder", error)

    def save(self) -> None:
        if self._path is None or (compiled := bytes(self._cache.serialize())) == self._saved:
            return
        try:
            # The workers of a batch compile the same kernels at the same time.
            with FileLock(self._path.with_name("lock")), atomic_write(self._path) as draft:
                draft.write_bytes(compiled)
        except OSError as error:
            self._stop_saving(error)
        self._saved = compiled
