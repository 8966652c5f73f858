"""The PyTorch baseline: `transformers` for SAM 2, and this project's own modules for AOT."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from trt_vos.checks.pytorch import model_of, pytorch_backend
from trt_vos.engines.manifest import Manifest
from trt_vos.export.networks import plan
from trt_vos.model.checkpoints import Model, random_model
from trt_vos.model.variants import named
from trt_vos.runtime.engine import Engine
from trt_vos.runtime.masks.labels import ids_in
from trt_vos.runtime.tracker import Tracker

_COMPILED_PARTS = ("vision_encoder", "memory_attention", "mask_decoder", "memory_encoder")
Stepper = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


def transformers_stepper(module: Any, device: str) -> Stepper:
    """The library's streaming session, at the 1024x1024 that it is made for."""
    from transformers import Sam2VideoInferenceSession

    module.to(device)
    session = Sam2VideoInferenceSession(
        inference_device=device,
        inference_state_device=device,
        video_storage_device=device,
        dtype=torch.float32,
    )
    mean = torch.tensor([0.485, 0.456, 0.406], device=device)[:, None, None]
    deviation = torch.tensor([0.229, 0.224, 0.225], device=device)[:, None, None]

    def stretched(array: np.ndarray) -> torch.Tensor:
        image = torch.from_numpy(array.copy()).to(device).permute(2, 0, 1)[None].float()
        return functional.interpolate(image, (1024, 1024), mode="bilinear", antialias=True)

    def step(rgb: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        if mask is not None:
            session.video_height, session.video_width = mask.shape
            for object_id in ids_in(mask):
                given = (stretched((mask == object_id)[..., None]) >= 0.5).float()
                session.add_mask_inputs(session.obj_id_to_idx(object_id), 0, given)
            session.obj_with_new_inputs = ids_in(mask)
        with torch.inference_mode(), torch.autocast("cuda", enabled=device != "cpu"):
            image = (stretched(rgb)[0] / 255 - mean) / deviation
            logits = module(inference_session=session, frame=image).pred_masks.float()
            best, owner = functional.interpolate(logits, rgb.shape[:2], mode="bilinear")[:, 0].max(
                0
            )
        ids = np.array(session.obj_ids, np.uint8)
        return np.where(best.cpu().numpy() > 0, ids[owner.cpu().numpy()], 0)

    return step


def compile_parts(module: Any) -> None:
    """Compile the parts that Meta's `vos_optimized` predictor does, with its settings."""

    def run(forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """A CUDA graph writes over its outputs, which the session keeps."""
        return tree_map_only(torch.Tensor, torch.clone, forward(*arguments, **named))

    for name in _COMPILED_PARTS:
        part = getattr(module, name)
        forward = torch.compile(
            part.forward, mode="max-autotune", dynamic=name == "memory_attention"
        )
        part.forward = partial(run, forward)


def _stepper(
    manifest: Manifest, model: Model, device: str, is_compiled: bool
) -> tuple[str, Stepper]:
    if manifest.family == "sam2":
        if is_compiled:
            compile_parts(model.module)
        name = f"transformers at 1024x1024, {'compiled' if is_compiled else 'eager'}"
        return name, transformers_stepper(model.module, device)
    plans = [plan(model, (x.height, x.width), manifest.memory) for x in manifest.networks]
    tracker = Tracker(Engine(manifest, pytorch_backend(plans, device)), void=False)
    return "trt-vos's own modules, eager", tracker.step


def frame_seconds(
    manifest: Manifest,
    checkpoint: Path | None,
    frames: Iterable[np.ndarray],
    mask: np.ndarray,
    gpu: int | None,
    is_compiled: bool = False,
) -> tuple[str, list[float]]:
    """What ran, and the time of each frame. Weights do not change it, so any will do."""
    device = "cpu" if gpu is None or not torch.cuda.is_available() else f"cuda:{gpu}"
    model = model_of(manifest, checkpoint) or random_model(named(manifest.model))
    name, step = _stepper(manifest, model, device, is_compiled)
    seconds: list[float] = []
    for rgb in frames:
        began = time.perf_counter()
        step(rgb, None if seconds else mask)
        seconds.append(time.perf_counter() - began)
    return f"PyTorch on {device}: {name}", seconds
