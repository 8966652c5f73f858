"""The command that rebuilds an engine folder of an earlier format."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from trt_vos.engines.manifest import Memory

_SAM2_PRESETS = {"1024x1024": [], "640x640": ["--preset", "fast"]}  # by the size that they imply
_BANK_FRAMES = 8


@dataclass
class _Size:
    height: int
    width: int
    crops: list[int] | None = None  # from format 3 on


@dataclass
class Outdated:
    """The part of a manifest that every format has."""

    model: str
    family: str
    random_weights: bool
    precision: str
    memory: Memory
    networks: list[_Size]
    prompter: _Size | None = None
    versions: dict[str, str] = field(default_factory=dict)

    def _sizes(self) -> list[str]:
        sizes = [f"{x.height}x{x.width}" for x in self.networks]
        is_whole = self.versions.get("windows") == "whole" or self.networks[0].crops == []
        if self.family == "sam2" and is_whole:
            return ["--preset", "exact", "--size", *sizes]
        presets = _SAM2_PRESETS if self.family == "sam2" else {}
        return presets.get(" ".join(sizes), ["--size", *sizes])

    def rebuilding(self, folder: Path) -> str:
        """It cannot name a checkpoint, since a manifest holds only that file's checksum."""
        memory, is_aot = self.memory, self.family == "aot"
        flags = {
            "--random-weights": self.random_weights,
            "--no-prompter": is_aot and self.prompter is None,
            "--precision fp32": self.precision == "fp32",
            f"--memory-frames {memory.frames}": memory.frames != _BANK_FRAMES,
            f"--memory-gap {memory.gap}": is_aot or memory.gap != 1,
        }
        given = [word for flag, applies in flags.items() if applies for word in flag.split()]
        options = ["--model", self.model, *self._sizes(), *given, "--out", str(folder)]
        return shlex.join(["trt-vos", "build", *options])
