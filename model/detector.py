"""An object detector from `transformers`: a set of boxes, each with a score for every class."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trt_vos.errors import InputError
from trt_vos.model.downloads import DetectorFiles

_INPUT_SIZE = (608, 1088)  # for models that take any
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
# DETR's checkpoints name the ResNet's weights as timm does. The renamings apply in this order.
_TIMM_KEYS = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{rf"model\.layer{n + 1}\.": f"model.encoder.stages.{n}.layers." for n in range(4)},
    **{rf"\.conv{n + 1}\.": f".layer.{n}.convolution." for n in range(3)},
    **{rf"\.bn{n + 1}\.": f".layer.{n}.normalization." for n in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}
# DETR's list of classes includes these, of which COCO has no example.
_NEVER_LABELLED = {"N/A", "street sign", "hat", "shoe", "eye glasses", "plate", "mirror"}
_NEVER_LABELLED |= {"window", "desk", "door", "blender"}
_COCO_IDS = 91


class DetectorNetwork(nn.Module):
    def __init__(self, model: Any, preprocessing: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        size = preprocessing.get("size")
        is_fixed = isinstance(size, dict) and "height" in size
        self.size = (size["height"], size["width"]) if size and is_fixed else _INPUT_SIZE
        normalises = preprocessing.get("do_normalize", True)
        mean, deviation = (
            torch.tensor(preprocessing[key] if normalises else [plain] * 3).reshape(1, 3, 1, 1)
            for key, plain in (("image_mean", 0.0), ("image_std", 1.0))
        )
        self.mean, self.deviation = nn.Buffer(mean), nn.Buffer(deviation)
        names = [model.config.id2label[n] for n in range(model.config.num_labels)]
        unused = _NEVER_LABELLED if len(names) == _COCO_IDS and names[0] == "N/A" else ()
        self.classes = [name for name in names if name not in unused]
        self.columns = nn.Buffer(torch.tensor([n for n, x in enumerate(names) if x not in unused]))

    @property
    def linear_part(self) -> nn.Module:
        """The module that holds the large linear layers, without the heads that follow them."""
        return self.model.base_model

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        """`image` is [1, 3, H, W], from 0 to 1. A box is its centre, width and height."""
        found = self.model(pixel_values=(image - self.mean) / self.deviation)
        logits = found.logits[0]  # [boxes, classes], and for DETR one more that means "nothing"
        has_nothing = logits.shape[1] > self.model.config.num_labels
        probabilities = logits.softmax(1) if has_nothing else logits.sigmoid()
        return {
            "probabilities": probabilities.index_select(1, self.columns),
            "boxes": found.pred_boxes[0],
        }


def _model(folder: Path) -> Any:
    import transformers

    settings = json.loads((folder / "config.json").read_bytes())
    depths = _RESNET_DEPTHS.get(settings.get("backbone"))
    renamings = None
    if depths and settings.get("use_timm_backbone", True) and not settings.get("dilation"):
        resnet = transformers.ResNetConfig(depths=depths, out_indices=[1, 2, 3, 4])
        settings |= {"backbone": None, "use_timm_backbone": False, "backbone_config": resnet}
        renamings = _TIMM_KEYS
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, report = transformers.AutoModelForObjectDetection.from_pretrained(
        folder,
        config=transformers.AutoConfig.for_model(**settings),
        key_mapping=renamings,
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise ValueError(f"its weights lack {min(report['missing_keys'])}")
    return model


def load(files: DetectorFiles) -> DetectorNetwork:
    try:
        preprocessing = json.loads((files.folder / "preprocessor_config.json").read_bytes())
        return DetectorNetwork(_model(files.folder), preprocessing).eval().requires_grad_(False)
    except (ImportError, KeyError, OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{files.source} does not load as a `transformers` detector: {cause}"
        ) from error
