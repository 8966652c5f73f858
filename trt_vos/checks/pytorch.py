"""Runs the stages in PyTorch, as they are before export."""

from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch

from trt_vos.checks.functions import Function, FunctionBackend, cpu_function
from trt_vos.engines.manifest import CHECKSUM, Manifest, Stage
from trt_vos.errors import InputError
from trt_vos.export.networks import Plan
from trt_vos.model import checkpoints
from trt_vos.model.downloads import downloaded_weights, local_weights
from trt_vos.model.variants import named
from trt_vos.runtime.backends.contract import Arrays
from trt_vos.storage import sha256


def model_of(manifest: Manifest, checkpoint: Path | None) -> checkpoints.Model | None:
    """The model that a folder was exported from, if its weights are at hand."""
    variant = named(manifest.model)
    if manifest.random_weights:
        is_reproducible = manifest.versions.get("torch") == version("torch")
        return checkpoints.random_model(variant) if is_reproducible else None
    path = local_weights(checkpoint) if checkpoint else downloaded_weights(variant)
    if path and sha256(path) == manifest.versions.get("weights"):
        return checkpoints.load(path, variant)
    if checkpoint:
        raise InputError(
            f"{checkpoint} is not the checkpoint that the engine folder was built from"
        )
    return None


def pytorch_backend(plans: Iterable[Plan], device: str = "cpu") -> FunctionBackend:
    """On a GPU the networks run under fp16 autocast."""
    sources = {
        stage.name: (plan, role) for plan in plans for role, stage in plan.network.stages.items()
    }

    def load(stage: Stage) -> Function:
        plan, role = sources[stage.name]
        if role in plan.processing:
            return cpu_function(ir.to_proto(plan.processing[role].model).SerializeToString())
        definition = plan.definitions[role]
        definition.network.to(device)

        def run(inputs: Arrays) -> Arrays:
            with torch.inference_mode(), torch.autocast("cuda", enabled=device != "cpu"):
                tensors = {name: torch.from_numpy(x).to(device) for name, x in inputs.items()}
                results = definition.function(tensors)
                outputs = {name: x.float().cpu().numpy() for name, x in results.items()}
            return outputs | {CHECKSUM: np.array([sum(x.sum() for x in outputs.values())])}

        return run

    return FunctionBackend("pytorch", load)
