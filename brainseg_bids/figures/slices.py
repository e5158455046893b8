"""Render one slice of an RAS volume as a square image. The head's left is on the image's left."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.Image import Resampling

from brainseg_bids.qc.arrays import MARGIN_MM


class Plane(NamedTuple):
    """``axis`` is normal to the plane. ``sides`` has the letters of the image's left and right."""

    axis: int
    sides: str


PLANES = {"axial": Plane(2, "LR"), "coronal": Plane(1, "LR"), "sagittal": Plane(0, "PA")}


@dataclass(frozen=True)
class SliceView:
    """One slice, in a square viewport that is centered on the brain and equal in every plane.

    Attributes
    ----------
    bounding_box : tuple of two ndarrays, shape (3,)
        The brain's start and stop indices.
    spacing : ndarray, shape (3,)
        The voxel size in mm.
    axis, index : int
        The axis that is normal to the slice, and the slice's index along it.
    """

    bounding_box: tuple[np.ndarray, np.ndarray]
    spacing: np.ndarray
    axis: int
    index: int

    @classmethod
    def from_position(
        cls,
        bounding_box: tuple[np.ndarray, np.ndarray],
        spacing: np.ndarray,
        plane: str,
        position: float,
    ) -> SliceView:
        """Select the slice of ``plane`` at ``position``, from 0 to 1 through ``bounding_box``."""
        axis = PLANES[plane].axis
        start, stop = (corner[axis] for corner in bounding_box)
        index = min(int(start + position * (stop - start)), stop - 1)
        return cls(bounding_box, spacing, axis, index)

    def extract_slice(self, volume: np.ndarray) -> np.ndarray:
        """Return the 2D slice of ``volume``, which has shape (x, y, z)."""
        return np.moveaxis(volume, self.axis, 0)[self.index]

    def render_tile(
        self, values: np.ndarray, size: int, resampling: Resampling = Resampling.BILINEAR
    ) -> Image.Image:
        """Render a slice of ``values`` from 0 to 1 as a gray image of ``size`` pixels square."""
        return self._resample_pixels((values.clip(0, 1) * 255.9).astype(np.uint8), size, resampling)

    def render_labels(self, labels: np.ndarray, size: int) -> np.ndarray:
        """Resample a slice of ``labels`` below 256 to a uint8 array of shape (size, size)."""
        return np.asarray(self._resample_pixels(labels.astype(np.uint8), size, Resampling.NEAREST))

    def find_contour(self, values: np.ndarray, size: int) -> np.ndarray:
        """Return a (size, size) mask of the pixels where a slice of ``values`` crosses 0.5."""
        contour = np.zeros((size, size), bool)
        if values.any():
            inside = np.asarray(self.render_tile(values, size)) > 127
            corner = inside[1:, 1:]
            contour[1:, 1:] = (corner != inside[:-1, 1:]) | (corner != inside[1:, :-1])
        return contour

    def _resample_pixels(
        self, pixels: np.ndarray, size: int, resampling: Resampling
    ) -> Image.Image:
        start, stop = self.bounding_box
        side_mm = ((stop - start) * self.spacing).max() + 2 * MARGIN_MM
        center = np.delete((start + stop) / 2, self.axis)
        center[1] = pixels.shape[1] - center[1]
        half_side = side_mm / 2 / np.delete(self.spacing, self.axis)
        low, high = center - half_side, center + half_side
        # Cropping pads with black, which resizing alone does not
        origin = np.floor(low)
        image = Image.fromarray(pixels.T[::-1]).crop((*origin, *np.ceil(high)))
        viewport = (*(low - origin).tolist(), *(high - origin).tolist())
        return image.resize((size, size), resampling, viewport)


def concatenate_tiles(tiles: Sequence[Image.Image], axis: int = 0) -> Image.Image:
    """Join ``tiles`` into a column (``axis`` 0) or a row (``axis`` 1)."""
    return Image.fromarray(np.concatenate([np.asarray(tile) for tile in tiles], axis))


def encode_image(image: Image.Image, image_format: str, **options: Any) -> bytes:
    """Encode ``image`` as "png" or "jpeg", with Pillow's ``options`` for that format."""
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()
