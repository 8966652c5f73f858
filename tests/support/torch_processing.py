"""The small stages in PyTorch. Each returns the stage's inputs, its outputs and its function."""

import torch
from torch.nn.functional import interpolate

from trt_vos.engines.manifest import Tensor

_VIDEO = ["height", "width"]


def _resized(frame, size, **how):
    image = frame.permute(2, 0, 1)[None].float()
    mean, deviation = image.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    image = interpolate(image, size, **how) / 255
    return (image - mean[:, None, None]) / deviation[:, None, None]


def from_yuv(stage):
    """The twin of `crop` or `resize`. It converts the whole frame first, and clips colours last."""
    inputs, outputs, function = stage

    def run(given):
        frame, colours = given["frame"].float(), given["colours"]
        chroma = interpolate(frame[2].permute(2, 0, 1)[None], scale_factor=2, mode="bilinear")[0]
        yuv = torch.cat([frame[:2].reshape(1, *chroma.shape[1:]), chroma]).permute(1, 2, 0)
        image = function(given | {"frame": yuv @ colours[:3] + colours[3]})["image"]
        black, white = (_resized(frame.new_full((1, 1, 3), x), (1, 1)) for x in (0, 255))
        limits = [x.flatten() if image.shape[-1] == 3 else x for x in (black, white)]
        return {"image": image.clamp(*limits)}

    nv12 = Tensor([3, "half_height", "half_width", 2], "uint8")
    return inputs | {"frame": nv12, "colours": Tensor([4, 3], "float32")}, outputs, run


def crop():
    def run(inputs):
        (top, left, bottom, right), (rows, columns) = (
            inputs["rect"].tolist(),
            inputs["token_indices"].shape,
        )
        part, size = inputs["frame"][top:bottom, left:right], (16 * rows, 16 * columns)
        image = _resized(part, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)
        return {"image": image.reshape(1, rows, 16, columns, 16, 3)}

    inputs = {"frame": Tensor([*_VIDEO, 3], "uint8"), "rect": Tensor([4], "int32")}
    inputs["token_indices"] = Tensor(["rows", "columns"], "int32")
    return inputs, {"image": Tensor([1, "rows", 16, "columns", 16, 3], "float32")}, run


def paste(room):
    def run(inputs):
        top, left, bottom, right, rows, columns, code = inputs["placement"].tolist()
        logits = inputs["logits"][: rows * columns].view(1, 1, rows, columns)
        logits = interpolate(logits, (bottom - top, right - left), mode="bilinear")[0, 0]
        own = torch.zeros_like(inputs["best_before"])
        own[top:bottom, left:right] = ((logits * 1024).ceil().int() * 256 + code) * (logits > 0)
        return {"best": torch.maximum(own, inputs["best_before"])}

    best = Tensor(_VIDEO, "int32")
    inputs = {"logits": Tensor([room], "float32"), "placement": Tensor([7], "int32")}
    return inputs | {"best_before": best}, {"best": best}, run


def label():
    def run(inputs):
        return {"labels": inputs["best"] % 256}

    return {"best": Tensor(_VIDEO, "int32")}, {"labels": Tensor(_VIDEO, "uint8")}, run


def resize(size):
    def run(inputs):
        return {"image": _resized(inputs["frame"], size, mode="bicubic")}

    frame, image = Tensor([*_VIDEO, 3], "uint8"), Tensor([1, 3, *size], "float32")
    return {"frame": frame}, {"image": image}, run


def shrink(size):
    def run(inputs):
        slots = inputs["slot_of"][inputs["labels"].long()]
        return {"slots": interpolate(slots[None, None].float(), size)[0, 0]}

    inputs = {"labels": Tensor(_VIDEO, "uint8"), "slot_of": Tensor([256], "int32")}
    return inputs, {"slots": Tensor(list(size), "int32")}, run


def merge(logits, before_upsampling, align_corners):
    full = Tensor([1, 1, *_VIDEO], "float32")
    coarse = Tensor([1, 1, *logits.shape[2:]], "float32")
    carried = {"best": full, "owner": full, "background": coarse if before_upsampling else full}

    def run(inputs):
        ids, (is_first, is_only) = inputs["ids"], inputs["place"] > 0

        def upsample(low):
            size = inputs["best_before"].shape[2:]
            return interpolate(low, size, mode="bilinear", align_corners=align_corners)

        raw = torch.where(ids[:, None, None] >= 0, inputs["logits"], -1e10)
        shares = (raw if before_upsampling else upsample(raw)).softmax(1)
        background = shares[:, :1] * torch.where(is_first, 1, inputs["background_before"])
        scores = torch.cat([background, shares[:, 1:]], 1)
        if before_upsampling:
            scores = upsample(torch.where(is_only, raw, scores.logit(1e-5)))
        best, slot = scores[:, 1:].max(1, keepdim=True)
        takes = is_first | (best > inputs["best_before"])
        best = torch.where(takes, best, inputs["best_before"])
        owner = torch.where(takes, ids.relu()[slot + 1], inputs["owner_before"])
        wins = raw == raw.amax(1, keepdim=True)
        return {
            "labels": torch.where(best > scores[:, :1], owner, 0)[0, 0],
            "confidence": (raw.softmax(1) * wins).sum((0, 2, 3)) / wins.sum((0, 2, 3)).clamp(1),
            "best": best,
            "owner": owner,
            "background": background,
        }

    per_channel = Tensor([logits.shape[1]], "float32")
    inputs = {"logits": logits, "ids": per_channel, "place": Tensor([2], "int32")}
    inputs |= {f"{name}_before": tensor for name, tensor in carried.items()}
    return inputs, {"labels": Tensor(_VIDEO, "uint8"), "confidence": per_channel, **carried}, run
