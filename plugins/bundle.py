"""A kernel compiled for every GPU, in the form that is stored inside an engine."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass

from trt_vos.plugins.geometry import KernelSpec, kernel_spec

FORMAT = 3
_ASSEMBLED_BY_CUDA_13 = 100  # from this capability on, Triton's machine code needs such a driver


@dataclass(frozen=True)
class Binary:
    capability: int
    is_ptx: bool
    entry: str
    threads: int
    shared_bytes: int
    parameter_bytes: list[int]  # includes the pointers that Triton appends
    image: bytes


@dataclass(frozen=True)
class Bundle:
    spec: KernelSpec
    binaries: list[Binary]

    def for_capability(self, capability: int, cuda_major: int = 13) -> Binary:
        """The GPU's own machine code, else PTX that its driver can compile."""
        is_loadable = cuda_major >= 13 or capability < _ASSEMBLED_BY_CUDA_13
        for binary in self.binaries:
            if binary.capability == capability and not binary.is_ptx and is_loadable:
                return binary
        for binary in self.binaries:
            if binary.is_ptx and binary.capability <= capability:
                return binary
        raise RuntimeError(
            f"{self.spec.op} has no kernel for sm_{capability}; build with --no-plugins"
        )

    @property
    def workspace_bytes(self) -> int:
        return max(self.spec.on(binary.capability).workspace_bytes for binary in self.binaries)

    def pack(self) -> bytes:
        rows = [asdict(binary) for binary in self.binaries]
        files = {str(number): row.pop("image") for number, row in enumerate(rows)}
        files["index"] = json.dumps({"format": FORMAT, "spec": asdict(self.spec), "binaries": rows})
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return packed.getvalue()

    @classmethod
    def unpack(cls, packed: bytes) -> "Bundle":
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            index = json.loads(archive.read("index"))
            if index["format"] > FORMAT:
                raise RuntimeError("the engine's kernels come from a newer trt-vos; upgrade it")
            rows = enumerate(index["binaries"])
            binaries = [Binary(**row, image=archive.read(str(number))) for number, row in rows]
        return cls(kernel_spec(**index["spec"]), binaries)
