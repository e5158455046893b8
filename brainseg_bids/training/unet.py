"""The 3D U-Net that every network uses. Its attribute names are the tensor names in model files."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.functional import relu

from brainseg_bids.networks.contract import ModelSpec

_POSITION_WIDTH = 32
# Further residual blocks at the coarsest level, for a wider receptive field
_EXTRA_BLOCK_COUNT = 3


class Residual(nn.Conv3d):
    def __init__(self, channel_count: int) -> None:
        super().__init__(channel_count, channel_count, 3, padding=1)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return relu(super().forward(input) + input, inplace=True)


class UNet(nn.Module):
    """Four levels with summed skips and no normalization, so a patch and a volume agree.

    A patch has too little context to tell pallidum from white matter, so the third level also
    reads each voxel's position in the brain.

    Parameters
    ----------
    spec
        Decides the outputs and the position input.
    widths
        The channel count of each level, finest first.
    """

    def __init__(self, spec: ModelSpec, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.spec, self.widths = spec, widths
        self.stem = nn.Conv3d(1, widths[0], 3, padding=1)
        self.down = nn.ModuleList(nn.Conv3d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.encode = nn.ModuleList(Residual(width) for width in widths[1:])
        self.bottom = Residual(widths[-1])
        self.up = nn.ModuleList(nn.ConvTranspose3d(b, a, 2, stride=2) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(Residual(width) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], len(spec.classes), 1)
        self.context = nn.Sequential(*(Residual(widths[3]) for _ in range(_EXTRA_BLOCK_COUNT)))
        self.refine = nn.Sequential(Residual(widths[2]))
        if spec.position != "none":
            self.place = nn.Sequential(
                nn.Conv3d(3, _POSITION_WIDTH, 1),
                nn.ReLU(),
                nn.Conv3d(_POSITION_WIDTH, widths[2], 1),
            )
        if spec.structure_groups:
            self.structure_head = nn.Conv3d(widths[1], sum(spec.group_sizes), 1)

    def forward(
        self, image: torch.Tensor, position: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Return class logits and, at half resolution, structure logits.

        ``image`` is (batch, 1, x, y, z), with sizes that are multiples of 8.
        """
        full = self.embed_image(image)
        half = self.encode_level(0, full)
        half = self.decode_level(1, self.run_core(half, position), half)
        structures = self.structure_head(half) if self.spec.structure_groups else None
        return self.head(self.decode_level(0, half, full)), structures

    def embed_image(self, image: torch.Tensor) -> torch.Tensor:
        # Roughly zero mean and unit variance within a brain
        return relu(self.stem(4 * (image - 0.65)), inplace=True)

    def encode_level(
        self, level: int, features: torch.Tensor, position: torch.Tensor | None = None
    ) -> torch.Tensor:
        features = self.down[level](features)
        if position is not None:
            features = features + self.place(position)
        return self.encode[level](relu(features, inplace=True))

    def run_core(self, half: torch.Tensor, position: torch.Tensor | None) -> torch.Tensor:
        """Run the two coarsest levels."""
        quarter = self.encode_level(1, half, None if self.spec.position == "none" else position)
        eighth = self.context(self.bottom(self.encode_level(2, quarter)))
        return self.refine(self.decode_level(2, eighth, quarter))

    def decode_level(self, level: int, features: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
        return self.decode[level](relu(self.up[level](features) + skip, inplace=True))
