"""The U-Net's layers, recast to work on one volume as a batch of slices: (slice, channel, y, z).

ONNX Runtime has fast kernels for 2D convolutions only. The weights keep their 3D form, and ONNX
Runtime rearranges them once, as it loads them.
"""

from copy import deepcopy

import torch
from torch import nn
from torch.nn.functional import conv2d, conv_transpose2d, pad, relu

from brainseg_bids.training.unet import Residual, UNet

# Winograd's F(4, 3) across slices: four slices come from six 2D convolutions instead of twelve
_INPUT_TRANSFORM = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL_TRANSFORM = torch.tensor(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
)
_OUTPUT_TRANSFORM = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
# The second product enters every output once, so it can carry the bias
_BIAS_TRANSFORM = torch.eye(6)[1, :, None]


class Layer(nn.Module):
    def __init__(self, layer: nn.Conv3d | nn.ConvTranspose3d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, nn.Parameter(layer.get_parameter("bias"))
        self.input_count, self.output_count = layer.in_channels, layer.out_channels
        self.kernel_size = layer.kernel_size[0]


class Convolution(Layer):
    """The slices that a kernel covers become channels."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.kernel_size == 3:
            x = pad(x, (0, 0, 0, 0, 0, 0, 1, 1))
            x = torch.cat([x[:-2], x[1:-1], x[2:]], dim=1)
        elif self.kernel_size == 2:
            x = x.reshape(-1, 2 * self.input_count, *x.shape[2:])
        weight = self.weight.transpose(1, 2).reshape(
            self.output_count, -1, self.kernel_size, self.kernel_size
        )
        stride, padding = (1, 1) if self.kernel_size == 3 else (self.kernel_size, 0)
        return conv2d(x, weight, self.bias.reshape(-1), stride, padding)


class Upsampling(Layer):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight = self.weight.transpose(1, 2).reshape(self.input_count, -1, 2, 2)
        x = conv_transpose2d(x, weight, torch.cat([self.bias, self.bias]), stride=2)
        return x.reshape(-1, self.output_count, *x.shape[2:])


class WinogradResidual(Layer):
    """If ``slice_range`` is set, only those slices are computed: the rest are there as context."""

    slice_range: torch.Tensor | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        start, stop = (
            (0, x.shape[0])
            if self.slice_range is None
            else (self.slice_range[0], self.slice_range[1])
        )
        plane = x.shape[2:]
        rows = torch.arange(start, stop, 4)[:, None] + torch.arange(6)  # type: ignore[arg-type]
        tiles = pad(x, (0, 0, 0, 0, 0, 0, 1, 4)).flatten(1)[rows]
        tiles = (_INPUT_TRANSFORM @ tiles).reshape(-1, 6 * self.input_count, *plane)
        # The shortcut is one more weight at the kernel's center
        # Adding a weight times 0 keeps the exporter from storing the padded constant
        identity = (
            0 * self.weight[..., :1, :1, :1] + torch.eye(self.input_count)[..., None, None, None]
        )
        kernel = self.weight + pad(identity, (1,) * 6)
        kernel = _KERNEL_TRANSFORM / 24 @ kernel.permute(2, 0, 1, 3, 4).reshape(3, -1)
        kernel = kernel.reshape(6 * self.output_count, self.input_count, 3, 3)
        tiles = conv2d(
            tiles, kernel, (_BIAS_TRANSFORM * self.bias).reshape(-1), padding=1, groups=6
        )
        x = _OUTPUT_TRANSFORM @ tiles.reshape(rows.shape[0], 6, -1)
        x = relu(x.reshape(-1, self.output_count, *plane))
        # A slice range is a whole number of tiles
        return x[:stop] if self.slice_range is None else x


def convert_to_slicewise(network: UNet) -> UNet:
    """Return a copy of ``network`` whose layers take (slice, channel, y, z)."""
    replacements: dict[type, type] = {
        Residual: WinogradResidual,
        nn.Conv3d: Convolution,
        nn.ConvTranspose3d: Upsampling,
    }
    network = deepcopy(network)
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if type(layer) in replacements:
                setattr(parent, name, replacements[type(layer)](layer))
    return network
