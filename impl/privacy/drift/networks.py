"""Small segmentation networks, and the training step that the learner and the victims share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from .pixels import UNLABELLED

Builder = Callable[[int], nn.Module]
"""Makes an untrained network for so many classes: RGB from 0 to 1 in, logit maps out."""

_WIDTH = 16


def _block(inputs: int, outputs: int = _WIDTH, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def fcn(classes: int) -> nn.Module:
    return nn.Sequential(_block(3), _block(_WIDTH), _block(_WIDTH), nn.Conv2d(_WIDTH, classes, 1))


def dilated(classes: int) -> nn.Module:
    """Strided, then dilated, as DeepLab's trunk is. It predicts at half the resolution."""
    trunk = [_block(_WIDTH, dilation=rate) for rate in (1, 2, 4)]
    return nn.Sequential(_block(3, stride=2), *trunk, nn.Conv2d(_WIDTH, classes, 1))


class UNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.fine = _block(3)
        self.coarse = nn.Sequential(_block(_WIDTH, stride=2), _block(_WIDTH))
        self.head = nn.Sequential(_block(2 * _WIDTH), nn.Conv2d(_WIDTH, classes, 1))

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        coarse = functional.interpolate(self.coarse(fine), fine.shape[2:])
        logits: Tensor = self.head(torch.cat([fine, coarse], 1))
        return logits


VICTIMS: dict[str, Builder] = {"fcn": fcn, "unet": UNet, "dilated": dilated}


def placed(network: nn.Module, device: torch.device | str) -> nn.Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def logits_of(network: nn.Module, images: Tensor) -> Tensor:
    output = network(images)
    logits: Tensor = getattr(output, "logits", output)
    if logits.shape[2:] == images.shape[2:]:
        return logits
    resized: Tensor = functional.interpolate(logits, images.shape[2:], mode="bilinear")
    return resized


def pixel_loss(network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over the labelled pixels, or 0 if there are none."""
    total = functional.cross_entropy(
        logits_of(network, images), labels.long(), ignore_index=UNLABELLED, reduction="sum"
    )
    return total / (labels != UNLABELLED).sum().clamp(min=1)


def train_step(
    network: nn.Module, optimiser: torch.optim.Optimizer, images: Tensor, labels: Tensor
) -> None:
    optimiser.zero_grad()
    pixel_loss(network, images, labels).backward()
    optimiser.step()
