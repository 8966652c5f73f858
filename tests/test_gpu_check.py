"""`make gpu-check`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# What the project installs, and PyTorch, Triton, NumPy and cuda-bindings do not bring with them.
ABSENT = "av gdown huggingface_hub onnx onnx_ir onnxruntime onnxscript PIL platformdirs polygraphy"
ABSENT += " psutil pycocotools pydantic safetensors scipy tensorrt_rtx tqdm transformers"


def run(code, **environment):
    hide = f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))\n"
    environment = os.environ | {"PYTHONPATH": str(TESTS)} | environment
    command = [sys.executable, "-c", hide + code]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


MAIN = "import runpy; runpy.run_module('gpu_check', run_name='__main__')"


def test_it_needs_only_four_packages_and_says_when_there_is_no_gpu():
    done = run(MAIN, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1 and "error: this check needs a GPU" in done.stderr


def test_its_check_of_crops_runs_with_those_packages_on_the_cpu():
    done = run("from gpu_check import crops; print(*crops.against_the_cpu(on_gpu=False))")
    assert "'passed': True" in done.stdout, done.stdout + done.stderr


def test_its_whole_clip_runs_with_those_packages_on_the_cpu():
    done = run("from gpu_check import crops; print(*crops.whole_clip(on_gpu=False, count=3))")
    assert "'passed': True" in done.stdout, done.stdout + done.stderr


@pytest.mark.gpu
@pytest.mark.slow
def test_it_passes_on_a_gpu():
    done = run(MAIN)
    assert done.returncode == 0 and json.loads(done.stdout)["passed"], done.stderr
