"""Conversion between images and the flat array of the voxels inside the brain mask."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from brainseg_bids.algorithms.bias import extrapolate_bias_field
from brainseg_bids.image.grids import Grid, Image, get_data, resample_volume
from brainseg_bids.image.intensity import add_saturating
from brainseg_bids.image.morphology import scatter_voxels
from brainseg_bids.labels import CLASS_COUNT, Region
from brainseg_bids.networks.contract import COARSE_MM
from brainseg_bids.pipeline import Metadata

_SAMPLE_SIZE = 50_000
_MIN_CERTAIN_MEMBERSHIP = 0.6
# In 32-bit fixed point. Its multiples form a low-discrepancy sequence
_GOLDEN_RATIO = np.uint32(2654435769)


class MaskOutputs(NamedTuple):
    """The outputs of every stage that computes the brain mask.

    ``is_intracranial_mask`` is true if the mask follows the dura, so that its volume is the
    intracranial volume. ``zeroed_area_mm2`` is the area of tissue that borders zero padding.
    """

    mask: Image
    facts: Metadata
    is_intracranial_mask: bool = False
    zeroed_area_mm2: float = 0.0


class StrippingOutputs(NamedTuple):
    """As ``MaskOutputs``, from a stage that also detects whether the input is skull-stripped."""

    mask: Image
    facts: Metadata
    is_stripped: bool
    is_intracranial_mask: bool = False
    zeroed_area_mm2: float = 0.0


class ClassificationOutputs(NamedTuple):
    """``fractions`` has one channel per ``Tissue``, and ``unsure`` masks the uncertain voxels."""

    fractions: Image
    unsure: Image
    field: Image
    facts: Metadata


@dataclass(frozen=True)
class Masker:
    """A boolean ``mask`` on ``grid``, and the flat ``indices`` of its voxels in C order."""

    grid: Grid
    mask: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_mask(cls, mask: Image) -> Masker:
        voxels = np.ascontiguousarray(get_data(mask), bool)
        return cls(Grid.from_image(mask), voxels, np.flatnonzero(voxels))

    def apply_mask(self, image: Image, selection: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the masked voxels of ``image``, or a ``selection``, as (channel, voxel)."""
        return self.flatten_image(image).take(self.indices[selection], axis=1)

    def flatten_image(self, image: Image) -> np.ndarray:
        """Return ``image`` on this grid as (channel, voxel), for ``indices`` to select from."""
        voxels = get_data(image)
        if not self.grid.matches(grid := Grid.from_image(image)):
            voxels = resample_volume(voxels, grid, self.grid, extend=True)
        return np.ascontiguousarray(voxels).reshape(-1, self.mask.size)

    def get_region_probabilities(self, prior: Image) -> np.ndarray:
        """Return `select_regions` of the masked voxels of ``prior``."""
        return select_regions(self.apply_mask(prior))

    def sample_indices(self, *, excluded: Image | None = None) -> np.ndarray:
        """Return a deterministic sample of positions in ``indices``, outside ``excluded``."""
        # Select by a hash of the flat index, so that a small change of mask keeps the sample
        hash_values = self.indices.astype(np.uint32) * _GOLDEN_RATIO
        selected = np.flatnonzero(hash_values < 2**32 * _SAMPLE_SIZE / len(self.indices))
        return (
            selected if excluded is None else selected[self.apply_mask(excluded, selected)[0] == 0]
        )

    def unmask(self, values: np.ndarray) -> Image:
        """Invert ``apply_mask``: (voxel,) gives a 3D image, and (channel, voxel) a 4D one."""
        volumes = scatter_voxels(np.atleast_2d(values), self.indices, self.grid.shape)
        return self.grid.make_image(volumes if values.ndim == 2 else volumes[0])

    def make_bias_field_image(self, field: np.ndarray, head_grid: Grid) -> Image:
        """Extrapolate ``field``, on this grid, to a low-resolution image of the whole head."""
        coarse = head_grid.rescale(COARSE_MM)
        known_mask = resample_volume(self.mask, self.grid, coarse, order=0)
        coarse_field = resample_volume(field, self.grid, coarse, extend=True)
        return coarse.make_image(
            extrapolate_bias_field(coarse_field, ndimage.binary_dilation(known_mask))
        )


def select_regions(prior: np.ndarray) -> np.ndarray:
    """Return (region, voxel) of a (channel, voxel) prior, with background counted as CSF."""
    regions = prior[1:CLASS_COUNT].astype(np.uint8)
    add_saturating(regions[Region.OUTER_CSF - 1], prior[0].astype(np.uint8, copy=False))
    return regions


def compute_roi_mask(coarse_mask: Image, box: Grid) -> np.ndarray:
    """Return ``coarse_mask``, dilated, on ``box``. The tissue network is unreliable outside it."""
    roi_mask = ndimage.binary_dilation(get_data(coarse_mask), np.ones((3, 3, 3)))
    return resample_volume(roi_mask, Grid.from_image(coarse_mask), box, order=0)


def find_uncertain_voxels(memberships: np.ndarray) -> np.ndarray:
    """Mark the voxels of (class, voxel) whose largest membership is below 0.6."""
    return memberships.max(axis=0) < _MIN_CERTAIN_MEMBERSHIP
