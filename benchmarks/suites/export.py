"""Exports architectures from PyTorch with seeded random weights: `export FOLDER NAME...`.

Each becomes NAME.onnx, with a free batch axis, and NAME.pt, in TorchScript, for the PyTorch peer.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from monai.networks import nets
from torch import Tensor, nn

from .catalogue import ARCHITECTURES

WEIGHTED = nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.Linear


class Logits(nn.Module):
    def __init__(self, family: str, **settings: Any) -> None:
        """An ImageNet classifier of transformers."""
        super().__init__()
        config = getattr(transformers, f"{family}Config")(num_labels=1000, **settings)
        self.classifier = getattr(transformers, f"{family}ForImageClassification")(config)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(x).logits


class Residual(nn.Sequential):
    def __init__(self, scale: float, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return x + (y if self.scale == 1 else self.scale * y)


class Growing(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, super().forward(x)], 1)


def convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def vgg16() -> nn.Module:
    layers, planes = [], 3
    for width, depth in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
        for _ in range(depth):
            layers += [convolution(planes, width), nn.ReLU(inplace=True)]
            planes = width
        layers.append(nn.MaxPool2d(2))
    head = [nn.Linear(25088, 4096), nn.ReLU(), nn.Linear(4096, 4096), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(4096, 1000))


def esrgan() -> nn.Module:
    """Wang and others' generator, which enlarges an image four times."""

    def unit(inputs: int, outputs: int) -> list[nn.Module]:
        return [convolution(inputs, outputs), nn.LeakyReLU(0.2, inplace=True)]

    def dense_block() -> nn.Module:
        growing = [Growing(*unit(planes, 32)) for planes in range(64, 192, 32)]
        return Residual(0.2, *growing, convolution(192, 64))

    trunk = [Residual(0.2, dense_block(), dense_block(), dense_block()) for _ in range(23)]
    layers = [convolution(3, 64), Residual(1, *trunk, convolution(64, 64))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), *unit(64, 64)]
    return nn.Sequential(*layers, *unit(64, 64), convolution(64, 3))


def efficientnet_b0() -> nn.Module:
    net = Logits("EfficientNet", width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280)
    # The library averages with a window far larger than the image, which most peers refuse.
    net.classifier.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)
    return net


BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "mobilenet_v2": lambda: Logits("MobileNetV2", tf_padding=False),
    "resnet50": lambda: Logits("ResNet"),
    "convnext_t": lambda: Logits("ConvNext", layer_scale_init_value=0.5),
    "vgg16": vgg16,
    "resnet18": lambda: Logits(
        "ResNet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
    ),
    "unet2d": lambda: nets.BasicUNet(2, 3, 2, (32, 64, 128, 256, 512, 32), "relu", "batch"),
    "esrgan": esrgan,
    "unet3d": lambda: nets.DynUNet(3, 1, 3, [3] * 4, [1, 2, 2, 2], [2] * 3, [16, 32, 64, 128]),
    "segresnet": lambda: nets.SegResNet(init_filters=16, in_channels=4, out_channels=3),
    "efficientnet_b0": efficientnet_b0,
    "regnet_y": lambda: Logits("RegNet"),
    "mobilevit_s": lambda: Logits("MobileViT"),
    "mobilenet_v1": lambda: Logits("MobileNetV1"),
    "densenet121": lambda: nets.DenseNet121(2, 3, 1000),
    "se_resnext50": lambda: nets.SEResNext50(spatial_dims=2, in_channels=3),
    "attention_unet": lambda: nets.AttentionUnet(2, 1, 2, (32, 64, 128, 256), (2, 2, 2)),
    "segresnet2d": lambda: nets.SegResNet(2, init_filters=32, in_channels=3),
    "vnet": lambda: nets.VNet(3, 1, 2),
    "residual_unet3d": lambda: nets.UNet(3, 1, 2, (16, 32, 64, 128), (2, 2, 2), num_res_units=2),
    "basic_unet": lambda: nets.BasicUNet(2),
    "monai_resnet18": lambda: nets.resnet18(spatial_dims=2),
}


def randomize(net: nn.Module, x: Tensor) -> None:
    """Draws the weights, and scales each layer's so that its output on `x` has a mean square of 1.

    The libraries' own initial weights let activations vanish, and subnormal numbers are slow.
    """

    def rescale(layer: Any, _: object, y: Tensor) -> Tensor:
        scale = y.square().mean().rsqrt()
        for parameter in layer.parameters():
            parameter.mul_(scale)
        return y * scale

    hooks = []
    for layer in net.modules():
        weight, bias = getattr(layer, "weight", None), getattr(layer, "bias", None)
        if isinstance(layer, WEIGHTED):
            layer.weight.normal_(std=layer.weight[0].numel() ** -0.5)
            hooks.append(layer.register_forward_hook(rescale))
        elif isinstance(weight, Tensor) and isinstance(bias, Tensor):  # It is a normalisation.
            weight.uniform_(0.8, 1.2)
        if isinstance(bias, Tensor):
            bias.normal_(std=0.1)
    net(x)
    for hook in hooks:
        hook.remove()


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    net = BUILDERS[name]().eval().requires_grad_(False)
    x = torch.rand(1, *ARCHITECTURES[name].sample) * 2 - 1
    randomize(net, x)
    torch.jit.trace(net, x, check_trace=False).save(folder / f"{name}.pt")
    names = {"input_names": ["input"], "output_names": ["output"]}
    free = {"input": {0: "batch"}, "output": {0: "batch"}}
    partial = folder / f"{name}.partial"
    torch.onnx.export(
        net, (x,), partial, **names, dynamic_axes=free, opset_version=17, dynamo=False
    )
    partial.replace(folder / f"{name}.onnx")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[2:]:
        print(f"Exporting {name}", file=sys.stderr)
        export(name, Path(sys.argv[1]))
