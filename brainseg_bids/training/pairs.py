"""Pairs of shifted images of one patch, and the loss that makes a network segment both alike.

A strided network's output depends on an image's position in its grid. At the faint borders of the
deep structures, that alone moves their volumes by about 2%.
"""

import torch
from torch import Tensor

from brainseg_bids.labels import Region
from brainseg_bids.networks.contract import (
    DIENCEPHALON_INDEX,
    POSITION_SCALE_MM,
    POSITION_STRIDE,
    ModelSpec,
)
from brainseg_bids.training.imaging import Batch, Imager

# In voxels. A pair's first image lacks this margin of the patch, and the second is shifted in it
MARGIN = 4
# Two images from a smaller patch would not overlap
MIN_PATCH_SIZE = 24
# The other classes count as one, so that the cortex stays sensitive to the image
_COMPARED_CLASSES = [Region.DEEP_GREY, Region.VENTRICLES, DIENCEPHALON_INDEX]
_MIN_PROBABILITY = 1e-5


class PairImager:
    """Crops pairs of images, which differ in noise, bias and position, from patches of ``size``."""

    def __init__(self, spec: ModelSpec, size: int, device: str) -> None:
        size = max(size, MIN_PATCH_SIZE)
        self._imager, self._size = Imager(spec, size, device), size - 2 * MARGIN
        self._position_step = spec.voxel_mm / POSITION_SCALE_MM

    def synthesize_batch(self, batch: Batch) -> Batch:
        """As ``Imager.synthesize_batch``, with each pair's first images before the second ones.

        The result keeps "shift" (pair, 3), the offset of each second image from its first.
        """
        shift, size = batch["shift"], self._size
        doubled = self._imager.synthesize_batch({k: torch.cat([v, v]) for k, v in batch.items()})
        starts, count = MARGIN + torch.cat([0 * shift, shift]), size // POSITION_STRIDE
        position = doubled.pop("position")[..., :count, :count, :count]
        position = position + (starts * self._position_step)[..., None, None, None]
        weight = doubled.pop("weight")
        cropped = {
            name: _crop_volumes(volumes, starts, size, size + 2 * MARGIN)
            for name, volumes in doubled.items()
        }
        return cropped | {"position": position, "shift": shift, "weight": weight}


def compute_class_divergence(logits: Tensor, batch: Batch) -> Tensor:
    """Return the mean divergence, within pairs, of the probabilities of the deep classes."""
    probabilities = _crop_overlap(logits, batch).softmax(1, torch.float32)
    compared = torch.stack([probabilities[:, index] for index in _COMPARED_CLASSES], dim=1)
    remainder = (1 - compared.sum(1, keepdim=True)).clamp(min=0)
    return _compute_divergence(torch.cat([compared, remainder], dim=1)).mean()


def compute_group_divergence(logits: Tensor, target: Tensor, batch: Batch) -> Tensor:
    """Return the same for a structure group or the parcels, weighted by their total fraction."""
    weights = _crop_overlap(target, batch).chunk(2)[0].sum(1)
    probabilities = _crop_overlap(logits, batch).softmax(1, torch.float32)
    return (weights * _compute_divergence(probabilities)).mean()


def _compute_divergence(probabilities: Tensor) -> Tensor:
    """Return the symmetric Kullback-Leibler divergence of each pair, as (pair, x, y, z)."""
    first, second = (probabilities + _MIN_PROBABILITY).chunk(2)
    return ((first - second) * (first / second).log()).sum(1)


def _crop_overlap(volumes: Tensor, batch: Batch) -> Tensor:
    """Crop both images of each pair to the same anatomy."""
    shift, size = batch["shift"], batch["image"].shape[-1]
    return _crop_volumes(volumes, MARGIN - torch.cat([0 * shift, shift]), size - 2 * MARGIN, size)


def _crop_volumes(volumes: Tensor, starts: Tensor, size: int, full_size: int) -> Tensor:
    """Crop (batch, channel, x, y, z) to cubes of ``size`` from ``starts`` (batch, 3).

    All are in voxels of a grid of ``full_size``, of which ``volumes`` may have half the resolution.
    """
    stride, device = full_size // volumes.shape[-1], volumes.device
    # A slice would fix its position when a CUDA graph is captured
    x, y, z = (starts[..., None] // stride + torch.arange(size // stride, device=device)).unbind(1)
    items = torch.arange(len(volumes), device=device)[:, None, None, None]
    cropped = volumes[items, :, x[:, :, None, None], y[:, None, :, None], z[:, None, None]]
    return cropped.movedim(-1, 1)
