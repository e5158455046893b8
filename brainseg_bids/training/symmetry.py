"""Constrain a U-Net's weights so that a mirrored image gives exactly the mirrored output.

Half of each level's channels are unchanged by mirroring, and the others swap in pairs. The network
then cannot favor a hemisphere, at no cost in inference.
"""

import torch
from torch import nn

from brainseg_bids.training.unet import UNet


class MirrorConstraint:
    """Projects weights or gradients onto the mirror-equivariant subspace.

    A network whose spec is not mirror-equivariant is left unchanged.
    """

    def __init__(self, network: UNet) -> None:
        self._layers: list[tuple[nn.Module, torch.Tensor, torch.Tensor, torch.Tensor]] = []
        for name, layer in network.named_modules():
            if network.spec.is_mirror_equivariant and isinstance(
                layer, nn.Conv3d | nn.ConvTranspose3d
            ):
                device = layer.weight.device
                inputs, outputs = map(_swap_channels, (layer.in_channels, layer.out_channels))
                signs = torch.ones(layer.weight.shape[1], 1, 1, 1)
                if name in ("stem", "place.0"):
                    inputs = torch.arange(layer.in_channels)
                if name == "place.0":
                    signs[0] = -1
                if name in ("head", "structure_head"):
                    outputs = torch.arange(layer.out_channels)
                if name == "structure_head":
                    # The last two channels are the hemispheres
                    outputs[-2:] = outputs[-2:].flip(0)
                self._layers.append(
                    (layer, inputs.to(device), outputs.to(device), signs.to(device))
                )

    @torch.no_grad()
    def remove_asymmetry(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Project the weights, and return each with the part that it has lost."""
        weights = [weight for layer, *_ in self._layers for weight in layer.parameters()]
        originals = [weight.clone() for weight in weights]
        self.project()
        return [(new, old - new) for new, old in zip(weights, originals, strict=True)]

    @torch.no_grad()
    def project(self, *, gradients: bool = False) -> None:
        """Average each weight, or its gradient, with its mirror image, in place."""
        for layer, inputs, outputs, signs in self._layers:
            weight, bias = (p.grad if gradients else p for p in layer.parameters())
            assert weight is not None
            assert bias is not None
            is_transposed = isinstance(layer, nn.ConvTranspose3d)
            rows, columns = (inputs, outputs) if is_transposed else (outputs, inputs)
            weight.lerp_(weight[rows[:, None], columns].flip(2) * signs, 0.5)
            bias.lerp_(bias[outputs], 0.5)


def _swap_channels(count: int) -> torch.Tensor:
    indices = torch.arange(count)
    indices[count // 4 * 2 : count // 2 * 2] ^= 1
    return indices
