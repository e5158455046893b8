"""Application, differentiation and storage of ITK transforms."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import SimpleITK as sitk

from brainseg_bids.image.grids import Grid
from brainseg_bids.registration.fields import compute_field_determinant
from brainseg_bids.registration.groupwise import compute_coordinates
from brainseg_bids.registration.itk import TO_LPS, get_itk_data, make_reference_image, to_itk_image
from brainseg_bids.registration.sampling import interpolate_volume
from brainseg_bids.registration.volumes import Volume

_MIN_BLUR_VARIANCE_VOXELS2 = 0.01
_MIN_COMPRESSED_SIZE = 100


class SampledTransform(NamedTuple):
    """An ITK transform, evaluated at each voxel of a grid.

    Attributes
    ----------
    displacement : ndarray of shape (3, *grid.shape)
        In LPS coordinates, in mm.
    grid : Grid
    """

    displacement: np.ndarray
    grid: Grid

    @classmethod
    def from_transform(cls, transform: sitk.Transform, grid: Grid) -> SampledTransform:
        """Evaluate a `transform` that maps LPS points of `grid`."""
        sampler = sitk.TransformToDisplacementFieldFilter()
        sampler.SetReferenceImage(make_reference_image(grid))
        sampler.SetOutputPixelType(sitk.sitkVectorFloat32)
        return cls(np.ascontiguousarray(get_itk_data(sampler.Execute(transform))), grid)

    def warp_volume(self, volume: Volume) -> np.ndarray:
        """Resample `volume` on `grid`. Each voxel approximates the mean of the region it covers."""
        spacing_mm = self.grid.spacing.mean()
        margin = int(np.ceil(2 * spacing_mm / volume.grid.spacing.min()))
        voxels, source = volume.crop_zeros(margin).downsample(spacing_mm / 2)
        # The variance of a box filter of the target's voxel size, minus that of the source's.
        variances = (np.square(spacing_mm / source.spacing) - 1) / 12
        voxels = _blur_volume(voxels, variances)
        points = np.indices(self.grid.shape, np.float32)
        coordinates = compute_coordinates(source, np.eye(4), self.grid, points)
        to_voxels = np.linalg.inv(TO_LPS @ source.affine)[:3, :3].astype(np.float32)
        coordinates += np.tensordot(to_voxels, self.displacement, 1)
        return interpolate_volume(voxels, coordinates, margin=0.5)

    def compute_jacobian_determinant(self) -> np.ndarray:
        """Return each voxel's mapped volume over its volume on `grid`. Negative at a fold."""
        # ITK's Jacobian filter ignores the image's direction matrix.
        return compute_field_determinant(self.displacement, (TO_LPS @ self.grid.affine)[:3, :3])


def _blur_volume(voxels: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Filter each axis with 3 points, to one of `variances`, in squared voxels, up to 1/2."""
    blurred = np.array(voxels, np.float32, order="C")
    for axis in np.flatnonzero(variances >= _MIN_BLUR_VARIANCE_VOXELS2):
        view = np.moveaxis(blurred, axis, 0)
        flux = view[1:] - view[:-1]
        flux *= np.float32(variances[axis] / 2)
        view[:-1] += flux
        view[1:] -= flux
    return blurred


def warp_labels(
    labels: np.ndarray, source: Grid, transform_path: Path, target: Grid, thread_count: int
) -> np.ndarray:
    """Resample uint16 `labels` from `source` to `target`, by nearest neighbor.

    `transform_path` is an ITK transform that maps LPS points of `target` to those of `source`.
    """
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count)
    warped = sitk.Resample(
        to_itk_image(labels, source),
        make_reference_image(target),
        sitk.ReadTransform(str(transform_path)),
        sitk.sitkNearestNeighbor,
    )
    return get_itk_data(warped).astype(np.uint16)


def write_transform(transform: sitk.Transform, path: Path) -> None:
    """Write `transform` to `path` in ITK's HDF5 format, with compression, which SimpleITK lacks."""
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary_directory:
        uncompressed_path = f"{temporary_directory}/uncompressed.h5"
        sitk.WriteTransform(transform, uncompressed_path)
        with h5py.File(uncompressed_path) as source, h5py.File(path, "w") as destination:

            def copy_dataset(name: str, item: object) -> None:
                if isinstance(item, h5py.Dataset):
                    is_large = item.size > _MIN_COMPRESSED_SIZE
                    options = {"compression": 1, "shuffle": True} if is_large else {}
                    destination.create_dataset(name, data=item[()], dtype=item.dtype, **options)

            source.visititems(copy_dataset)
