"""Whole AOT networks: an encoder, blocks that read memory, and a decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from trt_vos.model.aot.blocks import AotBlock, Block, GatedBlock, PyramidBlock
from trt_vos.model.aot.convnets import MobileNet, ResNet
from trt_vos.model.aot.layers import (
    CLASSES,
    WIDTH,
    ConvNorm,
    IdentityBank,
    Recall,
    resize_like,
    to_map,
    to_tokens,
)
from trt_vos.model.aot.swin import Swin
from trt_vos.model.variants import AotVariant

_ENCODERS: dict[str, type[Swin | ResNet | MobileNet]] = {
    "swin": Swin,
    "resnet": ResNet,
    "mobilenet": MobileNet,
}
_LEVEL_WIDTHS = (WIDTH, WIDTH, WIDTH, WIDTH // 2)  # at strides 16, 16, 8 and 4


class AotNetwork(nn.Module):
    levels: Sequence[int]  # the level, and so the identity bank, of each block
    merges_before_upsampling: bool  # how groups of ten objects are combined
    identity_banks: nn.ModuleList

    def __init__(self, variant: AotVariant, blocks: Sequence[Block]) -> None:
        super().__init__()
        self.align_corners = variant.align_corners
        self.encoder = _ENCODERS[variant.encoder]()
        self.adapters = nn.ModuleList(
            nn.Conv2d(inputs, outputs, 1)
            for inputs, outputs in zip(self.encoder.widths[::-1], _LEVEL_WIDTHS, strict=True)
        )
        self.blocks = nn.ModuleList(blocks)
        self.classify = nn.Conv2d(_LEVEL_WIDTHS[-1], CLASSES, 1)

    def block(self, number: int) -> Block:
        block = self.blocks[number]
        assert isinstance(block, Block)
        return block

    def encode(self, image: Tensor) -> list[Tensor]:
        """One map for each level, coarsest first."""
        maps = self.encoder(image)[::-1]
        return [adapter(x) for adapter, x in zip(self.adapters, maps, strict=True)]

    def identities(self, slots: Tensor) -> list[Tensor]:
        """Each block's identity embedding for a map [H, W] of slot numbers."""
        classes = torch.arange(CLASSES, dtype=slots.dtype, device=slots.device)
        one_hot = (slots == classes[None, :, None, None]).float()
        embeddings = [bank(one_hot) for bank in self.identity_banks]
        return [embeddings[level] for level in self.levels]


class FlatAot(AotNetwork):
    """AOT and DeAOT: all blocks at stride 16, then a feature pyramid."""

    merges_before_upsampling = False

    def __init__(self, variant: AotVariant) -> None:
        gated, depth = variant.architecture == "deaot", variant.blocks
        super().__init__(
            variant, [GatedBlock(n == 0) if gated else AotBlock() for n in range(depth)]
        )
        self.gated = gated
        self.levels = [0] * depth
        self.identity_banks = nn.ModuleList([IdentityBank(16, self.align_corners, gated)])
        self.block_norms = nn.ModuleList(
            [nn.GroupNorm(2, 2 * WIDTH)] if gated else [nn.LayerNorm(WIDTH) for _ in range(depth)]
        )
        self.gather = ConvNorm(WIDTH * (2 if gated else depth + 1), WIDTH, 1)
        self.refine = nn.ModuleList(
            ConvNorm(inputs, outputs, 3) for inputs, outputs in ((256, 256), (256, 128), (128, 128))
        )

    def forward(self, features: Sequence[Tensor], recalls: Sequence[Recall]) -> Tensor:
        results = [to_tokens(features[0])]
        for block, recall in zip(self.blocks, recalls, strict=True):
            results.append(block(results[-1], recall))
        if self.gated:
            image = self.block_norms[0](to_map(results[-1]))
        else:
            normed = [norm(x) for norm, x in zip(self.block_norms, results[1:], strict=True)]
            image = to_map(torch.cat([results[0], *normed], -1))
        image = relu(self.gather(image))
        for refine, shortcut in zip(self.refine, features[1:], strict=True):
            image = relu(refine(resize_like(image, shortcut, self.align_corners) + shortcut))
        return self.classify(image)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.step1, self.step2 = ConvNorm(inputs, outputs, 3), ConvNorm(outputs, outputs, 3)
        self.shortcut = nn.Identity() if inputs == outputs else ConvNorm(inputs, outputs, 3)

    def forward(self, image: Tensor) -> Tensor:
        return self.shortcut(image) + self.step2(relu(self.step1(relu(image))))


def _residuals(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(_Residual(inputs, outputs), _Residual(outputs, outputs))


class PyramidAot(AotNetwork):
    """AOTv3: blocks at strides 16 and 8, interleaved with the decoder."""

    levels = (0, 0, 1, 2)
    merges_before_upsampling = True

    def __init__(self, variant: AotVariant) -> None:
        shapes = ((8, 1), (8, 1), (8, 1), (4, 2))
        super().__init__(variant, [PyramidBlock(heads, dilation) for heads, dilation in shapes])
        self.identity_banks = nn.ModuleList(
            IdentityBank(stride, self.align_corners, normalised=True) for stride in (16, 16, 8)
        )
        self.block_norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in self.levels)
        widths = [(WIDTH * (self.levels.count(n) + 1), _LEVEL_WIDTHS[n + 1]) for n in range(3)]
        self.gather = nn.ModuleList(
            _residuals(*pair) if variant.encoder == "swin" else ConvNorm(*pair, 1)
            for pair in widths
        )
        self.refine = nn.ModuleList(_residuals(width, width) for width in _LEVEL_WIDTHS[1:])
        self.finish = ConvNorm(_LEVEL_WIDTHS[-1], _LEVEL_WIDTHS[-1], 3)

    def forward(self, features: Sequence[Tensor], recalls: Sequence[Recall]) -> Tensor:
        image = features[0]
        for level, shortcut in enumerate(features[1:]):
            results = [to_tokens(image)]
            for n in (n for n, its_level in enumerate(self.levels) if its_level == level):
                results.append(self.block_norms[n](self.blocks[n](results[-1], recalls[n])))
            image = relu(self.gather[level](to_map(torch.cat(results, -1))))
            image = resize_like(image, shortcut, self.align_corners)
            image = relu(self.refine[level](image + shortcut))
        return self.classify(relu(self.finish(image)))


def create(variant: AotVariant) -> AotNetwork:
    return PyramidAot(variant) if variant.architecture == "pyramid" else FlatAot(variant)
