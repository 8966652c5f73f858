"""ResNet-50 and MobileNetV2, both stopping at stride 16."""

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu, relu6
from torch.nn.utils import fuse_conv_bn_eval


class ConvBatchNorm(nn.Module):
    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1,
        groups: int = 1,
    ) -> None:  # fmt: skip
        super().__init__()
        padding = kernel // 2 * dilation
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, False)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def fold(self) -> None:
        """Merge the frozen statistics into the weights, while both are still fp32."""
        assert isinstance(self.norm, nn.BatchNorm2d)
        self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()

    def forward(self, image: Tensor) -> Tensor:
        return self.norm(self.conv(image))


class _Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.step1 = ConvBatchNorm(inputs, width, 1)
        self.step2 = ConvBatchNorm(width, width, 3, stride)
        self.step3 = ConvBatchNorm(width, 4 * width, 1)
        same = inputs == 4 * width
        self.shortcut = nn.Identity() if same else ConvBatchNorm(inputs, 4 * width, 1, stride)

    def forward(self, image: Tensor) -> Tensor:
        return relu(self.step3(relu(self.step2(relu(self.step1(image))))) + self.shortcut(image))


class ResNet(nn.Module):
    widths = (256, 512, 1024, 1024)

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvBatchNorm(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(
                _Bottleneck(inputs, width, stride),
                *(_Bottleneck(4 * width, width, 1) for _ in range(depth - 1)),
            )
            for inputs, width, stride, depth in ((64, 64, 1, 3), (256, 128, 2, 4), (512, 256, 2, 6))
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        fine = self.layer1(max_pool2d(relu(self.stem(image)), 3, 2, 1))
        middle = self.layer2(fine)
        coarse = self.layer3(middle)
        return [fine, middle, coarse, coarse]


class _InvertedResidual(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, stride: int, dilation: int) -> None:
        super().__init__()
        self.expand = ConvBatchNorm(inputs, hidden, 1) if hidden != inputs else None
        self.depthwise = ConvBatchNorm(hidden, hidden, 3, stride, dilation, groups=hidden)
        self.project = ConvBatchNorm(hidden, outputs, 1)
        self.residual = inputs == outputs

    def forward(self, image: Tensor) -> Tensor:
        hidden = image if self.expand is None else relu6(self.expand(image))
        result = self.project(relu6(self.depthwise(hidden)))
        return image + result if self.residual else result


class MobileNet(nn.Module):
    widths = (24, 32, 96, 1280)

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvBatchNorm(3, 32, 3, 2)
        widths = [32, 16, 24, 24, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
        # Block 14 gives up its stride, so the blocks after it are dilated.
        self.features = nn.ModuleDict(
            {
                str(n): _InvertedResidual(
                    widths[n - 1],
                    widths[n - 1] * (6 if n > 1 else 1),
                    widths[n],
                    stride=2 if n in (2, 4, 7) else 1,
                    dilation=2 if n > 14 else 1,
                )
                for n in range(1, 18)
            }
        )
        self.head = ConvBatchNorm(320, 1280, 1)

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [relu6(self.stem(image))]
        for block in self.features.values():
            maps.append(block(maps[-1]))
        return [maps[3], maps[6], maps[13], relu6(self.head(maps[-1]))]
