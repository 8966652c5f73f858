"""`make gpu-check`: all of the GPU path that needs no TensorRT, checked and timed, as JSON.

It needs PyTorch, Triton, NumPy and cuda-bindings alone, and downloads nothing.
"""

import json
import sys

try:
    import torch
    import triton

    from gpu_check import crops, kernels, tracking
    from trt_vos import cuda
except ModuleNotFoundError as error:
    sys.exit(
        f"error: {sys.executable} has no {error.name}; name a Python with PyTorch, Triton, NumPy "
        "and cuda-bindings, as in `make gpu-check PYTHON=.venv/bin/python`"
    )


def main():
    try:
        gpu = cuda.gpus()[0]
    except cuda.CudaError as error:
        return f"error: this check needs a GPU, and {error}"
    if not torch.cuda.is_available():
        return f"error: PyTorch {torch.__version__} cannot use the GPU; install a build that can"
    report = {
        "gpu": gpu.name,
        "capability": gpu.capability,
        "cuda": gpu.cuda_version,
        "torch": torch.__version__,
        "triton": triton.__version__,
    }
    failures = 0
    for section, rows in (kernels.SECTIONS | tracking.SECTIONS | crops.SECTIONS).items():
        report[section] = []
        for row in rows():
            print("ok   " if row["passed"] else "FAILS", section, row["case"], file=sys.stderr)
            report[section].append(row)
            failures += not row["passed"]
    print(json.dumps({"passed": not failures, **report}, indent=1))
    return f"error: {failures} checks failed" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
