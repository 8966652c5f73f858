"""Checks an engine folder: its files, its stages one by one, the bank, fp16's range, and drift."""

import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np

from trt_vos.checks import long_clip, stored
from trt_vos.checks.bank_audit import BankAudit
from trt_vos.checks.crop_sizes import run_each_size
from trt_vos.checks.drift import Drift, nudged
from trt_vos.checks.report import Finding, Report
from trt_vos.checks.tolerances import labels_of_own_logits, measures
from trt_vos.checks.watching import Clip, Replayer, Step, Watched, exercise
from trt_vos.cuda import Gpu
from trt_vos.engines.folder import files_of, read_manifest, verify
from trt_vos.engines.manifest import Manifest, Network, Stage
from trt_vos.engines.requirements import find_gpu, why_no_gpu
from trt_vos.errors import InputError, NonFinite
from trt_vos.runtime.backends import onnxruntime, tensorrt
from trt_vos.runtime.backends.contract import Arrays, Backend
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.inference.pipeline import nearest_network

_log = logging.getLogger(__name__)
_CPU = "ONNX Runtime (CPU)"
_FP16_MAX = float(np.finfo(np.float16).max)
_ENDS = 3  # slow back ends repeat only so many of the first frames, and of the last


@dataclass(frozen=True)
class _Candidate:
    """A back end that is compared with the CPU."""

    name: str
    backend: Backend
    precision: str
    is_gpu: bool = False
    stages: set[str] | None = None  # the only ones that it is asked for

    def takes(self, stage: Stage, is_near_an_end: bool) -> bool:
        is_its_own = self.stages is None or stage.name in self.stages
        return is_its_own and (self.is_gpu or is_near_an_end)


def _compared(outputs: Arrays) -> Arrays:
    return stored.results(outputs) | {x: outputs[x] for x in outputs.keys() & {"confidence"}}


class _Validation:
    def __init__(self, folder: Path, manifest: Manifest, report: Report) -> None:
        self._folder, self._manifest, self._report = folder, manifest, report
        self.cpu = _Candidate(_CPU, onnxruntime.OnnxRuntimeBackend(folder, manifest, None), "fp32")

    @contextmanager
    def _reporting(self, check: str) -> Iterator[None]:
        _log.info("checking %s", check)
        try:
            yield
        except NonFinite as error:
            self._report.add(Finding(check, error.stage, "a non-finite result", math.inf, 0))

    def _compare(
        self, check: str, step: Step, found: Arrays, expected: Arrays, precision: str
    ) -> None:
        for measure in measures(found, expected, precision):
            self._report.add(Finding(check, step.stage.name, *measure))

    def on_gpu(self, gpu: Gpu | None, cuda_graphs: bool) -> _Candidate | None:
        """What `infer` would run on this GPU."""
        folder, manifest, skipped = self._folder, self._manifest, self._report.not_checked
        if gpu is None:
            skipped.append(f"the engines on TensorRT, and ONNX Runtime on CUDA: {why_no_gpu()}")
            return None
        if (obstacle := tensorrt.obstacle(folder, manifest, gpu)) is None:
            engines = tensorrt.TensorRtBackend(folder, manifest, gpu, cuda_graphs)
            return _Candidate("TensorRT", engines, manifest.precision, is_gpu=True)
        skipped.append(f"the engines on TensorRT: {obstacle}")
        if obstacle := onnxruntime.cuda_obstacle(gpu):
            skipped.append(f"ONNX Runtime on CUDA: {obstacle}")
            return None
        provider = onnxruntime.OnnxRuntimeBackend(folder, manifest, gpu.number)
        return _Candidate("ONNX Runtime (CUDA)", provider, manifest.precision, is_gpu=True)

    def simulations(self) -> list[_Candidate]:
        """With no GPU, these are the only runs of the GPU's graphs. TensorRT's come first."""
        from trt_vos.checks.rounding import RoundedBackend  # a packed folder needs no ONNX tools

        precision, name = self._manifest.precision, f"simulated {self._manifest.precision}"
        own = {stage.name for stage in self._manifest.stages() if stage.cuda_graph}
        provider = RoundedBackend(self._folder, of_cuda_provider=True)
        return [
            _Candidate(name, RoundedBackend(self._folder), precision),
            _Candidate(f"{name} (CUDA provider)", provider, precision, stages=own),
        ]

    def in_int8(self) -> _Candidate | None:
        """What `infer` would run on the CPU, where that is not the reference itself."""
        stages = {stage.name for stage in self._manifest.stages() if stage.int8_graph}
        backend = onnxruntime.OnnxRuntimeBackend(self._folder, self._manifest, None, int8=True)
        return _Candidate("int8", backend, "int8", stages=stages) if stages else None

    def pytorch(self, checkpoint: Path | None) -> _Candidate | None:
        manifest = self._manifest
        if not (find_spec("torch") and find_spec("transformers")):
            self._report.not_checked.append("a live PyTorch run: PyTorch is not installed")
            return None
        from trt_vos.checks.pytorch import model_of, pytorch_backend
        from trt_vos.export.networks import plan

        model = model_of(manifest, checkpoint)
        if model is None:
            self._report.not_checked.append("a live PyTorch run: pass its weights as --checkpoint")
            return None
        plans = [
            plan(model, (x.height, x.width), manifest.memory, crops=x.crops)
            for x in manifest.networks
        ]
        names = {stage.name for x in plans for stage in x.network.stages.values()}
        return _Candidate("PyTorch", pytorch_backend(plans), "fp32", stages=names)

    def against_stored(self, candidate: _Candidate, network: Network) -> None:
        assert network.reference is not None
        clip, kept = stored.read(self._folder / network.reference)
        check, calls = f"{candidate.name} against stored PyTorch", count()
        precision = candidate.precision

        def compare(step: Step) -> Arrays:
            prefix = f"{next(calls)}/{step.stage.name}/"
            expected = {
                key.removeprefix(prefix).partition("/")[2]: array
                for key, array in kept.items()
                if key.startswith(prefix)
            }
            found = {key.partition("/")[2]: array for key, array in stored.samples(step)}
            self._note_range(candidate.backend, step)
            if "labels" in expected:  # of the logits, only samples are stored
                measure = labels_of_own_logits(found["labels"], expected["labels"], precision)
                self._report.add(Finding(check, step.stage.name, *measure))
            else:
                self._compare(check, step, found, expected, precision)
            decided = stored.decided(step.stage) & expected.keys() & step.outputs.keys()
            return {name: expected[name] for name in decided}

        with self._reporting(check):
            exercise(self._manifest, network, Watched(candidate.backend, compare), clip)

    @contextmanager
    def _auditing(self, name: str, clip: Clip) -> Iterator[BankAudit]:
        audit = BankAudit(self._manifest.memory, clip.masks)
        yield audit
        for stage, fault in audit.faults.items():
            where = fault or f"{len(clip.frames)} frames"
            self._report.add(Finding(f"the bank on {name}", stage, where, float(bool(fault)), 0))

    def _repeat(self, step: Step, other: _Candidate, replayer: Replayer, note: str = "") -> None:
        found, expected = _compared(replayer.run(step)), _compared(step.outputs)
        self._note_range(other.backend, step)
        self._compare(f"{other.name} against {_CPU}{note}", step, found, expected, other.precision)

    def each_size(self, network: Network, others: list[_Candidate]) -> None:
        with ExitStack() as stack, self._reporting("each size of crop"):
            replayers = [stack.enter_context(closing(Replayer(x.backend))) for x in others]
            met = set()

            def compare(step: Step) -> None:
                size = step.stage.name, *(x.shape for x in step.inputs.values())
                for other, replayer in zip(others, replayers, strict=True):
                    if size not in met and other.takes(step.stage, is_near_an_end=True):
                        self._repeat(step, other, replayer, ", at each size")
                met.add(size)

            run_each_size(self._manifest, network, Watched(self.cpu.backend, compare))

    def stage_by_stage(
        self, network: Network, clip: Clip, others: list[_Candidate]
    ) -> list[np.ndarray] | None:
        """Each of the others gets the very inputs that the CPU's stage had. Returns its labels."""
        check = f"each stage on {', '.join(x.name for x in others)}"
        with ExitStack() as stack, self._reporting(check), self._auditing(_CPU, clip) as audit:
            replayers = [stack.enter_context(closing(Replayer(x.backend))) for x in others]

            def compare(step: Step) -> None:
                audit(step)
                is_near_an_end = not _ENDS <= step.frame < len(clip.frames) - _ENDS
                for other, replayer in zip(others, replayers, strict=True):
                    if other.takes(step.stage, is_near_an_end):
                        self._repeat(step, other, replayer)

            return exercise(self._manifest, network, Watched(self.cpu.backend, compare), clip)
        return None

    def bank(self, candidate: _Candidate, network: Network, clip: Clip) -> None:
        name = candidate.name
        with self._reporting(f"the bank on {name}"), self._auditing(name, clip) as audit:
            exercise(self._manifest, network, Watched(candidate.backend, audit), clip)

    def _note_range(self, backend: Backend, step: Step) -> None:
        if peak := getattr(backend, "peaks", {}).get(step.stage.name):  # only a simulation has them
            self._report.add(
                Finding("fp16 range", step.stage.name, peak.node, peak.value, _FP16_MAX)
            )

    def extremes(self, network: Network, clip: Clip, rounded: Backend) -> None:
        """Flat frames starve a normalisation of variance."""
        frames = [np.full_like(clip.frames[0], level) for level in (0, 255, 0)]
        with self._reporting("fp16 range"):
            watched = Watched(rounded, lambda step: self._note_range(rounded, step))
            exercise(self._manifest, network, watched, Clip(frames, clip.mask))

    def drift(
        self,
        candidates: list[_Candidate],
        network: Network,
        clip: Clip,
        start: int,
        cpus: list[np.ndarray],
    ) -> None:
        """Nothing watches these runs, so the device waits as seldom as it does for a user."""
        manifest = self._manifest
        if manifest.random_weights:
            self._report.not_checked.append("drift: with random weights, the masks mean nothing")
            return
        with self._reporting("running free"):
            control = exercise(manifest, network, self.cpu.backend, nudged(clip))
            drift = Drift(clip, start, cpus, control)
            drift.note_unsteady(self._report)
            for candidate in candidates if drift.can_judge else ():
                with self._reporting(check := f"{candidate.name}, running free"):
                    found = exercise(manifest, network, candidate.backend, clip)
                    drift.judge(self._report, check, found, candidate.precision)


def _check_files(folder: Path, manifest: Manifest, report: Report) -> None:
    names = files_of(manifest)
    for name in sorted(names):
        try:
            verify(folder, manifest, [name])
        except InputError as error:
            report.add(Finding("checksums", name, str(error), 1, 0))
    if report.passed:
        report.add(Finding("checksums", "all", f"{len(names)} files", 0, 0))


def check_engines(folder: Path, manifest: Manifest, network: Network, gpu: Gpu) -> Report:
    """The quickest check of one network's engines: against its stored PyTorch run."""
    report, engines = Report(), tensorrt.TensorRtBackend(folder, manifest, gpu)
    candidate = _Candidate("TensorRT", engines, manifest.precision, is_gpu=True)
    _Validation(folder, manifest, report).against_stored(candidate, network)
    return report


def _validate_packed(
    folder: Path, manifest: Manifest, report: Report, engine: Engine, clip: Clip
) -> None:
    """What needs no other back end: the stored PyTorch run, and the bank."""
    validation, is_gpu = _Validation(folder, manifest, report), engine.gpu is not None
    # bf16 has a few more bits than int8, and shares its tolerances.
    is_rounded = engine.backend == "openvino" or any(x.int8_graph for x in manifest.stages())
    precision = manifest.precision if is_gpu else "int8" if is_rounded else "fp32"
    candidate = _Candidate(engine.backend, engine.runner, precision, is_gpu)
    for network in manifest.all_networks():
        validation.against_stored(candidate, network)
    validation.bank(candidate, nearest_network(manifest, *clip.mask.shape), clip)
    report.not_checked.append(
        "each stage against the CPU, fp16's range and drift: they need the whole engine folder"
    )


def validate(
    folder: Path,
    clip: Clip | None = None,
    checkpoint: Path | None = None,
    *,
    device: str = "auto",
    cuda_graphs: bool = True,
) -> Report:
    manifest, report, gpu = read_manifest(folder), Report(), find_gpu(device)
    _check_files(folder, manifest, report)
    if not report.passed:
        report.not_checked.append("everything else, as files are damaged")
        return report
    clip, start = long_clip.lengthened(clip or long_clip.drawn(manifest), manifest)
    if manifest.packed_for:
        engine = Engine(folder, device=device, cuda_graphs=cuda_graphs)
        _validate_packed(folder, manifest, report, engine, clip)
        return report
    validation = _Validation(folder, manifest, report)
    on_gpu, pytorch = validation.on_gpu(gpu, cuda_graphs), validation.pytorch(checkpoint)
    simulations, int8 = validation.simulations(), validation.in_int8()
    engines = on_gpu or simulations[0]
    others = [*filter(None, [pytorch, int8]), *simulations, *filter(None, [on_gpu])]
    tracking = nearest_network(manifest, *clip.mask.shape)

    for network in manifest.all_networks():
        validation.against_stored(validation.cpu, network)
    labels = validation.stage_by_stage(tracking, clip, others)
    helpers = list(filter(None, [manifest.prompter, manifest.detector]))
    for network in helpers:
        validation.stage_by_stage(network, clip, others)
    for network in [tracking, *helpers]:
        if manifest.precision == "fp16":
            validation.extremes(network, clip, simulations[0].backend)
    # The simulation has met the other sizes nowhere else.
    unseen = [network for network in manifest.networks if network is not tracking]
    for network in manifest.all_networks() if on_gpu else unseen:
        validation.against_stored(engines, network)
    for network in manifest.networks:
        if network.crops and report.passed:
            validation.each_size(network, [*filter(None, [pytorch, int8]), engines])
    if on_gpu:
        validation.bank(on_gpu, tracking, clip)
    if labels and report.passed:
        tracks_in_int8 = [int8] if int8 and tracking.stages["encode"].int8_graph else []
        validation.drift([engines, *tracks_in_int8], tracking, clip, start, labels)
    else:
        report.not_checked.append("drift, as an earlier check has failed")
    return report
