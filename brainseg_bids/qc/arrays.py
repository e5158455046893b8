"""One scan's maps as RAS arrays, cropped to the brain and its surroundings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import nibabel as nb
import numpy as np

from brainseg_bids.image.grids import Grid, Image, get_data
from brainseg_bids.image.morphology import find_bounding_box, make_slices
from brainseg_bids.labels import LESION, Tissue
from brainseg_bids.parallel import map_in_threads

MARGIN_MM = 16
_SAMPLE_SPACING_MM = 2
_CROPPED_MAPS = ("biasfield", "gm", "wm", "uncertain", "structures", "wmh")
ARRAY_MAPS = ("dseg", "preproc", *_CROPPED_MAPS)
_DISPLAY_PERCENTILE = 97
_DISPLAY_HEADROOM = 1.15


@dataclass(frozen=True)
class ScanArrays:
    """The arrays that quality metrics and figures are computed from.

    Attributes
    ----------
    scan, bias_field, labels, gm, wm, uncertain : ndarray, shape (x, y, z)
        The maps in RAS order, cropped to the brain's bounding box plus ``MARGIN_MM``.
    structures, wmh : ndarray of shape (x, y, z), or None
        The optional maps, on the same grid.
    whole_scan, whole_mask : ndarray
        The whole field of view, subsampled by ``sample_steps``.
    affine : ndarray, shape (4, 4)
        From indices of the cropped arrays to scanner coordinates in mm.
    sides_known : bool
        Whether the header tells left from right.
    """

    scan: np.ndarray
    bias_field: np.ndarray
    labels: np.ndarray
    gm: np.ndarray
    wm: np.ndarray
    uncertain: np.ndarray
    structures: np.ndarray | None
    wmh: np.ndarray | None
    whole_scan: np.ndarray
    whole_mask: np.ndarray
    affine: np.ndarray
    sides_known: bool

    @classmethod
    def from_maps(
        cls,
        maps: Mapping[str, Image],
        metadata: Mapping[str, Any] | None = None,
        thread_count: int = 1,
    ) -> ScanArrays:
        """Crop and reorient ``maps``, which are on one grid. ``metadata`` gives ``SidesKnown``."""
        dseg = maps["dseg"]
        grid, labels = Grid.from_image(dseg), get_data(dseg)
        orientation = nb.io_orientation(dseg.affine)
        start, stop = find_bounding_box(labels > 0)
        margin = np.ceil(MARGIN_MM / grid.spacing).astype(int)
        start = np.maximum(start - margin, 0)
        crop = make_slices(start, stop + margin)
        subsample = _make_strided_slices(_compute_sample_steps(grid.spacing))

        def reorient_to_ras(voxels: np.ndarray) -> np.ndarray:
            return nb.apply_orientation(voxels, orientation)

        def read_cropped_map(name: str) -> np.ndarray:
            return reorient_to_ras(*_read_windows(maps[name], crop))

        names = [name for name in _CROPPED_MAPS if name in maps]
        cropped = dict(
            zip(names, map_in_threads(read_cropped_map, names, thread_count), strict=True)
        )
        scan, whole_scan = map(reorient_to_ras, _read_windows(maps["preproc"], crop, subsample))
        crop_affine = grid.affine @ nb.affines.from_matvec(np.eye(3), start)
        has_orientation = bool(dseg.header["sform_code"] or dseg.header["qform_code"])
        return cls(
            scan=scan,
            bias_field=cropped["biasfield"],
            labels=reorient_to_ras(labels[crop]),
            gm=cropped["gm"],
            wm=cropped["wm"],
            uncertain=cropped["uncertain"],
            structures=cropped.get("structures"),
            wmh=cropped.get("wmh"),
            whole_scan=whole_scan,
            whole_mask=reorient_to_ras(labels[subsample] > 0),
            affine=Grid(labels[crop].shape, crop_affine).to_canonical().affine,
            sides_known=has_orientation and (metadata or {}).get("SidesKnown", True),
        )

    @cached_property
    def spacing(self) -> np.ndarray:
        """The voxel size in mm, shape (3,)."""
        return nb.affines.voxel_sizes(self.affine)

    @property
    def sample_steps(self) -> np.ndarray:
        """The strides that give samples about 2 mm apart, shape (3,)."""
        return _compute_sample_steps(self.spacing)

    @cached_property
    def brain_bounding_box(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and stop indices of the brain mask."""
        return find_bounding_box(self.labels > 0)

    @cached_property
    def _sample_mask(self) -> np.ndarray:
        subsample = _make_strided_slices(self.sample_steps)
        mask = (self.labels[subsample] > 0) & (self.labels[subsample] != LESION)
        return mask if self.wmh is None else mask & (self.wmh[subsample] < 0.5)

    def sample_voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Return values of ``voxels`` about 2 mm apart, in the brain mask and outside lesions."""
        return voxels[_make_strided_slices(self.sample_steps)][self._sample_mask]

    @cached_property
    def fractions(self) -> dict[Tissue, np.ndarray]:
        """Each tissue's volume fraction at the sampled voxels."""
        gm, wm = self.sample_voxels(self.gm), self.sample_voxels(self.wm)
        return {Tissue.GM: gm, Tissue.WM: wm, Tissue.CSF: 1 - gm - wm}

    @cached_property
    def display_maximum(self) -> float:
        """The intensity that figures show as white."""
        values = self.sample_voxels(self.scan)
        return _DISPLAY_HEADROOM * float(np.percentile(values, _DISPLAY_PERCENTILE))


def _make_strided_slices(steps: np.ndarray) -> tuple[slice, ...]:
    return tuple(slice(None, None, step) for step in steps)


def _compute_sample_steps(spacing: np.ndarray) -> np.ndarray:
    return np.maximum(np.rint(_SAMPLE_SPACING_MM / spacing), 1).astype(int)


def _read_windows(image: Image, *windows: tuple[slice, ...]) -> list[np.ndarray]:
    """Read ``windows`` of ``image`` in one pass over its slices, to limit peak memory."""
    ranges = [
        [range(size)[part] for size, part in zip(image.shape, window, strict=True)]
        for window in windows
    ]
    outputs = [np.empty(list(map(len, axes)), image.get_data_dtype(), "F") for axes in ranges]
    for z in sorted({z for axes in ranges for z in axes[2]}):
        plane = image.dataobj[:, :, z]
        for window, axes, output in zip(windows, ranges, outputs, strict=True):
            if z in axes[2]:
                output[:, :, axes[2].index(z)] = plane[window[:2]]
    return outputs
