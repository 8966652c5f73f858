"""Shrinks a failing graph with `polygraphy debug reduce`, and writes a reproducer.

Polygraphy runs this module as its check of each candidate.
"""

import json
import logging
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from polygraphy.json import save_json
from polygraphy.logger import G_LOGGER

from trt_vos import cuda
from trt_vos.checks import repro, subgraphs
from trt_vos.checks.tolerances import TENSOR_TOLERANCE
from trt_vos.engines import library_alias, tensorrt_api
from trt_vos.errors import TrtVosError
from trt_vos.runtime.backends.contract import Arrays
from trt_vos.storage import atomic_folder

_log = logging.getLogger(__name__)
_PACKAGES = re.compile(r"tensorrt|onnx|polygraphy|numpy")
_LINEAR_NODES = 24  # up to here, trying every node is quick, and finds what bisection skips
_POLYGRAPHY = "import sys; from polygraphy.tools import main; sys.exit(main())"


@dataclass(frozen=True)
class Failure:
    kind: str  # parse, build, overflow or mismatch
    message: str


def _gpu() -> str | None:
    return next(iter(cuda.gpu_names()), None)


def _try(case: Path, model: onnx.ModelProto, inputs: Arrays) -> Failure | None:
    """Run `repro.py` as a user would. It has a process of its own, as TensorRT can abort."""
    onnx.save(model, case / "model.onnx")
    np.savez_compressed(case / "inputs.npz", allow_pickle=False, **inputs)
    done = subprocess.run([sys.executable, case / "repro.py"], capture_output=True, text=True)
    if found := re.search(r"^FAILS \((\w+)\): (.*)", done.stdout, re.MULTILINE):
        return Failure(found[1], found[2])
    if done.returncode not in (0, 1):
        return Failure("build", f"the process crashed with status {done.returncode}")
    if done.returncode:
        _log.warning("a check could not run: %s", done.stderr.strip().rpartition("\n")[2])
    return None


class Reducer:
    def __init__(self, work: Path, target: str) -> None:
        self._work, self._target = work, target
        self._case = work / "case"
        self._case.mkdir()
        self._precision = "fp32"
        shutil.copyfile(repro.__file__, self._case / "repro.py")
        shutil.copyfile(library_alias.__file__, self._case / "library_alias.py")
        self.not_checked: list[str] = []
        if target == tensorrt_api.ONNX:
            self.not_checked.append("parsing, building and matching: no TensorRT can build here")
        elif not _gpu():
            self.not_checked.append("matching: it needs a GPU")

    def _expect(self, kind: str, **more: Any) -> None:
        tolerance = TENSOR_TOLERANCE[self._precision] if kind == "mismatch" else None
        module = tensorrt_api.MODULES.get(self._target)
        settings = {"failure": kind, "module": module, "tolerance": tolerance, **more}
        (self._case / "failure.json").write_text(json.dumps(settings, indent=1) + "\n")

    def diagnose(
        self, model: onnx.ModelProto, inputs: Arrays, *, builds: bool = True
    ) -> Failure | None:
        has_tensorrt = self._target != tensorrt_api.ONNX
        types = {
            x.type.tensor_type.elem_type for x in [*model.graph.value_info, *model.graph.output]
        }
        self._precision = "fp16" if onnx.TensorProto.FLOAT16 in types else "fp32"
        kinds = ["build"] * (has_tensorrt and builds) + ["overflow"]
        for kind in kinds + ["mismatch"] * (has_tensorrt and bool(_gpu())):
            self._expect(kind)
            if failure := _try(self._case, model, inputs):
                return failure
        return None

    def _polygraphy(
        self, model: onnx.ModelProto, inputs: Arrays, kind: str, *flags: str
    ) -> onnx.ModelProto | None:
        work = self._work
        onnx.save(model, work / "current.onnx")
        with G_LOGGER.verbosity(G_LOGGER.CRITICAL):
            save_json([inputs], str(work / "inputs.json"))
        command = [sys.executable, "-c", _POLYGRAPHY, "debug", "reduce", "current.onnx", *flags]
        command += ["--output", "reduced.onnx", "--load-inputs", "inputs.json", "--fail-code", "3"]
        command += ["--check", sys.executable, "-m", __name__, kind]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        _log.debug("%s%s", done.stdout, done.stderr)
        return None if done.returncode else onnx.load(work / "reduced.onnx")

    def shrink(
        self, whole: onnx.ModelProto, inputs: Arrays, failure: Failure
    ) -> tuple[onnx.ModelProto, Failure]:
        """`failure` comes from `diagnose` of the same model."""
        onnx.save(whole, self._work / "whole.onnx")
        np.savez(self._work / "whole.npz", allow_pickle=False, **inputs)
        best, fed = whole, inputs

        def keep_if_smaller(part: onnx.ModelProto | None) -> bool:
            nonlocal best, fed, failure
            if part is None or not 0 < len(part.graph.node) < len(best.graph.node):
                return False
            part = onnx.shape_inference.infer_shapes(part)
            arrays = subgraphs.real_inputs(part, whole, inputs)
            found = _try(self._case, part, arrays)
            if found is None or found.kind != failure.kind:
                return False
            best, fed, failure = part, arrays, found
            _log.info("%d nodes still fail", len(part.graph.node))
            return True

        def cut(*flags: str) -> bool:
            return keep_if_smaller(self._polygraphy(best, fed, failure.kind, *flags))

        # Outputs and inputs are cut apart: the second needs ONNX Runtime to know every operator.
        while len(best.graph.node) > 1 and (
            keep_if_smaller(subgraphs.last_node(best))
            or cut("--no-reduce-inputs")
            or cut("--no-reduce-outputs")
            or (len(best.graph.node) <= _LINEAR_NODES and cut("--mode", "linear"))
        ):
            pass
        if _try(self._case, best, fed) is None:
            raise TrtVosError("the failure comes and goes, so it cannot be reduced")
        return best, failure

    def write(self, out: Path, failure: Failure, origin: str) -> None:
        installed = {x.name: x.version for x in distributions() if _PACKAGES.match(x.name or "")}
        system = {"python": platform.python_version(), "system": platform.platform(), "gpu": _gpu()}
        about = {"message": failure.message, "origin": origin, "versions": system | installed}
        self._expect(failure.kind, **about)
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomic_folder(out, out.iterdir) as draft:
            shutil.copytree(self._case, draft, dirs_exist_ok=True)


def _check_candidate(kind: str) -> int:
    part = onnx.load("polygraphy_debug.onnx")
    if kind in ("parse", "build"):
        arrays = {}
    else:
        arrays = subgraphs.real_inputs(part, onnx.load("whole.onnx"), dict(np.load("whole.npz")))
    found = _try(Path("case"), part, arrays)
    return 3 if found and found.kind == kind else 0


if __name__ == "__main__":
    raise SystemExit(_check_candidate(sys.argv[1]))
