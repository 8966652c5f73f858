"""bf16 on the CPU. The other tests hide that ability, so these run processes of their own."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.running import COMMAND, iou, masks_in
from trt_vos import Engine, InputError
from trt_vos.runtime.backends import cpu_race, openvino

REAL_LIBRARY = openvino._library
pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is not installed")


def run(*command, **how):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **how
    )


def test_bf16_says_so_and_gives_nearly_the_same_masks(sam2, fish, cli):
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU has no bf16 instructions")
    arguments = ("infer", fish / "clip.mp4", "--engine", sam2, "--mask", fish / "first.png")
    arguments += ("--device", "cpu", "--json")
    done = run(*COMMAND, *arguments, "--backend", "openvino", "--out", "bf16")
    assert "OpenVINO in bf16" in done.stderr and json.loads(done.stdout)["backend"] == "openvino"
    cli(*arguments, "--out", "fp32")
    for ours, exact in zip(masks_in("bf16").values(), masks_in("fp32").values(), strict=True):
        assert min(iou(ours == x, exact == x) for x in (1, 2)) > 0.97
    assert json.loads(cli(*arguments, "--out", "bf16", "--resume"))["skipped"]


@pytest.mark.parametrize(("in_bf16", "chosen"), [(0.5, "openvino"), (0.95, "onnxruntime")])
@pytest.mark.thorough
def test_auto_times_bf16_against_int8_once(in_bf16, chosen, sam2, monkeypatch, tmp_path):
    """The times are made up, but both back ends run the stages that would be timed."""

    def made_up(manifest, backend):
        assert measure(manifest, backend) > 0
        return times.pop(backend.name)

    times, measure = {"openvino": in_bf16, "onnxruntime": 1}, cpu_race.look_seconds
    monkeypatch.setenv("TRT_VOS_CACHE", str(tmp_path))
    monkeypatch.setattr(openvino, "_library", REAL_LIBRARY)
    monkeypatch.setattr(openvino, "obstacle", lambda: None)
    monkeypatch.setattr(cpu_race, "look_seconds", made_up)
    assert [Engine(sam2, device="cpu").backend for _ in range(2)] == [chosen] * 2
    assert "int8" in Engine(sam2, "onnxruntime", device="cpu").description


def test_the_package_that_sends_statistics_never_runs(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('it ran')")
    script = "from trt_vos.runtime.backends import openvino; openvino.obstacle(); import sys; "
    assert (
        run(sys.executable, "-c", script + "print('openvino' in sys.modules)", cwd=tmp_path).stdout
        == "True\n"
    )


def test_asking_for_it_without_bf16_is_refused(colours):
    with pytest.raises(InputError, match="cannot use OpenVINO: this CPU has no bf16"):
        Engine(colours, "openvino")
